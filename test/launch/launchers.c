/* What each launcher's variables mean, alone and nested in another's. */
#include "core/launch/address.h"
#include "test/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BATCH "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0 "
#define SRUN                                                                   \
    BATCH "SLURM_STEP_ID=2 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 "             \
          "SLURM_STEP_NODELIST=n[08-11] "
#define LONE_SRUN SRUN "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 "
#define PMIX "PMIX_RANK=3 "
#define MPIRUN PMIX "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=6 "
#define HYDRA "PMI_RANK=1 PMI_SIZE=6 MPI_LOCALNRANKS=6 "
#define BY_HAND "RANK=5 WORLD_SIZE=8 MASTER_ADDR=first MASTER_PORT=1234 "
#define TORCHRUN                                                               \
    BY_HAND "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True "      \
            "TORCHELASTIC_RESTART_COUNT=0 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 "
#define TF_JOB(type, index)                                                    \
    "TF_CONFIG={\"task\":{\"type\":\"" type "\",\"index\":" #index "},"        \
    "\"cluster\":{\"worker\":[\"b:2\",\"c:3\"],\"ps\":[\"p:4\"],"              \
    "\"chief\":[\"a:1\"]}} "

typedef struct example {
    const char *variables;
    const char *expected;
} example;

/* Make these, of which the last of a name wins, the whole environment. */
static rondel_launch launch_with(const char *variables)
{
    char copy[1024], *rest = copy, *name;

    snprintf(copy, sizeof copy, "%s", variables);
    clearenv();
    while ((name = strtok_r(rest, "= ", &rest)))
        setenv(name, strtok_r(rest, " ", &rest), 1);
    return rondel__launch_find();
}

static void check_places(const example *examples, size_t count)
{
    static const char *const kinds[] = {"alone", "elastic", "mpi", "other"};

    for (const example *at = examples; at < examples + count; at++) {
        rondel_launch launch = launch_with(at->variables);
        char found[512];

        snprintf(found, sizeof found, "%s %d/%d %s", kinds[launch.kind],
                 launch.rank, launch.size, launch.fault);
        CHECK(strstr(found, at->expected) == found &&
                  !*launch.fault == (strlen(found) == strlen(at->expected) + 1),
              "%s gives \"%s\"", at->variables, found);
    }
}

static void each_launcher_gives_a_place(void)
{
    static const example examples[] = {
        {MPIRUN, "mpi 3/6"},
        {HYDRA, "mpi 1/6"},
        {SRUN, "other 3/4"},
        {SRUN PMIX, "mpi 3/4"},
        {SRUN "PMI_RANK=3 PMI_SIZE=4", "mpi 3/4"},
        {TORCHRUN, "other 5/8"},
        {BY_HAND, "other 5/8"},
        {"JOB_COMPLETION_INDEX=2 WORLD_SIZE=3", "other 2/3"},
        {"PET_NODE_RANK=2 PET_NNODES=3", "other 2/3"},
        {TF_JOB("chief", 0), "other 0/3"},
        {TF_JOB("worker", 1), "other 2/3"},
        {SRUN PMIX BY_HAND "_RONDEL_SUPERVISOR=3:/agent", "elastic 0/1"},
    };

    check_places(examples, COUNT_OF(examples));
}

static void one_process_is_alone(void)
{
    static const example examples[] = {
        {"", "alone 0/1"},
        {BATCH, "alone 0/1"},
        {BATCH "WORLD_SIZE=4 MASTER_ADDR=first", "alone 0/1"},
        {LONE_SRUN, "alone 0/1"},
        {"RANK=0 WORLD_SIZE=1", "alone 0/1"},
        {"RANK=16", "alone 0/1"},
        {"JOB_COMPLETION_INDEX=2", "alone 0/1"},
        {"TF_CONFIG={}", "alone 0/1"},
        {TF_JOB("evaluator", 0), "alone 0/1"},
        {SRUN TORCHRUN "RANK=0 WORLD_SIZE=1", "alone 0/1"},
        {SRUN "RANK=0 WORLD_SIZE=1 RONDEL_RENDEZVOUS=/s", "alone 0/1"},
    };

    check_places(examples, COUNT_OF(examples));
}

