/*
 * Jobs that go wrong, as users' do: `scenes SCENE VICTIM`. A rank whose call
 * fails prints the error and exits with status 1. The scripts judge the rest.
 */
#include "core/mpi/exit_order.h"
#include "core/rondel.h"
#include "test/support/stopped.h"

#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGE_BYTES = 16 << 20, LONG_SECONDS = 100 };

static rondel_engine *engine;
static rondel_group *world;
static int rank, size, victim;
static int blow; /* the signal that strikes the victim */
static atomic_bool called_back;

static void check(rondel_status status)
{
    if (status == RONDEL_OK)
        return;
    printf("rank %d got \"%s\": %s\n", rank, rondel_status_string(status),
           rondel_last_error());
    exit(EXIT_FAILURE);
}

static void sum(rondel_group *group, const char *name)
{
    int32_t value = 1;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);

    check(rondel_allreduce(group, name, &tensor, 1, RONDEL_SUM, NULL));
    if (value != rondel_size(group))
        abort();
}

static void start(void)
{
    check(rondel_init(&engine));
    world = rondel_world(engine);
    rank = rondel_rank(world);
    size = rondel_size(world);
    sum(world, "first");
}

static void detain_victim(unsigned seconds)
{
    if (rank == victim)
        sleep(seconds);
}

/* The pause lets the last call's messages leave. */
static void strike_victim(void)
{
    if (rank == victim) {
        usleep(200000);
        raise(blow);
    }
}

/* The script acts on these processes. */
static void tell_script(void)
{
    printf("ready: %ld\n", (long)getpid());
}

static rondel_group *make_group(int first, int count)
{
    int ranks[] = {first, first + 1, first + 2};
    rondel_group *group = NULL;

    if (rank >= first && rank < first + count)
        check(rondel_group_create(engine, ranks, (size_t)count, &group));
    return group;
}

/* ---- Ranks that are alive ---- */

static void other_name(void)
{
    start();
    sum(world, rank == victim ? "fc2\n\"\\\xff" : "fc1");
}

static void crossed_groups(void)
{
    rondel_group *group;

    start();
    group = make_group(0, 3);
    sum(group && rank != victim ? group : world, NULL);
}

static void never_submits(void)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    rondel_request *request = NULL;

    start();
    detain_victim(LONG_SECONDS);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        check(rondel_barrier_async(world, names[i], &request));
    check(rondel_wait(request));
}

static void never_makes_the_group(void)
{
    start();
    detain_victim(LONG_SECONDS);
    make_group(0, 3);
    sleep(LONG_SECONDS);
}

static void transfer(bool sending)
{
    int32_t value = 0;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);

    start();
    if (rank != (victim + 1) % size)
        sleep(LONG_SECONDS);
    check(sending ? rondel_send(world, &tensor, victim, 7, NULL)
                  : rondel_receive(world, &tensor, victim, 7, NULL, NULL));
}

static void never_receives(void)
{
    transfer(true);
}

static void never_sends(void)
{
    transfer(false);
}

static void never_stops_the_timeline(void)
{
    start();
    detain_victim(LONG_SECONDS);
    check(rondel_timeline_stop(engine));
}

static void jam(rondel_request *request, rondel_status status, void *unused)
{
    (void)request;
    (void)status;
    (void)unused;
    called_back = true;
    sleep(LONG_SECONDS);
}

static void doze(rondel_request *request, rondel_status status, void *unused)
{
    (void)request;
    (void)status;
    (void)unused;
    called_back = true;
    sleep(4);
}

static void enter_callback(rondel_request *request, rondel_callback callback)
{
    check(rondel_on_done(request, callback, NULL));
    while (!called_back)
        usleep(1000);
}

static void stuck_in_a_callback(void)
{
    rondel_request *request;

    start();
    check(rondel_barrier_async(world, NULL, &request));
    check(rondel_wait(request));
    if (rank == victim)
        enter_callback(request, jam);
    MPI_Barrier(MPI_COMM_WORLD);
    detain_victim(LONG_SECONDS);
}

