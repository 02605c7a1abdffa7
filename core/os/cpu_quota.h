/*
 * Notices when this process's cgroup runs out of its CPU quota. Its cores then
 * look free, but the time spent spinning on them is missing later.
 */
#ifndef RONDEL_CORE_OS_CPU_QUOTA_H
#define RONDEL_CORE_OS_CPU_QUOTA_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct rondel_cpu_quota {
    char stat_path[1024];  /* of the tightest quota; empty if there is none */
    uint64_t throttles;    /* the kernel's count, when it was last read */
    uint64_t until_ns;     /* when `throttled` lapses */
    atomic_bool throttled; /* lately; any thread may read it */
} rondel_cpu_quota;

/* Find the quota, in version 1 or 2 of cgroups. `root` is put before every
 * path, and is empty outside tests. What cannot be read counts as no quota. */
void rondel__quota_open(rondel_cpu_quota *quota, const char *root);

/* One thread calls this regularly, with the time on any clock. */
void rondel__quota_sample(rondel_cpu_quota *quota, uint64_t now_ns);

#endif
