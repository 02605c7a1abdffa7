/* Finds the rival's plug-in in the Python package. Beside the engine's library,
 * mpi/NAME.so is a plug-in of the engine, and bench/NAME.so is the rival for
 * the same MPI. */
#include "rival.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <rondel.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool join(char *path, const char *folder, const char *part,
                 const char *name)
{
    return snprintf(path, PATH_MAX, "%s/%s/%s", folder, part, name) < PATH_MAX;
}

/* Only the MPI that the engine has loaded may be used, and no second one. */
static void *open_if_in_use(const char *folder, const char *name)
{
    char path[PATH_MAX];
    void *plugin;

    if (name[0] == '.' || !join(path, folder, "mpi", name) ||
        !dlopen(path, RTLD_NOW | RTLD_NOLOAD) ||
        !join(path, folder, "bench", name))
        return NULL;
    plugin = dlopen(path, RTLD_NOW);
    if (!plugin)
        fprintf(stderr, "rondel-bench: MPI is not timed: %s\n", dlerror());
    return plugin;
}

static void *open_plugin(void)
{
    char folder[PATH_MAX], path[PATH_MAX];
    const struct dirent *entry;
    void *plugin = NULL;
    Dl_info engine;
    DIR *listing;

    /* The string lies in the engine's library. */
    if (!dladdr(rondel_version(), &engine) || !strrchr(engine.dli_fname, '/'))
        return NULL;
    snprintf(folder, sizeof folder, "%.*s",
             (int)(strrchr(engine.dli_fname, '/') - engine.dli_fname),
             engine.dli_fname);
    listing = join(path, folder, "bench", "") ? opendir(path) : NULL;
    if (!listing)
        return NULL;
    while (!plugin && (entry = readdir(listing)))
        plugin = open_if_in_use(folder, entry->d_name);
    closedir(listing);
    return plugin;
}

void rival_start(void)
{
}

const bench_rival *rival_find(void)
{
    void *plugin = open_plugin();
    __typeof__(rival_find) *find = plugin ? dlsym(plugin, "rival_find") : NULL;

    return find ? find() : NULL;
}
