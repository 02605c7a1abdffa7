#include "timeline/paths.h"

#include "core/util/status.h"
#include "timeline/file.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fits(int length)
{
    return length >= 0 && length < RONDEL_PATH_BYTES;
}

int rondel__paths_stem_bytes(const char *path)
{
    const char *dot = strrchr(path, '.');

    return (int)(dot && strcmp(dot, ".json") == 0 ? (size_t)(dot - path)
                                                  : strlen(path));
}

static bool derive(rondel_paths *paths, const char *job, int rank)
{
    int stem = rondel__paths_stem_bytes(job);

    memcpy(paths->job, job, strlen(job) + 1);
    return fits(snprintf(paths->partial, RONDEL_PATH_BYTES, "%s.part", job)) &&
           fits(snprintf(paths->own, RONDEL_PATH_BYTES, "%.*s.rank%d%s", stem,
                         job, rank, job + stem));
}

rondel_status rondel__paths_init(rondel_paths *paths, const char *path,
                                 int rank)
{
    char directory[RONDEL_PATH_BYTES] = "";
    char job[RONDEL_PATH_BYTES];
    bool relative;

    if (!path || !*path)
        return rondel__fail(RONDEL_ERR_INVALID, "the timeline needs a path");
    relative = *path != '/';
    if (relative && !getcwd(directory, sizeof directory))
        return rondel__file_fail("write", path, errno);
    if (!fits(snprintf(job, sizeof job, "%s%s%s", directory,
                       relative ? "/" : "", path)) ||
        !derive(paths, job, rank))
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the timeline's path is too long: %.100s...", path);
    return RONDEL_OK;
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
