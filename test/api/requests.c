/* Testing, waiting, releasing and callbacks. It needs two ranks or more. */
#include "test/api/call.h"

#include <stdatomic.h>
#include <string.h>

/* What a callback saw. `calls` is written last, and publishes the rest. */
typedef struct callback_record {
    rondel_status status;
    pthread_t thread;
    bool has_message;
    atomic_int calls;
} callback_record;

static void observe(rondel_request *request, rondel_status status, void *arg)
{
    callback_record *seen = arg;

    CHECK_STATUS(rondel_test(request), status);
    seen->status = status;
    seen->thread = pthread_self();
    seen->has_message = *rondel_request_error(request) != '\0';
    seen->calls++;
}

/* This does not call Rondel, so only the engine's thread can make progress. */
static void await(const atomic_int *counter, int count)
{
    WAIT_UNTIL(*counter >= count);
}

/* On rank 0 the request stays pending until release_others(). */
static rondel_request *submit_early(const char *name, int32_t *value)
{
    if (job.rank != 0)
        mpi_barrier();
    return submit_sum(job.world, name, value);
}

static void release_others(void)
{
    if (job.rank == 0)
        mpi_barrier();
}

/* ---- Requests ----------------------------------------------------------- */

static void a_request_is_pending_until_all_ranks_call(void)
{
    int32_t value;
    rondel_request *request = submit_early("pending", &value);
    uint64_t begin_ns = rondel_clock_ns();

    if (job.rank == 0) {
        CHECK_STATUS(rondel_test(request), RONDEL_PENDING);
        CHECK_STATUS(rondel_wait_for(request, 0), RONDEL_PENDING);
        CHECK_STATUS(rondel_wait_for(request, 30 * MILLISECOND),
                     RONDEL_PENDING);
        CU_ASSERT(rondel_clock_ns() - begin_ns >= 30 * MILLISECOND);
        CU_ASSERT_STRING_EQUAL(rondel_request_error(request), "");
    }
    release_others();
    CHECK_OK(rondel_wait_for(request, UINT64_MAX));
    CU_ASSERT_EQUAL(value, expected_sum(job.world));

    /* The outcome can be asked for again, and the data is no longer touched. */
    value = -1;
    CHECK_OK(rondel_test(request));
    CHECK_OK(rondel_wait_for(request, 0));
    CHECK_OK(finish(request));
    CHECK_WORKS(job.world, "pending");
    CU_ASSERT_EQUAL(value, -1);
}

static void testing_alone_completes_a_request(void)
{
    int32_t value;
    rondel_request *request = submit_sum(job.world, "polled", &value);

    WAIT_UNTIL(rondel_test(request) != RONDEL_PENDING);
    CU_ASSERT_EQUAL(value, expected_sum(job.world));
    CHECK_OK(finish(request));
}

/* The others finish only if rank 0's engine works while rank 0 is in MPI. */
static void the_engine_works_while_nobody_waits(void)
{
    for (int step = 0; step < 3; step++) {
        int32_t value;
        rondel_request *request = submit_sum(job.world, "unattended", &value);

        if (job.rank == step % job.size)
            mpi_barrier();
        CHECK_OK(finish(request));
        if (job.rank != step % job.size)
            mpi_barrier();
        CU_ASSERT_EQUAL(value, expected_sum(job.world));
    }
}

/* The engine comes to expect a wait after each call, but must not need one. */
static void the_engine_works_when_the_usual_wait_does_not_come(void)
{
    for (int round = 0; round < 3; round++) {
        for (int step = 0; step < 50; step++)
            CHECK_WORKS(job.world, "unattended");
        the_engine_works_while_nobody_waits();
    }
}

/* In even steps the test races with the thread's start. */
static pthread_t start_waiter(int step, void *(*run)(void *), void *request)
{
    pthread_t thread;

    if (step % 2)
        return start_blocked_thread(run, request);
    REQUIRE(pthread_create(&thread, NULL, run, request) == 0);
    return thread;
}

static void *wait_in_thread(void *request)
{
    CHECK_OK(rondel_wait(request));
    return NULL;
}

static void several_threads_wait_for_one_request(void)
{
    for (int step = 0; step < 10; step++) {
        int32_t value;
        rondel_request *request = submit_early("shared", &value);
        pthread_t threads[4];

        for (size_t i = 0; i < COUNT_OF(threads); i++)
            threads[i] = start_waiter(step, wait_in_thread, request);
        release_others();
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            pthread_join(threads[i], NULL);
        CU_ASSERT_EQUAL(value, expected_sum(job.world));
        rondel_release(request);
    }
}

