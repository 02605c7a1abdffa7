/* Engines under a scripted supervisor. Under a sanitizer, the survivors' exits
 * also show that a failed generation leaks nothing. */
#include "test/elastic/supervisor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, COUNT = 1 << 19, ALL = 3 /* allgathers */ };

static const char *const one_host[] = {"a", "a", "a"};
static const char *const two_hosts[] = {"a", "a", "b"};

/* ---- Workers ---- */

static rondel_generation generation_of(rondel_engine *engine)
{
    rondel_generation generation = {.size = sizeof generation};

    CHECK_OK(rondel_generation_read(engine, &generation));
    return generation;
}

/* The result is right or an error. */
static rondel_status sum(rondel_group *group, int32_t *values)
{
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_INT32, 1, (int64_t[]){COUNT});
    int size = rondel_size(group);
    rondel_status status;

    for (int i = 0; i < COUNT; i += 1021)
        values[i] = i + rondel_rank(group);
    status = rondel_allreduce(group, NULL, &tensor, 1, RONDEL_MAX, NULL);
    for (int i = 0; status == RONDEL_OK && i < COUNT; i += 1021)
        REQUIRE(values[i] == i + size - 1);
    return status;
}

static rondel_status pass_on(rondel_group *group, int32_t *values)
{
    int rank = rondel_rank(group), last = rondel_size(group) - 1;
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_INT32, 1, (int64_t[]){COUNT});

    if (last > 0 && rank == 0)
        return rondel_send(group, &tensor, last, 0, NULL);
    if (last > 0 && rank == last)
        return rondel_receive(group, &tensor, 0, 0, NULL, NULL);
    return RONDEL_OK;
}

static rondel_status use_generation(rondel_engine *engine)
{
    rondel_group *world = rondel_world(engine), *copy = NULL;
    rondel_status status = rondel_group_create(
        engine, (int[]){0, 1, 2}, (size_t)rondel_size(world), &copy);
    int is_changing = false;
    void *values;

    REQUIRE(rondel_alloc(engine, COUNT * sizeof(int32_t), &values) ==
            RONDEL_OK);
    memset(values, 0, COUNT * sizeof(int32_t));
    while (status == RONDEL_OK && !is_changing)
        if ((status = sum(world, values)) == RONDEL_OK &&
            (status = pass_on(world, values)) == RONDEL_OK &&
            (status = sum(copy, values)) == RONDEL_OK)
            status = rondel_commit(engine, false, &is_changing);
    rondel_free(values);
    return status;
}

static int train(void)
{
    rondel_engine *engine, *second;
    rondel_status status;
    uint64_t last = 0;

    while ((status = rondel_init(&engine)) == RONDEL_OK) {
        CHECK(generation_of(engine).number > last, "the number has not risen");
        last = generation_of(engine).number;
        CHECK_STATUS(rondel_init(&second), RONDEL_ERR_STATE);
        if ((status = use_generation(engine)) != RONDEL_OK)
            CHECK(generation_of(engine).has_failed, "%s: %s",
                  rondel_status_string(status), rondel_last_error());
        CHECK_OK(rondel_shutdown(engine));
    }
    return status == RONDEL_ERR_DISMISSED ? 0 : -status;
}

/* ---- The supervisor's steps ---- */

static void start_all(worker *workers, const char *const *hosts,
                      int (*body)(void))
{
    for (int rank = 0; rank < RANKS; rank++)
        worker_start(&workers[rank], hosts[rank], body);
}

static void run_until_commit(worker *workers, int size, int number)
{
    generation_start(workers, size, number, ALL);
    for (int rank = 0; rank < size; rank++)
        worker_expect(&workers[rank], "committed ");
}

static void lose(worker *workers, int size, int victim, int number)
{
    kill(workers[victim].pid, SIGKILL);
    CHECK(worker_wait(&workers[victim]) == -SIGKILL, "it has ended before");
    for (int rank = 0; rank < size; rank++)
        if (rank != victim)
            worker_tell(&workers[rank], "end %d it is gone\n", number);
}

static void dismiss(worker *workers, int size)
{
    for (int rank = 0; rank < size; rank++) {
        worker_expect(&workers[rank], "ready");
        worker_tell(&workers[rank], "dismiss\n");
        CHECK(worker_wait(&workers[rank]) == 0, "rank %d has failed", rank);
    }
}

static void finish(worker *workers, int size, int number)
{
    run_until_commit(workers, size, number);
    worker_tell(&workers[size - 1], "change %d\n", number);
    dismiss(workers, size);
}

/* ---- Tests ---- */

/* Rank 1 survives all. The others die in a transfer, and at each stage of
 * start-up. */
