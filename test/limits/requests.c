/* The limit on requests in flight. It needs two ranks or more. */
#include "test/api/common.h"

#include <stdlib.h>

static rondel_request **requests;

/* Rank 0 makes all the calls that it may, and the others none yet. */
static void submit_to_the_limit(void)
{
    requests = calloc(RONDEL_MAX_REQUESTS, sizeof(rondel_request *));
    REQUIRE(requests);
    for (int i = 0; job.rank == 0 && i < RONDEL_MAX_REQUESTS; i++)
        REQUIRE(!rondel_barrier_async(job.world, NULL, &requests[i]));
}

static void drain(rondel_status expected)
{
    for (int i = 0; job.rank == 0 && i < RONDEL_MAX_REQUESTS; i++) {
        CHECK_STATUS(rondel_wait(requests[i]), expected);
        rondel_release(requests[i]);
    }
    free(requests);
}

static void check_limit_named(rondel_status status)
{
    CHECK_STATUS(status, RONDEL_ERR_STATE);
    CHECK_CONTAINS(rondel_last_error(), "rank 0");
    CHECK_CONTAINS(rondel_last_error(), "limit of 1048576 requests in flight");
}

static void one_more_fails_at_once_and_then_everywhere(void)
{
    rondel_request *extra;

    submit_to_the_limit();
    if (job.rank == 0) {
        check_limit_named(rondel_barrier_async(job.world, NULL, &extra));
        CHECK(!extra, "a refused call has a request");
        check_limit_named(rondel_barrier(job.world, "named"));
    }
    mpi_barrier();
    for (int i = 0; job.rank > 0 && i < RONDEL_MAX_REQUESTS; i++) {
        REQUIRE(!rondel_barrier_async(job.world, NULL, &extra));
        if (i % 4096 == 0)
            CHECK_OK(rondel_wait(extra));
        rondel_release(extra);
    }
    if (job.rank > 0) {
        check_limit_named(rondel_barrier(job.world, NULL));
        check_limit_named(rondel_barrier(job.world, "named"));
    }
    drain(RONDEL_OK);
    CHECK_WORKS(job.world, NULL);
}

static void a_rank_that_ignores_it_ends_the_group(void)
{
    submit_to_the_limit();
    for (int i = 0; job.rank == 0 && i < 2000; i++)
        check_limit_named(rondel_barrier(job.world, NULL));
    if (job.rank > 0)
        check_limit_named(rondel_barrier(job.world, "never made by rank 0"));
    drain(RONDEL_ERR_STATE);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(one_more_fails_at_once_and_then_everywhere),
        TEST(a_rank_that_ignores_it_ends_the_group),
        {0}};

    return run_with_engine("limits", tests, argc, argv);
}
