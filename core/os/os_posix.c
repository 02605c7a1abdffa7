/* The calls of os.h with shm_open(), socket files and condition variables. */
#include "core/os/os.h"

#include "core/util/clock.h"
#include "core/util/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static rondel_status memory_create(size_t bytes, int *fd)
{
    char name[31];

    snprintf(name, sizeof name, "/rondel-%x-%x", (unsigned)getpid(),
             (unsigned)rondel_clock_ns());
    *fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (*fd < 0)
        return rondel__fail_errno("shm_open");
    shm_unlink(name);
    if (ftruncate(*fd, (off_t)bytes) != 0)
        return rondel__fail_errno("cannot size shared memory");
    return RONDEL_OK;
}

static rondel_status memory_reserve(int fd, size_t offset, size_t bytes)
{
#if defined(_POSIX_ADVISORY_INFO) && _POSIX_ADVISORY_INFO > 0
    do
        errno = posix_fallocate(fd, (off_t)offset, (off_t)bytes);
    while (errno == EINTR);
    if (errno != 0)
        return rondel__fail_errno("cannot reserve shared memory");
#else
    (void)fd, (void)offset, (void)bytes;
#endif
    return RONDEL_OK;
}

/* Remove the socket, if it exists, and its folder. */
static void socket_unbind(const rondel_address *address)
{
    rondel_address copy = *address;

    unlink(copy.name.sun_path);
    *strrchr(copy.name.sun_path, '/') = '\0';
    rmdir(copy.name.sun_path);
}

/* The socket sits in a folder that only this user can enter. */
static rondel_status socket_bind(int fd, rondel_address *address)
{
    static const char leaf[] = "/socket";
    const size_t room = sizeof address->name.sun_path - sizeof leaf;
    const char *tmp = rondel__getenv("TMPDIR");
    char *path = address->name.sun_path;
    rondel_status status;

    *address = (rondel_address){.name.sun_family = AF_UNIX,
                                .length = sizeof address->name};
    if (!tmp || (size_t)snprintf(path, room, "%s/rondel-XXXXXX", tmp) >= room)
        snprintf(path, room, "/tmp/rondel-XXXXXX");
    if (!mkdtemp(path))
        return rondel__fail_errno(path);
    memcpy(path + strlen(path), leaf, sizeof leaf);
    if (bind(fd, (struct sockaddr *)&address->name, address->length) == 0)
        return RONDEL_OK;
    status = rondel__fail_errno(path);
    socket_unbind(address);
    return status;
}

static bool socket_trusted(int fd)
{
    (void)fd;
    return true; /* the folder has kept other users out */
}

static rondel_status doorbell_init(rondel_doorbell *self)
{
    pthread_mutexattr_t mutex_attr;
    pthread_condattr_t cond_attr;
    int code;

    atomic_init(&self->count, 0);
    pthread_mutexattr_init(&mutex_attr);
    pthread_condattr_init(&cond_attr);
    code = pthread_mutexattr_setpshared(&mutex_attr, PTHREAD_PROCESS_SHARED);
    if (code == 0)
        code = pthread_condattr_setpshared(&cond_attr, PTHREAD_PROCESS_SHARED);
    if (code == 0)
        code = pthread_mutex_init(&self->mutex, &mutex_attr);
    if (code == 0)
        code = pthread_cond_init(&self->cond, &cond_attr);
    pthread_condattr_destroy(&cond_attr);
    pthread_mutexattr_destroy(&mutex_attr);
    errno = code;
    return code == 0 ? RONDEL_OK
                     : rondel__fail_errno("cannot share a condition variable");
}

static void doorbell_wait(rondel_doorbell *self, uint32_t count,
                          uint64_t timeout_ns)
{
    pthread_mutex_lock(&self->mutex);
    if (atomic_load(&self->count) == count)
        rondel__cond_wait_for(&self->cond, &self->mutex, timeout_ns);
    pthread_mutex_unlock(&self->mutex);
}

static void doorbell_ring(rondel_doorbell *self)
{
    pthread_mutex_lock(&self->mutex);
    atomic_fetch_add(&self->count, 1);
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_broadcast(&self->cond);
}

const rondel_os rondel__os_posix = {
    .memory_create = memory_create,
    .memory_reserve = memory_reserve,
    .socket_bind = socket_bind,
    .socket_unbind = socket_unbind,
    .socket_trusted = socket_trusted,
    .doorbell_init = doorbell_init,
    .doorbell_wait = doorbell_wait,
    .doorbell_ring = doorbell_ring,
};
