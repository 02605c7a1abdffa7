/* A whole timeline on a job of one rank, which needs no MPI. */
#include "timeline/state.h"

#include "core/util/clock.h"
#include "test/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOB_FILE "t.json"
#define OWN_FILE "t.rank0.json"

static const rondel_log quiet_log = {.level = RONDEL_LOG_ERROR};
static rondel_job job;

static rondel_timeline *new_timeline(void)
{
    rondel_timeline *timeline;

    REQUIRE(rondel__timeline_create(&job, &quiet_log, &timeline) == RONDEL_OK);
    return timeline;
}

static rondel_status start(rondel_timeline *timeline, const char *path)
{
    return rondel__timeline_start(timeline, path, RONDEL_SECOND);
}

static rondel_status stop(rondel_timeline *timeline)
{
    return rondel__timeline_stop(timeline, RONDEL_SECOND);
}

static void mark(rondel_timeline *timeline, const char *name)
{
    uint64_t now_ns = rondel_clock_ns();

    rondel__timeline_span(timeline, name, now_ns, now_ns);
}

/* The number of lines of a file that contain the text. */
static size_t lines_with(const char *path, const char *text)
{
    FILE *file = fopen(path, "r");
    size_t capacity = 0;
    size_t count = 0;
    char *line = NULL;

    REQUIRE(file != NULL);
    while (getline(&line, &capacity, file) > 0)
        count += strstr(line, text) != NULL;
    free(line);
    fclose(file);
    return count;
}

static void mark_and_await(rondel_timeline *timeline, const char *name)
{
    mark(timeline, name);
    while (lines_with(OWN_FILE, name) == 0)
        rondel__sleep(RONDEL_MS);
}

