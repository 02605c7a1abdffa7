#include "core/launch/claim.h"

#include "core/containers/hash.h"
#include "core/launch/address.h"
#include "core/util/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* This variable stops a child that is started after the claim, even if it
 * outlives the rank. The Python package copies it to os.environ. */
#define MARK "_RONDEL_CLAIMED_RANK"

static rondel_status refuse_child(void)
{
    return rondel__fail(
        RONDEL_ERR_STATE,
        "this process is a child of rank %d of a job, and cannot take its "
        "place: start Rondel only in the rank itself (in Python, under `if "
        "__name__ == \"__main__\":`), or give the child a job of its own with "
        "\"rondel run -n 1 COMMAND\"",
        rondel__launch_find().rank);
}

/* ---- Under MPI ---- */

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

rondel_status rondel__claim_mpi_rank(void)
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

/* ---- Under other launchers ---- */

#define CLAIM_FORMAT "%016" PRIx64 "-%ld" /* the identity, and the process */

/* These have no folder for a lock, and a restart may reuse the identity. So a
 * rank holds a socket that is named after its process, and a child that was
 * started before the claim looks for those of its ancestors. Where there are no
 * abstract names, go on without. */

static socklen_t name_socket(const char *claim, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "rondel-rank-%s",
             claim);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       strlen(name->sun_path + 1));
}

static bool is_held_by_ancestor(int fd, uint64_t identity)
{
    for (long pid = getppid(); pid > 0; pid = rondel__parent_of(pid)) {
        struct sockaddr_un name;
        char claim[48];
        socklen_t bytes;

        snprintf(claim, sizeof claim, CLAIM_FORMAT, identity, pid);
        bytes = name_socket(claim, &name);
        if (connect(fd, (struct sockaddr *)&name, bytes) == 0)
            return true;
    }
    return false;
}

static uint64_t hash_place(const rondel_launch *launch)
{
    const char *rendezvous = rondel__getenv("RONDEL_RENDEZVOUS");
    uint64_t hash =
        rondel__hash_mix((uint64_t)launch->rank << 32, (uint64_t)launch->size);
    char job[128];

    rondel__launch_job(launch, job, sizeof job);
    hash = rondel__hash(hash, job, strlen(job));
    return rendezvous ? rondel__hash(hash, rendezvous, strlen(rendezvous))
                      : hash;
}

rondel_status rondel__claim_rank(const rondel_launch *launch)
{
    uint64_t identity = hash_place(launch);
    const char *mark = rondel__getenv(MARK);
    struct sockaddr_un name;
    char claim[48];
    socklen_t bytes;
    bool is_child;
    int fd;

    snprintf(claim, sizeof claim, CLAIM_FORMAT, identity, (long)getpid());
    if (mark && strncmp(mark, claim, strcspn(claim, "-") + 1) == 0)
        return strcmp(mark, claim) == 0 ? RONDEL_OK : refuse_child();
    fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    is_child = fd >= 0 && is_held_by_ancestor(fd, identity);
    bytes = name_socket(claim, &name);
    /* If it is bound, it stays open for good. */
    if (fd >= 0 && (is_child || bind(fd, (struct sockaddr *)&name, bytes) != 0))
        close(fd);
    if (is_child)
        return refuse_child();
    setenv(MARK, claim, 1);
    return RONDEL_OK;
}
