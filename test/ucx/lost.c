/* A rank dies, and no launcher ends the job. The time limits are off, so only
 * the broken connection can tell the others. */
#include "test/ucx/ranks.h"

#include "test/support/wait.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { RANKS = 4, LARGE = 4 << 20 };

static int victim;
static const char *layout;

static rondel_engine *start(forked_rank *self)
{
    char host[32];
    rondel_engine *engine;

    snprintf(host, sizeof host, "RONDEL_HOST_ID=host%d",
             strcmp(layout, "two hosts") == 0 ? self->rank / 2 : 0);
    self->options.settings = (const char *[]){
        host, strcmp(layout, "messages") == 0 ? "RONDEL_SHM=0" : NULL, NULL};
    REQUIRE(CHECK_OK(rondel_init_with(&self->options, &engine)));
    self->options.settings = NULL;
    return engine;
}

/* The result is right or an error. */
static rondel_status sum(rondel_group *group, int64_t count)
{
    static int32_t values[LARGE];
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_INT32, 1, &count);
    rondel_status status;
    int64_t wrong = 0;

    for (int64_t i = 0; i < count; i++)
        values[i] = (int32_t)i;
    status = rondel_allreduce(group, NULL, &tensor, 1, RONDEL_SUM, NULL);
    for (int64_t i = 0; status == RONDEL_OK && i < count; i++)
        wrong += values[i] != i * rondel_size(group);
    CHECK(wrong == 0, "%s: a sum is wrong", layout);
    return status;
}

static void check_blame(rondel_status status)
{
    char text[32];

    snprintf(text, sizeof text, "rank %d on host", victim);
    CHECK_STATUS(status, RONDEL_ERR_TIMEOUT);
    CHECK_CONTAINS(rondel_last_error(), text);
    CHECK_CONTAINS(rondel_last_error(), " is gone");
}

static void go_on_without_the_victim(forked_rank *self, rondel_engine *engine)
{
    check_blame(rondel_shutdown(engine));
    ranks_leave_out(self, victim);
    engine = start(self);
    CHECK_OK(sum(rondel_world(engine), 1000));
    CHECK_OK(rondel_shutdown(engine));
}

/* The default is one victim on each layout, and the slow run has all. */
static void on_each_layout(void (*body)(forked_rank *), int victim_status)
{
    static const char *const layouts[] = {"one host", "two hosts", "messages"};
    static int turn;

    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        for (int left = suite_is_slow() ? RANKS : 1; left > 0; left--) {
            layout = layouts[i];
            victim = turn++ % RANKS;
            suite_reset_clock();
            ranks_run(RANKS, body, victim, victim_status);
        }
    }
}

static void die_between_calls(forked_rank *self)
{
    rondel_engine *engine = start(self);

    CHECK_OK(sum(rondel_world(engine), 1));
    ranks_meet(self);
    if (self->rank == victim)
        raise(SIGKILL);
    check_blame(sum(rondel_world(engine), 1));
    go_on_without_the_victim(self, engine);
}

static void the_survivors_name_a_killed_rank_and_can_start_again(void)
{
    on_each_layout(die_between_calls, KILLED);
}

static void die(rondel_request *request, rondel_status status, void *unused)
{
    (void)request;
    (void)status;
    (void)unused;
    raise(SIGKILL);
}

/* The victim dies when a small call ends, with large ones behind it. */
static void die_in_mid_transfer(forked_rank *self)
{
    static int64_t behind[LARGE];
    rondel_engine *engine = start(self);
    rondel_group *world = rondel_world(engine);
    rondel_request *small, *large;
    rondel_status status;
    int32_t value = 0;
    rondel_tensor first =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);
    rondel_tensor second =
        rondel_tensor_of(behind, behind, RONDEL_INT64, 1, &(int64_t){LARGE});

    ranks_meet(self);
    CHECK_OK(rondel_allreduce_async(world, "small", &first, 1, RONDEL_SUM, NULL,
                                    &small));
    CHECK_OK(rondel_allreduce_async(world, "large", &second, 1, RONDEL_SUM,
                                    NULL, &large));
    if (self->rank == victim)
        CHECK_OK(rondel_on_done(small, die, NULL));
    else
        rondel_wait(small);
    status = rondel_wait(large);
    while (status == RONDEL_OK)
        status = sum(world, LARGE);
    check_blame(status);
    go_on_without_the_victim(self, engine);
}