static bool is_closed(const char *path)
{
    FILE *file = fopen(path, "r");
    char tail[5] = "";

    REQUIRE(file != NULL && fseek(file, -4, SEEK_END) == 0);
    REQUIRE(fread(tail, 1, 4, file) == 4);
    fclose(file);
    return strcmp(tail, "\n]}\n") == 0;
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static void only_events_between_start_and_stop_are_kept(void)
{
    rondel_timeline *timeline = new_timeline();

    mark(timeline, "outside");
    CHECK_STATUS(stop(timeline), RONDEL_ERR_STATE);
    for (int run = 0; run < 2; run++) {
        CHECK_OK(start(timeline, JOB_FILE));
        CHECK_STATUS(start(timeline, "other.json"), RONDEL_ERR_STATE);
        CU_ASSERT(rondel__timeline_active(timeline));
        CU_ASSERT(exists(OWN_FILE) && !exists(JOB_FILE));
        mark(timeline, "inside");
        CHECK_OK(stop(timeline));
        mark(timeline, "outside");
        CU_ASSERT_FALSE(rondel__timeline_active(timeline));
        CU_ASSERT_EQUAL(lines_with(JOB_FILE, "inside"), 1);
        CU_ASSERT_EQUAL(lines_with(JOB_FILE, "outside"), 0);
        CU_ASSERT(is_closed(JOB_FILE) && !exists(OWN_FILE));
    }
    rondel__timeline_destroy(timeline);
}

static void events_reach_the_file_unasked_and_outlive_destroy(void)
{
    rondel_timeline *timeline = new_timeline();

    CHECK_OK(start(timeline, JOB_FILE));
    mark_and_await(timeline, "first");
    mark(timeline, "second");
    rondel__timeline_destroy(timeline);
    CU_ASSERT_EQUAL(lines_with(OWN_FILE, "second"), 1);
    CU_ASSERT(is_closed(OWN_FILE) && !exists(JOB_FILE));
    unlink(OWN_FILE);
}

static void bad_paths_are_refused(void)
{
    static char huge[2 * RONDEL_PATH_BYTES];
    rondel_timeline *timeline = new_timeline();

    CHECK_STATUS(start(timeline, NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(start(timeline, ""), RONDEL_ERR_INVALID);
    CHECK_STATUS(start(timeline, memset(huge, 'x', sizeof huge - 1)),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(start(timeline, "missing/t.json"), RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "missing/t.rank0.json: No such file");
    REQUIRE(mkfifo("fifo", 0600) == 0);
    CHECK_STATUS(start(timeline, "fifo"), RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "fifo: it is not a regular file");
    CU_ASSERT_EQUAL(unlink("fifo"), 0);
    CU_ASSERT_FALSE(rondel__timeline_active(timeline));
    rondel__timeline_destroy(timeline);
}

static void two_timelines_cannot_share_a_path(void)
{
    rondel_timeline *first = new_timeline();
    rondel_timeline *second = new_timeline();

    CHECK_OK(start(first, JOB_FILE));
    CHECK_STATUS(start(second, JOB_FILE), RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "another engine");
    CHECK_OK(stop(first));
    CU_ASSERT_EQUAL(lines_with(JOB_FILE, "process_name"), 1);
    rondel__timeline_destroy(first);
    rondel__timeline_destroy(second);
}

static void changing_directory_does_not_move_the_trace(void)
{
    rondel_timeline *timeline = new_timeline();

    REQUIRE(mkdir("elsewhere", 0700) == 0);
    CHECK_OK(start(timeline, JOB_FILE));
    REQUIRE(chdir("elsewhere") == 0);
    CHECK_OK(stop(timeline));
    REQUIRE(chdir("..") == 0);
    CU_ASSERT_EQUAL(rmdir("elsewhere"), 0);
    CU_ASSERT(exists(JOB_FILE) && !exists(OWN_FILE));
    rondel__timeline_destroy(timeline);
}

static void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;

    REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

static void a_failed_merge_keeps_the_own_file(void)
{
    rondel_timeline *timeline = new_timeline();
    rondel_status status;

    CHECK_OK(start(timeline, JOB_FILE));
    mark_and_await(timeline, "precious");
    mark_and_await(timeline, "proof that the first is committed");
    limit_file_size(100);
    status = stop(timeline);
    limit_file_size(RLIM_INFINITY);

    CHECK_STATUS(status, RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "File too large");
    CHECK_CONTAINS(rondel_last_error(), OWN_FILE);
    CU_ASSERT(!exists(JOB_FILE) && !exists(JOB_FILE ".part"));
    CU_ASSERT_EQUAL(lines_with(OWN_FILE, "precious"), 1);
    CU_ASSERT(is_closed(OWN_FILE));
    CHECK_OK(start(timeline, JOB_FILE));
    CHECK_OK(stop(timeline));
    rondel__timeline_destroy(timeline);
}

static void drops_are_counted_in_the_trace(void)
{
    enum { SPAN_CELLS = 2, EXTRA = 10 };
    enum { ROOM = (RONDEL_RING_CELLS - SPAN_CELLS) / SPAN_CELLS };
    rondel_timeline *timeline = new_timeline();
    rondel_claim unpublished;

    /* An unpublished record keeps the writer from making room. */
    CHECK_OK(start(timeline, JOB_FILE));
    REQUIRE(rondel__ring_claim(
        timeline->ring, (size_t)SPAN_CELLS * RONDEL_CELL_BYTES, &unpublished));
    for (int i = 0; i < ROOM + EXTRA; i++)
        mark(timeline, "flood");
    *(rondel_trace_record *)unpublished.data = (rondel_trace_record){0};
    rondel__ring_publish(timeline->ring, &unpublished);
    CHECK_OK(stop(timeline));

    CU_ASSERT_EQUAL(lines_with(JOB_FILE, "flood"), ROOM);
    CU_ASSERT(lines_with(JOB_FILE, "\"name\":\"dropped\"") > 0);
    CU_ASSERT_EQUAL(lines_with(JOB_FILE, "{\"dropped\":10}"), 2);
    rondel__timeline_destroy(timeline);
}

/* Stops and restarts the timeline in the middle of a recording call. */
static const char *restart_once(void *context, size_t index)
{
    rondel_timeline *timeline = context;

    (void)index;
    if (timeline->recordings == 1) {
        CHECK_OK(stop(timeline));
        CHECK_OK(start(timeline, JOB_FILE));
    }
    return "straggler";
}

static void a_late_record_stays_out_of_the_next_recording(void)
{
    rondel_timeline *timeline = new_timeline();
    rondel_batch_event event = {
        .member_count = 1, .member = restart_once, .context = timeline};

    CHECK_OK(start(timeline, JOB_FILE));
    rondel__timeline_batch(timeline, &event);
    rondel__timeline_batch(timeline, &event);
    CHECK_OK(stop(timeline));
    CU_ASSERT_EQUAL(lines_with(JOB_FILE, "straggler"), 1);
    rondel__timeline_destroy(timeline);
}

typedef struct race {
    rondel_timeline *timeline;
    atomic_bool over;
} race;

static void *record_until_stopped(void *context)
{
    race *self = context;

    for (uint64_t step = 0; !self->over; step++) {
        uint64_t now_ns = rondel_clock_ns();

        rondel__timeline_negotiation(self->timeline, "n", now_ns, now_ns, 0,
                                     false);
        rondel__timeline_blocked(self->timeline, "b", now_ns, now_ns);
        rondel__timeline_step(self->timeline, step, now_ns);
        if (step % 16 == 0)
            rondel__sleep(RONDEL_US);
    }
    return NULL;
}

static void recording_may_race_with_start_and_stop(void)
{
    race shared = {.timeline = new_timeline()};
    pthread_t threads[3];

    for (size_t i = 0; i < RONDEL_COUNT_OF(threads); i++)
        REQUIRE(
            !pthread_create(&threads[i], NULL, record_until_stopped, &shared));
    for (int run = 0; run < 30; run++) {
        CHECK_OK(start(shared.timeline, JOB_FILE));
        rondel__sleep(RONDEL_MS);
        mark(shared.timeline, "mine");
        CHECK_OK(stop(shared.timeline));
        CU_ASSERT_EQUAL(lines_with(JOB_FILE, "mine"), 1);
        CU_ASSERT(is_closed(JOB_FILE));
    }
    shared.over = true;
    for (size_t i = 0; i < RONDEL_COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    rondel__timeline_destroy(shared.timeline);
}

static void earlier_recordings_are_kept(void)
{
    static const char *const names[] = {"first", "second", "third"};
    static const char *const files[] = {"k.1.json", "k.2.json", "k.json"};

    for (size_t i = 0; i < RONDEL_COUNT_OF(names); i++) {
        rondel_timeline *timeline = new_timeline();

        CHECK_OK(start(timeline, "k.json"));
        mark(timeline, names[i]);
        CHECK_OK(stop(timeline));
        rondel__timeline_destroy(timeline);
    }
    for (size_t i = 0; i < RONDEL_COUNT_OF(names); i++) {
        CU_ASSERT_EQUAL(lines_with(files[i], names[i]), 1);
        unlink(files[i]);
    }
}

/* The tests use one path again and again. */
static void remove_earlier_recordings(void)
{
    char path[32];
    int number = 0;

    do
        snprintf(path, sizeof path, "t.%d.json", ++number);
    while (unlink(path) == 0);
    unlink("t.rank0.1.json");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(only_events_between_start_and_stop_are_kept),
        TEST(events_reach_the_file_unasked_and_outlive_destroy),
        TEST(bad_paths_are_refused),
        TEST(two_timelines_cannot_share_a_path),
        TEST(changing_directory_does_not_move_the_trace),
        TEST(a_failed_merge_keeps_the_own_file),
        TEST(earlier_recordings_are_kept),
        TEST(drops_are_counted_in_the_trace),
        TEST(a_late_record_stays_out_of_the_next_recording),
        TEST(recording_may_race_with_start_and_stop),
        {0}};
    char directory[] = "timeline-XXXXXX";
    const int leader = 0;
    int result;

    REQUIRE(mkdtemp(directory) && chdir(directory) == 0);
    REQUIRE(rondel__placement_init(&job.placement, 0, 1, &leader) == RONDEL_OK);
    result = suite_run("recorder", tests, argc, argv, false);
    rondel__placement_destroy(&job.placement);
    unlink(JOB_FILE);
    remove_earlier_recordings();
    REQUIRE(chdir("..") == 0 && rmdir(directory) == 0);
    return result;
}
