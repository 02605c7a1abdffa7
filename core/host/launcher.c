#include "core/host/launcher.h"

#include "core/util/settings.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

typedef struct launcher {
    const char *name;
    const char *sign;   /* is set in each process that it starts */
    const char *size;   /* has the number of those */
    const char *unless; /* is set if just the first is in use */
    const char *advice;
} launcher;

enum { TORCHRUN, OPEN_MPI_MPIRUN, PMI, BY_HAND, SRUN };

/* Launchers nest, and the first that is present counts: mpirun starts its
 * daemons with srun, and under it RANK and WORLD_SIZE may be stale. A batch
 * script is one process, whatever its SLURM_NTASKS or WORLD_SIZE. An image may
 * come with a WORLD_SIZE of 1, which says nothing. */
static const launcher launchers[] = {
    [TORCHRUN] = {"torchrun", "TORCHELASTIC_RUN_ID", "WORLD_SIZE", NULL,
                  "; rondel run also takes --nproc-per-node and a script"},
    [OPEN_MPI_MPIRUN] = {"another MPI's launcher", "OMPI_COMM_WORLD_RANK",
                         "OMPI_COMM_WORLD_SIZE", NULL, ""},
    [PMI] = {"another MPI's launcher", "PMI_RANK", "PMI_SIZE", NULL, ""},
    [BY_HAND] = {"a launcher that is not MPI's", "RANK", "WORLD_SIZE", NULL,
                 "; if it is meant to run alone, unset RANK and WORLD_SIZE"},
    [SRUN] = {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_PTY_PORT",
              ", or give srun a --mpi= that the library speaks, such as pmix"},
};

static long number_in(const char *variable)
{
    const char *text = rondel__getenv(variable);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : 0;

    return number > 0 && !*end ? number : 0;
}

/* How many processes it has started; 0 if it is not present. */
static long size_of(const launcher *by)
{
    if (!rondel__getenv(by->sign))
        return 0;
    if (by->unless && rondel__getenv(by->unless) && number_in(by->sign) == 0)
        return 1;
    return number_in(by->size);
}

static const launcher *find_launcher(void)
{
    for (size_t i = 0; i < RONDEL_COUNT_OF(launchers); i++)
        if (size_of(&launchers[i]) > (i == BY_HAND))
            return &launchers[i];
    return NULL;
}

bool rondel__launcher_is_absent(void)
{
    const launcher *by = find_launcher();

    if (rondel__getenv("ALPS_APP_PE"))
        return false;
#ifdef OPEN_MPI
    if (rondel__getenv("PMIX_RANK"))
        return false;
    /* Version 4 may have been built for Slurm's PMI. */
    return !rondel__getenv("PMI_RANK") || (by && size_of(by) == 1);
#else
    if (rondel__getenv("PMI_RANK") || rondel__getenv("PMI_PORT"))
        return false;
    return by == &launchers[OPEN_MPI_MPIRUN] ||
           !(rondel__getenv("PMIX_RANK") || rondel__getenv("SLURM_STEP_ID"));
#endif
}

long rondel__launcher_local_size(void)
{
    return number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
}

int rondel__launcher_rank(void)
{
    const launcher *by = find_launcher();

    return by ? (int)number_in(by->sign) : 0;
}

int rondel__launcher_local_rank(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_LOCAL_RANK",
                                            "MPI_LOCALRANKID", "SLURM_LOCALID"};

    for (size_t i = 0; i < RONDEL_COUNT_OF(variables); i++)
        if (rondel__getenv(variables[i]))
            return (int)number_in(variables[i]);
    return 0;
}

static rondel_status refuse(const launcher *by)
{
    char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    MPI_Get_library_version(library, &length);
    library[strcspn(library, ",\n")] = '\0';
    for (char *tab = library; (tab = strchr(tab, '\t'));)
        *tab = ' ';
    return rondel__fail(
        RONDEL_ERR_MPI,
        "this process is one of %ld started by %s (%s=%ld), which Rondel's "
        "MPI library (%s) cannot connect, so each would train alone: start "
        "the job with \"rondel run -n %ld COMMAND\" or that library's mpirun%s",
        size_of(by), by->name, by->size, size_of(by), library, size_of(by),
        by->advice);
}

/* Whether torchrun's variables only repeat what that launcher has set. */
static bool mirrors(int index)
{
    const launcher *by = &launchers[index];

    return size_of(&launchers[TORCHRUN]) == size_of(by) &&
           number_in("RANK") == number_in(by->sign);
}

/* Under mpirun or srun, torchrun's workers all inherit one MPI rank. */
rondel_status rondel__launcher_check_early(void)
{
    if (size_of(&launchers[TORCHRUN]) <= 1 || mirrors(OPEN_MPI_MPIRUN) ||
        mirrors(PMI) || mirrors(SRUN))
        return RONDEL_OK;
    return refuse(&launchers[TORCHRUN]);
}

rondel_status rondel__launcher_check_world(void)
{
    const launcher *by = find_launcher();
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size == 1 && by && size_of(by) > 1 ? refuse(by) : RONDEL_OK;
}
