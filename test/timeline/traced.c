/* Jobs that record through rondel.h. check_trace.py reads what they leave. */
#include "test/support/suite.h"

#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ELEMENTS = 64, GRADIENTS = 40, STEPS = 3 };

static const int64_t shape[] = {ELEMENTS};
static rondel_engine *engine;
static rondel_group *world;
static int rank;

static rondel_request *submit(const char *name, float *data)
{
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_FLOAT32, 1, shape);
    rondel_request *request;

    REQUIRE(rondel_allreduce_async(world, name, &tensor, 1, RONDEL_SUM, NULL,
                                   &request) == RONDEL_OK);
    return request;
}

static void finish(rondel_request *request)
{
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
}

static void reduce(const char *name)
{
    float data[ELEMENTS] = {1};

    finish(submit(name, data));
    CHECK(data[0] == (float)rondel_size(world), "the sum is %g", data[0]);
}

/* The barrier makes sure that the late rank is last, however busy the host. */
static void reduce_with_late_rank(int late)
{
    float data[ELEMENTS] = {0};
    rondel_request *request = NULL;
    char name[32];

    snprintf(name, sizeof name, "late%d", late);
    if (rank != late)
        request = submit(name, data);
    CHECK_OK(rondel_barrier(world, "others are in"));
    if (rank == late) {
        usleep(30000);
        request = submit(name, data);
    }
    finish(request);
}

static void reduce_gradients(void)
{
    float data[GRADIENTS][ELEMENTS] = {{0}};
    rondel_request *requests[GRADIENTS];
    uint64_t begin_ns = rondel_clock_ns();
    char name[32];

    /* Opposite orders keep many negotiations open at once. */
    for (int i = 0; i < GRADIENTS; i++) {
        snprintf(name, sizeof name, "grad%d", rank ? i : GRADIENTS - 1 - i);
        requests[i] = submit(name, data[i]);
    }
    for (int i = 0; i < GRADIENTS; i++)
        finish(requests[i]);
    rondel_timeline_span(engine, "backward", begin_ns);
}

static void *log_metric(void *unused)
{
    uint64_t begin_ns = rondel_clock_ns();

    reduce("metric");
    rondel_timeline_span(engine, "logging", begin_ns);
    return unused;
}

static void training(void)
{
    pthread_t logger;

    REQUIRE(pthread_create(&logger, NULL, log_metric, NULL) == 0);
    for (int step = 0; step < STEPS; step++) {
        rondel_timeline_step(engine, (uint64_t)step);
        reduce_gradients();
        for (int late = 0; late < rondel_size(world); late++)
            reduce_with_late_rank(late);
    }
    pthread_join(logger, NULL);
}

static void start_and_stop(void)
{
    static const char *const names[] = {"first.json", "second.trace"};

    for (int run = 0; run < 2; run++) {
        CHECK_STATUS(rondel_timeline_stop(engine), RONDEL_ERR_STATE);
        reduce("outside");
        rondel_timeline_span(engine, "outside", rondel_clock_ns());
        rondel_timeline_step(engine, 1);
        CHECK_OK(rondel_timeline_start(engine, rank ? "no.json" : names[run]));
        CHECK_STATUS(rondel_timeline_start(engine, "twice.json"),
                     RONDEL_ERR_STATE);
        reduce(names[run]);
        CHECK_OK(rondel_timeline_stop(engine));
        CU_ASSERT(access(names[run], R_OK) == 0);
    }
}

static void hostile_names(void)
{
    char longest[RONDEL_MAX_NAME_BYTES + 1] = "";
    char every_byte[256] = "";
    const char *const names[] = {
        "\"}]}\\",      "two\n]}\nlines",
        "%s%n",         "gewicht \xc3\xa4 \xf0\x9f\x94\xa5",
        "\xff\xc0\xa2", longest,
        every_byte};

    memset(longest, 1, RONDEL_MAX_NAME_BYTES);
    for (int i = 0; i < 255; i++)
        every_byte[i] = (char)(i + 1);
    CHECK_OK(rondel_timeline_start(engine, "hostile.json"));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        reduce(names[i]);
        rondel_timeline_span(engine, names[i], rondel_clock_ns());
    }
    CHECK_OK(rondel_timeline_stop(engine));
}

