/*
 * How processes begin and end. Each test needs a job of its own, and
 * test_process.sh checks how that job ends.
 */
#include "test/api/common.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void leave_without_shutdown(int leaver)
{
    CHECK_WORKS(job.world, NULL);
    if (job.rank == leaver)
        return;
    CHECK_STATUS(sum_outcome(job.world, NULL), RONDEL_ERR_SHUTDOWN);
    CHECK_NAMES_RANK(last_failure(), leaver);
    stop_engine();
}

static void the_first_rank_returns_early(void)
{
    start_engine();
    leave_without_shutdown(0);
}

static void the_last_rank_returns_early(void)
{
    start_engine();
    leave_without_shutdown(job.last);
}

static void no_rank_shuts_down(void)
{
    static int32_t value;

    start_engine();
    rondel_release(submit_unmatched(job.world, &value));
    CHECK_WORKS(job.world, NULL);
}

static void one_rank_exits_with_3(void)
{
    start_engine();
    CHECK_WORKS(job.world, NULL);
    if (job.rank == job.last)
        exit(3);
    sum_outcome(job.world, NULL);
    pause(); /* for the launcher, which must end the job */
}

static void one_rank_aborts_and_all_leave(void)
{
    start_engine();
    if (job.rank == job.last)
        CHECK_OK(rondel_abort(job.engine, "out of data"));
    CHECK_STATUS(sum_outcome(job.world, NULL), RONDEL_ERR_ABORTED);
    mpi_barrier();
    stop_engine();
}

static void mpi_below_thread_multiple_is_refused(void)
{
    rondel_engine *engine = (rondel_engine *)&job;
    int level;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    REQUIRE(level < MPI_THREAD_MULTIPLE);
    CHECK_STATUS(rondel_init(&engine), RONDEL_ERR_MPI);
    CHECK_CONTAINS(rondel_last_error(), "MPI_Init_thread");
    CHECK_CONTAINS(rondel_last_error(), "MPI_THREAD_MULTIPLE");
    CU_ASSERT_PTR_NULL(engine);
    MPI_Finalize();
}

static void finalize_with_an_engine_running(void)
{
    rondel_request *unmatched;
    rondel_engine *another;
    int32_t value;

    start_engine();
    unmatched = submit_unmatched(job.world, &value);
    CHECK_WORKS(job.world, NULL);
    MPI_Finalize();

    CHECK_STATUS(finish(unmatched), RONDEL_ERR_SHUTDOWN);
    CHECK_STATUS(sum_outcome(job.world, NULL), RONDEL_ERR_SHUTDOWN);
    CHECK_STATUS(rondel_init(&another), RONDEL_ERR_STATE);
    CHECK_CONTAINS(rondel_last_error(), "finalized");
}

static void the_application_finalizes_its_own_mpi(void)
{
    int level;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    finalize_with_an_engine_running();
}

static void the_application_finalizes_rondels_mpi(void)
{
    finalize_with_an_engine_running();
    stop_engine();
}

/* All ranks must reach the exit barrier, whoever starts and finalizes MPI. */
static void one_rank_finalizes_rondels_mpi(void)
{
    start_engine();
    CHECK_WORKS(job.world, NULL);
    mpi_barrier();
    if (job.rank == 1)
        MPI_Finalize();
    stop_engine();
}

static void one_rank_has_its_own_mpi(void)
{
    const char *rank = getenv(getenv("PMIX_RANK") ? "PMIX_RANK" : "PMI_RANK");
    bool own;
    int level;

    REQUIRE(rank != NULL);
    own = strcmp(rank, "1") == 0;
    if (own)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    start_engine();
    CHECK_WORKS(job.world, NULL);
    stop_engine();
    if (own)
        MPI_Finalize();
}

static void a_forked_child_exits_harmlessly(void)
{
    start_engine();
    for (int code = 0; code < 2; code++) {
        int status = -1;
        pid_t child;

        CHECK_WORKS(job.world, "around the fork");
        fflush(NULL);
        REQUIRE((child = fork()) >= 0);
        if (child == 0)
            exit(code);
        CU_ASSERT_EQUAL(waitpid(child, &status, 0), child);
        CU_ASSERT(WIFEXITED(status) && WEXITSTATUS(status) == code);
    }
    CHECK_WORKS(job.world, "around the fork");
    stop_engine();
}

static void without_a_launcher_there_is_one_rank(void)
{
    for (int round = 0; round < 2; round++) {
        start_engine();
        CU_ASSERT(job.rank == 0 && job.size == 1);
        CU_ASSERT_EQUAL(rondel_local_size(job.world), 1);
        CHECK_WORKS(job.world, "alone");
        CHECK_OK(rondel_barrier(job.world, NULL));
        stop_engine();
    }
}

static rondel_request *submit_mismatch(const char *name)
{
    rondel_request *request;

    CHECK_OK(rondel_broadcast_async(job.world, name, NULL, 0, job.rank, NULL,
                                    &request));
    return request;
}

/* The script reads the log. Calls complete in the order of their submission. */
static void failures_that_nobody_sees(void)
{
    rondel_request *late;

    start_engine();
    rondel_release(submit_mismatch("released early"));
    late = submit_mismatch("released late");
    CHECK_STATUS(finish(submit_mismatch("seen")), RONDEL_ERR_MISMATCH);
    rondel_release(late);
    stop_engine();
}

static int require_stopped(MPI_Comm comm, int key, void *value, void *unused)
{
    (void)comm;
    (void)value;
    (void)unused;
    MPI_Comm_free_keyval(&key);
    if (rondel_barrier(job.world, NULL) != RONDEL_ERR_SHUTDOWN)
        _exit(EXIT_FAILURE);
    return MPI_SUCCESS;
}

/* The newest attribute is the first that MPI_Finalize deletes. */
static void the_engine_stops_before_mpi_finalize_begins(void)
{
    int key;

    start_engine();
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, require_stopped, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static void exit_from_callback(rondel_request *request, rondel_status status,
                               void *unused)
{
    (void)request;
    (void)unused;
    exit(status == RONDEL_ERR_SHUTDOWN ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void a_callback_exits_during_the_shutdown(void)
{
    static int32_t value;

    setenv("RONDEL_LINGER_US", "1000000", 1);
    start_engine();
    CHECK_OK(rondel_on_done(submit_sum(job.world, "lingers", &value),
                            exit_from_callback, NULL));
    rondel_shutdown(job.engine);
    REQUIRE(!"the callback ends the process");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(the_first_rank_returns_early),
        TEST(the_last_rank_returns_early),
        TEST(no_rank_shuts_down),
        TEST(one_rank_exits_with_3),
        TEST(one_rank_aborts_and_all_leave),
        TEST(mpi_below_thread_multiple_is_refused),
        TEST(the_application_finalizes_its_own_mpi),
        TEST(the_application_finalizes_rondels_mpi),
        TEST(one_rank_finalizes_rondels_mpi),
        TEST(one_rank_has_its_own_mpi),
        TEST(a_forked_child_exits_harmlessly),
        TEST(failures_that_nobody_sees),
        TEST(the_engine_stops_before_mpi_finalize_begins),
        TEST(a_callback_exits_during_the_shutdown),
        TEST(without_a_launcher_there_is_one_rank),
        {0}};

    REQUIRE(argc == 2);
    return suite_run("process", tests, argc, argv, true);
}