static void the_innermost_launcher_counts(void)
{
    static const example examples[] = {
        {SRUN TORCHRUN, "other 5/8"},
        {SRUN PMIX TORCHRUN, "other 5/8"},
        {MPIRUN TORCHRUN, "other 5/8"},
        /* Whether or not torchrun happens to number a task as srun does. */
        {SRUN PMIX TORCHRUN "RANK=3 WORLD_SIZE=4", "other 3/4"},
        {SRUN PMIX TORCHRUN "RANK=1 WORLD_SIZE=4", "other 1/4"},
        {TORCHRUN "RANK=0 WORLD_SIZE=1 " MPIRUN, "mpi 3/6"},
        {SRUN MPIRUN, "mpi 3/6"},
        {SRUN HYDRA, "mpi 1/6"},
        {SRUN BY_HAND, "other 5/8"},
        {SRUN PMIX BY_HAND "LOCAL_RANK=1", "other 5/8"},
        {LONE_SRUN "PMIX_RANK=0 " BY_HAND, "other 5/8"},
        {SRUN PMIX "RANK=1 WORLD_SIZE=4 RONDEL_RENDEZVOUS=/s", "other 1/4"},
        {"PET_NODE_RANK=2 PET_NNODES=3 " TORCHRUN, "other 5/8"},
        {TF_JOB("worker", 1) MPIRUN, "mpi 3/6"},
    };

    check_places(examples, COUNT_OF(examples));
}

static void stale_variables_do_not_count(void)
{
    static const example examples[] = {
        {BY_HAND MPIRUN, "mpi 3/6"},
        {BY_HAND HYDRA, "mpi 1/6"},
        {BY_HAND SRUN PMIX, "mpi 3/4"},
        {"RANK=0 WORLD_SIZE=1 " SRUN, "other 3/4"},
        {"RANK=0 WORLD_SIZE=4 " SRUN, "other 3/4"},
        {"WORLD_SIZE=4 LOCAL_RANK=3 " SRUN, "other 3/4"},
        {"RANK=x WORLD_SIZE=y " MPIRUN, "mpi 3/6"},
        {"SLURM_PTY_PORT=1 " SRUN, "other 3/4"},
    };

    check_places(examples, COUNT_OF(examples));
}

static void a_process_with_no_place_is_not_alone(void)
{
    static const example examples[] = {
        {"RANK=2 WORLD_SIZE=2", "other 0/1 RANK is 2 and WORLD_SIZE is 2"},
        {"RANK=-1 WORLD_SIZE=2", "other 0/1 RANK is -1"},
        {"RANK=1x WORLD_SIZE=2", "other 0/1 RANK is 1x"},
        {"RANK=0 WORLD_SIZE=two", "other 0/1 RANK is 0 and WORLD_SIZE is two"},
        {"RANK=0 WORLD_SIZE=0", "other 0/1 RANK is 0 and WORLD_SIZE is 0"},
        {"RANK=0 WORLD_SIZE=4294967298", "other 0/1 RANK is 0"},
        {"RANK=1 WORLD_SIZE=1", "other 0/1 RANK is 1 and WORLD_SIZE is 1"},
        {"LOCAL_RANK=1 WORLD_SIZE=2", "other 0/1 RANK is unset"},
        {"RANK=1 MASTER_ADDR=first", "other 0/1 RANK is 1 and WORLD_SIZE is u"},
        {SRUN "SLURM_PROCID=4", "other 0/1 SLURM_PROCID is 4"},
        {"PET_NODE_RANK=0 PET_NNODES=1:4", "other 0/1 PET_NODE_RANK is 0"},
        {"TF_CONFIG={\"cluster\":", "other 0/1 TF_CONFIG is not a JSON"},
        {TF_JOB("worker", 2), "other 0/1 TF_CONFIG has a task that is not"},
        {TF_JOB("ps", 0), "other 0/1 TF_CONFIG has a task that is not"},
    };

    check_places(examples, COUNT_OF(examples));
}

static rondel_launch_address address_with(const char *variables)
{
    rondel_launch launch = launch_with(variables);
    const char *setting = getenv("RONDEL_RENDEZVOUS");
    rondel_launch_address address;

    if (rondel__launch_address(&launch, setting ? setting : "", &address) !=
        RONDEL_OK)
        return (rondel_launch_address){0};
    return address;
}

