/* Reconciling the calls that some ranks have skipped. It needs three ranks. */
#include "test/api/common.h"

#include <stdio.h>

static rondel_status reconcile(rondel_optional_call *calls, size_t count)
{
    rondel_reconciliation *reconciliation;
    rondel_status status;

    REQUIRE(rondel_reconcile_start(job.world, "end", calls, count,
                                   &reconciliation) == RONDEL_OK);
    status = rondel_reconcile_wait(reconciliation, UINT64_MAX);
    CHECK_STATUS(rondel_reconcile_wait(reconciliation, 0), status);
    rondel_reconcile_free(reconciliation);
    return status;
}

static uint64_t count_calls(void)
{
    rondel_counters counters = {.size = sizeof counters};

    CHECK_OK(rondel_counters_read(job.engine, &counters));
    return counters.calls;
}

#define CHECK_ANSWER(call, needed, common)                                     \
    CHECK((call).is_needed == (needed) && (call).is_common == (common),        \
          "\"%s\" has is_needed %d and is_common %d", (call).name,             \
          (call).is_needed, (call).is_common)

/* Call i is made by the ranks whose bits are set in i. */
static void ranks_catch_up_on_what_any_has_made(void)
{
    enum { CALLS = 8 };
    rondel_optional_call calls[CALLS];
    rondel_request *requests[CALLS];
    int32_t values[CALLS];
    char names[CALLS][8];

    for (int i = 0; i < CALLS; i++) {
        snprintf(names[i], sizeof names[i], "x%d", i);
        requests[i] =
            i >> job.rank & 1 ? submit_sum(job.world, names[i], values + i) : 0;
        calls[(i + job.rank) % CALLS] = (rondel_optional_call){
            .name = names[i], .variant = 7, .is_made = i & 1 << job.rank};
    }
    CHECK_OK(reconcile(calls, CALLS));
    CHECK_ANSWER(calls[job.rank], false, true);
    for (int i = 1; i < CALLS; i++) {
        CHECK_ANSWER(calls[(i + job.rank) % CALLS], true, true);
        if (!requests[i])
            requests[i] = submit_sum(job.world, names[i], values + i);
        CHECK_OK(finish(requests[i]));
        CU_ASSERT_EQUAL(values[i], expected_sum(job.world));
    }
}

static void the_usual_case_takes_one_exchange(void)
{
    rondel_optional_call calls[] = {{.name = "made", .is_made = true},
                                    {.name = "skipped"}};
    uint64_t before;

    CHECK_WORKS(job.world, "made");
    before = count_calls();
    CHECK_OK(reconcile(calls, 2));
    CU_ASSERT_EQUAL(count_calls(), before + 1);
    CHECK_ANSWER(calls[0], true, true);
    CHECK_ANSWER(calls[1], false, true);
    CHECK_OK(reconcile(NULL, 0));
}

static void calls_that_not_all_list_alike_are_refused(void)
{
    rondel_optional_call calls[] = {
        {.name = "common", .is_made = job.rank == 1},
        {.name = "variant", .variant = job.rank == 2, .is_made = job.rank == 1},
        {.name = "lacking", .is_made = job.rank == 0},
        {.name = "unused"}};
    size_t count = job.rank == 2 ? 2 : 4;
    rondel_request *requests[3] = {0};
    int32_t values[3];

    for (size_t i = 0; i < 3; i++)
        if (calls[i].is_made)
            requests[i] = submit_sum(job.world, calls[i].name, values + i);
    CHECK_OK(reconcile(calls, count));
    for (size_t i = 0; i < count; i++)
        CHECK_ANSWER(calls[i], i < 3, i == 0);
    for (size_t i = 1; i < 3; i++) {
        if (requests[i]) {
            CHECK_STATUS(finish(requests[i]), RONDEL_ERR_INVALID);
            CHECK_CONTAINS(last_failure(), "has skipped this call");
            CU_ASSERT_EQUAL(values[i], job.rank + 1);
        }
        CHECK_WORKS(job.world, calls[i].name);
    }
    CHECK_OK(finish(requests[0] ? requests[0]
                                : submit_sum(job.world, "common", values)));
    CU_ASSERT_EQUAL(values[0], expected_sum(job.world));
}

static void a_rank_that_has_joined_does_not_count(void)
{
    for (size_t extra = 0; job.rank > 0 && extra < 2; extra++) {
        rondel_optional_call calls[] = {{.name = "x", .is_made = job.rank == 1},
                                        {.name = "extra"}};
        int32_t value;
        rondel_request *request =
            job.rank == 1 ? submit_sum(job.world, "x", &value) : NULL;

        CHECK_OK(reconcile(calls, 1 + (job.rank == 1 ? extra : 0)));
        CHECK_ANSWER(calls[0], true, true);
        CHECK_OK(
            finish(request ? request : submit_sum(job.world, "x", &value)));
        CU_ASSERT_EQUAL(value, 2 + 3);
    }
    CHECK_OK(rondel_join(job.world, NULL));
}

static void a_bad_list_fails_on_all_ranks(void)
{
    const char *names[] = {NULL, "", "x", "end"};
    const char *causes[] = {"has no name", "has no name", "\"x\" is used twice",
                            "\"end\" is used twice"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        rondel_optional_call calls[] = {{.name = "x"}, {.name = names[i]}};

        CHECK_STATUS(reconcile(calls, job.rank == 1 ? 2 : 1),
                     RONDEL_ERR_INVALID);
        CHECK_CONTAINS(rondel_last_error(), causes[i]);
    }
    CHECK_STATUS(reconcile(NULL, job.rank == 0), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_reconcile_start(NULL, "end", NULL, 0, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_reconcile_wait(NULL, 0), RONDEL_ERR_INVALID);
    CHECK_WORKS(job.world, "end");
}

static void a_pending_one_may_be_freed(void)
{
    rondel_reconciliation *early;

    if (job.rank == 0) {
        CHECK_OK(rondel_reconcile_start(job.world, "end", NULL, 0, &early));
        CHECK_STATUS(rondel_reconcile_wait(early, MILLISECOND), RONDEL_PENDING);
        rondel_reconcile_free(early);
    }
    mpi_barrier();
    if (job.rank > 0)
        CHECK_OK(reconcile(NULL, 0));
    CHECK_WORKS(job.world, NULL);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(ranks_catch_up_on_what_any_has_made),
                                TEST(the_usual_case_takes_one_exchange),
                                TEST(calls_that_not_all_list_alike_are_refused),
                                TEST(a_rank_that_has_joined_does_not_count),
                                TEST(a_bad_list_fails_on_all_ranks),
                                TEST(a_pending_one_may_be_freed),
                                {0}};

    return run_on_each_path("reconcile", tests, argc, argv);
}
