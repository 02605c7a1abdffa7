/* Counters and flight records. It needs three ranks. */
#include "test/api/common.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STEPS = 5, DELAY_MS = 80 };

static rondel_counters counters(void)
{
    rondel_counters now = {.size = sizeof now};

    CHECK_OK(rondel_counters_read(job.engine, &now));
    return now;
}

static rondel_lateness lateness(int rank)
{
    rondel_lateness now = {.size = sizeof now};

    CHECK_OK(rondel_lateness_read(job.engine, rank, &now));
    return now;
}

static void calls_batches_and_bytes_are_exact(void)
{
    static float values[100000];
    int64_t count = COUNT_OF(values);
    rondel_tensor large =
        rondel_tensor_of(values, values, RONDEL_FLOAT32, 1, &count);
    rondel_tensor list[] = {
        rondel_tensor_of(values, values, RONDEL_FLOAT32, 0, NULL),
        rondel_tensor_of(values + 1, values + 1, RONDEL_FLOAT32, 0, NULL)};
    uint64_t transfers = job.rank < 2;
    rondel_counters now;

    CHECK_WORKS(job.world, NULL);
    CHECK_OK(rondel_allreduce(job.world, NULL, &large, 1, RONDEL_SUM, NULL));
    CHECK_OK(rondel_allreduce(job.world, NULL, list, 2, RONDEL_SUM, NULL));
    CHECK_OK(rondel_barrier(job.world, NULL));
    CHECK_STATUS(rondel_broadcast(job.world, NULL, list, 1, job.rank, NULL),
                 RONDEL_ERR_MISMATCH);
    if (transfers)
        CHECK_OK(job.rank ? rondel_receive(job.world, &large, 0, 0, NULL, NULL)
                          : rondel_send(job.world, &large, 1, 0, NULL));
    now = counters();
    CU_ASSERT_EQUAL(now.calls, 5 + transfers);
    CU_ASSERT_EQUAL(now.failed_calls, 1);
    CU_ASSERT_EQUAL(now.batches, 3 + transfers);
    CU_ASSERT_EQUAL(now.bytes, 4 + 8 + (1 + transfers) * sizeof values);
    mpi_barrier();
}

/* The slow rank submits only once the others have waited for DELAY_MS. All
 * ranks call this, with a NULL request if they have no call pending. */
static void let_delay_pass(rondel_request *request)
{
    if (request)
        CHECK_STATUS(rondel_wait_for(request, DELAY_MS * MILLISECOND),
                     RONDEL_PENDING);
    mpi_barrier();
}

/* The group is NULL on a rank outside it. */
static void be_late(rondel_group *group, int slow)
{
    rondel_lateness before = lateness(slow);
    uint64_t blocked_ns = counters().blocked_ns;
    uint64_t least_ns = MILLISECOND * STEPS * DELAY_MS / 2;
    uint64_t begin_ns = rondel_clock_ns();
    rondel_lateness after;

    for (int step = 0; step < STEPS; step++) {
        int32_t value;
        rondel_request *early = group && job.rank != slow
                                    ? submit_sum(group, "loss", &value)
                                    : NULL;

        let_delay_pass(early);
        if (!group)
            continue;
        CHECK_OK(finish(early ? early : submit_sum(group, "loss", &value)));
        CU_ASSERT_EQUAL(value, expected_sum(group));
    }
    if (!group)
        return;
    after = lateness(slow);
    blocked_ns = counters().blocked_ns - blocked_ns;
    CHECK(after.calls - before.calls >= STEPS - 1 &&
              after.calls - before.calls <= STEPS &&
              after.total_ns - before.total_ns >= least_ns &&
              after.worst_ns >= least_ns / STEPS &&
              after.worst_ns < after.total_ns,
          "rank %d was last %d times, by %g s", slow,
          (int)(after.calls - before.calls),
          (double)(after.total_ns - before.total_ns) / 1e9);
    CHECK(blocked_ns <= rondel_clock_ns() - begin_ns &&
              (job.rank == slow || blocked_ns >= least_ns),
          "rank %d was blocked for %g s", job.rank, (double)blocked_ns / 1e9);
}

static void the_slow_rank_is_known_to_all(void)
{
    for (int slow = 0; slow < job.size; slow++) {
        rondel_lateness late;
        char text[64];

        be_late(job.world, slow);
        late = lateness(slow);
        snprintf(text, sizeof text, "%d %g", (int)late.calls,
                 (double)late.total_ns);
        CHECK(same_everywhere(text), "ranks count differently");
    }
}

static void a_group_counts_by_the_ranks_of_the_world(void)
{
    be_late(make_group(6), 2);
    CU_ASSERT_EQUAL(lateness(0).calls, 0);
    mpi_barrier();
}

