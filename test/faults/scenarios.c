/*
 * Jobs that go wrong in the ways that users' jobs do. A rank whose call fails
 * prints the error and exits with status 1. The scripts check the job's output,
 * which they collect in the file $JOB_LOG.
 */
#include "coordinator/api/engine.h"
#include "core/exit/exit_order.h"
#include "core/rondel.h"
#include "test/support/wait.h"

#include <glob.h>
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

enum { LARGE_BYTES = 16 << 20, ORPHAN_SECONDS = 600 };

static rondel_engine *engine;
static rondel_group *world;
static int rank, size, victim;
static int fault_signal; /* The victim raises this: SIGSTOP or SIGKILL. */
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
    printf("started: %ld\n", (long)getpid());
}

static _Noreturn void hang(void)
{
    for (;;)
        pause();
}

static void hang_victim(void)
{
    if (rank == victim)
        hang();
}

static int count_log_lines(const char *text)
{
    const char *path = getenv("JOB_LOG");
    FILE *log = path ? fopen(path, "r") : NULL;
    char line[2048];
    int count = 0;

    while (log && fgets(line, sizeof line, log))
        count += strstr(line, text) != NULL;
    if (log)
        fclose(log);
    return count;
}

/* Many of these jobs run at once, so they poll slowly. */
static void await_log_lines(int count, const char *text)
{
    while (count_log_lines(text) < count)
        usleep(50000);
}

/* The victim raises the signal once all other ranks have got this far. */
static void signal_victim(void)
{
    if (rank != victim) {
        MPI_Send(NULL, 0, MPI_BYTE, victim, 0, MPI_COMM_WORLD);
        return;
    }
    for (int others = size - 1; others > 0; others--)
        MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    raise(fault_signal);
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
    hang_victim();
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        check(rondel_barrier_async(world, names[i], &request));
    check(rondel_wait(request));
}

static void never_makes_the_group(void)
{
    start();
    hang_victim();
    make_group(0, 3);
    hang();
}

static void transfer(bool sending)
{
    int32_t value = 0;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);

    start();
    if (rank != (victim + 1) % size)
        hang();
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
    hang_victim();
    check(rondel_timeline_stop(engine));
}

static void stay_in_callback(rondel_request *request, rondel_status status,
                             void *until_reported)
{
    (void)request;
    (void)status;
    called_back = true;
    if (!until_reported)
        hang();
    await_log_lines(1, "warning: the end of the job has waited");
    await_log_lines(1, "ranks 0-3: a callback");
}

