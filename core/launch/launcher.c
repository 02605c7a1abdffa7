#include "core/launch/launcher.h"

#include "core/containers/hash.h"
#include "core/util/settings.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct launcher {
    const char *name;
    const char *rank;   /* the variable that it sets in each process */
    const char *size;   /* the variable with the number of processes */
    const char *unless; /* if this is set, only rank 0 is in use */
} launcher;

enum { TORCHRUN, OPEN_MPI_MPIRUN, PMI, BY_HAND, SRUN };

/* Launchers nest, and the first that is present counts: mpirun starts its
 * daemons with srun, and under it RANK and WORLD_SIZE may be stale. A batch
 * script is one process, whatever its SLURM_NTASKS or WORLD_SIZE. An image may
 * come with a WORLD_SIZE of 1, which says nothing. */
static const launcher launchers[] = {
    [TORCHRUN] = {"torchrun", "TORCHELASTIC_RUN_ID", "WORLD_SIZE", NULL},
    [OPEN_MPI_MPIRUN] = {"Open MPI's launcher", "OMPI_COMM_WORLD_RANK",
                         "OMPI_COMM_WORLD_SIZE", NULL},
    [PMI] = {"a launcher that speaks PMI", "PMI_RANK", "PMI_SIZE", NULL},
    [BY_HAND] = {"a launcher that is not MPI's", "RANK", "WORLD_SIZE", NULL},
    [SRUN] = {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_PTY_PORT"},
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

static const char *first_set(const char *const *variables)
{
    while (*variables && !rondel__getenv(*variables))
        variables++;
    return *variables;
}

static int first_number(const char *const *variables)
{
    const char *variable = first_set(variables);

    return variable ? (int)number_in(variable) : 0;
}

/* Whether torchrun's variables only repeat what that launcher has set. */
static bool repeats(int index)
{
    const launcher *found = &launchers[index];

    return size_of(&launchers[TORCHRUN]) == size_of(found) &&
           number_in("RANK") == number_in(found->rank);
}

/* Under mpirun or srun, torchrun's workers all inherit one MPI rank. */
static rondel_launch_kind kind_of(int size)
{
    static const char *const marks[] = {"PMIX_RANK",   "PMI_RANK",
                                        "PMI_PORT",    "OMPI_COMM_WORLD_RANK",
                                        "ALPS_APP_PE", NULL};

    if (first_set(marks) &&
        (size_of(&launchers[TORCHRUN]) <= 1 || repeats(OPEN_MPI_MPIRUN) ||
         repeats(PMI) || repeats(SRUN)))
        return RONDEL_LAUNCH_MPI;
    return size > 1 ? RONDEL_LAUNCH_OTHER : RONDEL_LAUNCH_ALONE;
}

rondel_launch rondel__launch_find(void)
{
    static const char *const local_ranks[] = {"OMPI_COMM_WORLD_LOCAL_RANK",
                                              "MPI_LOCALRANKID", "LOCAL_RANK",
                                              "SLURM_LOCALID", NULL};
    static const char *const local_sizes[] = {"OMPI_COMM_WORLD_LOCAL_SIZE",
                                              "MPI_LOCALNRANKS",
                                              "LOCAL_WORLD_SIZE", NULL};
    const launcher *found = find_launcher();
    rondel_launch launch = {.name = "",
                            .size_variable = "",
                            .size = 1,
                            .local_rank = first_number(local_ranks),
                            .local_size = first_number(local_sizes)};

    if (found) {
        launch.name = found->name;
        launch.size_variable = found->size;
        launch.rank = (int)number_in(
            found == &launchers[TORCHRUN] ? "RANK" : found->rank);
        launch.size = (int)size_of(found);
    }
    launch.kind = kind_of(launch.size);
    return launch;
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
        rondel__launch_find().rank);
}

rondel_status rondel__launch_claim_rank(void)
{
    const char *pmi_fd = rondel__getenv("PMI_FD");
    const char *mark = rondel__getenv(MARK);
    int fd = pmi_fd ? (int)strtol(pmi_fd, NULL, 10) : -1;
    struct stat pmi_socket = {0};
    char identity[17];
    uint64_t hash;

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
