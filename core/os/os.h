/* The system calls that differ between Linux and plain POSIX. */
#ifndef RONDEL_CORE_OS_OS_H
#define RONDEL_CORE_OS_OS_H

#include "core/rondel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#define RONDEL_HUGE_PAGE_BYTES ((size_t)2 << 20)

/* A counter that threads of any process can sleep on. */
typedef struct rondel_doorbell {
    _Atomic uint32_t count;
    pthread_mutex_t mutex; /* these two stand in for a futex */
    pthread_cond_t cond;
} rondel_doorbell;

typedef struct rondel_address {
    struct sockaddr_un name;
    socklen_t length;
} rondel_address;

typedef struct rondel_os {
    /* A nameless file of the given size, to be mapped by several processes.
     * The caller closes any descriptor that it gets, even after a failure. */
    rondel_status (*memory_create)(size_t bytes, int *fd);
    /* Back a range with pages now, so that touching it cannot raise SIGBUS. */
    rondel_status (*memory_reserve)(int fd, size_t offset, size_t bytes);
    /* These two are NULL where the system has no such calls. The first gives a
     * range's pages back. The second tries to back a range, which is mapped at
     * `address`, with huge pages. */
    void (*memory_release)(int fd, size_t offset, size_t bytes);
    void (*memory_prefer_huge)(int fd, size_t offset, void *address,
                               size_t bytes);

    /* Bind a Unix socket to a fresh address, and later remove its files. The
     * second is NULL where an address has none. */
    rondel_status (*socket_bind)(int fd, rondel_address *address);
    void (*socket_unbind)(const rondel_address *address);
    /* Whether the other end of a connection belongs to this user. */
    bool (*socket_trusted)(int fd);

    rondel_status (*doorbell_init)(rondel_doorbell *doorbell);
    /* Sleep if the counter still equals `count`. It may wake early. */
    void (*doorbell_wait)(rondel_doorbell *doorbell, uint32_t count,
                          uint64_t timeout_ns);
    void (*doorbell_ring)(rondel_doorbell *doorbell);
} rondel_os;

extern const rondel_os rondel__os_posix;
#ifdef __linux__
extern const rondel_os rondel__os_linux;
#endif

static inline const rondel_os *rondel__os_select(bool portable)
{
#ifdef __linux__
    if (!portable)
        return &rondel__os_linux;
#endif
    (void)portable;
    return &rondel__os_posix;
}

/* Making a file this long would raise SIGXFSZ, which ends the process. */
static inline bool rondel__exceeds_file_limit(uint64_t bytes)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           limit.rlim_cur != RLIM_INFINITY && bytes > limit.rlim_cur;
}

#endif
