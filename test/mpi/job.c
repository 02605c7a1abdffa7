#include "test/mpi/job.h"

#include "test/mpi/memory.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int world_rank, world_size;
static int real_hosts[JOB_MAX_RANKS], real_host_count;

int job_rank(void)
{
    return world_rank;
}

int job_size(void)
{
    return world_size;
}

const int *job_hosts(layout l)
{
    static const int hosts[LAYOUTS][JOB_MAX_RANKS] = {
        [HOST_PER_RANK] = {0, 1, 2, 3, 4, 5, 6, 7},
        [INTERLEAVED] = {0, 1, 0, 1, 0, 1, 0, 1},
        [UNEQUAL] = {0, 1, 1, 2, 1, 0, 1, 2},
        [SCATTERED] = {0, 1, 2, 0, 3, 4, 2, 4},
    };

    return l == AS_LAUNCHED ? real_hosts : hosts[l];
}

/* Put the settings in the environment, or take them out. */
static void export_settings(const char *settings, bool present)
{
    char name[64] = "RONDEL_", value[64];
    int used;

    while (sscanf(settings, " %40[A-Z_]=%63s%n", name + strlen("RONDEL_"),
                  value, &used) == 2) {
        REQUIRE((present ? setenv(name, value, 1) : unsetenv(name)) == 0);
        settings += used;
    }
    REQUIRE(settings[strspn(settings, " ")] == '\0');
}

static void check_path(const job *j, const int *hosts)
{
    const char *description = rondel_describe(j->engine);
    int local_size = 0, local_rank = 0;
    bool sharing, one_host;

    for (int rank = 0; rank < world_size; rank++) {
        local_size += hosts[rank] == hosts[world_rank];
        local_rank += hosts[rank] == hosts[world_rank] && rank < world_rank;
    }
    CHECK(rondel_rank(j->world) == world_rank &&
              rondel_size(j->world) == world_size &&
              rondel_host_index(j->world) == hosts[world_rank] &&
              rondel_local_rank(j->world) == local_rank &&
              rondel_local_size(j->world) == local_size,
          "%s: the engine places this rank elsewhere", j->label);

    sharing = !strstr(j->label, "SHM=0");
    one_host = local_size == world_size;
    CHECK((sharing && (one_host || local_size > 1)) ==
                  (strstr(description, "shared memory") != NULL) &&
              (sharing && one_host) == !strstr(description, "point-to-point"),
          "%s: the path is \"%s\"", j->label, description);
}

void job_start(job *j, layout l, const char *settings)
{
    const int *hosts = job_hosts(l);
    char all[160];

    snprintf(all, sizeof all, "HOST_ID=host%d %s", hosts[world_rank], settings);
    snprintf(j->label, sizeof j->label, "rank %d of %d, layout %d, %s",
             world_rank, world_size, (int)l, all);
    export_settings(all, true);
    REQUIRE(rondel_init(&j->engine) == RONDEL_OK);
    export_settings(all, false);
    j->world = rondel_world(j->engine);
    check_path(j, hosts);
}

void job_stop(job *j)
{
    memory_check_path(j->world);
    CHECK_OK(rondel_shutdown(j->engine));
    *j = (job){0};
}

static void run_on(void (*test)(const job *, layout), layout l,
                   const char *path, const char *settings)
{
    char all[128];
    job j;

    snprintf(all, sizeof all, "%s %s", path, settings);
    suite_reset_clock();
    job_start(&j, l, all);
    test(&j, l);
    job_stop(&j);
}

/* Small chunks become small fusion buffers too. */
static void run_on_device(void (*test)(const job *, layout),
                          const char *settings)
{
    const char *path = strstr(settings, "CHUNK") ? "GPU_BUFFER_BYTES=4K"
                                                 : "GPU_BUFFER_BYTES=1M";

    if (real_host_count > 1) {
        run_on(test, AS_LAUNCHED, path, settings);
        return;
    }
    run_on(test, ONE_HOST, path, settings);
    if (world_size > 1)
        run_on(test, world_size > 3 ? INTERLEAVED : UNEQUAL, path, settings);
    if (world_size > 4 && suite_is_slow())
        run_on(test, UNEQUAL, path, settings);
}

void job_on_every_path(void (*test)(const job *j, layout l),
                       const char *settings)
{
    if (memory_kind() == RONDEL_CUDA) {
        run_on_device(test, settings);
        return;
    }
    if (real_host_count > 1) {
        run_on(test, AS_LAUNCHED, "SHM=1", settings);
        run_on(test, AS_LAUNCHED, "SHM=0", settings);
        return;
    }
    run_on(test, ONE_HOST, "SHM=1", settings);
    run_on(test, ONE_HOST, "PORTABLE=1", settings);
    run_on(test, ONE_HOST, "SHM=0", settings);
    if (world_size > 1)
        run_on(test, HOST_PER_RANK, "", settings);
    if (world_size > 2) {
        run_on(test, INTERLEAVED, "", settings);
        run_on(test, INTERLEAVED, "SHM=0", settings);
        run_on(test, UNEQUAL, "", settings);
    }
    if (world_size > 4)
        run_on(test, SCATTERED, "", settings);
}

static void find_real_hosts(void)
{
    char mine[MPI_MAX_PROCESSOR_NAME] = "";
    char names[JOB_MAX_RANKS][sizeof mine];
    int length;

    MPI_Get_processor_name(mine, &length);
    MPI_Allgather(mine, sizeof mine, MPI_CHAR, names, sizeof mine, MPI_CHAR,
                  MPI_COMM_WORLD);
    for (int rank = 0; rank < world_size; rank++) {
        int first = 0;

        while (strcmp(names[first], names[rank]) != 0)
            first++;
        real_hosts[rank] = first < rank ? real_hosts[first] : real_host_count++;
    }
}

int job_main(const char *name, const suite_test *tests, int argc, char **argv)
{
    int level, status;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    REQUIRE(level == MPI_THREAD_MULTIPLE && world_size <= JOB_MAX_RANKS);
    find_real_hosts();
    memory_start();
    status = suite_run(name, tests, argc, argv, world_rank > 0);
    MPI_Finalize();
    return status;
}