/* No peer is left to notice. */
static void all_stuck_in_callbacks(void)
{
    rondel_request *request;

    start();
    check(rondel_barrier_async(world, NULL, &request));
    check(rondel_wait(request));
    enter_callback(request, doze);
    rondel_release(request);
}

static void exits(void)
{
    start();
    if (rank == victim)
        exit(EXIT_SUCCESS);
    sum(world, "second");
}

static void throws(void)
{
    start();
    if (rank == victim)
        check(rondel_abort(engine, "KeyError: 'layer'"));
    detain_victim(LONG_SECONDS);
    sum(world, "second");
}

static void *sum_in_thread(void *name)
{
    sum(world, name);
    return NULL;
}

static void post(rondel_request *request, rondel_status status, void *done)
{
    (void)request;
    (void)status;
    sem_post(done);
}

/* Each main thread is blocked in another way. */
static void deadlock(void)
{
    rondel_request *request;
    pthread_t thread;
    sem_t done;

    start();
    if (rank == 0) {
        make_group(0, 3);
    } else if (rank == 1) {
        pthread_create(&thread, NULL, sum_in_thread, "thread");
        pthread_join(thread, NULL);
    } else if (rank == 2) {
        sem_init(&done, 0, 0);
        check(rondel_barrier_async(world, "callback", &request));
        check(rondel_on_done(request, post, &done));
        sem_wait(&done);
        check(rondel_wait(request));
    }
    sum(world, "main");
}

/* It takes longer than a launcher leaves between an exit and its kill. */
static void save(void)
{
    sleep(rank == victim ? 3 : 0);
    printf("rank %d has saved\n", rank);
}

static void shuts_down_and_fails(void)
{
    atexit(save);
    start();
    if (rank == victim) {
        rondel_shutdown(engine);
        exit(42);
    }
    sum(world, "second");
}

static void all_fail(void)
{
    start();
    atexit(save);
    exit(42);
}

/* The world's end reaches the ranks one by one, so the others may tell a leader
 * that they are failing before it knows that it leads. */
static void leader_hears_last(void)
{
    enum { LEADER = 1 };

    start();
    atexit(save);
    if (rank != LEADER)
        rondel__exit_order_set_leader(engine, LEADER);
    rondel_announce_exit(42);
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(200000); /* for their messages to come first */
    rondel__exit_order_set_leader(engine, LEADER);
    exit(42);
}

/* ---- Ranks that are struck ---- */

static void between_calls(void)
{
    start();
    strike_victim();
    sum(world, "second");
}

static void while_all_compute(void)
{
    start();
    strike_victim();
    sleep(8);
    sum(world, "second");
}

static void strike(int unused)
{
    (void)unused;
    raise(blow);
}

/* The blow falls when the engine reaches a page in the middle. */
static void in_mid_transfer(void)
{
    int64_t count = LARGE_BYTES;
    char *data = mmap(NULL, LARGE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_UINT8, 1, &count);

    start();
    if (rank == victim) {
        signal(SIGSEGV, strike);
        mprotect(data + LARGE_BYTES / 2, 1, PROT_NONE);
    }
    check(rondel_allreduce(world, "large", &tensor, 1, RONDEL_SUM, NULL));
}

static void before_shutdown(void)
{
    int pid = getpid();

    start();
    MPI_Bcast(&pid, 1, MPI_INT, victim, MPI_COMM_WORLD);
    strike_victim();
    await_stopped(pid);
}

static void after_the_world_has_ended(void)
{
    rondel_group *group;

    start();
    group = make_group(1, 3);
    sum(world, "made");
    if (!group) {
        check(rondel_stop(engine));
        sleep(LONG_SECONDS);
    }
    usleep(500000);
    strike_victim();
    sum(group, "second");
}