static void unwritable_paths(void)
{
    CHECK_STATUS(rondel_timeline_start(engine, "missing/t.json"),
                 RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "missing/t.rank0.json: No such file");

    REQUIRE(rank != 2 || mkdir("blocked.rank2.json", 0700) == 0);
    CHECK_STATUS(rondel_timeline_start(engine, "blocked.json"),
                 RONDEL_ERR_SYSTEM);
    CHECK_CONTAINS(rondel_last_error(), "rank 2");
    CHECK_CONTAINS(rondel_last_error(), "blocked.rank2.json: Is a directory");
    REQUIRE(rank != 2 || rmdir("blocked.rank2.json") == 0);

    CHECK_STATUS(rondel_timeline_start(engine, NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(rank ? rondel_timeline_start(engine, "t.json")
                      : rondel_timeline_stop(engine),
                 RONDEL_ERR_MISMATCH);
    CHECK_STATUS(rondel_timeline_stop(engine), RONDEL_ERR_STATE);
    reduce("the job goes on");
}

/* A limit on file size fails writes as a full disk does. */
static void full_disk(void)
{
    struct rlimit before;
    struct rlimit limit;

    REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
    limit =
        (struct rlimit){rank == 1 ? 65536 : before.rlim_cur, before.rlim_max};
    CHECK_OK(rondel_timeline_start(engine, "full.json"));
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    for (int i = 0; i < 10000; i++)
        rondel_timeline_span(engine, "filler", rondel_clock_ns());
    reduce("the job goes on");
    CHECK_OK(rondel_timeline_stop(engine));
    REQUIRE(setrlimit(RLIMIT_FSIZE, &before) == 0);
}

/* Rank 1 ends the job, and does not shut down. */
static void early_exit(void)
{
    reduce("before the end");
    if (rank == 1)
        exit(EXIT_SUCCESS);
    CHECK_STATUS(rondel_barrier(world, NULL), RONDEL_ERR_SHUTDOWN);
}

static void aborted(void)
{
    reduce("before the end");
    if (rank == 1)
        CHECK_OK(rondel_abort(engine, "enough"));
    CHECK_STATUS(rondel_barrier(world, NULL), RONDEL_ERR_ABORTED);
}

static bool own_file_has(const char *text)
{
    static char contents[65536];
    char path[64];
    FILE *file;

    snprintf(path, sizeof path, "killed.rank%d.json", rank);
    REQUIRE((file = fopen(path, "r")) != NULL);
    contents[fread(contents, 1, sizeof contents - 1, file)] = '\0';
    fclose(file);
    return strstr(contents, text) != NULL;
}

static void killed(void)
{
    reduce("before the kill");
    rondel_timeline_span(engine, "last words", rondel_clock_ns());
    while (!own_file_has("last words"))
        usleep(10000);
    CHECK_OK(rondel_barrier(world, NULL));
    if (rank == 1)
        raise(SIGKILL);
    reduce("never");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(training),         TEST(start_and_stop), TEST(hostile_names),
        TEST(unwritable_paths), TEST(full_disk),      TEST(early_exit),
        TEST(aborted),          TEST(killed),         {0}};
    int result;

    setlocale(LC_NUMERIC, "");
    REQUIRE(argc > 1 && rondel_init(&engine) == RONDEL_OK);
    world = rondel_world(engine);
    rank = rondel_rank(world);
    result = suite_run("traced", tests, argc, argv, rank != 0);
    REQUIRE(rondel_shutdown(engine) == RONDEL_OK);
    return result;
}