static void a_blocked_thread_does_not_hold_up_another(void)
{
    int32_t value;
    rondel_request *slow = NULL;
    pthread_t thread;

    if (job.rank == 0) {
        slow = submit_sum(job.world, "slow", &value);
        thread = start_blocked_thread(wait_in_thread, slow);
    }
    for (int step = 0; step < 50; step++)
        CHECK_WORKS(job.world, "quick");
    if (slow)
        pthread_join(thread, NULL);
    CHECK_OK(finish(slow ? slow : submit_sum(job.world, "slow", &value)));
}

static void a_released_request_goes_on(void)
{
    callback_record seen = {0};
    int32_t value;
    rondel_request *request = submit_early("released", &value);

    CHECK_OK(rondel_on_done(request, observe, &seen));
    rondel_release(request);
    if (job.rank == 0)
        CHECK_STATUS(sum_outcome(job.world, "released"), RONDEL_ERR_BUSY);
    release_others();
    await(&seen.calls, 1);
    CHECK_OK(seen.status);
    CU_ASSERT_EQUAL(value, expected_sum(job.world));
}

static void a_barrier_waits_for_ranks_but_not_for_requests(void)
{
    int32_t value;
    rondel_request *sum = NULL;
    rondel_request *barrier;

    if (job.rank == 0)
        sum = submit_sum(job.world, "overtaken", &value);
    else
        mpi_barrier();
    REQUIRE(rondel_barrier_async(job.world, NULL, &barrier) == RONDEL_OK);
    if (job.rank == 0)
        CHECK_STATUS(rondel_wait_for(barrier, 20 * MILLISECOND),
                     RONDEL_PENDING);
    release_others();
    CHECK_OK(finish(barrier));
    CHECK_OK(finish(sum ? sum : submit_sum(job.world, "overtaken", &value)));
}

static void *fail_in_thread(void *unused)
{
    CU_ASSERT_STRING_EQUAL(rondel_last_error(), "");
    CHECK_STATUS(rondel_wait(NULL), RONDEL_ERR_INVALID);
    return unused;
}

static void each_thread_has_its_own_message(void)
{
    pthread_t thread;

    CHECK_STATUS(rondel_barrier(NULL, NULL), RONDEL_ERR_INVALID);
    REQUIRE(pthread_create(&thread, NULL, fail_in_thread, NULL) == 0);
    pthread_join(thread, NULL);
    CHECK_CONTAINS(rondel_last_error(), "group");
}

/* ---- Callbacks ---------------------------------------------------------- */

static void callbacks_run_once_on_the_engines_thread(void)
{
    enum { CALLS = 200 };
    static callback_record seen[CALLS];
    int32_t value;

    /* Waiting makes this thread the one that completes the request. */
    for (int i = 0; i < CALLS; i++) {
        rondel_request *request = submit_sum(job.world, NULL, &value);

        if (i % 2)
            CHECK_OK(rondel_wait(request));
        CHECK_OK(rondel_on_done(request, observe, &seen[i]));
        CHECK_STATUS(rondel_on_done(request, observe, &seen[i]),
                     RONDEL_ERR_STATE);
        CHECK_OK(finish(request));
    }
    for (int i = 0; i < CALLS; i++)
        await(&seen[i].calls, 1);
    CHECK_WORKS(job.world, NULL);
    for (int i = 0; i < CALLS; i++) {
        CU_ASSERT(seen[i].calls == 1 && seen[i].status == RONDEL_OK);
        CU_ASSERT(!pthread_equal(seen[i].thread, pthread_self()));
    }
}

static void a_callback_learns_of_a_failure(void)
{
    callback_record seen = {0};
    rondel_request *request;
    call mine;

    call_init(&mine, BROADCAST, 1);
    mine.root = job.rank;
    request = call_async(&mine, "each its own root");
    CHECK_STATUS(rondel_on_done(request, NULL, NULL), RONDEL_ERR_INVALID);
    CHECK_OK(rondel_on_done(request, observe, &seen));
    rondel_release(request);
    await(&seen.calls, 1);
    CU_ASSERT(seen.status == RONDEL_ERR_MISMATCH && seen.has_message);
}

enum { LINKS = 50 };

typedef struct chain {
    int32_t value;
    atomic_int links;
} chain;

/* The name is free again, because a callback's request has completed. */
static void add_link(rondel_request *request, rondel_status status, void *arg)
{
    chain *self = arg;

    CHECK_OK(status);
    rondel_release(request);
    CHECK_OK(rondel_test(request)); /* valid until this returns */
    CHECK(self->value == expected_sum(job.world), "the sum is %d", self->value);
    if (++self->links < LINKS)
        CHECK_OK(rondel_on_done(submit_sum(job.world, "chain", &self->value),
                                add_link, self));
}

static void a_callback_may_submit_and_release(void)
{
    chain shared = {0};

    CHECK_OK(rondel_on_done(submit_sum(job.world, "chain", &shared.value),
                            add_link, &shared));
    await(&shared.links, LINKS);
}

