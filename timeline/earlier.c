#include "timeline/earlier.h"

#include "core/containers/hash.h"
#include "timeline/file.h"
#include "timeline/paths.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

/* The newest so many, as a ring. */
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

static bool is_noted(const struct stat *file)
{
    uint64_t identity = identity_of(file);

    for (size_t i = 0; i < RONDEL_COUNT_OF(traces); i++)
        if (traces[i] == identity)
            return true;
    return false;
}

void rondel__earlier_note(const char *path)
{
    struct stat file;

    if (lstat(path, &file) == 0)
        traces[trace_count++ % RONDEL_COUNT_OF(traces)] = identity_of(&file);
}

rondel_status rondel__earlier_keep(const char *path, const rondel_log *log)
{
    char kept[RONDEL_PATH_BYTES + 16];
    int stem = rondel__paths_stem_bytes(path);
    struct stat file;
    unsigned number = 0;

    if (lstat(path, &file) != 0 || !is_noted(&file))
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
