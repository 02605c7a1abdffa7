/*
 * A trace file that is a whole JSON document after every commit.
 *
 * New text goes after the closing brackets, with new brackets at its end, and
 * the commit then blanks the old ones. So nothing that was committed is ever
 * at risk: a write that fails is cut off again, and one that a kill interrupts
 * leaves a whole document with a remnant after it.
 *
 * The first failure sticks. Later text is discarded, and commits report it.
 */
#ifndef RONDEL_TIMELINE_FILE_H
#define RONDEL_TIMELINE_FILE_H

#include "core/rondel.h"
#include "core/util/util.h"

#define RONDEL_TRACE_VERSION 1
#define RONDEL_FILE_BUFFER_BYTES (256 * RONDEL_KIB)

typedef struct rondel_file {
    const char *path; /* borrowed */
    int fd;
    int error;          /* an errno, or 0 */
    uint64_t events_at; /* where the first event starts */
    uint64_t committed; /* the length of the document */
    uint64_t written;   /* the length of the file */
    char *buffer;
    char *cursor; /* the end of the text in the buffer */
} rondel_file;

/* Start a trace of a job of `ranks` ranks, in place of any old file. */
rondel_status rondel__file_create(rondel_file *file, const char *path,
                                  int ranks);

/* This does not commit. It returns an errno if the system reports a write's
 * failure only now, as network file systems may, and otherwise 0. */
int rondel__file_close(rondel_file *file);

/* Write out the buffer, without committing it. */
void rondel__file_flush(rondel_file *file);

/* Where up to `bytes` of text can go. Set the cursor to its end afterwards. */
static inline char *rondel__file_room(rondel_file *file, size_t bytes)
{
    if ((size_t)(file->cursor - file->buffer) + bytes >
        RONDEL_FILE_BUFFER_BYTES)
        rondel__file_flush(file);
    return file->cursor;
}

static inline uint64_t rondel__file_uncommitted(const rondel_file *file)
{
    return file->written - file->committed +
           (uint64_t)(file->cursor - file->buffer);
}

/* The text so far must end with a whole event. */
rondel_status rondel__file_commit(rondel_file *file);

/* Up to *bytes of the committed events' text, from `offset` within it. Sets
 * *bytes to what was read, which is 0 at the end. */
rondel_status rondel__file_read(const rondel_file *file, uint64_t offset,
                                char *text, size_t *bytes);

/* Fail with "cannot <verb> the timeline <path>: <the errno's text>". */
rondel_status rondel__file_fail(const char *verb, const char *path, int error);

#endif
