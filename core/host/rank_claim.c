#include "core/host/rank_claim.h"

#include "core/containers/hash.h"
#include "core/host/launcher.h"
#include "core/util/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Tells a child that is started after the claim, even if it outlives the rank.
 * The Python package copies it to os.environ. */
#define MARK "_RONDEL_CLAIMED_RANK"

/* The same in a rank and its children, but not in a job that they launch. 0 if
 * no launcher has given this process a place. */
static uint64_t hash_place(const struct stat *pmi_socket)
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

/* Tells a child that was started before the claim. No child inherits such a
 * lock. Where there are no locks, go on without. */
static bool is_locked_by_another(int fd)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    return fd >= 0 && fcntl(fd, F_SETLK, &whole) != 0 &&
           (errno == EACCES || errno == EAGAIN);
}

/* It stays open for good, and the launcher removes its folder. */
static int open_lock_file(const char *place)
{
    const char *folder = rondel__getenv("PMIX_SERVER_TMPDIR");
    char path[PATH_MAX];

    if (!folder)
        return -1;
    snprintf(path, sizeof path, "%s/rondel-rank-%s", folder, place);
    return open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static rondel_status refuse(void)
{
    return rondel__fail(
        RONDEL_ERR_STATE,
        "this process is a child of rank %d of an MPI job, and cannot take its "
        "place: start Rondel only in the rank itself (in Python, under `if "
        "__name__ == \"__main__\":`), or give the child a job of its own with "
        "\"rondel run -n 1 COMMAND\"",
        rondel__launcher_rank());
}

rondel_status rondel__claim_rank(void)
{
    const char *pmi_fd = rondel__getenv("PMI_FD");
    const char *mark = rondel__getenv(MARK);
    int fd = pmi_fd ? (int)strtol(pmi_fd, NULL, 10) : -1;
    struct stat pmi_socket = {0};
    char place[17];
    uint64_t hash;

    if (rondel__launcher_is_absent())
        return RONDEL_OK;
    /* Most ways to start a child close the socket to MPICH's launcher. */
    if (pmi_fd &&
        (fstat(fd, &pmi_socket) != 0 || !S_ISSOCK(pmi_socket.st_mode)))
        return refuse();
    hash = hash_place(&pmi_socket);
    if (hash == 0)
        return RONDEL_OK;
    snprintf(place, sizeof place, "%016" PRIx64, hash);
    if ((mark && strcmp(mark, place) == 0) ||
        is_locked_by_another(pmi_fd ? fd : open_lock_file(place)))
        return refuse();
    setenv(MARK, place, 1);
    return RONDEL_OK;
}
