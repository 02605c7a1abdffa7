/* When a join counts, and what it refuses. It needs three ranks. */
#include "coordinator/api/engine.h"
#include "test/api/call.h"

static rondel_request *start_join(int *last_rank)
{
    rondel_request *request;

    REQUIRE(rondel_join_async(job.world, last_rank, &request) == RONDEL_OK);
    return request;
}

/* Its barrier passes only when all others have joined. */
static void join_with_last(rondel_group *group, int last)
{
    int reported = -1;

    if (rondel_rank(group) == last)
        CHECK_OK(rondel_barrier(group, NULL));
    CHECK_OK(rondel_join(group, &reported));
    CU_ASSERT_EQUAL(reported, last);
}

static void each_join_names_the_last_rank(void)
{
    for (int round = 0; round < 30; round++) {
        join_with_last(job.world, round * round / 2 % job.size);
        if (round % 4 == 0)
            CHECK_WORKS(job.world, NULL);
    }
}

/* The join's time is that of the call, and not the end of RONDEL_LINGER_US.
 * A wait would cut that short, so rank 0 waits only after the others' joins. */
static void an_asynchronous_join_keeps_its_place(void)
{
    for (int round = 0; round < 30; round++) {
        int last = -1;
        rondel_request *join = job.rank == 0 ? start_join(&last) : NULL;

        mpi_barrier();
        if (!join)
            CHECK_OK(rondel_join(job.world, &last));
        mpi_barrier();
        if (join)
            CHECK_OK(finish(join));
        CU_ASSERT(last != 0 ||
                  job.engine->context.job.placement.node_count > 1);
    }
}

/* Simulate clock drift, which can occur only between hosts. */
static void set_clock_back(uint64_t ns)
{
    pthread_mutex_lock(&job.engine->context.lock);
    if (job.engine->context.job.placement.node_count > 1)
        job.engine->context.stamps.offset_ns -= ns;
    job.engine->context.stamps.period = 0;
    pthread_mutex_unlock(&job.engine->context.lock);
}

static void a_slow_clock_does_not_hide_the_last_rank(void)
{
    static const unsigned members[] = {7, 5, 3};

    for (size_t i = 0; i < COUNT_OF(members); i++) {
        rondel_group *group = make_group(members[i]);

        for (int last = 0; group && last < rondel_size(group); last++) {
            if (rondel_rank(group) == last)
                set_clock_back(1000 * MILLISECOND);
            join_with_last(group, last);
        }
        mpi_barrier();
    }
}

static void a_join_waits_for_all_and_all_agree_on_the_last(void)
{
    char last_rank[2] = "";
    int last = -1;
    rondel_request *join = job.rank == 0 ? NULL : start_join(&last);

    if (join)
        CHECK_WAITS(join);
    mpi_barrier();
    CHECK_OK(finish(join ? join : start_join(&last)));
    for (int round = 0; round < 20; round++) {
        CHECK_OK(rondel_join(job.world, &last));
        last_rank[0] = (char)('0' + last);
        CHECK(same_everywhere(last_rank) && last >= 0 && last < job.size,
              "here the last rank is %d", last);
    }
}

/* Rank r has r + 1 steps of data, and adds r + 1 to each. */
static void ranks_run_out_one_after_another(void)
{
    static const int32_t sums[] = {1 + 2 + 3, 2 + 3, 3};

    for (int epoch = 0; epoch < 4; epoch++) {
        rondel_request *requests[COUNT_OF(sums)];
        int32_t values[COUNT_OF(sums)];
        const char *names[] = {"a", "b", "c"};
        int steps = job.rank + 1;

        REQUIRE(steps <= (int)COUNT_OF(sums));
        /* They are still pending at the join. */
        for (int i = 0; i < steps; i++)
            requests[i] =
                submit_sum(job.world, epoch % 2 ? NULL : names[i], &values[i]);
        CHECK_OK(rondel_join(job.world, NULL));
        for (int i = 0; i < steps; i++) {
            CHECK_OK(finish(requests[i]));
            CU_ASSERT_EQUAL(values[i], sums[i]);
        }
    }
}

/* Rank 0's second call has the name of one that goes on without it. */
static void later_calls_wait_for_the_join(void)
{
    for (int named = 0; named < 2; named++) {
        const char *name = named ? "again" : NULL;
        rondel_request *join = NULL, *later = NULL;
        int32_t value = 0;

        if (job.rank == 0) {
            join = start_join(NULL);
            later = submit_sum(job.world, name, &value);
        }
        mpi_barrier();
        if (job.rank == 0) {
            CHECK_WAITS(later);
        } else {
            CHECK_OK(finish(submit_sum(job.world, name, &value)));
            CU_ASSERT_EQUAL(value, 2 + 3);
        }
        mpi_barrier();
        if (job.rank != 0) {
            join = start_join(NULL);
            later = submit_sum(job.world, name, &value);
        }
        CHECK_OK(finish(later));
        CU_ASSERT_EQUAL(value, 1 + 2 + 3);
        CHECK_OK(finish(join));
    }
}