static void enter_callback(bool enter, void *until_reported)
{
    rondel_request *request;

    check(rondel_barrier_async(world, NULL, &request));
    check(rondel_wait(request));
    if (enter) {
        check(rondel_on_done(request, stay_in_callback, until_reported));
        WAIT_UNTIL(called_back);
    }
    rondel_release(request);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void stuck_in_a_callback(void)
{
    start();
    enter_callback(rank == victim, NULL);
    hang_victim();
}

/* No rank makes progress, so only the watchdogs can notice. */
static void all_stuck_in_callbacks(void)
{
    start();
    enter_callback(true, &called_back);
}

static void exits(void)
{
    start();
    if (rank == victim)
        exit(EXIT_SUCCESS);
    sum(world, "second");
}

static void aborts(void)
{
    start();
    if (rank == victim)
        check(rondel_abort(engine, "KeyError: 'layer'"));
    hang_victim();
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

/* Each main thread is blocked in a different way. ThreadSanitizer runs a thread
 * that sleeps, and a rank with such a thread counts as blocked only while its
 * main thread is in a wait of Rondel's. */
static void deadlock(void)
{
    rondel_request *request;
    pthread_t thread;
    sem_t done;
#ifdef __SANITIZE_THREAD__
    const bool waits_outside = false;
#else
    const bool waits_outside = true;
#endif

    start();
    if (rank == 0) {
        make_group(0, 3);
    } else if (rank == 1) {
        pthread_create(&thread, NULL, sum_in_thread, "thread");
        if (waits_outside)
            pthread_join(thread, NULL);
    } else if (rank == 2) {
        sem_init(&done, 0, 0);
        check(rondel_barrier_async(world, "callback", &request));
        check(rondel_on_done(request, post, &done));
        if (waits_outside)
            sem_wait(&done);
        check(rondel_wait(request));
    }
    sum(world, "main");
}

/* The victim's exit handler lasts until Rondel warns that it is waiting for it.
 * That is far longer than a launcher leaves between an exit and its kill. */
static void save(void)
{
    if (rank == victim)
        await_log_lines(1, "warning: the job's exit with status 42 has waited");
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

/* How often the thread that orders the ranks' exits has gone to sleep. */
static long exit_thread_naps(void)
{
    glob_t paths;
    long sleeps = 0;

    if (glob("/proc/self/task/*/status", 0, NULL, &paths) != 0)
        abort();
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        FILE *file = fopen(paths.gl_pathv[i], "r");
        bool found = false;
        char line[256];

        while (file && fgets(line, sizeof line, file)) {
            found |= strcmp(line, "Name:\trondel-exit\n") == 0;
            if (found && strstr(line, "voluntary_ctxt_switches:") == line)
                sleeps = strtol(strchr(line, ':') + 1, NULL, 10);
        }
        if (file)
            fclose(file);
    }
    globfree(&paths);
    return sleeps;
}

/* That thread sends and receives its messages between sleeps. */
static void await_exit_messages(void)
{
    long before = exit_thread_naps();

    WAIT_UNTIL(exit_thread_naps() >= before + 3);
}

/* The world closes on one rank after another, so the others may tell the leader
 * that they are failing before it knows that it is the leader. */
static void leader_hears_last(void)
{
    enum { LEADER = 1 };

    start();
    atexit(save);
    if (rank != LEADER)
        rondel__exit_order_set_leader(&engine->context, LEADER);
    rondel_announce_exit(42);
    await_exit_messages();
    MPI_Barrier(MPI_COMM_WORLD);
    await_exit_messages();
    rondel__exit_order_set_leader(&engine->context, LEADER);
    exit(42);
}

/* ---- Ranks that are stopped or killed ---- */

static void between_calls(void)
{
    start();
    signal_victim();
    sum(world, "second");
}

static void while_all_compute(void)
{
    start();
    signal_victim();
    await_log_lines(1, "error: gave up");
    sum(world, "second");
}

static void on_page_fault(int unused)
{
    (void)unused;
    raise(fault_signal);
}

/* The victim raises the signal when the engine touches a protected page. */
static void in_mid_transfer(void)
{
    int64_t count = LARGE_BYTES;
    char *data = mmap(NULL, LARGE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_UINT8, 1, &count);

    start();
    if (rank == victim) {
        signal(SIGSEGV, on_page_fault);
        mprotect(data + LARGE_BYTES / 2, 1, PROT_NONE);
    }
    check(rondel_allreduce(world, "large", &tensor, 1, RONDEL_SUM, NULL));
}

static void before_shutdown(void)
{
    int pid = getpid();

    start();
    MPI_Bcast(&pid, 1, MPI_INT, victim, MPI_COMM_WORLD);
    signal_victim();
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
        signal_victim();
        hang();
    }
    if (rondel_barrier(world, NULL) != RONDEL_ERR_SHUTDOWN)
        abort();
    signal_victim();
    sum(group, "second");
}

/* ---- Start and exit ---- */

static void never_starts_mpi(void)
{
    const char *mine = getenv("PMIX_RANK");

    mine = mine ? mine : getenv("PMI_RANK");
    rank = mine ? (int)strtol(mine, NULL, 10) : 0;
    puts("started: without MPI");
    hang_victim();
    start();
}

static void never_starts_rondel(void)
{
    int level;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    puts("started: without Rondel");
    hang_victim();
    start();
}

/* Only the rank before the victim can name it, and that rank exits last. */
static void never_exits(void)
{
    start();
    check(rondel_stop(engine));
    if ((rank + 1) % size == victim)
        await_log_lines(1, "MPI_Finalize has waited");
    hang_victim();
}

/* ---- Jobs that finish, unless the script interferes ---- */

static void very_late(void)
{
    start();
    if (rank == victim)
        await_log_lines(3, "warning: \"second\" has waited");
    sum(world, "second");
}

/* With reports off, only the age of the others' call tells how late it is. */
static void late_without_reports(void)
{
    rondel_request *request;

    start();
    if (rank == victim)
        await_log_lines(size - 1, "has been patient");
    check(rondel_barrier_async(world, NULL, &request));
    if (rank != victim) {
        await_call_age(engine, 11000);
        printf("rank %d has been patient\n", rank);
    }
    check(rondel_wait(request));
    rondel_release(request);
}

/* Neither a posted receive nor a join is a stall. Each of the three phases is
 * longer than the script's limits of 3 s: before the receive is tested, after
 * that, and while the others work and the victim has joined. */
static void long_receive_and_join(void)
{
    rondel_tensor nothing =
        rondel_tensor_of(NULL, NULL, RONDEL_INT8, 1, (int64_t[]){0});
    rondel_request *receive;

    start();
    check(rondel_receive_async(world, &nothing, (rank + 1) % size, 0, NULL,
                               NULL, &receive));
    await_call_age(engine, 3600);
    if (rondel_test(receive) != RONDEL_PENDING)
        abort();
    await_call_age(engine, 7200);
    for (long ms = 7200; ms <= 11200 && rank != victim; ms += 200) {
        await_call_age(engine, ms);
        check(rondel_barrier(world, NULL));
    }
    check(rondel_join(world, NULL));
    check(rondel_send(world, &nothing, (rank + size - 1) % size, 0, NULL));
    check(rondel_wait(receive));
    rondel_release(receive);
    sum(world, "last");
}

/* It runs until the script logs "stop training". The victim's sleep stands for
 * computation, and makes it the slowest rank. */
static void trains(void)
{
    int32_t stop = 0;
    rondel_tensor tensor =
        rondel_tensor_of(&stop, &stop, RONDEL_INT32, 0, NULL);

    start();
    for (int step = 0; !stop; step++) {
        if (rank == victim) {
            printf("step %d\n", step);
            usleep(100000);
            stop = count_log_lines("stop training");
        }
        check(rondel_allreduce(world, "loss", &tensor, 1, RONDEL_SUM, NULL));
    }
}

int main(int argc, char **argv)
{
#define SCENARIO(function)                                                     \
    {                                                                          \
#function, function                                                    \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {SCENARIO(other_name),
                     SCENARIO(crossed_groups),
                     SCENARIO(never_submits),
                     SCENARIO(never_makes_the_group),
                     SCENARIO(never_receives),
                     SCENARIO(never_sends),
                     SCENARIO(never_stops_the_timeline),
                     SCENARIO(stuck_in_a_callback),
                     SCENARIO(all_stuck_in_callbacks),
                     SCENARIO(exits),
                     SCENARIO(aborts),
                     SCENARIO(deadlock),
                     SCENARIO(shuts_down_and_fails),
                     SCENARIO(all_fail),
                     SCENARIO(leader_hears_last),
                     SCENARIO(between_calls),
                     SCENARIO(while_all_compute),
                     SCENARIO(in_mid_transfer),
                     SCENARIO(before_shutdown),
                     SCENARIO(after_the_world_has_ended),
                     SCENARIO(never_starts_mpi),
                     SCENARIO(never_starts_rondel),
                     SCENARIO(never_exits),
                     SCENARIO(very_late),
                     SCENARIO(late_without_reports),
                     SCENARIO(long_receive_and_join),
                     SCENARIO(trains)};

    setvbuf(stdout, NULL, _IOLBF, 0);
    alarm(
        ORPHAN_SECONDS); /* A rank that hangs must not outlive its launcher. */
    for (size_t i = 0; argc >= 3 && i < sizeof scenarios / sizeof *scenarios;
         i++) {
        if (strcmp(argv[1], scenarios[i].name) != 0)
            continue;
        victim = (int)strtol(argv[2], NULL, 10);
        fault_signal =
            argc > 3 && strcmp(argv[3], "KILL") == 0 ? SIGKILL : SIGSTOP;
        scenarios[i].run();
        check(rondel_shutdown(engine));
        printf("rank %d finished\n", rank);
        return EXIT_SUCCESS;
    }
    fputs("usage: scenarios SCENARIO VICTIM [STOP|KILL]\n", stderr);
    return 2;
}
