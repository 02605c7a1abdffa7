/* Start and stop across ranks, without an engine. test_gather.sh runs it. */
#include "core/mpi/runtime.h"
#include "core/util/clock.h"
#include "test/support/suite.h"
#include "timeline/control.h"
#include "timeline/timeline.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONG_TIMEOUT_NS (120 * RONDEL_SECOND)
#define SHORT_TIMEOUT_NS RONDEL_SECOND

static rondel_job job;
static rondel_log rank_log = {.level = RONDEL_LOG_WARNING};
static int rank;
static _Atomic time_t skew_seconds;

#ifdef __linux__
#include <sys/syscall.h>

/* Stands in for the C library's, to give each host a clock of its own. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);

    if (clock_id == CLOCK_MONOTONIC)
        tp->tv_sec += skew_seconds;
    return result;
}
#define SKEW_SECONDS 1000
#else
#define SKEW_SECONDS 0
#endif

static rondel_timeline *new_timeline(void)
{
    rondel_timeline *timeline;

    REQUIRE(rondel__timeline_create(&job, &rank_log, &timeline) == RONDEL_OK);
    return timeline;
}

static bool exists(const char *stem, bool own)
{
    char path[64];

    if (own)
        snprintf(path, sizeof path, "%s.rank%d.json", stem, rank);
    else
        snprintf(path, sizeof path, "%s.json", stem);
    return access(path, F_OK) == 0;
}

/* Each rank's span is named with the true time at which it began. */
static void clocks_are_aligned(void)
{
    rondel_timeline *timeline = new_timeline();
    char name[32];
    uint64_t now_ns;

    CHECK_OK(rondel__timeline_start(timeline, "clocks.json", LONG_TIMEOUT_NS));
    now_ns = rondel_clock_ns();
    snprintf(name, sizeof name, "%" PRIu64,
             now_ns - (uint64_t)skew_seconds * RONDEL_SECOND);
    rondel__timeline_span(timeline, name, now_ns, now_ns);
    CHECK_OK(rondel__timeline_stop(timeline, LONG_TIMEOUT_NS));
    rondel__timeline_destroy(timeline);
}

static const char *member_name(void *context, size_t index)
{
    static char name[64];

    (void)context;
    snprintf(name, sizeof name, "\"%06zu\" of a very long list", index);
    return name;
}

static void large_traces_arrive_whole(void)
{
    rondel_timeline *timeline = new_timeline();
    rondel_batch_event batch = {.collective = "allreduce",
                                .member = member_name};

    CHECK_OK(rondel__timeline_start(timeline, rank ? NULL : "large.json",
                                    LONG_TIMEOUT_NS));
    for (uint64_t step = 0; step < 20000; step++)
        rondel__timeline_step(timeline, step, rondel_clock_ns());
    /* The first list fits in a record, and the second does not. */
    for (batch.number = 0; batch.number < 2; batch.number++) {
        batch.member_count = batch.number ? RONDEL_MAX_TENSORS : 30000;
        batch.begin_ns = batch.end_ns = rondel_clock_ns();
        rondel__timeline_batch(timeline, &batch);
    }
    CHECK_OK(rondel__timeline_stop(timeline, LONG_TIMEOUT_NS));
    rondel__timeline_destroy(timeline);
}

static void hosts_need_not_share_files(void)
{
    rondel_timeline *timeline = new_timeline();
    char directory[32];

    snprintf(directory, sizeof directory, "disk%d", rank);
    REQUIRE(mkdir(directory, 0700) == 0 && chdir(directory) == 0);
    CHECK_OK(rondel__timeline_start(timeline, "apart.json", LONG_TIMEOUT_NS));
    CU_ASSERT(exists("apart", true));
    CHECK_OK(rondel__timeline_stop(timeline, LONG_TIMEOUT_NS));
    CU_ASSERT(!exists("apart", true) && exists("apart", false) == (rank == 0));
    REQUIRE(chdir("..") == 0);
    rondel__timeline_destroy(timeline);
}

static void a_failed_merge_keeps_every_file(void)
{
    rondel_timeline *timeline = new_timeline();

    CHECK_OK(rondel__timeline_start(timeline, "kept.json", LONG_TIMEOUT_NS));
    REQUIRE(rank != 0 || mkdir("kept.json", 0700) == 0);
    CHECK_STATUS(rondel__timeline_stop(timeline, LONG_TIMEOUT_NS),
                 RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "kept.json: Is a directory");
    CU_ASSERT(exists("kept", true));
    CU_ASSERT(access("kept.json.part", F_OK) != 0);
    rondel__timeline_destroy(timeline);
}

/* Asks rank 1 alone, for twice as long as the others' timeout. */
static rondel_status keep_others_waiting(void *control)
{
    uint64_t until_ns = rondel__deadline_in(2 * SHORT_TIMEOUT_NS);
    rondel_status status = RONDEL_OK;

    while (status == RONDEL_OK && rondel_clock_ns() < until_ns)
        status = rondel__control_ask(control, 1, 1, 0, NULL);
    return status;
}

static rondel_status respond_slowly(void *control,
                                    const rondel_timeline_message *query,
                                    rondel_timeline_message *reply)
{
    (void)control;
    (void)query;
    (void)reply;
    rondel__sleep(20 * RONDEL_MS);
    return RONDEL_OK;
}

static void waiting_for_a_turn_is_not_silence(void)
{
    rondel_control_exchange exchange = {keep_others_waiting, respond_slowly,
                                        .timeout_ns = SHORT_TIMEOUT_NS};
    static rondel_control control;

    rondel__control_init(&control, &job);
    exchange.context = &control;
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_OK(rondel__control_run(&control, &exchange));
}

/* Last, since it leaves a message that nobody receives. */
static void a_silent_rank_is_named(void)
{
    rondel_timeline *timeline = new_timeline();

    CHECK_OK(rondel__timeline_start(timeline, "silent.json", LONG_TIMEOUT_NS));
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != 1) {
        CHECK_STATUS(rondel__timeline_stop(timeline, SHORT_TIMEOUT_NS),
                     RONDEL_ERR_TIMEOUT);
        CHECK_CONTAINS(rondel_last_error(), "no word from rank 1");
        CHECK_STATUS(
            rondel__timeline_start(timeline, "x.json", LONG_TIMEOUT_NS),
            RONDEL_ERR_STATE);
    }
    rondel__timeline_destroy(timeline);
    CU_ASSERT(exists("silent", true) && !exists("silent", false));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(clocks_are_aligned),
                                TEST(large_traces_arrive_whole),
                                TEST(hosts_need_not_share_files),
                                TEST(a_failed_merge_keeps_every_file),
                                TEST(waiting_for_a_turn_is_not_silence),
                                TEST(a_silent_rank_is_named),
                                {0}};
    rondel_comm world;
    const rondel_mpi_abi *mpi;
    int result;

    REQUIRE(rondel__runtime_start(&(rondel_settings){0}, &mpi) == RONDEL_OK);
    world = mpi->world();
    rank_log.rank = rank = world.rank;
    REQUIRE(rondel__job_open(&job, &world) == RONDEL_OK);
    REQUIRE(rondel__job_place(&job, rank % 2 ? "odd" : "even") == RONDEL_OK);
    /* The odd host's clock is behind rank 0's. */
    skew_seconds = rank % 2 ? 0 : SKEW_SECONDS;
    result = suite_run("gather", tests, argc, argv, rank != 0);
    rondel__job_close(&job);
    rondel__placement_destroy(&job.placement);
    return result;
}