static void a_second_join_is_refused_and_does_not_count(void)
{
    rondel_request *join = job.rank == 0 ? start_join(NULL) : NULL;

    if (join)
        CHECK_STATUS(rondel_join(job.world, NULL), RONDEL_ERR_BUSY);
    mpi_barrier();
    CHECK_OK(finish(join ? join : start_join(NULL)));
    CHECK_WORKS(job.world, NULL);
}

static void refuse(const call *mine, const char *name)
{
    CHECK_STATUS(finish(call_async(mine, name)), RONDEL_ERR_STATE);
    CHECK_CONTAINS(last_failure(), "join");
    CHECK_CONTAINS(last_failure(), name ? name : "unnamed");
    if (mine->root == 1)
        CHECK_NAMES_RANK(last_failure(), 1);
    CU_ASSERT(call_untouched(mine));
}

/* The refused calls are the first few kinds with rank 1 as root, and others. */
static bool make_refused_call(call *mine, size_t i)
{
    static const collective kinds[] = {BROADCAST, REDUCE,    GATHER,
                                       SCATTER,   ALLTOALL,  ALLTOALL,
                                       GATHER,    ALLGATHER, ALLREDUCE};

    if (i == COUNT_OF(kinds))
        return false;
    call_init(mine, kinds[i], 2);
    mine->root = i < 3;
    if (i == 2 || i == 5)
        call_use_splits(mine);
    if (mine->kind == ALLREDUCE) {
        mine->op = RONDEL_PRODUCT;
        mine->options.prescale = 2;
    }
    return true;
}

/* Each has worked before, so the engine may know it by a number. */
static void some_calls_need_every_rank(void)
{
    call mine;

    for (size_t i = 0; make_refused_call(&mine, i); i++) {
        int32_t value;

        CHECK_OK(call_blocking(&mine, "@known"));
        make_refused_call(&mine, i);
        if (job.rank != 1) {
            refuse(&mine, "@known");
            refuse(&mine, "@new");
            refuse(&mine, NULL);
            CHECK_OK(finish(submit_sum(job.world, NULL, &value)));
            CU_ASSERT_EQUAL(value, 1 + 3);
        }
        CHECK_OK(rondel_join(job.world, NULL));
        CHECK_OK(call_blocking(&mine, "@known"));
    }
}

/* Rank 1 makes the call before it joins, so it counts as usual. */
static void an_earlier_call_is_not_refused(void)
{
    call mine;

    for (size_t i = 0; make_refused_call(&mine, i); i++) {
        rondel_request *request = NULL, *join = NULL;

        if (job.rank == 1) {
            request = call_async(&mine, i % 2 ? "early" : NULL);
            join = start_join(NULL);
            CHECK_STATUS(rondel_test(join), RONDEL_PENDING);
        }
        mpi_barrier();
        CHECK_OK(finish(request ? request
                                : call_async(&mine, i % 2 ? "early" : NULL)));
        CHECK_OK(finish(join ? join : start_join(NULL)));
    }
}

static void the_active_ranks_are_still_checked(void)
{
    call mine;

    if (job.rank != 0) {
        call_init(&mine, ALLREDUCE, 1);
        mine.shapes[0][0] = job.rank;
        CHECK_STATUS(call_blocking(&mine, "differs"), RONDEL_ERR_MISMATCH);
        CHECK_CONTAINS(rondel_last_error(), "[1, 6]");
        CHECK_CONTAINS(rondel_last_error(), "[2, 6]");
        mine.shapes[0][0] = job.rank == 2 ? -1 : 1;
        CHECK_STATUS(call_blocking(&mine, NULL), RONDEL_ERR_INVALID);
        CHECK_NAMES_RANK(rondel_last_error(), 2);
    }
    CHECK_OK(rondel_join(job.world, NULL));
    CHECK_WORKS(job.world, "differs");
}

static void a_shutdown_ends_a_join_and_what_waits_behind_it(void)
{
    rondel_request *join, *later;
    int32_t value;

    if (job.rank == 1) {
        mpi_barrier();
        CHECK_OK(rondel_stop(job.engine));
        return;
    }
    join = start_join(NULL);
    later = submit_sum(job.world, "later", &value);
    mpi_barrier();
    CHECK_STATUS(finish(join), RONDEL_ERR_SHUTDOWN);
    CHECK_NAMES_RANK(last_failure(), 1);
    CHECK_STATUS(finish(later), RONDEL_ERR_SHUTDOWN);
    CHECK_STATUS(rondel_join(job.world, NULL), RONDEL_ERR_SHUTDOWN);
    CHECK_STATUS(rondel_join(NULL, NULL), RONDEL_ERR_INVALID);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(each_join_names_the_last_rank),
        TEST(an_asynchronous_join_keeps_its_place),
        TEST(a_slow_clock_does_not_hide_the_last_rank),
        TEST(a_join_waits_for_all_and_all_agree_on_the_last),
        TEST(ranks_run_out_one_after_another),
        TEST(later_calls_wait_for_the_join),
        TEST(a_second_join_is_refused_and_does_not_count),
        TEST(some_calls_need_every_rank),
        TEST(an_earlier_call_is_not_refused),
        TEST(the_active_ranks_are_still_checked),
        TEST(a_shutdown_ends_a_join_and_what_waits_behind_it),
        {0}};

    return run_on_each_path("join", tests, argc, argv);
}