static void a_transfer_fails_and_gives_no_wrong_sum(void)
{
    on_each_layout(die_in_mid_transfer, KILLED);
}

static void fail_by_itself(forked_rank *self)
{
    rondel_engine *engine = start(self);

    ranks_meet(self);
    if (self->rank == victim)
        exit(42);
    check_blame(rondel_barrier(rondel_world(engine), NULL));
    rondel_shutdown(engine);
}

static void a_failing_rank_keeps_its_status(void)
{
    layout = "two hosts";
    victim = 2;
    ranks_run(RANKS, fail_by_itself, victim, 42);
}

static void die_before_making_a_group(forked_rank *self)
{
    static const int all[RANKS] = {0, 1, 2, 3};
    rondel_engine *engine = start(self);
    rondel_group *group;

    ranks_meet(self);
    if (self->rank == victim)
        raise(SIGKILL);
    check_blame(rondel_group_create(engine, all, RANKS, &group));
    rondel_shutdown(engine);
}

static void the_making_of_a_group_fails(void)
{
    on_each_layout(die_before_making_a_group, KILLED);
}

static void die_at_once(forked_rank *self)
{
    rondel_engine *engine = start(self);

    if (self->rank == victim)
        raise(SIGKILL);
    check_blame(sum(rondel_world(engine), 1));
    rondel_shutdown(engine);
}

/* On one host, the watchdogs' connections have then carried next to nothing. */
static void a_death_just_after_start_up_crashes_nobody(void)
{
    layout = "one host";
    for (int i = 0; i < (suite_is_slow() ? 64 : 2); i++) {
        victim = i % MOST_RANKS;
        suite_reset_clock();
        ranks_run(MOST_RANKS, die_at_once, victim, KILLED);
    }
}

static int
    lifeline[2]; /* a pipe, which the victim's children read to its end */

static void leave_two_children(void)
{
    pid_t child;
    char byte;

    REQUIRE(dup2(lifeline[0], STDIN_FILENO) == STDIN_FILENO);
    close(lifeline[1]);
    REQUIRE(posix_spawnp(&child, "cat", NULL, NULL,
                         (char *[]){(char[]){"cat"}, NULL},
                         (char *[]){NULL}) == 0);
    REQUIRE((child = fork()) >= 0);
    if (child == 0)
        _exit((int)read(STDIN_FILENO, &byte, 1));
}

static void die_and_leave_children(forked_rank *self)
{
    rondel_engine *engine = start(self);

    ranks_meet(self);
    if (self->rank == victim) {
        leave_two_children();
        raise(SIGKILL);
    }
    check_blame(sum(rondel_world(engine), 1));
    rondel_shutdown(engine);
}

static void the_victims_children_do_not_hide_its_death(void)
{
    layout = "one host";
    victim = 1;
    REQUIRE(pipe(lifeline) == 0);
    ranks_run(RANKS, die_and_leave_children, victim, KILLED);
    close(lifeline[0]);
    close(lifeline[1]);
}

/* The witness is the victim's neighbour. The bystander is a neighbour of
 * neither, but start-up has connected it to the witness. */
enum { WITNESS = 1, BYSTANDER = 4, WITNESSED = 7 };

static struct {
    atomic_int pids[MOST_RANKS];
    atomic_bool witness_has_left;
} * scene;

static bool is_stopped_for_a_while(int rank)
{
    return rank != WITNESS && rank != BYSTANDER && rank != WITNESSED;
}

static void stand_by(rondel_engine *engine)
{
    rondel_request *request;
    int32_t value = 0;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);

    WAIT_UNTIL(scene->witness_has_left);
    REQUIRE(CHECK_OK(rondel_allreduce_async(rondel_world(engine), NULL, &tensor,
                                            1, RONDEL_SUM, NULL, &request)));
    await_call_age(engine, 300);
    for (int rank = 0; rank < MOST_RANKS; rank++)
        if (is_stopped_for_a_while(rank))
            kill(scene->pids[rank], SIGCONT);
    check_blame(rondel_wait(request));
}

