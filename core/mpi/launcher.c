#include "core/mpi/launcher.h"

#include "core/containers/hash.h"
#include "core/util/settings.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct launcher {
    const char *name;
    const char *rank;   /* the variable that it sets in each process */
    const char *size;   /* the variable with the number of processes */
    const char *unless; /* if this is set, only rank 0 is in use */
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
static long size_of(const launcher *found)
{
    if (!rondel__getenv(found->rank))
        return 0;
    if (found->unless && rondel__getenv(found->unless) &&
        number_in(found->rank) == 0)
        return 1;
    return number_in(found->size);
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
    const launcher *found = find_launcher();

    if (rondel__getenv("ALPS_APP_PE"))
        return false;
#ifdef OPEN_MPI
    if (rondel__getenv("PMIX_RANK"))
        return false;
    /* Version 4 may have been built for Slurm's PMI. */
    return !rondel__getenv("PMI_RANK") || (found && size_of(found) == 1);
#else
    if (rondel__getenv("PMI_RANK") || rondel__getenv("PMI_PORT"))
        return false;
    return found == &launchers[OPEN_MPI_MPIRUN] ||
           !(rondel__getenv("PMIX_RANK") || rondel__getenv("SLURM_STEP_ID"));
#endif
}

long rondel__launcher_local_size(void)
{
    return number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
}

int rondel__launcher_rank(void)
{
    const launcher *found = find_launcher();

    return found ? (int)number_in(found->rank) : 0;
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

static rondel_status refuse(const launcher *found)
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
        size_of(found), found->name, found->size, size_of(found), library,
        size_of(found), found->advice);
}

/* Whether torchrun's variables only repeat what that launcher has set. */
static bool repeats(int index)
{
    const launcher *found = &launchers[index];

    return size_of(&launchers[TORCHRUN]) == size_of(found) &&
           number_in("RANK") == number_in(found->rank);
}

/* Under mpirun or srun, torchrun's workers all inherit one MPI rank. */
rondel_status rondel__launcher_check_early(void)
{
    if (size_of(&launchers[TORCHRUN]) <= 1 || repeats(OPEN_MPI_MPIRUN) ||
        repeats(PMI) || repeats(SRUN))
        return RONDEL_OK;
    return refuse(&launchers[TORCHRUN]);
}

rondel_status rondel__launcher_check_world(void)
{
    const launcher *found = find_launcher();
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size == 1 && found && size_of(found) > 1 ? refuse(found) : RONDEL_OK;
}

/* ---- Claiming the rank ---- */

/* This variable stops a child that is started after the claim, even if it
 * outlives the rank. The Python package copies it to os.environ. */
#define MARK "_RONDEL_CLAIMED_RANK"

/* The hash is the same in a rank and its children, but not in a job that they
 * launch. It is 0 if no launcher has given this process a rank. */
static uint64_t hash_identity(const struct stat *pmi_socket)
{
    static const char *const variables[] = {"PMIX_NAMESPACE", "PMIX_RANK",
                                            "PMIX_SERVER_TMPDIR", "PMI_PORT",
                                            "PMI_ID"};
    uint64_t hash = pmi_socket->st_ino;

    for (size_t i = 0; i < RONDEL_COUNT_OF(variables); i++) {
        const char *value = rondel__getenv(variables[i]);

        if (value)
            hash = rondel__hash(hash, value, strlen(value));
    }
    return hash;
}

/* The lock stops a child that was started before the claim, since no child
 * inherits such a lock. Where there are no locks, go on without. */
static bool is_locked_by_another(int fd)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    return fd >= 0 && fcntl(fd, F_SETLK, &whole) != 0 &&
           (errno == EACCES || errno == EAGAIN);
}

/* It stays open for good, and the launcher removes its folder. */
static int open_lock_file(const char *identity)
{
    const char *folder = rondel__getenv("PMIX_SERVER_TMPDIR");
    char path[PATH_MAX];

    if (!folder)
        return -1;
    snprintf(path, sizeof path, "%s/rondel-rank-%s", folder, identity);
    return open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static rondel_status refuse_child(void)
{
    return rondel__fail(
        RONDEL_ERR_STATE,
        "this process is a child of rank %d of an MPI job, and cannot take its "
        "place: start Rondel only in the rank itself (in Python, under `if "
        "__name__ == \"__main__\":`), or give the child a job of its own with "
        "\"rondel run -n 1 COMMAND\"",
        rondel__launcher_rank());
}

rondel_status rondel__launcher_claim_rank(void)
{
    const char *pmi_fd = rondel__getenv("PMI_FD");
    const char *mark = rondel__getenv(MARK);
    int fd = pmi_fd ? (int)strtol(pmi_fd, NULL, 10) : -1;
    struct stat pmi_socket = {0};
    char identity[17];
    uint64_t hash;

    if (rondel__launcher_is_absent())
        return RONDEL_OK;
    /* Most ways to start a child close the socket to MPICH's launcher. */
    if (pmi_fd &&
        (fstat(fd, &pmi_socket) != 0 || !S_ISSOCK(pmi_socket.st_mode)))
        return refuse_child();
    hash = hash_identity(&pmi_socket);
    if (hash == 0)
        return RONDEL_OK;
    snprintf(identity, sizeof identity, "%016" PRIx64, hash);
    if ((mark && strcmp(mark, identity) == 0) ||
        is_locked_by_another(pmi_fd ? fd : open_lock_file(identity)))
        return refuse_child();
    setenv(MARK, identity, 1);
    return RONDEL_OK;
}
