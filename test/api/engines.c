/* Starting, describing and ending engines. Each test starts its own. */
#include "test/api/common.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Without an engine -------------------------------------------------- */

static void constants_have_their_names(void)
{
    char version[32];

    snprintf(version, sizeof version, "%d.%d.%d", RONDEL_VERSION_MAJOR,
             RONDEL_VERSION_MINOR, RONDEL_VERSION_PATCH);
    CU_ASSERT_STRING_EQUAL(rondel_version(), version);
    CU_ASSERT_STRING_EQUAL(rondel_status_string(RONDEL_ERR_NOMEM),
                           "out of memory");
    CU_ASSERT_PTR_NOT_NULL(rondel_status_string(-1000));
    CU_ASSERT_STRING_EQUAL(rondel_dtype_name(RONDEL_BFLOAT16), "bfloat16");
    CU_ASSERT_STRING_EQUAL(rondel_op_name(RONDEL_SUM), "sum");
    CU_ASSERT(!rondel_dtype_name(0) &&
              !rondel_dtype_name(RONDEL_COMPLEX128 + 1));
    CU_ASSERT(!rondel_op_name(0) && !rondel_op_name(RONDEL_ADASUM + 1));
    CU_ASSERT_EQUAL(rondel_dtype_bytes(RONDEL_BOOL), 1);
    CU_ASSERT(!rondel_dtype_bytes(RONDEL_OPAQUE) && !rondel_dtype_bytes(-1));
    for (rondel_dtype dtype = RONDEL_FLOAT32; dtype <= RONDEL_COMPLEX128;
         dtype++) {
        const char *bits = strpbrk(rondel_dtype_name(dtype), "123456789");

        if (dtype == RONDEL_OPAQUE || dtype == RONDEL_BOOL)
            continue;
        REQUIRE(bits != NULL);
        CU_ASSERT_EQUAL(8 * rondel_dtype_bytes(dtype), strtoul(bits, NULL, 10));
    }
}

static void a_null_group_has_no_ranks(void)
{
    CU_ASSERT(rondel_rank(NULL) == -1 && rondel_size(NULL) == -1);
    CU_ASSERT(rondel_local_rank(NULL) == -1 && rondel_local_size(NULL) == -1);
    CU_ASSERT(rondel_host_index(NULL) == -1 && rondel_host_count(NULL) == -1);
}

/* ---- Settings ----------------------------------------------------------- */

/* Set the variable on this rank for one start. NULL leaves it as it is. */
static rondel_status init_with(const char *variable, const char *value,
                               rondel_engine **engine)
{
    const char *old = getenv(variable);
    char *before = old ? strdup(old) : NULL;
    rondel_status status;

    if (value)
        setenv(variable, value, 1);
    status = rondel_init(engine);
    if (before)
        setenv(variable, before, 1);
    else
        unsetenv(variable);
    free(before);
    return status;
}

static void check_refused(const char *variable, const char *mine,
                          const char *shown, const char *explanation, int rank)
{
    rondel_engine *engine = (rondel_engine *)&job;

    CHECK_STATUS(init_with(variable, mine, &engine), RONDEL_ERR_SETTING);
    CU_ASSERT_PTR_NULL(engine);
    CHECK_CONTAINS(rondel_last_error(), variable);
    CHECK_CONTAINS(rondel_last_error(), shown);
    CHECK_CONTAINS(rondel_last_error(), explanation);
    CHECK_NAMES_RANK(rondel_last_error(), rank);
}

static void a_malformed_setting_fails_on_all_ranks(void)
{
    static const char *const cases[][3] = {
        {"RONDEL_FUSION_BYTES", "lots", "a size from 0 to 1G"},
        {"RONDEL_FUSION_BYTES", "-1", "a size"},
        {"RONDEL_CHUNK_BYTES", "2M", "auto or a size from 1K to 1M"},
        {"RONDEL_GPU_BUFFER_BYTES", "99999999999999999999", "a size"},
        {"RONDEL_LINGER_US", "1.5", "a whole number"},
        {"RONDEL_REGISTRY_SLOTS", "0", "from 1"},
        {"RONDEL_SHUTDOWN_SECONDS", "10s", "a whole number"},
        {"RONDEL_SHM", "maybe", "0 or 1"},
        {"RONDEL_PORTABLE", "2", "0 or 1"},
        {"RONDEL_SIMD", "mmx", "generic"},
        {"RONDEL_LOG", "%s%n", "error, warning or info"},
        {"RONDEL_AFFINITY", "left", "inherit"}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *const *bad = cases[i];
        int culprit = (int)i % job.size;

        check_refused(bad[0], bad[1], bad[1], bad[2], 0);
        check_refused(bad[0], job.rank == culprit ? bad[1] : NULL, bad[1],
                      bad[2], culprit);
    }
    start_engine();
    CHECK_WORKS(job.world, NULL);
    stop_engine();
}

