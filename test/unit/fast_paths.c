/*
 * Small calls really take their two fast paths. A repeated call skips the full
 * checks, and a small one travels eagerly with its report and forms no batch.
 * The linker wraps the entries of the two slow paths, so the test counts them.
 */
#include "coordinator/run/runner.h"
#include "test/support/suite.h"

enum { CALLS = 400, LARGE = 64 * 1024 };

static rondel_group *world;
static atomic_int full_checks, queued_for_fusion;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(rondel__call_init) __real_rondel__call_init,
    __wrap_rondel__call_init;
__typeof__(rondel__runner_add) __real_rondel__runner_add,
    __wrap_rondel__runner_add;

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

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(repeated_calls_skip_the_full_checks),
                                TEST(small_calls_travel_eagerly),
                                {0}};
    rondel_engine *engine;
    int failed;

    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    world = rondel_world(engine);
    failed =
        suite_run("fast paths", tests, argc, argv, rondel_rank(world) != 0);
    REQUIRE(rondel_shutdown(engine) == RONDEL_OK);
    return failed;
}
