/* The variables that are set here never switch a fabric off. */
#include "core/mpi/mpi_env.h"

#include "core/host/interfaces.h"
#include "core/launch/launcher.h"
#include "core/util/overrides.h"
#include "core/util/settings.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#define OMPI_PREFIX "OMPI_MCA_"

static const char tcp_include[] = OMPI_PREFIX "btl_tcp_if_include";
static const char tcp_exclude[] = OMPI_PREFIX "btl_tcp_if_exclude";

/* ---- What the user has told Open MPI ---- */

static bool file_sets(const char *path, const char *parameter)
{
    FILE *file = fopen(path, "re");
    char line[1024];
    bool found = false;

    if (!file)
        return false;
    while (!found && fgets(line, sizeof line, file)) {
        const char *at = strstr(line, parameter);

        found = at && !memchr(line, '#', (size_t)(at - line));
    }
    fclose(file);
    return found;
}

/* Whether any of the paths, with `leaf` appended, sets the parameter. */
static bool files_set(const char *paths, const char *leaf,
                      const char *parameter)
{
    for (const char *at = paths; at && *at; at += strspn(at, ",:")) {
        size_t length = strcspn(at, ",:");
        char path[PATH_MAX];

        snprintf(path, sizeof path, "%.*s%s", (int)length, at, leaf);
        if (file_sets(path, parameter))
            return true;
        at += length;
    }
    return false;
}

/* The folder that holds libmpi, or "". */
static void find_library(char *folder, size_t bytes)
{
    void *function = dlsym(RTLD_DEFAULT, "PMPI_Init");
    const char *slash = NULL;
    Dl_info found;

    if (function && dladdr(function, &found))
        slash = strrchr(found.dli_fname, '/');
    snprintf(folder, bytes, "%.*s", slash ? (int)(slash - found.dli_fname) : 0,
             slash ? found.dli_fname : "");
}

/* MPI's tools interface could tell, but once it is open the environment is no
 * longer read. So this looks where Open MPI will. */
static bool is_configured(const char *variable)
{
    const char *parameter = variable + strlen(OMPI_PREFIX);
    char library[PATH_MAX];
    char by_machine[PATH_MAX]; /* as on Fedora and RHEL */
    struct utsname system = {0};
    const char *const places[][2] = {
        {rondel__getenv(OMPI_PREFIX "mca_base_param_files"), ""},
        {rondel__getenv(OMPI_PREFIX "mca_param_files"), ""},
        {rondel__getenv(OMPI_PREFIX "mca_base_param_file_prefix"), ""},
        {rondel__getenv(OMPI_PREFIX "mca_base_envar_file_prefix"), ""},
        {rondel__getenv("HOME"), "/.openmpi/mca-params.conf"},
        {rondel__getenv("OPAL_SYSCONFDIR"), "/openmpi-mca-params.conf"},
        {rondel__getenv("MPI_SYSCONFIG"), "/openmpi-mca-params.conf"},
        {by_machine, "/openmpi-mca-params.conf"},
        {library, "/../etc/openmpi-mca-params.conf"},
        {library, "/../etc/openmpi-mca-params-override.conf"},
        {"/etc/openmpi", "/openmpi-mca-params.conf"},
        {"/etc/openmpi", "/openmpi-mca-params-override.conf"}};

    find_library(library, sizeof library);
    uname(&system);
    snprintf(by_machine, sizeof by_machine, "/etc/openmpi-%s", system.machine);
    for (size_t i = 0; i < RONDEL_COUNT_OF(places); i++)
        if (files_set(places[i][0], places[i][1], parameter))
            return true;
    return rondel__getenv(variable) != NULL;
}

/* ---- Interfaces. Open MPI aborts if both of its two lists are set. ---- */

static void use_interfaces(rondel_overrides *env, const struct ifaddrs *list,
                           rondel_names *selected)
{
    if (is_configured(tcp_exclude))
        rondel__override(env, tcp_exclude,
                         rondel__interfaces_except(list, selected).text);
    else
        rondel__override(env, tcp_include, selected->text);

    /* MPICH's transports take one name. */
    selected->text[strcspn(selected->text, ",")] = '\0';
    rondel__override(env, "FI_TCP_IFACE", selected->text);
    rondel__override(env, "FI_SOCKETS_IFACE", selected->text);
    rondel__override(env, "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE",
                     selected->text);
}