static void rank_0_is_found(void)
{
    static const example examples[] = {
        {BY_HAND, "first 1234"},
        {BY_HAND "MASTER_ADDR=[fd00::1]", "fd00::1 1234"},
        {BY_HAND "MASTER_ADDR=fd00::1", "fd00::1 1234"},
        {TORCHRUN "RONDEL_RENDEZVOUS=other:65535", "other 65535"},
        {SRUN "RONDEL_RENDEZVOUS=[fe80::1%eth0]:1", "fe80::1%eth0 1"},
        {"PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=a PET_MASTER_PORT=9",
         "a 9"},
        {TF_JOB("worker", 0), "a 1"},
        {TORCHRUN, "first 2"},
        {SRUN "MASTER_ADDR=stale MASTER_PORT=1", "n08 2"},
        {SRUN "SLURM_STEP_NODELIST=login,n[1-2]", "login 2"},
        {SRUN "SLURM_STEP_NODELIST=r[2-3]n[07,09-12]-ib,x", "r2n07-ib 2"},
    };

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        rondel_launch_address address = address_with(examples[i].variables);
        char found[512];

        snprintf(found, sizeof found, "%s %d", address.host, address.port);
        CHECK(strstr(found, examples[i].expected) == found, "%s gives \"%s\"",
              examples[i].variables, found);
    }
}

static void a_bad_address_is_named(void)
{
    static const example examples[] = {
        {"RANK=0 WORLD_SIZE=2", "does not know where rank 0 is"},
        {BY_HAND "MASTER_PORT=65536", "MASTER_PORT is \"65536\""},
        {BY_HAND "MASTER_PORT=0", "MASTER_PORT is \"0\""},
        {BY_HAND "RONDEL_RENDEZVOUS=first", "\"first\", which is not HOST:"},
        {BY_HAND "RONDEL_RENDEZVOUS=:1", "is not HOST:PORT"},
        {BY_HAND "RONDEL_RENDEZVOUS=fd00::1:80", "is not HOST:PORT"},
        {BY_HAND "RONDEL_RENDEZVOUS=tcp://a:80", "is not HOST:PORT"},
        {SRUN "SLURM_STEP_NODELIST=n[1", "\"n[1\", which names no node"},
        {SRUN "SLURM_PROCID=0 SLURM_NODEID=1", "has not put task 0 on n08"},
    };

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        CHECK(!address_with(examples[i].variables).port, "%s has an address",
              examples[i].variables);
        CHECK_CONTAINS(rondel_last_error(), examples[i].expected);
    }
}

static bool share_a_port(const char *first, const char *second)
{
    return address_with(first).port == address_with(second).port;
}

static void ports_differ_by_job_but_not_by_host(void)
{
    CU_ASSERT(!share_a_port(SRUN, SRUN "SLURM_STEP_ID=3"));
    CU_ASSERT(!share_a_port(SRUN, SRUN "SLURM_JOB_ID=8"));
    CU_ASSERT(!share_a_port(TORCHRUN, TORCHRUN "MASTER_PORT=1235"));
    CU_ASSERT(!share_a_port(TORCHRUN, TORCHRUN "TORCHELASTIC_RUN_ID=x"));
    CU_ASSERT(share_a_port(TORCHRUN, SRUN TORCHRUN
                           "TORCHELASTIC_RESTART_COUNT=1 MASTER_ADDR=alias"));
}

static void a_program_may_number_the_ranks(void)
{
    rondel_launch found = launch_with(TORCHRUN);
    rondel_launch moved = rondel__launch_renumber(found, 2, found.size);
    rondel_launch part = rondel__launch_renumber(found, 1, 4);
    rondel_launch_address address;
    char job[128], moved_job[128];

    rondel__launch_job(&found, job, sizeof job);
    rondel__launch_job(&moved, moved_job, sizeof moved_job);
    CU_ASSERT(moved.rank == 2 && strcmp(job, moved_job) == 0);
    CU_ASSERT(part.rank == 1 && part.size == 4 && part.local_size == 0);
    CHECK_OK(rondel__launch_address(&part, "first:1", &address));
    CHECK_STATUS(rondel__launch_address(&part, "", &address),
                 RONDEL_ERR_SETTING);
    CHECK_CONTAINS(rondel_last_error(), "4 of the launcher's 8 processes");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(each_launcher_gives_a_place),
                                TEST(one_process_is_alone),
                                TEST(the_innermost_launcher_counts),
                                TEST(stale_variables_do_not_count),
                                TEST(a_process_with_no_place_is_not_alone),
                                TEST(rank_0_is_found),
                                TEST(a_bad_address_is_named),
                                TEST(ports_differ_by_job_but_not_by_host),
                                TEST(a_program_may_number_the_ranks),
                                {0}};

    return suite_run("launchers", tests, argc, argv, false);
}