/* Only while it has yet to join does rank 1 hold the others up. */
static void a_late_join_counts_once(void)
{
    uint64_t least_ns = MILLISECOND * DELAY_MS / 2;
    rondel_request *first = NULL;

    if (job.rank != 1)
        CHECK_OK(rondel_barrier_async(job.world, NULL, &first));
    let_delay_pass(first);
    if (first)
        CHECK_OK(finish(first));
    for (int step = 0; job.rank != 1 && step < STEPS; step++)
        CHECK_OK(rondel_barrier(job.world, NULL));
    CHECK_OK(rondel_join(job.world, NULL));
    CU_ASSERT_EQUAL(lateness(1).calls, 1);
    CU_ASSERT(lateness(1).total_ns >= least_ns);
}

static void a_record_has_the_last_calls_and_all_that_is_pending(void)
{
    char name[16] = "only 0";
    rondel_request *unmatched;
    const char *text;

    name[5] = (char)('0' + job.rank);
    CHECK_OK(rondel_barrier_async(job.world, name, &unmatched));
    for (int i = 0; i < 200; i++) {
        snprintf(name, sizeof name, "call %d", i);
        CHECK_WORKS(job.world, name);
    }
    text = flight_record(job.engine);
    CHECK_CONTAINS(text, "\"pending\": [\n  {\"name\": \"only ");
    CHECK_CONTAINS(text, "\"call\": \"barrier\", \"state\": \"unmatched\"");
    CHECK_CONTAINS(text, "\"recent\": [\n  {\"name\": \"call 72\"");
    CHECK_CONTAINS(text, "\"call 199\", \"call\": \"allreduce(sum) of int32");
    rondel_release(unmatched);
    mpi_barrier();
}

static void a_record_is_private_and_heeds_the_file_size_limit(void)
{
    char path[] = "/tmp/rondel-test-XXXXXX";
    int file = mkstemp(path);
    struct rlimit before;
    rondel_status status;
    struct stat found;

    REQUIRE(fchmod(file, 0644) == 0 && getrlimit(RLIMIT_FSIZE, &before) == 0);
    CHECK_OK(rondel_dump(job.engine, path));
    CU_ASSERT(stat(path, &found) == 0 && (found.st_mode & 0777) == 0600);

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, before.rlim_max});
    status = rondel_dump(job.engine, path);
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK_STATUS(status, RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), strerror(EFBIG));
    CU_ASSERT_EQUAL(lseek(file, 0, SEEK_END), found.st_size);
    close(file);
    unlink(path);
}

static void the_rank_that_has_not_made_a_call_is_found(void)
{
    rondel_request *request = NULL;
    int missing[3];
    int count = -1;

    REQUIRE(job.size == 3);
    CHECK_OK(rondel_find_missing(job.world, missing, &count));
    CU_ASSERT_EQUAL(count, 0);
    if (job.rank != 1)
        CHECK_OK(rondel_barrier_async(job.world, NULL, &request));
    CHECK_OK(rondel_barrier(job.world, "made"));
    if (request) {
        CHECK_OK(rondel_find_missing(job.world, missing, &count));
        CU_ASSERT(count == 1 && missing[0] == 1);
    }
    CHECK_OK(rondel_barrier(job.world, "asked"));
    CHECK_OK(request ? rondel_wait(request) : rondel_barrier(job.world, NULL));
    rondel_release(request);
}

static void bad_arguments_are_refused(void)
{
    struct {
        rondel_counters known;
        uint64_t later;
    } grown = {{.size = sizeof grown}, 7};
    rondel_lateness late = {.size = sizeof late};

    CHECK_OK(rondel_counters_read(job.engine, &grown.known));
    CU_ASSERT(grown.later == 0 && grown.known.size == sizeof grown);
    grown.known.size = 0;
    CHECK_STATUS(rondel_counters_read(job.engine, &grown.known),
                 RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), "sizeof(rondel_counters)");
    CHECK_STATUS(rondel_counters_read(job.engine, NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_counters_read(NULL, &grown.known), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_lateness_read(job.engine, job.size, &late),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_lateness_read(job.engine, -1, &late),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_find_missing(job.world, NULL, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_dump(job.engine, NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_dump(job.engine, "/dev/null/record"),
                 RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "/dev/null/record");
    if (access("/dev/full", W_OK) == 0)
        CHECK_STATUS(rondel_dump(job.engine, "/dev/full"), RONDEL_ERR_SYSTEM);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(calls_batches_and_bytes_are_exact),
        TEST(the_slow_rank_is_known_to_all),
        TEST(a_group_counts_by_the_ranks_of_the_world),
        TEST(a_late_join_counts_once),
        TEST(a_record_has_the_last_calls_and_all_that_is_pending),
        TEST(a_record_is_private_and_heeds_the_file_size_limit),
        TEST(the_rank_that_has_not_made_a_call_is_found),
        TEST(bad_arguments_are_refused),
        {0}};

    return run_on_each_path("counters", tests, argc, argv);
}
