/*
 * Small calls really take their fast paths. A repeated call or a plan skips the
 * full checks, a small call travels eagerly with its report and forms no batch,
 * and one of a close series needs no request. Idle groups add no work. The
 * linker wraps the entries of the slow paths, so the test counts them.
 */
#include "coordinator/group/idle_groups.h"
#include "test/support/suite.h"
#include "test/support/wait.h"

enum { CALLS = 400, LARGE = 64 * 1024, GROUPS = 12 };

static rondel_engine *engine;
static rondel_group *world;
static atomic_int full_checks, address_checks, queued_for_fusion, requests;
static rondel_group *groups[GROUPS];
static atomic_bool frees_groups_in_next_step;

static void free_groups(void)
{
    for (int i = 0; i < GROUPS; i++)
        REQUIRE(rondel_group_free(groups[i]) == RONDEL_OK);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(rondel__call_init) __real_rondel__call_init,
    __wrap_rondel__call_init;
__typeof__(rondel__runner_add) __real_rondel__runner_add,
    __wrap_rondel__runner_add;

__typeof__(rondel__call_build_payload) __real_rondel__call_build_payload,
    __wrap_rondel__call_build_payload;
__typeof__(rondel__request_create) __real_rondel__request_create,
    __wrap_rondel__request_create;
__typeof__(rondel__idle_poll) __real_rondel__idle_poll,
    __wrap_rondel__idle_poll;

void __wrap_rondel__idle_poll(rondel_idle_groups *idle, rondel_context *context)
{
    __real_rondel__idle_poll(idle, context);
    if (atomic_exchange(&frees_groups_in_next_step, false))
        free_groups();
}

rondel_status __wrap_rondel__call_build_payload(rondel_call *call,
                                                const rondel_arguments *calls,
                                                size_t call_count,
                                                const rondel_caller *caller)
{
    address_checks++;
    return __real_rondel__call_build_payload(call, calls, call_count, caller);
}

rondel_request *__wrap_rondel__request_create(rondel_queue *queue,
                                              rondel_entry *entry)
{
    requests++;
    return __real_rondel__request_create(queue, entry);
}

void __wrap_rondel__call_init(rondel_call *call,
                              const rondel_arguments *arguments,
                              const rondel_caller *caller)
{
    full_checks++;
    __real_rondel__call_init(call, arguments, caller);
}

void __wrap_rondel__runner_add(rondel_runner *runner, rondel_request *request,
                               int absent)
{
    queued_for_fusion++;
    __real_rondel__runner_add(runner, request, absent);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void sum(const char *name, int64_t count)
{
    static int32_t values[LARGE];
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_INT32, 1, &count);
    int size = rondel_size(world);

    values[count - 1] = rondel_rank(world) + 1;
    CHECK_OK(rondel_allreduce(world, name, &tensor, 1, RONDEL_SUM, NULL));
    CU_ASSERT_EQUAL(values[count - 1], size * (size + 1) / 2);
}

static void training_step(void)
{
    sum("weights", LARGE);
    sum("bias", 2);
    sum(NULL, 3);
}

/* The first step defines the calls, and the second shows which call follows the
 * last one. */
static void repeated_calls_skip_the_full_checks(void)
{
    training_step();
    training_step();
    full_checks = 0;
    for (int step = 0; step < 20; step++)
        training_step();
    CU_ASSERT_EQUAL(full_checks, 0);

    sum("weights", LARGE - 1);
    CU_ASSERT_EQUAL(full_checks, 1);
}

/* A call misses the eager path if a peer's progress thread answers the report
 * just before that peer makes the call. An idle thread polls only every 50 ms,
 * so that is rare. */
static void small_calls_travel_eagerly(void)
{
    queued_for_fusion = 0;
    for (int call = 0; call < CALLS; call++)
        sum(NULL, 2);
    CHECK(queued_for_fusion < CALLS / 2, "%d of %d calls were not eager",
          (int)queued_for_fusion, CALLS);

    queued_for_fusion = 0;
    sum(NULL, LARGE);
    CU_ASSERT_EQUAL(queued_for_fusion, 1);
}

static void a_plan_checks_only_addresses_that_have_changed(void)
{
    int32_t values[3] = {0};
    rondel_tensor tensors[] = {
        rondel_tensor_of(values, values, RONDEL_INT32, 0, NULL),
        rondel_tensor_of(values + 1, values + 1, RONDEL_INT32, 0, NULL)};
    rondel_plan_call call = {sizeof call, RONDEL_PLAN_ALLREDUCE, tensors, 2,
                             .op = RONDEL_SUM};
    rondel_plan *plan;

    CHECK_OK(rondel_plan_create(world, "plan", &call, 1, &plan));
    full_checks = address_checks = 0;
    for (int step = 0; step < 20; step++) {
        int32_t *second = &values[1 + step / 10];

        *second = step;
        CHECK_OK(rondel_plan_bind(plan, 1, second, second));
        CHECK_OK(rondel_plan_run(plan));
        CU_ASSERT_EQUAL(*second, step * rondel_size(world));
    }
    CU_ASSERT_EQUAL(full_checks, 0);
    CU_ASSERT_EQUAL(address_checks, 2);
    rondel_plan_free(plan);
}

/* A group of one has no peer to be slow. Only a call that needs a time stamp,
 * or that meets the progress thread, takes a request. */
static void calls_in_close_series_need_no_request(void)
{
    rondel_group *everyone = world;

    if (everyone->queue.context->ranks_per_core > 1) {
        puts("not checked: with more ranks than cores, every call has a "
             "request");
        return;
    }
    CHECK_OK(
        rondel_group_create(engine, (int[]){rondel_rank(everyone)}, 1, &world));
    requests = 0;
    for (int call = 0; call < CALLS; call++)
        sum(NULL, 2);
    CHECK(requests < CALLS, "all %d calls had a request", CALLS);
    CU_ASSERT_EQUAL(world->queue.next_number, CALLS);
    CU_ASSERT_EQUAL(world->queue.history.completed, CALLS);
    CU_ASSERT_EQUAL(world->runner.batches, CALLS);
    CHECK_OK(rondel_group_free(world));
    world = everyone;
}

/* Rank 1 is in turn blocking, asynchronous and wrong, while rank 0 blocks. */
static void a_close_series_is_still_compared(void)
{
    rondel_counters before = {.size = sizeof before}, after = before;
    bool odd = rondel_rank(world) == 1;

    CHECK_OK(rondel_counters_read(engine, &before));
    for (int call = 0; call < 20 * CALLS; call++) {
        int32_t value = call + odd;
        rondel_tensor tensor =
            rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);
        bool differs = call % 100 == 99;
        rondel_op op = odd && differs ? RONDEL_MAX : RONDEL_SUM;
        rondel_request *request = NULL;
        rondel_status status =
            odd && call % 7 == 0
                ? rondel_allreduce_async(world, NULL, &tensor, 1, op, NULL,
                                         &request)
                : rondel_allreduce(world, NULL, &tensor, 1, op, NULL);

        CHECK_STATUS(request ? rondel_wait(request) : status,
                     differs ? RONDEL_ERR_MISMATCH : RONDEL_OK);
        CU_ASSERT_EQUAL(value, differs ? call + odd : 2 * call + 1);
        rondel_release(request);
    }
    CHECK_OK(rondel_counters_read(engine, &after));
    CU_ASSERT_EQUAL(after.calls - before.calls, 20 * CALLS);
    CU_ASSERT_EQUAL(after.bytes - before.bytes,
                    20 * CALLS / 100 * 99 * sizeof(int32_t));
}

