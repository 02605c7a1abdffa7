/* Finding and watching a CPU quota, in made-up trees of /proc and /sys. */
#include "core/os/cpu_quota.h"
#include "core/util/util.h"
#include "test/support/suite.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CGROUPS "sys/fs/cgroup/"

static char root[64];

static void put(const char *name, const char *text)
{
    char path[256];
    FILE *file;

    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *at = path + strlen(root); (at = strchr(at + 1, '/'));) {
        *at = '\0';
        mkdir(path, 0700);
        *at = '/';
    }
    file = fopen(path, "w");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind,
                        struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void in_empty_root(void (*test)(void))
{
    snprintf(root, sizeof root, "cpu-quota-XXXXXX");
    REQUIRE(mkdtemp(root));
    test();
    REQUIRE(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

/* Whether a count that grows in this file is noticed. */
static bool is_watched(const char *stat_name)
{
    rondel_cpu_quota quota;

    put(stat_name, "nr_periods 9\nnr_throttled 3\nthrottled_usec 70\n");
    rondel__quota_open(&quota, root);
    put(stat_name, "nr_periods 9\nnr_throttled 4\nthrottled_usec 70\n");
    rondel__quota_sample(&quota, 0);
    return quota.throttled;
}

static void the_tightest_quota_above_the_process_counts(void)
{
    put("proc/self/cgroup", "0::/pods/pod/job\n");
    put(CGROUPS "pods/cpu.max", "400000 100000\n");
    put(CGROUPS "pods/pod/cpu.max", "500000 250000\n");
    put(CGROUPS "pods/pod/job/cpu.max", "max 100000\n");
    put(CGROUPS "pods/other/cpu.max", "1000 100000\n");
    CU_ASSERT_TRUE(is_watched(CGROUPS "pods/pod/cpu.stat"));
    CU_ASSERT_FALSE(is_watched(CGROUPS "pods/cpu.stat"));
    CU_ASSERT_FALSE(is_watched(CGROUPS "pods/pod/job/cpu.stat"));
    CU_ASSERT_FALSE(is_watched(CGROUPS "pods/other/cpu.stat"));
}

static void a_cgroup_namespace_has_its_quota_at_the_top(void)
{
    put("proc/self/cgroup", "0::/\n");
    put(CGROUPS "cpu.max", "150000 100000\n");
    CU_ASSERT_TRUE(is_watched(CGROUPS "cpu.stat"));
}

static void version_1_may_mount_only_the_containers_cgroup(void)
{
    put("proc/self/cgroup",
        "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/\n");
    put(CGROUPS "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put(CGROUPS "cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    CU_ASSERT_TRUE(is_watched(CGROUPS "cpu,cpuacct/cpu.stat"));
    put(CGROUPS "cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CU_ASSERT_FALSE(is_watched(CGROUPS "cpu,cpuacct/cpu.stat"));
}

static void what_cannot_be_read_is_no_quota(void)
{
    static const char *const limits[] = {"", "\n", "5", "5 0", "x y", "-5 10"};
    char long_line[5000] = "0::/";

    CU_ASSERT_FALSE(is_watched(CGROUPS "cpu.stat"));
    put("proc/self/cgroup", "\nnonsense\n1:cpu\n0::/");
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        put(CGROUPS "cpu.max", limits[i]);
        CU_ASSERT_FALSE(is_watched(CGROUPS "cpu.stat"));
    }
    memset(long_line + 4, 'a', sizeof long_line - 5);
    put("proc/self/cgroup", long_line);
    CU_ASSERT_FALSE(is_watched(CGROUPS "cpu.stat"));
}

static bool is_throttled_at(rondel_cpu_quota *quota, uint64_t seconds,
                            const char *stat)
{
    put(CGROUPS "cpu.stat", stat);
    rondel__quota_sample(quota, seconds * RONDEL_SECOND);
    return quota->throttled;
}

static void only_recent_throttling_counts(void)
{
    rondel_cpu_quota quota;

    put("proc/self/cgroup", "0::/\n");
    put(CGROUPS "cpu.max", "100000 100000\n");
    put(CGROUPS "cpu.stat", "nr_throttled 7\n");
    rondel__quota_open(&quota, root);
    CU_ASSERT_FALSE(is_throttled_at(&quota, 1, "nr_throttled 7\n"));
    CU_ASSERT_FALSE(is_throttled_at(&quota, 2, ""));
    CU_ASSERT_TRUE(is_throttled_at(&quota, 3, "nr_throttled 8\n"));
    CU_ASSERT_TRUE(is_throttled_at(&quota, 12, "nr_throttled 8\n"));
    CU_ASSERT_FALSE(is_throttled_at(&quota, 13, "nr_throttled 8\n"));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(the_tightest_quota_above_the_process_counts),
        TEST(a_cgroup_namespace_has_its_quota_at_the_top),
        TEST(version_1_may_mount_only_the_containers_cgroup),
        TEST(what_cannot_be_read_is_no_quota),
        TEST(only_recent_throttling_counts),
        {0}};

    suite_wrap(in_empty_root);
    return suite_run("cpu_quota", tests, argc, argv, false);
}
