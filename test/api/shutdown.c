/* Stops and aborts that overlap other work. */
#include "test/api/common.h"

#include <stdatomic.h>

enum { THREADS = 3 };

static atomic_int barriers_passed;

static void *call_until_stopped(void *name)
{
    rondel_status status;

    while ((status = rondel_barrier(job.world, name)) == RONDEL_OK)
        barriers_passed++;
    CHECK_STATUS(status, RONDEL_ERR_SHUTDOWN);
    CHECK_OK(rondel_stop(job.engine));
    return NULL;
}

static void a_stop_gets_other_threads_out(void)
{
    static char names[THREADS][2] = {"a", "b", "c"};

    for (int round = 0; round < 10; round++) {
        pthread_t threads[THREADS];

        barriers_passed = 0;
        start_engine();
        for (int i = 0; i < THREADS; i++)
            REQUIRE(!pthread_create(&threads[i], NULL, call_until_stopped,
                                    names[i]));
        if (job.rank == round % job.size) {
            WAIT_UNTIL(barriers_passed >= 5 * round);
            CHECK_OK(rondel_stop(job.engine));
        }
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        stop_engine();
    }
}

static void an_abort_fails_a_call_that_lingers(void)
{
    rondel_request *request;
    int32_t value;

    start_engine_with("RONDEL_LINGER_US", job.rank == 0 ? "1000000" : "0");
    if (job.rank == 0)
        mpi_barrier();
    request = submit_sum(job.world, "lingers", &value);
    if (job.rank == 0)
        CHECK_OK(rondel_abort(job.engine, "bad gradient"));
    else
        mpi_barrier();
    CHECK_STATUS(finish(request), RONDEL_ERR_ABORTED);
    CHECK(value == job.rank + 1, "the buffer changed");
    stop_engine();
}

static void time_spent_waiting_is_not_held_against_a_shutdown(void)
{
    start_engine_with("RONDEL_SHUTDOWN_SECONDS", "2");
    if (job.rank == 0) {
        int32_t value;
        rondel_request *request = submit_sum(job.world, "early", &value);

        await_call_age(job.engine, 2200);
        CHECK_OK(rondel_abort(job.engine, "bored"));
        rondel_test(request);
        await_call_age(job.engine, 2400); /* The watchdog has looked again. */
        CHECK_STATUS(finish(request), RONDEL_ERR_ABORTED);
    }
    mpi_barrier();
    stop_engine();
}

static void block_the_thread(rondel_request *request, rondel_status status,
                             void *blocked)
{
    (void)request;
    (void)status;
    *(atomic_bool *)blocked = true;
    WAIT_UNTIL(!*(atomic_bool *)blocked);
}

static void short_waits_add_up_to_the_deadline(void)
{
    static atomic_bool blocked;
    rondel_request *request;
    int32_t value;

    start_engine_with("RONDEL_SHUTDOWN_SECONDS", "1");
    request = submit_sum(job.world, "first", &value);
    CHECK_OK(rondel_wait(request));
    if (job.rank == 0)
        CHECK_OK(rondel_on_done(request, block_the_thread, &blocked));
    rondel_release(request);
    WAIT_UNTIL(job.rank != 0 || blocked);
    mpi_barrier();

    if (job.rank == job.last) {
        request = submit_sum(job.world, "second", &value);
        CHECK_OK(rondel_abort(job.engine, "enough"));
        while (rondel_wait_for(request, 10 * MILLISECOND) == RONDEL_PENDING)
            continue;
        CHECK_STATUS(finish(request), RONDEL_ERR_TIMEOUT);
    }
    mpi_barrier();
    blocked = false;
    rondel_shutdown(job.engine);
}

/* Once the world has closed, a late rank looks like one that has left. */
static void a_creation_that_timed_out_fails_the_later_ones(void)
{
    static const int pair[] = {0, 1};
    rondel_group *group;

    start_engine_with("RONDEL_SHUTDOWN_SECONDS", "1");
    if (job.rank == 2)
        CHECK_OK(rondel_stop(job.engine));
    if (job.rank == 0) {
        CHECK_STATUS(rondel_group_create(job.engine, pair, 2, &group),
                     RONDEL_ERR_TIMEOUT);
        CHECK_NAMES_RANK(rondel_last_error(), 1);
    }
    mpi_barrier();
    if (job.rank < 2)
        CU_ASSERT(rondel_group_create(job.engine, pair, 2, &group) < 0);
    stop_engine();
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_stop_gets_other_threads_out),
        TEST(an_abort_fails_a_call_that_lingers),
        TEST(time_spent_waiting_is_not_held_against_a_shutdown),
        TEST(short_waits_add_up_to_the_deadline),
        TEST(a_creation_that_timed_out_fails_the_later_ones),
        {0}};

    /* After a timeout, Rondel would not finalize an MPI that it had started. */
    return run_with_mpi("shutdown", tests, argc, argv);
}
