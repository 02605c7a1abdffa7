/* The calls of os.h with memfd, abstract sockets and futexes. */
#include "core/os/os.h"

#ifdef __linux__

#include "core/util/clock.h"
#include "core/util/status.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Kernels before 6.1 refuse it. */
#endif

/* A memfd does not live in /dev/shm, so the size of that cannot matter. */
static rondel_status memory_create(size_t bytes, int *fd)
{
    *fd = memfd_create("rondel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return rondel__fail_errno("memfd_create");
    if (ftruncate(*fd, (off_t)bytes) != 0 ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
        return rondel__fail_errno("cannot size a memfd");
    return RONDEL_OK;
}

static rondel_status memory_reserve(int fd, size_t offset, size_t bytes)
{
    while (fallocate(fd, 0, (off_t)offset, (off_t)bytes) != 0)
        if (errno != EINTR)
            return rondel__fail_errno("cannot reserve shared memory");
    return RONDEL_OK;
}

static void memory_release(int fd, size_t offset, size_t bytes)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
              (off_t)bytes);
}

/* Most hosts give shared memory no huge pages unless it is collapsed. That
 * skips what has no page at all, and copies the pages that it finds. So each
 * huge page starts as one small one. */
static void memory_prefer_huge(int fd, size_t offset, void *address,
                               size_t bytes)
{
    for (size_t at = 0; at < bytes; at += RONDEL_HUGE_PAGE_BYTES)
        memory_reserve(fd, offset + at, 1);
    madvise(address, bytes, MADV_COLLAPSE);
}

/* An abstract address leaves nothing behind, even after SIGKILL. */
static rondel_status socket_bind(int fd, rondel_address *address)
{
    char *path = address->name.sun_path;
    int length;

    *address = (rondel_address){.name.sun_family = AF_UNIX};
    length = snprintf(path + 1, sizeof address->name.sun_path - 1,
                      "rondel-%d-%" PRIu64, (int)getpid(), rondel_clock_ns());
    address->length =
        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    if (bind(fd, (struct sockaddr *)&address->name, address->length) != 0)
        return rondel__fail_errno("cannot bind a Unix socket");
    return RONDEL_OK;
}

static bool socket_trusted(int fd)
{
    struct ucred peer;
    socklen_t length = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

static rondel_status doorbell_init(rondel_doorbell *self)
{
    atomic_init(&self->count, 0);
    return RONDEL_OK;
}

static void doorbell_wait(rondel_doorbell *self, uint32_t count,
                          uint64_t timeout_ns)
{
    struct timespec timeout = rondel__timespec(timeout_ns);

    syscall(SYS_futex, &self->count, FUTEX_WAIT, count, &timeout, NULL, 0);
}

static void doorbell_ring(rondel_doorbell *self)
{
    atomic_fetch_add(&self->count, 1);
    syscall(SYS_futex, &self->count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

const rondel_os rondel__os_linux = {
    .memory_create = memory_create,
    .memory_reserve = memory_reserve,
    .memory_release = memory_release,
    .memory_prefer_huge = memory_prefer_huge,
    .socket_bind = socket_bind,
    .socket_trusted = socket_trusted,
    .doorbell_init = doorbell_init,
    .doorbell_wait = doorbell_wait,
    .doorbell_ring = doorbell_ring,
};

#endif