static void exclude_local_bridges(rondel_overrides *env,
                                  const struct ifaddrs *list)
{
    rondel_names bridges = rondel__interfaces_local_bridges(list);
    char value[sizeof bridges + 16];

    if (!*bridges.text || is_configured(tcp_include) ||
        is_configured(tcp_exclude))
        return;
    /* It replaces Open MPI's own list, without which a job hangs. */
    snprintf(value, sizeof value, "lo,sppp,%s", bridges.text);
    rondel__override(env, tcp_exclude, value);
}

/* A bad setting is reported once MPI is up, and all ranks can hear of it. */
static void choose_interfaces(rondel_overrides *env, const char *setting)
{
    rondel_names selected;
    struct ifaddrs *list;

    if (getifaddrs(&list) != 0)
        return;
    if (*setting &&
        rondel__interfaces_select(list, setting, &selected) == RONDEL_OK)
        use_interfaces(env, list, &selected);
    else
        exclude_local_bridges(env, list);
    freeifaddrs(list);
}

/* ---- /dev/shm ---- */

/* Open MPI keeps a segment for each rank there, of up to 16 MiB, and dies of
 * SIGBUS if a page cannot be had. A rank tells its peers where its own is, so
 * they need not choose alike. The launcher clears its folder away. */
static void avoid_small_shm(rondel_overrides *env)
{
    static const char *const parameters[] = {
        OMPI_PREFIX "btl_vader_backing_directory",
        OMPI_PREFIX "btl_sm_backing_directory"};
    const char *folder = rondel__getenv("PMIX_SERVER_TMPDIR");
    int ranks = rondel__launch_find().local_size;
    uint64_t wanted_mib = 32 * (uint64_t)(ranks ? ranks : 32);
    struct statvfs shm;

    if (statvfs("/dev/shm", &shm) != 0 || shm.f_blocks == 0 /* no limit */ ||
        (uint64_t)shm.f_bavail * shm.f_frsize / RONDEL_MIB >= wanted_mib ||
        is_configured(parameters[0]) || is_configured(parameters[1]))
        return;
    if (!folder || access(folder, W_OK) != 0)
        folder = "/tmp";
    /* Version 5 has renamed it, and still takes the old name. */
    rondel__override(env, parameters[0], folder);
}

/* A lone process needs no daemon, no ssh and no search for networks. And MPI
 * aborts if it finds the variables of a launcher that it cannot use. */
static void configure_singleton(rondel_overrides *env)
{
    static const char *const launcher_variables[] = {
        "SLURM_NODELIST", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_VERSION",
        "PRTE_LAUNCHED"};

    rondel__override_if_unset(env, OMPI_PREFIX "ess_singleton_isolated", "1");
    rondel__override_if_unset(env, OMPI_PREFIX "pml", "ob1");
    rondel__override_if_unset(env, OMPI_PREFIX "btl", "self");
    for (size_t i = 0; i < RONDEL_COUNT_OF(launcher_variables); i++)
        rondel__override(env, launcher_variables[i], NULL);
}

bool rondel__mpi_is_singleton(const rondel_mpi_abi *mpi)
{
    if (rondel__getenv("ALPS_APP_PE"))
        return false;
    if (mpi->is_open_mpi) /* Version 4 may have been built for Slurm's PMI. */
        return !rondel__getenv("PMIX_RANK") &&
               (!rondel__getenv("PMI_RANK") || rondel__launch_find().size == 1);
    if (rondel__getenv("PMI_RANK") || rondel__getenv("PMI_PORT"))
        return false;
    return rondel__getenv("OMPI_COMM_WORLD_RANK") ||
           !(rondel__getenv("PMIX_RANK") || rondel__getenv("SLURM_STEP_ID"));
}

rondel_status rondel__mpi_init(const rondel_mpi_abi *mpi, const char *interface)
{
    rondel_overrides env = {0};
    rondel_status status;

    if (rondel__mpi_is_singleton(mpi)) {
        configure_singleton(&env);
    } else {
        choose_interfaces(&env, interface);
        avoid_small_shm(&env);
    }
    status = mpi->init();
    rondel__overrides_undo(&env);
    return status;
}