static void make_groups(void)
{
    for (int i = 0; i < GROUPS; i++)
        CHECK_OK(rondel_group_create(engine, (int[]){0, 1}, 2, &groups[i]));
}

/* Rank 0 makes no call in them, and yet hears that its peer has freed them. It
 * frees them in turn just before the one step that removes them all. */
static void freed_groups_leave_no_work(void)
{
    const rondel_context *context = world->queue.context;

    make_groups();
    if (rondel_rank(world) == 1) {
        free_groups();
    } else {
        for (int i = 0; i < GROUPS; i++)
            WAIT_UNTIL(groups[i]->over && groups[i]->queue.parked);
        frees_groups_in_next_step = true;
    }
    WAIT_UNTIL(!world->queue.next);
    sum(NULL, LARGE);
    CU_ASSERT_FALSE(rondel__idle_parking_is_due(context));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(repeated_calls_skip_the_full_checks),
        TEST(small_calls_travel_eagerly),
        TEST(a_plan_checks_only_addresses_that_have_changed),
        TEST(calls_in_close_series_need_no_request),
        TEST(a_close_series_is_still_compared),
        TEST(freed_groups_leave_no_work),
        {0}};
    int failed;

    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    world = rondel_world(engine);
    failed =
        suite_run("fast paths", tests, argc, argv, rondel_rank(world) != 0);
    REQUIRE(rondel_shutdown(engine) == RONDEL_OK);
    return failed;
}
