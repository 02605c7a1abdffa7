#include "timeline/paths.h"

#include "core/containers/hash.h"
#include "timeline/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fits(int length)
{
    return length >= 0 && length < RONDEL_PATH_BYTES;
}

/* The length of a path without its ".json". */
static int stem_bytes(const char *path)
{
    const char *dot = strrchr(path, '.');

    return (int)(dot && strcmp(dot, ".json") == 0 ? (size_t)(dot - path)
                                                  : strlen(path));
}

rondel_status rondel__paths_init(rondel_paths *paths, const char *path,
                                 int rank)
{
    char directory[RONDEL_PATH_BYTES] = "";
    char job[RONDEL_PATH_BYTES];
    int length, stem;

    if (!path || !*path)
        return rondel__fail(RONDEL_ERR_INVALID, "the timeline needs a path");
    if (*path != '/' && !getcwd(directory, sizeof directory))
        return rondel__file_fail("write", path, errno);
    length = snprintf(job, sizeof job, "%s%s%s", directory,
                      *directory ? "/" : "", path);
    stem = stem_bytes(job);
    memcpy(paths->job, job, strlen(job) + 1);
    if (fits(length) &&
        fits(snprintf(paths->partial, RONDEL_PATH_BYTES, "%s.part", job)) &&
        fits(snprintf(paths->own, RONDEL_PATH_BYTES, "%.*s.rank%d%s", stem, job,
                      rank, job + stem)))
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_INVALID,
                        "the timeline's path is too long: %.100s...", path);
}

void rondel__paths_name_generation(char name[RONDEL_PATH_BYTES],
                                   const char *path, uint64_t generation)
{
    int stem = stem_bytes(path);

    snprintf(name, RONDEL_PATH_BYTES, "%.*s.generation%" PRIu64 "%s", stem,
             path, generation, path + stem);
}

rondel_status rondel__paths_check_job(const rondel_paths *paths)
{
    struct stat found;

    if (lstat(paths->job, &found) != 0)
        return errno == ENOENT ? RONDEL_OK
                               : rondel__file_fail("write", paths->job, errno);
    if (!S_ISREG(found.st_mode))
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "cannot write the timeline %s: it is not a regular "
                            "file",
                            paths->job);
    if (access(paths->job, W_OK) != 0)
        return rondel__file_fail("write", paths->job, errno);
    return RONDEL_OK;
}

/* ---- Earlier traces of this process ---- */

/* The identities of the newest ones, in a ring buffer. */
static _Atomic uint64_t traces[4096];
static atomic_size_t trace_count;

/* A path can be spelled in many ways, and an inode can be used again. */
static uint64_t identity_of(const struct stat *file)
{
    const uint64_t facts[] = {file->st_dev, file->st_ino,
                              (uint64_t)file->st_size,
                              (uint64_t)file->st_mtime};

    return rondel__hash(0, facts, sizeof facts);
}

static bool is_remembered(const struct stat *file)
{
    uint64_t identity = identity_of(file);

    for (size_t i = 0; i < RONDEL_COUNT_OF(traces); i++)
        if (traces[i] == identity)
            return true;
    return false;
}

void rondel__paths_remember(const char *path)
{
    struct stat file;

    if (lstat(path, &file) == 0)
        traces[trace_count++ % RONDEL_COUNT_OF(traces)] = identity_of(&file);
}

rondel_status rondel__paths_rotate(const char *path, const rondel_log *log)
{
    char kept[RONDEL_PATH_BYTES + 16];
    int stem = stem_bytes(path);
    struct stat file;
    unsigned number = 0;

    if (lstat(path, &file) != 0 || !is_remembered(&file))
        return RONDEL_OK;
    do
        snprintf(kept, sizeof kept, "%.*s.%u%s", stem, path, ++number,
                 path + stem);
    while (lstat(kept, &file) == 0);
    if (rename(path, kept) != 0)
        return rondel__file_fail("rename", path, errno);
    rondel__log(log, RONDEL_LOG_INFO, "the earlier timeline is now %s", kept);
    return RONDEL_OK;
}
