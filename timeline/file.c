#include "timeline/file.h"

#include "core/os/os.h"
#include "core/util/json.h"
#include "core/util/status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

static const char trailer[] = "\n]}\n";
static const char blanks[] = "    ";
enum { TRAILER_BYTES = sizeof trailer - 1 };
_Static_assert(sizeof blanks == sizeof trailer, "one replaces the other");

rondel_status rondel__file_fail(const char *verb, const char *path, int error)
{
    return rondel__fail(RONDEL_ERR_SYSTEM, "cannot %s the timeline %s: %s",
                        verb, path, strerror(error));
}

static void write_at(rondel_file *file, uint64_t offset, const char *text,
                     size_t bytes)
{
    if (!file->error && rondel__exceeds_file_limit(offset + bytes))
        file->error = EFBIG;
    for (size_t done = 0; done < bytes && !file->error;) {
        ssize_t wrote =
            pwrite(file->fd, text + done, bytes - done, (off_t)(offset + done));

        if (wrote > 0)
            done += (size_t)wrote;
        else if (wrote == 0 || errno != EINTR)
            file->error = wrote == 0 ? ENOSPC : errno;
    }
}

void rondel__file_flush(rondel_file *file)
{
    size_t bytes = (size_t)(file->cursor - file->buffer);

    write_at(file, file->written, file->buffer, bytes);
    file->written += bytes;
    file->cursor = file->buffer;
}

rondel_status rondel__file_commit(rondel_file *file)
{
    if (rondel__file_uncommitted(file) > 0) {
        file->cursor =
            rondel__json_raw(rondel__file_room(file, TRAILER_BYTES), trailer);
        rondel__file_flush(file);
        if (file->committed > 0)
            write_at(file, file->committed - TRAILER_BYTES, blanks,
                     TRAILER_BYTES);
    }
    if (file->error) {
        /* If this fails too, the remnant is like one that a kill leaves. */
        int ignored = ftruncate(file->fd, (off_t)file->committed);

        (void)ignored;
        file->written = file->committed;
        return rondel__file_fail("write", file->path, file->error);
    }
    file->committed = file->written;
    return RONDEL_OK;
}

/* Engines that were given one path must not write over each other. Where the
 * file system has no locks, go on without. */
static rondel_status lock_and_empty(const rondel_file *file)
{
    if (flock(file->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "cannot write the timeline %s: another engine is "
                            "recording there",
                            file->path);
    if (ftruncate(file->fd, 0) != 0)
        return rondel__file_fail("write", file->path, errno);
    return RONDEL_OK;
}

static rondel_status write_header(rondel_file *file, int ranks)
{
    rondel_status status;

    file->cursor +=
        snprintf(file->buffer, RONDEL_FILE_BUFFER_BYTES,
                 "{\"otherData\":{\"format\":\"rondel\",\"version\":%d,"
                 "\"ranks\":%d},\"traceEvents\":[",
                 RONDEL_TRACE_VERSION, ranks);
    status = rondel__file_commit(file);
    file->events_at = file->committed;
    if (status != RONDEL_OK)
        unlink(file->path);
    return status;
}

rondel_status rondel__file_create(rondel_file *file, const char *path,
                                  int ranks)
{
    rondel_status status;

    *file = (rondel_file){.path = path};
    file->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file->fd < 0)
        return rondel__file_fail("write", path, errno);
    file->cursor = file->buffer = malloc(RONDEL_FILE_BUFFER_BYTES);
    status = file->buffer ? lock_and_empty(file)
                          : rondel__no_memory("the timeline's buffer");
    if (status == RONDEL_OK)
        status = write_header(file, ranks);
    if (status != RONDEL_OK) {
        free(file->buffer);
        close(file->fd);
    }
    return status;
}

int rondel__file_close(rondel_file *file)
{
    free(file->buffer);
    /* A forked child shares the lock, and would keep it. */
    flock(file->fd, LOCK_UN);
    return close(file->fd) == 0 || errno == EINTR ? 0 : errno;
}

rondel_status rondel__file_read(const rondel_file *file, uint64_t offset,
                                char *text, size_t *bytes)
{
    uint64_t at = file->events_at + offset;
    uint64_t end = file->committed - TRAILER_BYTES;
    size_t wanted = at < end ? rondel__min(*bytes, end - at) : 0;
    ssize_t got;

    do
        got = pread(file->fd, text, wanted, (off_t)at);
    while (got < 0 && errno == EINTR);
    if (got < 0 || (got == 0 && wanted > 0))
        return rondel__file_fail("read", file->path, got < 0 ? errno : EIO);
    *bytes = (size_t)got;
    return RONDEL_OK;
}