/* ---- Start and exit ---- */

static void never_starts_mpi(void)
{
    const char *mine = getenv("PMIX_RANK");

    mine = mine ? mine : getenv("PMI_RANK");
    rank = mine ? (int)strtol(mine, NULL, 10) : 0;
    detain_victim(LONG_SECONDS);
    start();
}

static void never_starts_rondel(void)
{
    int level;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    detain_victim(LONG_SECONDS);
    start();
}

/* The one rank that can name it is the last to exit. */
static void never_exits(void)
{
    start();
    check(rondel_stop(engine));
    if ((rank + 1) % size == victim)
        sleep(3);
    detain_victim(LONG_SECONDS);
}

/* ---- Jobs that finish, unless the script interferes ---- */

static void very_late(void)
{
    start();
    detain_victim(7);
    sum(world, "second");
}

/* A receive stands ready throughout, and the victim joins at once. */
static void patient(void)
{
    rondel_tensor nothing =
        rondel_tensor_of(NULL, NULL, RONDEL_INT8, 1, (int64_t[]){0});
    rondel_request *receive;

    start();
    check(rondel_receive_async(world, &nothing, (rank + 1) % size, 0, NULL,
                               NULL, &receive));
    sleep(3);
    if (rondel_test(receive) != RONDEL_PENDING)
        abort();
    sleep(2);
    for (int i = 0; i < 30 && rank != victim; i++) {
        usleep(100000);
        check(rondel_barrier(world, NULL));
    }
    check(rondel_join(world, NULL));
    check(rondel_send(world, &nothing, (rank + size - 1) % size, 0, NULL));
    check(rondel_wait(receive));
    rondel_release(receive);
    sum(world, "last");
}

/* Until the script makes the file $ENOUGH. */
static void trains(void)
{
    const char *path = getenv("ENOUGH");
    int32_t enough = 0;
    rondel_tensor tensor =
        rondel_tensor_of(&enough, &enough, RONDEL_INT32, 0, NULL);

    start();
    tell_script();
    while (!enough) {
        if (rank == victim) {
            usleep(100000);
            enough = path && access(path, F_OK) == 0;
        }
        check(rondel_allreduce(world, "loss", &tensor, 1, RONDEL_SUM, NULL));
    }
}

int main(int argc, char **argv)
{
#define SCENE(function)                                                        \
    {                                                                          \
#function, function                                                    \
    }
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(other_name),
                  SCENE(crossed_groups),
                  SCENE(never_submits),
                  SCENE(never_makes_the_group),
                  SCENE(never_receives),
                  SCENE(never_sends),
                  SCENE(never_stops_the_timeline),
                  SCENE(stuck_in_a_callback),
                  SCENE(all_stuck_in_callbacks),
                  SCENE(exits),
                  SCENE(throws),
                  SCENE(deadlock),
                  SCENE(shuts_down_and_fails),
                  SCENE(all_fail),
                  SCENE(leader_hears_last),
                  SCENE(between_calls),
                  SCENE(while_all_compute),
                  SCENE(in_mid_transfer),
                  SCENE(before_shutdown),
                  SCENE(after_the_world_has_ended),
                  SCENE(never_starts_mpi),
                  SCENE(never_starts_rondel),
                  SCENE(never_exits),
                  SCENE(very_late),
                  SCENE(patient),
                  SCENE(trains)};

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; argc >= 3 && i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(argv[1], scenes[i].name) != 0)
            continue;
        victim = (int)strtol(argv[2], NULL, 10);
        blow = argc > 3 && strcmp(argv[3], "KILL") == 0 ? SIGKILL : SIGSTOP;
        scenes[i].play();
        check(rondel_shutdown(engine));
        printf("rank %d finished\n", rank);
        return EXIT_SUCCESS;
    }
    fputs("usage: scenes SCENE VICTIM [STOP|KILL]\n", stderr);
    return 2;
}