static void replace_ranks(const char *const *hosts)
{
    int rounds = suite_is_slow() ? 100 : 5;
    worker workers[RANKS];

    start_all(workers, hosts, train);
    for (int number = 1; number <= rounds; number++) {
        int victim = number % 2 * 2, stage = number % 10;

        if (stage == 2 || stage == 5 || stage == 7)
            generation_start(workers, RANKS, number,
                             stage == 2 ? ALL : stage - 5);
        else
            run_until_commit(workers, RANKS, number);
        lose(workers, RANKS, victim, number);
        worker_start(&workers[victim], hosts[victim], train);
        suite_reset_clock();
    }
    finish(workers, RANKS, rounds + 1);
}

static void ranks_are_replaced_on_one_host(void)
{
    replace_ranks(one_host);
}

static void ranks_are_replaced_on_two_hosts(void)
{
    replace_ranks(two_hosts);
}

static void a_job_shrinks_to_one_rank_and_grows(void)
{
    worker workers[RANKS];

    start_all(workers, two_hosts, train);
    for (int size = RANKS; size > 1; size--) {
        run_until_commit(workers, size, 4 - size);
        lose(workers, size, size - 1, 4 - size);
    }
    run_until_commit(workers, 1, 3);
    worker_start(&workers[1], "b", train);
    worker_tell(&workers[0], "change 3\n");
    finish(workers, 2, 4);
}

/* Nobody tells the others to change. */
static void sigterm_ends_the_generation_at_a_commit(void)
{
    worker workers[RANKS];

    start_all(workers, one_host, train);
    run_until_commit(workers, RANKS, 1);
    kill(workers[2].pid, SIGTERM);
    worker_expect(&workers[2], "leaving");
    dismiss(&workers[2], 1);
    finish(workers, 2, 2);
}

static int train_without_patience(void)
{
    setenv("RONDEL_SILENCE_SECONDS", "1", 1);
    return train();
}

/* If the machine is slow, start-up may be what gives up. */
static void a_frozen_rank_is_reported_and_left_behind(void)
{
    worker workers[2];

    worker_start(&workers[0], "a", train_without_patience);
    worker_start(&workers[1], "a", train_without_patience);
    generation_start(workers, 2, 1, ALL);
    kill(workers[1].pid, SIGSTOP);
    CHECK_CONTAINS(worker_expect(&workers[0], "failed 1 1 "), "rank 1");
    finish(workers, 1, 2);
    lose(&workers[1], 1, 0, 1);
}

static int mismatch(void)
{
    rondel_engine *engine;
    int32_t values[RANKS] = {0};
    int64_t count = 0;
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_INT32, 1, &count);

    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    count = rondel_rank(rondel_world(engine));
    CHECK_STATUS(rondel_allreduce(rondel_world(engine), "x", &tensor, 1,
                                  RONDEL_SUM, NULL),
                 RONDEL_ERR_MISMATCH);
    CHECK(!generation_of(engine).has_failed, "a mismatch counts as a fault");
    CHECK_OK(rondel_barrier(rondel_world(engine), NULL));
    CHECK_OK(rondel_shutdown(engine));
    return 0;
}

static void a_mismatch_does_not_fail_the_generation(void)
{
    worker workers[RANKS];

    start_all(workers, one_host, mismatch);
    generation_start(workers, RANKS, 1, ALL);
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(worker_wait(&workers[rank]) == 0, "rank %d has failed", rank);
}

static int train_with_a_bad_setting(void)
{
    setenv("RONDEL_FUSION_BYTES", "plenty", 1);
    return train();
}

static void survivors_outlast_a_newcomer_that_cannot_start(void)
{
    worker workers[2];

    worker_start(&workers[0], "a", train);
    run_until_commit(workers, 1, 1);
    worker_start(&workers[1], "a", train_with_a_bad_setting);
    worker_tell(&workers[0], "change 1\n");
    generation_start(workers, 2, 2, ALL);
    worker_expect(&workers[0], "failed 2 ");
    CHECK(worker_wait(&workers[1]) == -RONDEL_ERR_SETTING, "it has started");
    finish(workers, 1, 3);
}

static void a_worker_ends_without_its_supervisor(void)
{
    worker only;

    worker_start(&only, "a", train);
    run_until_commit(&only, 1, 1);
    shutdown(fileno(only.lines), SHUT_RDWR);
    CHECK(worker_wait(&only) == -RONDEL_ERR_TRANSPORT, "it has gone on");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(ranks_are_replaced_on_one_host),
        TEST(ranks_are_replaced_on_two_hosts),
        TEST(a_job_shrinks_to_one_rank_and_grows),
        TEST(sigterm_ends_the_generation_at_a_commit),
        TEST(a_frozen_rank_is_reported_and_left_behind),
        TEST(a_mismatch_does_not_fail_the_generation),
        TEST(survivors_outlast_a_newcomer_that_cannot_start),
        TEST(a_worker_ends_without_its_supervisor),
        {0}};

    setenv("RONDEL_SILENCE_SECONDS", "1000", 1);
    return suite_run("generations", tests, argc, argv, false);
}