typedef struct wait_attempt {
    rondel_request *pending;
    atomic_int calls;
} wait_attempt;

static void try_to_wait(rondel_request *request, rondel_status status,
                        void *arg)
{
    wait_attempt *self = arg;

    CHECK_STATUS(rondel_wait(request), status);
    CHECK_STATUS(rondel_test(self->pending), RONDEL_PENDING);
    CHECK_STATUS(rondel_wait(self->pending), RONDEL_ERR_STATE);
    CHECK_CONTAINS(rondel_last_error(), "callback");
    CHECK_STATUS(rondel_wait_for(self->pending, MILLISECOND), RONDEL_ERR_STATE);
    CHECK_STATUS(rondel_barrier(job.world, NULL), RONDEL_ERR_STATE);
    CHECK_STATUS(rondel_timeline_stop(job.engine), RONDEL_ERR_STATE);
    CHECK_STATUS(rondel_shutdown(job.engine), RONDEL_ERR_STATE);
    self->calls++;
}

static void a_callback_may_not_wait(void)
{
    int32_t values[2];
    rondel_request *done = submit_sum(job.world, "done", &values[0]);
    wait_attempt shared = {0};

    CHECK_OK(rondel_wait(done));
    shared.pending = submit_early("not done", &values[1]);
    if (job.rank == 0) {
        CHECK_OK(rondel_on_done(done, try_to_wait, &shared));
        await(&shared.calls, 1);
    }
    release_others();
    CHECK_OK(finish(shared.pending));
    rondel_release(done);
    /* The callback's barrier was refused, and took its number all the same. */
    if (job.rank != 0)
        CHECK_STATUS(rondel_barrier(job.world, NULL), RONDEL_ERR_STATE);
    CHECK_WORKS(job.world, NULL);
}

/* ---- After shutdown ----------------------------------------------------- */

static void requests_and_callbacks_outlast_shutdown(void)
{
    int32_t values[2];
    rondel_request *done = submit_sum(job.world, "done", &values[0]);
    rondel_request *unmatched = submit_unmatched(job.world, &values[1]);
    callback_record seen[2] = {0};

    CHECK_OK(rondel_wait(done));
    CHECK_OK(rondel_on_done(unmatched, observe, &seen[0]));
    mpi_barrier();
    stop_engine();
    CU_ASSERT(seen[0].calls == 1 && seen[0].status == RONDEL_ERR_SHUTDOWN);
    CU_ASSERT(!pthread_equal(seen[0].thread, pthread_self()));
    CHECK_STATUS(rondel_on_done(done, observe, &seen[1]), RONDEL_ERR_STATE);

    start_engine();
    CHECK_STATUS(rondel_test(unmatched), RONDEL_ERR_SHUTDOWN);
    CHECK_STATUS(rondel_wait_for(unmatched, 0), RONDEL_ERR_SHUTDOWN);
    CHECK_STATUS(finish(unmatched), RONDEL_ERR_SHUTDOWN);
    CHECK_OK(finish(done));
    CU_ASSERT_EQUAL(values[1], job.rank + 1);
    CU_ASSERT_EQUAL(seen[1].calls, 0);
}

static void *wait_for_shutdown(void *request)
{
    CHECK_STATUS(rondel_wait(request), RONDEL_ERR_SHUTDOWN);
    return NULL;
}

static void shutdown_wakes_waiting_threads(void)
{
    for (int round = 0; round < 4; round++) {
        int32_t value;
        rondel_request *unmatched = submit_unmatched(job.world, &value);
        pthread_t threads[3];

        for (size_t i = 0; i < COUNT_OF(threads); i++)
            threads[i] = start_waiter(round, wait_for_shutdown, unmatched);
        mpi_barrier();
        stop_engine();
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            pthread_join(threads[i], NULL);
        rondel_release(unmatched);
        start_engine();
    }
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_request_is_pending_until_all_ranks_call),
        TEST(testing_alone_completes_a_request),
        TEST(the_engine_works_while_nobody_waits),
        TEST(the_engine_works_when_the_usual_wait_does_not_come),
        TEST(several_threads_wait_for_one_request),
        TEST(a_blocked_thread_does_not_hold_up_another),
        TEST(a_released_request_goes_on),
        TEST(a_barrier_waits_for_ranks_but_not_for_requests),
        TEST(each_thread_has_its_own_message),
        TEST(callbacks_run_once_on_the_engines_thread),
        TEST(a_callback_learns_of_a_failure),
        TEST(a_callback_may_submit_and_release),
        TEST(a_callback_may_not_wait),
        TEST(requests_and_callbacks_outlast_shutdown),
        TEST(shutdown_wakes_waiting_threads),
        {0}};

    return run_with_engine("requests", tests, argc, argv);
}
