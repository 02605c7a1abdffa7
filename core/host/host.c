#include "core/host/host.h"

#include "core/util/util.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ADAPTERS "/sys/class/infiniband/"

rondel_host rondel__host_describe(const char *name, const char *setting)
{
    rondel_host host = {0};
    struct ifaddrs *list;

    snprintf(host.name, sizeof host.name, "%s", name);
    if (getifaddrs(&list) != 0)
        return host;
    rondel__interfaces_describe(list, setting, host.interfaces,
                                sizeof host.interfaces);
    freeifaddrs(list);
    return host;
}

/* The first path under `root` that fits the pattern and passes, or "". */
static void find(const char *root, const char *pattern,
                 bool (*passes)(const char *path), char found[PATH_MAX])
{
    glob_t paths = {0};

    snprintf(found, PATH_MAX, "%s%s", root, pattern);
    glob(found, 0, NULL, &paths);
    *found = '\0';
    for (size_t i = 0; i < paths.gl_pathc && !*found; i++)
        if (passes(paths.gl_pathv[i]))
            snprintf(found, PATH_MAX, "%s", paths.gl_pathv[i]);
    globfree(&paths);
}

/* The software adapters rxe and siw are no faster than TCP. */
static bool is_active_port(const char *state_path)
{
    FILE *file = fopen(state_path, "re");
    char state[32] = "";
    bool active = file && fgets(state, sizeof state, file) &&
                  strcmp(state, "4: ACTIVE\n") == 0;

    if (file)
        fclose(file);
    return active && !strstr(state_path, ADAPTERS "rxe") &&
           !strstr(state_path, ADAPTERS "siw");
}

/* Whether the link leads to a device of verbs, Omni-Path, True Scale or
 * Slingshot. */
static bool is_fabric_device(const char *link)
{
    static const char *const devices[] = {"/dev/infiniband/uverbs", "/dev/hfi1",
                                          "/dev/ipath", "/dev/cxi"};
    char target[64] = "";

    if (readlink(link, target, sizeof target - 1) < 0)
        return false;
    for (size_t i = 0; i < RONDEL_COUNT_OF(devices); i++)
        if (strncmp(target, devices[i], strlen(devices[i])) == 0)
            return true;
    return false;
}

void rondel__fabric_inspect(const char *root, rondel_host *host)
{
    char path[PATH_MAX];
    const char *name = path + strlen(root) + strlen(ADAPTERS);

    find(root, ADAPTERS "*/ports/*/state", is_active_port, path);
    if (!*path)
        return;
    snprintf(host->adapter, sizeof host->adapter, "%.*s",
             (int)strcspn(name, "/"), name);
    find(root, "/proc/self/fd/*", is_fabric_device, path);
    host->uses_adapter = *path != '\0';
}

void rondel__fabric_list_ports(const char *root, rondel_names *ports)
{
    char pattern[PATH_MAX];
    glob_t paths = {0};

    snprintf(pattern, sizeof pattern, "%s" ADAPTERS "*/ports/*/state", root);
    glob(pattern, 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char adapter[64], number[8], port[sizeof adapter + sizeof number];

        if (!is_active_port(paths.gl_pathv[i]) ||
            sscanf(paths.gl_pathv[i] + strlen(root),
                   ADAPTERS "%63[^/]/ports/%7[^/]", adapter, number) != 2)
            continue;
        snprintf(port, sizeof port, "%s:%s", adapter, number);
        rondel__names_add(ports, port);
    }
    globfree(&paths);
}

void rondel__fabric_check(const rondel_host *hosts, int count,
                          const char *transport, const rondel_log *log)
{
    const rondel_host *first = NULL;
    int with_adapter = 0;
    int idle = 0;

    for (const rondel_host *at = hosts; at < hosts + count; at++) {
        with_adapter += *at->adapter != '\0';
        if (*at->adapter && !at->uses_adapter && idle++ == 0)
            first = at;
    }
    if (with_adapter > 1 && first)
        rondel__log(log, RONDEL_LOG_WARNING,
                    "%s has fallen back to TCP on %d of %d hosts: %s has the "
                    "RDMA adapter %s, which it has not opened. Check that it "
                    "is built for that adapter, that /dev/infiniband is "
                    "accessible, and that ulimit -l is unlimited",
                    transport, idle, count, first->name, first->adapter);
}
