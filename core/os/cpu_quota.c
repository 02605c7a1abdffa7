#include "core/os/cpu_quota.h"

#include "core/util/util.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A job that stays within its quota only by not spinning runs out again when it
 * tries. That must be rare. */
#define THROTTLED_NS (10 * RONDEL_SECOND)

enum { LINE_BYTES = 1000 };

static FILE *open_in(const char *folder, const char *name)
{
    char path[2 * LINE_BYTES];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

/* Returns the first line, or "". */
static char *read_line(const char *folder, const char *name,
                       char line[LINE_BYTES])
{
    FILE *file = open_in(folder, name);

    if (!file || !fgets(line, LINE_BYTES, file))
        *line = '\0';
    if (file)
        fclose(file);
    return line;
}

/* A cgroup without a quota has "max" in version 2, and -1 in version 1. */
static double cores_of(const char *folder)
{
    char line[LINE_BYTES], *rest;
    double time = strtod(read_line(folder, "cpu.max", line), &rest);
    double period = strtod(rest, NULL);

    if (!*line) {
        time = strtod(read_line(folder, "cpu.cfs_quota_us", line), NULL);
        period = strtod(read_line(folder, "cpu.cfs_period_us", line), NULL);
    }
    return time > 0 && period > 0 ? time / period : INFINITY;
}

/* A quota also binds the cgroups below it. And a container may have only its
 * own cgroup mounted, at the top, so that the lower folders do not exist. */
static void search_upwards(rondel_cpu_quota *quota, const char *top,
                           const char *cgroup, double *fewest_cores)
{
    char folder[LINE_BYTES];
    char *slash;

    if (snprintf(folder, sizeof folder, "%s%s/", top, cgroup) >= LINE_BYTES)
        return;
    while ((slash = strrchr(folder + strlen(top), '/'))) {
        double cores;

        *slash = '\0';
        cores = cores_of(folder);
        if (cores >= *fewest_cores)
            continue;
        *fewest_cores = cores;
        snprintf(quota->stat_path, sizeof quota->stat_path, "%s/cpu.stat",
                 folder);
    }
}

static uint64_t read_throttles(const rondel_cpu_quota *quota)
{
    static const char key[] = "nr_throttled ";
    FILE *file = fopen(quota->stat_path, "re");
    uint64_t count = quota->throttles;
    char line[LINE_BYTES];

    if (!file)
        return count;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, sizeof key - 1) == 0)
            count = strtoull(line + sizeof key - 1, NULL, 10);
    fclose(file);
    return count;
}

/* Each line is "number:controllers:cgroup". A hierarchy is mounted under the
 * names of its controllers, of which version 2 lists none. */
void rondel__quota_open(rondel_cpu_quota *quota, const char *root)
{
    FILE *file = open_in(root, "proc/self/cgroup");
    double fewest_cores = INFINITY;
    char line[LINE_BYTES], top[LINE_BYTES];

    *quota = (rondel_cpu_quota){0};
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        char *controllers = strchr(line, ':');
        char *cgroup = controllers ? strchr(++controllers, ':') : NULL;

        if (!cgroup)
            continue;
        *cgroup++ = '\0';
        cgroup[strcspn(cgroup, "\n")] = '\0';
        snprintf(top, sizeof top, "%s/sys/fs/cgroup/%s", root, controllers);
        if (!*controllers || strstr(controllers, "cpu"))
            search_upwards(quota, top, cgroup, &fewest_cores);
    }
    fclose(file);
    if (*quota->stat_path)
        quota->throttles = read_throttles(quota);
}

void rondel__quota_sample(rondel_cpu_quota *quota, uint64_t now_ns)
{
    uint64_t throttles;

    if (!*quota->stat_path)
        return;
    throttles = read_throttles(quota);
    if (throttles != quota->throttles)
        quota->until_ns = now_ns + THROTTLED_NS;
    quota->throttles = throttles;
    quota->throttled = now_ns < quota->until_ns;
}