static void shared_settings_must_not_differ(void)
{
    static const char *const cases[][3] = {
        {"RONDEL_FUSION_BYTES", "3M", "5M"},
        {"RONDEL_CHUNK_BYTES", "auto", "8K"},
        {"RONDEL_GPU_BUFFER_BYTES", "3M", "5M"},
        {"RONDEL_REGISTRY_SLOTS", "17", "19"},
        {"RONDEL_SHM", "1", "0"},
        {"RONDEL_PORTABLE", "0", "1"}};

    for (size_t i = 0; i < COUNT_OF(cases) && job.size > 1; i++) {
        const char *const *pair = cases[i];

        check_refused(pair[0], job.rank == job.last ? pair[2] : pair[1],
                      pair[2], "same on all ranks", job.last);
        CHECK_CONTAINS(rondel_last_error(), pair[1]);
    }
}

static void other_settings_may_differ(void)
{
    static const char *const cases[][3] = {
        {"RONDEL_FUSION_BYTES", "1M", "1024KiB"},
        {"RONDEL_SIMD", "generic", "auto"},
        {"RONDEL_LINGER_US", "0", "5000"}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rondel_engine *engine;

        REQUIRE(init_with(cases[i][0], cases[i][1 + job.rank % 2], &engine) ==
                RONDEL_OK);
        CHECK_WORKS(rondel_world(engine), NULL);
        CHECK_OK(rondel_shutdown(engine));
    }
}

/* ---- Placement ---------------------------------------------------------- */

static void ranks_know_their_places(void)
{
    for (int hosts = 1; hosts <= 2 && hosts <= job.size; hosts++) {
        int host = job.rank % hosts;
        rondel_engine *engine;
        rondel_group *world;

        REQUIRE(init_with("RONDEL_HOST_ID", host ? "a" : "b", &engine) ==
                RONDEL_OK);
        world = rondel_world(engine);
        CU_ASSERT_EQUAL(rondel_rank(world), job.rank);
        CU_ASSERT_EQUAL(rondel_size(world), job.size);
        CU_ASSERT_EQUAL(rondel_host_count(world), hosts);
        CU_ASSERT_EQUAL(rondel_host_index(world), host);
        CU_ASSERT_EQUAL(rondel_local_rank(world), job.rank / hosts);
        CU_ASSERT_EQUAL(rondel_local_size(world),
                        (job.last - host) / hosts + 1);
        CU_ASSERT(*rondel_describe(engine) != '\0');
        CU_ASSERT_PTR_NULL(strchr(rondel_describe(engine), '\n'));
        CHECK_WORKS(world, NULL);
        CHECK_OK(rondel_shutdown(engine));
    }
}

static void an_engine_runs_on_part_of_the_job(void)
{
    rondel_engine *engine;
    MPI_Comm half;
    int rank;
    int size;

    MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, -job.rank, &half);
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &size);
    REQUIRE(rondel_init_comm(MPI_Comm_c2f(half), &engine) == RONDEL_OK);
    MPI_Comm_free(&half); /* the engine has its own */
    CU_ASSERT_EQUAL(rondel_rank(rondel_world(engine)), rank);
    CU_ASSERT_EQUAL(rondel_size(rondel_world(engine)), size);
    for (int step = 0; step < 2 + job.rank % 2; step++)
        CHECK_WORKS(rondel_world(engine), NULL);
    CHECK_OK(rondel_shutdown(engine));
}

static void unfit_communicators_are_refused(void)
{
    rondel_engine *engine = (rondel_engine *)&job;
    MPI_Comm between;
    MPI_Comm half;

    CHECK_STATUS(rondel_init_comm(MPI_Comm_c2f(MPI_COMM_NULL), &engine),
                 RONDEL_ERR_INVALID);
    CU_ASSERT_PTR_NULL(engine);
    if (job.size == 1)
        return;
    MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - job.rank % 2, 0,
                         &between);
    CHECK_STATUS(rondel_init_comm(MPI_Comm_c2f(between), &engine),
                 RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), "communicator");
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

/* ---- Several engines ---------------------------------------------------- */

/* On UCX, the last engine's connections stay for the exit. A pair of ranks has
 * up to two. */
