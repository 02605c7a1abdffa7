/*
 * Gives the Python package's engine its MPI at run time. The plug-ins are
 * abi.c, built once for each ABI, in mpi/ beside the engine's library. They are
 * linked against no MPI, and so take whichever library the process has.
 */
#include "core/mpi/library.h"
#include "core/mpi/search.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __ELF__
#include <link.h>
#endif

/* Libraries that stand in for MPI in serial programs do not have this. */
#define MPI_SYMBOL "PMPI_Init"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(const rondel_mpi_abi *) table; /* set once, under the lock */

/* ---- The libraries that the process has ---- */

/* The files that define MPI. The dynamic linker owns the strings. */
typedef struct libraries {
    const char *first, *second;
} libraries;

static void note_library(libraries *found, void *scope)
{
    void *symbol = dlsym(scope, MPI_SYMBOL);
    Dl_info file;

    if (!symbol || !dladdr(symbol, &file))
        return;
    if (!found->first)
        found->first = file.dli_fname;
    else if (strcmp(found->first, file.dli_fname) != 0)
        found->second = file.dli_fname;
}

#ifdef __ELF__
typedef struct candidates {
    const char *paths[32];
    size_t count;
} candidates;

/* This runs under the dynamic linker's lock, so it must not call dlopen(). */
static int note_candidate(struct dl_phdr_info *file, size_t size, void *context)
{
    candidates *list = context;

    (void)size;
    if (strstr(file->dlpi_name, "/libmpi"))
        list->paths[list->count++] = file->dlpi_name;
    return list->count == RONDEL_COUNT_OF(list->paths);
}

/* An extension module's libraries are outside the global scope. */
static void note_local_libraries(libraries *found)
{
    candidates list = {0};

    dl_iterate_phdr(note_candidate, &list);
    for (size_t i = 0; i < list.count; i++) {
        void *library = dlopen(list.paths[i], RTLD_LAZY | RTLD_NOLOAD);

        if (library) {
            note_library(found, library);
            dlclose(library);
        }
    }
}
#endif

static libraries find_loaded(void)
{
    libraries found = {0};

    note_library(&found, RTLD_DEFAULT);
#ifdef __ELF__
    note_local_libraries(&found);
#endif
    return found;
}

/* ---- The plug-in ---- */

static char engine_folder[PATH_MAX];

/* The library's path may be relative, so resolve it before any chdir(). */
__attribute__((constructor)) static void find_engine_folder(void)
{
    Dl_info engine;

    if (dladdr(engine_folder, &engine) &&
        realpath(engine.dli_fname, engine_folder))
        *strrchr(engine_folder, '/') = '\0';
}

/* MPICH's own ABI has MPI_Abi_get_version() too, and gives -1. */
static const char *recognize_abi(void)
{
    void *symbol = dlsym(RTLD_DEFAULT, "MPI_Abi_get_version");
    int (*get_version)(int *major, int *minor);
    int major = 0, minor = 0;

    memcpy(&get_version, &symbol, sizeof get_version);
    if (symbol && get_version(&major, &minor) == 0 && major > 0)
        return RONDEL_ABI_STANDARD;
    return dlsym(RTLD_DEFAULT, "ompi_mpi_comm_self") ? RONDEL_ABI_OPEN_MPI
                                                     : RONDEL_ABI_MPICH;
}

static rondel_status open_plugin(const char *library)
{
    char path[PATH_MAX + 32];
    rondel_mpi_abi_entry *entry;
    void *plugin, *symbol;

    /* This makes its symbols global, and keeps it loaded. */
    dlopen(library, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    snprintf(path, sizeof path, "%s/mpi/%s.so", engine_folder, recognize_abi());
    plugin = dlopen(path, RTLD_NOW);
    symbol = plugin ? dlsym(plugin, "rondel__mpi_abi_open") : NULL;
    if (!symbol)
        return rondel__fail(
            RONDEL_ERR_MPI,
            "this process has the MPI library %s, for which Rondel has no "
            "plug-in (%s): build Rondel with that library's mpicc",
            library, dlerror());
    memcpy(&entry, &symbol, sizeof entry);
    table = entry(rondel__set_error);
    return RONDEL_OK;
}

/* ---- Loading ---- */

static rondel_status use(libraries found)
{
    if (!found.second)
        return open_plugin(found.first);
    return rondel__fail(
        RONDEL_ERR_MPI,
        "this process has two MPI libraries, %s and %s: build the packages "
        "that load them, such as mpi4py, with the same mpicc",
        found.first, found.second);
}

static rondel_status load_named(const char *named)
{
    if (dlopen(named, RTLD_LAZY | RTLD_GLOBAL))
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_SETTING,
                        "RONDEL_MPI_LIBRARY cannot be loaded: %s", dlerror());
}

static rondel_status load(const char *named)
{
    libraries found = find_loaded();
    rondel_status status;

    if (found.first)
        return use(found);
    status = *named ? load_named(named) : rondel__mpi_search(engine_folder);
    if (status != RONDEL_OK)
        return status;
    found = find_loaded();
    if (found.first)
        return use(found);
    return rondel__fail(RONDEL_ERR_MPI, "%s is no MPI library: it has no %s",
                        *named ? named : "the launcher's libmpi", MPI_SYMBOL);
}

rondel_status rondel__mpi_load(const char *named, const rondel_mpi_abi **mpi)
{
    rondel_status status;

    pthread_mutex_lock(&lock);
    status = table ? RONDEL_OK : load(named);
    pthread_mutex_unlock(&lock);
    *mpi = table;
    return status;
}

const rondel_mpi_abi *rondel__mpi_loaded(void)
{
    libraries found;

    if (table)
        return table;
    found = find_loaded();
    if (!found.first)
        return NULL;
    pthread_mutex_lock(&lock);
    if (!table)
        use(found);
    pthread_mutex_unlock(&lock);
    return table;
}
