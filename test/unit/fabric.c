/* Finds an RDMA adapter that MPI does not use, on a made-up /sys and /proc. */
#include "core/host/host.h"
#include "test/support/suite.h"

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[] = "/tmp/rondel-test-XXXXXX";

/* Returns a path under the root, and makes its folders. */
static const char *make_path(const char *name)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *at = path + strlen(root); (at = strchr(at + 1, '/'));) {
        *at = '\0';
        mkdir(path, 0700);
        *at = '/';
    }
    return path;
}

static void write_state(const char *name, const char *state)
{
    FILE *file = fopen(make_path(name), "w");

    REQUIRE(file != NULL);
    fputs(state, file);
    fclose(file);
}

static rondel_host inspect(void)
{
    rondel_host host = {0};

    rondel__fabric_inspect(root, &host);
    return host;
}

static void only_hardware_with_a_port_that_is_up_counts(void)
{
    rondel_names devices = {"eth0"};

    CU_ASSERT_STRING_EQUAL(inspect().adapter, "");
    write_state("/sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    write_state("/sys/class/infiniband/rxe0/ports/1/state", "4: ACTIVE\n");
    CU_ASSERT_STRING_EQUAL(inspect().adapter, "");
    write_state("/sys/class/infiniband/mlx5_1/ports/2/state", "4: ACTIVE\n");
    CU_ASSERT_STRING_EQUAL(inspect().adapter, "mlx5_1");
    rondel__fabric_list_ports(root, &devices);
    CU_ASSERT_STRING_EQUAL(devices.text, "eth0,mlx5_1:2");

    REQUIRE(symlink("socket:[7]", make_path("/proc/self/fd/3")) == 0);
    CU_ASSERT(!inspect().uses_adapter);
    REQUIRE(symlink("/dev/infiniband/uverbs1", make_path("/proc/self/fd/4")) ==
            0);
    CU_ASSERT(inspect().uses_adapter);
}

static const char *warning_for(const rondel_host *hosts, int count)
{
    static char text[RONDEL_MESSAGE_BYTES];
    FILE *log = tmpfile();
    int saved = dup(STDERR_FILENO);

    REQUIRE(log && saved >= 0);
    dup2(fileno(log), STDERR_FILENO);
    rondel__fabric_check(hosts, count, "MPI",
                         &(rondel_log){RONDEL_LOG_WARNING, 0});
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(log);
    text[fread(text, 1, sizeof text - 1, log)] = '\0';
    fclose(log);
    return text;
}

static void it_takes_two_hosts_with_an_adapter(void)
{
    rondel_host hosts[] = {
        {.name = "a"},
        {.name = "b", .adapter = "mlx5_0"},
        {.name = "c", .adapter = "mlx5_0", .uses_adapter = true}};

    CU_ASSERT_STRING_EQUAL(warning_for(hosts, 2), "");
    CHECK_CONTAINS(warning_for(hosts, 3), "fallen back to TCP on 1 of 3 hosts: "
                                          "b has the RDMA adapter mlx5_0");
    hosts[1].uses_adapter = true;
    CU_ASSERT_STRING_EQUAL(warning_for(hosts, 3), "");
}

static int remove_entry(const char *path, const struct stat *file, int type,
                        struct FTW *walk)
{
    (void)file;
    (void)type;
    (void)walk;
    return remove(path);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(only_hardware_with_a_port_that_is_up_counts),
        TEST(it_takes_two_hosts_with_an_adapter),
        {0}};
    int status;

    REQUIRE(mkdtemp(root) != NULL);
    status = suite_run("fabric", tests, argc, argv, false);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return status;
}