static void an_engine_can_start_again_and_again(void)
{
    int files = count_open_files(), connections = 0;

    for (int round = 0; round < 10; round++) {
        start_engine();
        for (int step = 0; step < round % 3; step++)
            CHECK_WORKS(job.world, step ? "again" : NULL);
        if (strcmp(rondel_transport_name(job.engine), "ucx") == 0)
            connections = 2 * (job.size - 1);
        stop_engine();
        if (round == 0 && connections > 0)
            files = count_open_files();
    }
    CU_ASSERT(abs(count_open_files() - files) <= connections);
}

static void two_engines_are_independent(void)
{
    rondel_request *requests[2];
    rondel_engine *engines[2];
    int32_t values[2];

    for (int i = 0; i < 2; i++)
        REQUIRE(rondel_init(&engines[i]) == RONDEL_OK);
    for (int turn = 0; turn < 2; turn++) {
        int i = (turn + job.rank) % 2;

        requests[i] = submit_sum(rondel_world(engines[i]), "same", &values[i]);
    }
    for (int i = 0; i < 2; i++) {
        CHECK_OK(finish(requests[i]));
        CU_ASSERT_EQUAL(values[i], expected_sum(rondel_world(engines[i])));
    }
    CHECK_OK(rondel_shutdown(engines[0]));
    CHECK_WORKS(rondel_world(engines[1]), "same");
    CHECK_OK(rondel_shutdown(engines[1]));
}

/* ---- A rank that leaves ------------------------------------------------- */

static void check_ended(rondel_status status, rondel_status expected,
                        int culprit, const char *reason)
{
    CHECK_STATUS(status, expected);
    CHECK_NAMES_RANK(last_failure(), culprit);
    CHECK_CONTAINS(last_failure(), reason);
}

static void an_early_shutdown_is_named(void)
{
    for (int leaver = 0; leaver < job.size && job.size > 1; leaver++) {
        rondel_request *unmatched;
        int32_t value;

        start_engine();
        unmatched = submit_unmatched(job.world, &value);
        CHECK_WORKS(job.world, "agreed before the shutdown");
        /* Shutdown returns although the others have not called it. */
        if (job.rank == leaver)
            stop_engine();
        mpi_barrier();
        check_ended(finish(unmatched), RONDEL_ERR_SHUTDOWN, leaver,
                    "shut down");
        if (job.rank != leaver) {
            check_ended(sum_outcome(job.world, NULL), RONDEL_ERR_SHUTDOWN,
                        leaver, "shut down");
            stop_engine();
        }
    }
}

static void an_abort_is_reported_with_its_reason(void)
{
    static const char reason[] = "the loss is 100%s NaN";

    for (int aborter = 0; aborter < job.size; aborter++) {
        rondel_request *unmatched = NULL;
        int32_t value;

        start_engine();
        if (job.size > 1)
            unmatched = submit_unmatched(job.world, &value);
        CHECK_WORKS(job.world, "agreed before the abort");
        if (job.rank == aborter) {
            CHECK_OK(rondel_abort(job.engine, reason));
            CHECK_OK(rondel_abort(job.engine, "the first reason stands"));
        }
        check_ended(sum_outcome(job.world, "later"), RONDEL_ERR_ABORTED,
                    aborter, reason);
        if (unmatched)
            check_ended(finish(unmatched), RONDEL_ERR_ABORTED, aborter, reason);
        stop_engine();
    }
}

static void an_abort_takes_any_reason(void)
{
    static char long_reason[100000];
    const char *const reasons[] = {NULL, "", long_reason};

    memset(long_reason, 'e', sizeof long_reason - 1);
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        start_engine();
        if (job.rank == job.last)
            CHECK_OK(rondel_abort(job.engine, reasons[i]));
        check_ended(sum_outcome(job.world, NULL), RONDEL_ERR_ABORTED, job.last,
                    reasons[i] == long_reason ? "eeeeeeee" : "abort");
        stop_engine();
    }
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(constants_have_their_names),
                                TEST(a_null_group_has_no_ranks),
                                TEST(a_malformed_setting_fails_on_all_ranks),
                                TEST(shared_settings_must_not_differ),
                                TEST(other_settings_may_differ),
                                TEST(ranks_know_their_places),
                                TEST(an_engine_runs_on_part_of_the_job),
                                TEST(unfit_communicators_are_refused),
                                TEST(an_engine_can_start_again_and_again),
                                TEST(two_engines_are_independent),
                                TEST(an_early_shutdown_is_named),
                                TEST(an_abort_is_reported_with_its_reason),
                                TEST(an_abort_takes_any_reason),
                                {0}};

    /* Here the application owns MPI; in the other programs Rondel does. */
    return run_with_mpi("engines", tests, argc, argv);
}
