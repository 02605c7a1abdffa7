#include "test/api/common.h"

#include <ctype.h>
#include <dirent.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 8192 };

api_job job;

static _Thread_local char failure[MESSAGE_BYTES];

void start_engine(void)
{
    REQUIRE(rondel_init(&job.engine) == RONDEL_OK);
    job.world = rondel_world(job.engine);
    job.rank = rondel_rank(job.world);
    job.size = rondel_size(job.world);
    job.last = job.size - 1;
}

void start_engine_with(const char *setting, const char *value)
{
    setenv(setting, value, 1);
    start_engine();
    unsetenv(setting);
}

void stop_engine(void)
{
    REQUIRE(rondel_shutdown(job.engine) == RONDEL_OK);
    job.engine = NULL;
    job.world = NULL;
}

int run_with_engine(const char *name, const suite_test *tests, int argc,
                    char **argv)
{
    int result;

    start_engine();
    result = suite_run(name, tests, argc, argv, job.rank != 0);
    stop_engine();
    return result;
}

static void run_with(const char *setting, const char *value, void (*test)(void))
{
    start_engine_with(setting, value);
    if (job.rank == 0)
        printf("%s=%s ", setting, value);
    test();
    /* One rank's shutdown must not overtake another's last call. */
    mpi_barrier();
    stop_engine();
}

static void on_each_path(void (*test)(void))
{
    run_with("RONDEL_SHM", "1", test);
    run_with("RONDEL_SHM", "0", test);
    run_with("RONDEL_HOST_ID", job.rank % 2 ? "odd" : "even", test);
}

int run_with_mpi(const char *name, const suite_test *tests, int argc,
                 char **argv)
{
    int level;
    int result;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    job.last = job.size - 1;
    result = suite_run(name, tests, argc, argv, job.rank != 0);
    MPI_Finalize();
    return result;
}

int run_on_each_path(const char *name, const suite_test *tests, int argc,
                     char **argv)
{
    suite_wrap(on_each_path);
    return run_with_mpi(name, tests, argc, argv);
}

rondel_group *make_group(unsigned members)
{
    rondel_group *group = NULL;
    int ranks[32];
    size_t count = 0;

    for (int rank = 0; rank < job.size; rank++)
        if (members >> rank & 1)
            ranks[count++] = rank;
    if (members >> job.rank & 1)
        REQUIRE(rondel_group_create(job.engine, ranks, count, &group) ==
                RONDEL_OK);
    return group;
}

/* MPI's own barrier spins, and starves the engine where cores are few. */
void mpi_barrier(void)
{
    MPI_Request request;
    int done = 0;

    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    WAIT_UNTIL(MPI_Test(&request, &done, MPI_STATUS_IGNORE) || done);
}

bool same_everywhere(const char *text)
{
    char rank0[MESSAGE_BYTES];

    snprintf(rank0, sizeof rank0, "%s", text);
    MPI_Bcast(rank0, sizeof rank0, MPI_CHAR, 0, MPI_COMM_WORLD);
    return strcmp(rank0, text) == 0;
}

static bool list_has(const char *list, long rank)
{
    char *end;

    while (isdigit((unsigned char)*list)) {
        long first = strtol(list, &end, 10);
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;

        if (first <= rank && rank <= last)
            return true;
        list = end + strspn(end, ", ");
    }
    return false;
}

bool names_rank(const char *message, int rank)
{
    while ((message = strstr(message, "rank")) != NULL) {
        message += strlen("rank");
        if (list_has(message + strspn(message, "s "), rank))
            return true;
    }
    return false;
}

rondel_status try_sum(rondel_group *group, const char *name, int32_t *value,
                      rondel_request **request)
{
    rondel_tensor tensor =
        rondel_tensor_of(value, value, RONDEL_INT32, 0, NULL);

    *value = rondel_rank(group) + 1;
    return rondel_allreduce_async(group, name, &tensor, 1, RONDEL_SUM, NULL,
                                  request);
}

rondel_request *submit_sum(rondel_group *group, const char *name,
                           int32_t *value)
{
    rondel_request *request;

    REQUIRE(try_sum(group, name, value, &request) == RONDEL_OK);
    return request;
}

int32_t expected_sum(const rondel_group *group)
{
    return rondel_size(group) * (rondel_size(group) + 1) / 2;
}

rondel_request *submit_unmatched(rondel_group *group, int32_t *value)
{
    return submit_sum(group, (char[]){(char)('a' + job.rank), '\0'}, value);
}

int count_open_files(void)
{
    DIR *directory = opendir("/dev/fd");
    int count = 0;

    REQUIRE(directory != NULL);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

rondel_status finish(rondel_request *request)
{
    rondel_status status = rondel_wait(request);

    snprintf(failure, sizeof failure, "%s",
             status == RONDEL_OK ? "" : rondel_last_error());
    CHECK(strcmp(failure, rondel_request_error(request)) == 0,
          "the thread has \"%s\", and the request \"%s\"", failure,
          rondel_request_error(request));
    rondel_release(request);
    return status;
}

const char *last_failure(void)
{
    return failure;
}

rondel_status sum_outcome(rondel_group *group, const char *name)
{
    rondel_request *request;
    int32_t value;
    rondel_status status = try_sum(group, name, &value, &request);

    if (status == RONDEL_OK) {
        status = finish(request);
    } else {
        snprintf(failure, sizeof failure, "%s", rondel_last_error());
        CHECK(request == NULL, "a refused call gave a request");
    }
    CHECK(value == (status == RONDEL_OK ? expected_sum(group)
                                        : rondel_rank(group) + 1),
          "the sum is %d after \"%s\"", value, rondel_status_string(status));
    return status;
}