static void die_before_one_witness(forked_rank *self)
{
    rondel_engine *engine = start(self);

    scene->pids[self->rank] = getpid();
    ranks_meet(self);
    if (is_stopped_for_a_while(self->rank))
        raise(SIGSTOP);
    if (self->rank == WITNESSED) {
        for (int rank = 0; rank < MOST_RANKS; rank++)
            if (is_stopped_for_a_while(rank))
                await_stopped(scene->pids[rank]);
        raise(SIGKILL);
    }
    if (self->rank == BYSTANDER)
        stand_by(engine);
    else
        check_blame(sum(rondel_world(engine), 1));
    rondel_shutdown(engine);
    rondel_prepare_exit(0);
    scene->witness_has_left = true;
}

static void a_survivor_that_exits_first_is_not_blamed(void)
{
    scene = mmap(NULL, sizeof *scene, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(scene != MAP_FAILED);
    layout = "one host";
    victim = WITNESSED;
    ranks_run(MOST_RANKS, die_before_one_witness, victim, KILLED);
    munmap(scene, sizeof *scene);
}

static const char *(*real_allgather)(void *, const void *, void *, size_t);

static const char *die_after_the_last(void *context, const void *mine,
                                      void *all, size_t bytes)
{
    static int calls;

    real_allgather(context, mine, all, bytes);
    if (++calls == 3)
        raise(SIGKILL);
    return NULL;
}

static void die_while_starting(forked_rank *self)
{
    rondel_engine *engine;

    real_allgather = self->options.allgather;
    if (self->rank == victim)
        self->options.allgather = die_after_the_last;
    CHECK_STATUS(rondel_init_with(&self->options, &engine),
                 RONDEL_ERR_TRANSPORT);
    CHECK_CONTAINS(rondel_last_error(), "there is no connection to rank");
}

static void start_up_fails(void)
{
    for (victim = 0; victim < RANKS; victim += 3)
        ranks_run(RANKS, die_while_starting, victim, KILLED);
}

/* Rank 3 leaves in good order, and its connections close. */
static rondel_group *outlive_a_rank(forked_rank *self, rondel_engine *engine)
{
    rondel_group *group = NULL;

    if (self->rank < 3)
        CHECK_OK(rondel_group_create(engine, (int[]){0, 1, 2}, 3, &group));
    CHECK_OK(sum(rondel_world(engine), 1));
    if (self->rank == 3)
        exit(0);
    CHECK_STATUS(rondel_barrier(rondel_world(engine), NULL),
                 RONDEL_ERR_SHUTDOWN);
    return group;
}

static void leave_early(forked_rank *self)
{
    rondel_engine *engine = start(self);
    rondel_group *group = outlive_a_rank(self, engine);

    ranks_await_victim();
    for (int i = 0; i < 10; i++)
        CHECK_OK(sum(group, LARGE));
    CHECK_OK(rondel_shutdown(engine));
}

static void a_rank_that_has_shut_down_is_not_missed(void)
{
    layout = "two hosts";
    ranks_run(RANKS, leave_early, 3, 0);
}

static void die_after_the_world_has_ended(forked_rank *self)
{
    rondel_engine *engine = start(self);
    rondel_group *group = outlive_a_rank(self, engine);
    rondel_status status = sum(group, 1);

    if (self->rank == victim)
        raise(SIGKILL);
    check_blame(status == RONDEL_OK ? sum(group, 1) : status);
    rondel_shutdown(engine);
}

static void a_group_that_went_on_fails_too(void)
{
    layout = "one host";
    victim = 1;
    ranks_run(RANKS, die_after_the_world_has_ended, victim, KILLED);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(the_survivors_name_a_killed_rank_and_can_start_again),
        TEST(a_transfer_fails_and_gives_no_wrong_sum),
        TEST(a_failing_rank_keeps_its_status),
        TEST(the_making_of_a_group_fails),
        TEST(a_death_just_after_start_up_crashes_nobody),
        TEST(the_victims_children_do_not_hide_its_death),
        TEST(a_survivor_that_exits_first_is_not_blamed),
        TEST(start_up_fails),
        TEST(a_rank_that_has_shut_down_is_not_missed),
        TEST(a_group_that_went_on_fails_too),
        {0}};

    setenv("RONDEL_STALL_SECONDS", "0", 1);
    setenv("RONDEL_START_SECONDS", "0", 1);
    return suite_run("lost ranks", tests, argc, argv, false);
}
