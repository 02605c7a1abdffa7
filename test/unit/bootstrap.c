/* The bootstrap without an engine. bootstrap.sh runs it on enough ranks to give
 * the start-up tree inner nodes. */
#include "core/mpi/runtime.h"
#include "core/net/job.h"
#include "test/support/suite.h"

#include <string.h>

enum { RANKS = 6, ENTRY_BYTES = 100000 /* too long to be sent eagerly */ };

static rondel_job job;
static int rank;

static void a_table_is_gathered_on_every_rank(void)
{
    static char table[RANKS][ENTRY_BYTES];

    memset(table[rank], rank + 1, ENTRY_BYTES);
    CHECK_OK(
        rondel__bootstrap_merge(&job.startup, RONDEL_OK, table, sizeof table));
    for (int i = 0; i < RANKS; i++)
        CHECK(table[i][0] == i + 1 && table[i][ENTRY_BYTES - 1] == i + 1,
              "entry %d is wrong", i);
}

/* Zeros at the ends of the data are not sent. */
static void a_sparse_table_keeps_its_places(void)
{
    char table[4 * RANKS] = {0}, expected[4 * RANKS] = {0};

    if (rank % 2)
        table[4 * rank + 1] = (char)rank;
    for (int odd = 1; odd < RANKS; odd += 2)
        expected[4 * odd + 1] = (char)odd;
    CHECK_OK(
        rondel__bootstrap_merge(&job.local, RONDEL_OK, table, sizeof table));
    CHECK_OK(
        rondel__bootstrap_merge(&job.startup, RONDEL_OK, table, sizeof table));
    CU_ASSERT(memcmp(table, expected, sizeof table) == 0);
}

static void a_broadcast_replaces_the_data(void)
{
    int all = 8 + rank, local = 8 + rank;

    CHECK_OK(rondel__bootstrap_broadcast(&job.startup, &all, sizeof all));
    CHECK_OK(rondel__bootstrap_broadcast(&job.local, &local, sizeof local));
    CHECK(all == 8 && local == 8 + rank % 2, "got %d and %d", all, local);
}

/* Rank 3's error reaches the root first, by way of rank 1. */
static void the_lowest_failing_rank_is_reported_whole(void)
{
    rondel_status status = RONDEL_OK;

    if (rank == 2)
        status = rondel__fail(RONDEL_ERR_SETTING, "first%3000s", "last");
    if (rank == 3)
        status = rondel__no_memory("a test");
    CHECK_STATUS(rondel__bootstrap_agree(&job.startup, status),
                 RONDEL_ERR_SETTING);
    CHECK_CONTAINS(rondel_last_error(), "rank 2: first");
    CHECK_CONTAINS(rondel_last_error(), " last");
    CHECK_OK(rondel__bootstrap_agree(&job.startup, RONDEL_OK));
}

static rondel_status refuse_to_wait(void *context, const rondel_wait_info *wait)
{
    (void)context;
    return rondel__fail(RONDEL_ERR_TIMEOUT, "rank %d is late", wait->rank);
}

static void a_send_with_no_memory_ends_with_its_wait(void)
{
    rondel_bootstrap lone = {&job.inbox, 78, &job.placement,
                             .should_wait = refuse_to_wait};
    bool dirty = job.control.dirty;

    CHECK_STATUS(rondel__bootstrap_send(&lone, 0, "", SIZE_MAX / 4),
                 RONDEL_ERR_TIMEOUT);
    job.control.dirty = dirty; /* nothing was sent */
}

static void an_abandoned_key_stays_failed_and_spares_the_others(void)
{
    rondel_bootstrap lone = {&job.inbox, 77, &job.placement,
                             .should_wait = refuse_to_wait};

    if (rank == 0) {
        CU_ASSERT(!job.control.dirty);
        CHECK_STATUS(rondel__bootstrap_agree(&lone, RONDEL_OK),
                     RONDEL_ERR_TIMEOUT);
        CU_ASSERT(job.control.dirty && rondel__bootstrap_is_abandoned(&lone));
        lone.should_wait = NULL;
        CHECK_STATUS(rondel__bootstrap_agree(&lone, RONDEL_OK),
                     RONDEL_ERR_TIMEOUT);
        CHECK_CONTAINS(rondel_last_error(), "rank 1 is late");
    }
    CHECK_OK(rondel__bootstrap_agree(&job.startup, RONDEL_OK));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_table_is_gathered_on_every_rank),
        TEST(a_sparse_table_keeps_its_places),
        TEST(a_broadcast_replaces_the_data),
        TEST(the_lowest_failing_rank_is_reported_whole),
        TEST(a_send_with_no_memory_ends_with_its_wait),
        TEST(an_abandoned_key_stays_failed_and_spares_the_others),
        {0}};
    const rondel_mpi_abi *mpi;
    rondel_comm world;
    int result;

    REQUIRE(rondel__runtime_start(&(rondel_settings){0}, &mpi) == RONDEL_OK);
    world = mpi->world();
    rank = world.rank;
    REQUIRE(world.size == RANKS && rondel__job_open(&job, &world) == RONDEL_OK);
    REQUIRE(rondel__job_place(&job, rank % 2 ? "odd" : "even") == RONDEL_OK);
    result = suite_run("bootstrap", tests, argc, argv, rank != 0);
    job.control.dirty = false; /* nothing was sent with the abandoned key */
    rondel__job_close(&job);
    rondel__placement_destroy(&job.placement);
    return result;
}
