#include "core/mpi/search.h"

#include "core/launch/launcher.h"
#include "core/util/settings.h"
#include "core/util/status.h"
#include "core/util/text.h"
#include "core/util/util.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

typedef struct abi {
    const char *name;
    const char *sonames[4]; /* ended by NULL */
} abi;

static const abi open_mpi = {RONDEL_ABI_OPEN_MPI, {"libmpi.so.40"}};
static const abi mpich = {
    RONDEL_ABI_MPICH, {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}};
static const abi standard = {RONDEL_ABI_STANDARD, {"libmpi_abi.so.1"}};

typedef struct search {
    const char *engine;
    const abi *abi;          /* the one that is being looked for */
    char launcher[PATH_MAX]; /* its program's folder, or "" */
    rondel_text tried;       /* the sonames */
    rondel_text failure;     /* why the first file that exists did not load */
} search;

/* Returns false if the path is too long. */
static RONDEL_PRINTF(2, 3) bool format_path(char path[PATH_MAX],
                                            const char *format, ...)
{
    va_list arguments;
    int length;

    va_start(arguments, format);
    length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX;
}

/* ---- The launcher ---- */

/* Whether it is mpirun, or the daemon that stands for it on another host. */
static bool is_launcher(const char *program)
{
    static const char *const beginnings[] = {"mpirun", "mpiexec", "orte",
                                             "prte", "hydra_"};

    for (size_t i = 0; i < RONDEL_COUNT_OF(beginnings); i++)
        if (strncmp(program, beginnings[i], strlen(beginnings[i])) == 0)
            return true;
    return false;
}

/* Scripts may stand between the launcher and the rank. */
static void find_launcher(char folder[PATH_MAX])
{
    for (long process = getppid(); process > 0;
         process = rondel__parent_of(process)) {
        char link[PATH_MAX];
        ssize_t length;
        char *slash;

        format_path(link, "/proc/%ld/exe", process);
        length = readlink(link, folder, PATH_MAX - 1);
        folder[length > 0 ? length : 0] = '\0';
        slash = strrchr(folder, '/');
        if (slash && is_launcher(slash + 1)) {
            *slash = '\0';
            return;
        }
    }
    *folder = '\0';
}

/* Open MPI needs PMIx, and MPICH is usually built for PMI. */
static bool launcher_suits_mpich(void)
{
    if (rondel__getenv("OMPI_COMM_WORLD_RANK"))
        return false;
    return rondel__getenv("PMI_RANK") || rondel__getenv("PMI_PORT") ||
           rondel__getenv("ALPS_APP_PE");
}

/* ---- Places. Each function returns whether it has loaded a library. ---- */

/* MPI's own components, and the plug-in, find its symbols in the global scope.
 */
static bool load(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_GLOBAL) != NULL;
}

static bool try_file(search *self, const char *path)
{
    if (access(path, F_OK) != 0)
        return false;
    if (load(path))
        return true;
    if (self->failure.length == 0)
        rondel__append(&self->failure, "%s cannot be loaded: %s", path,
                       dlerror());
    return false;
}

/* `base` may be NULL or "", for a place that is unknown. */
static bool try_folder(search *self, const char *base, const char *below)
{
    char path[PATH_MAX];

    if (!base || !*base)
        return false;
    for (const char *const *name = self->abi->sonames; *name; name++)
        if (format_path(path, "%s/%s/%s", base, below, *name) &&
            try_file(self, path))
            return true;
    return false;
}

/* Open MPI 4 and 5 have one soname, so only the place tells them apart. */
static bool try_beside_launcher(search *self)
{
    char multiarch[PATH_MAX]; /* as on Debian */
    struct utsname system = {0};

    uname(&system);
    format_path(multiarch, "../lib/%s-linux-gnu", system.machine);
    return try_folder(self, rondel__getenv("OMPI_LIBDIR_LOC"), ".") ||
           try_folder(self, self->launcher, "../lib64") ||
           try_folder(self, self->launcher, "../lib") ||
           try_folder(self, self->launcher, multiarch);
}

static bool try_library_path(search *self)
{
    const char *at = rondel__getenv("LD_LIBRARY_PATH");

    for (; at && *at; at += strspn(at, ":")) {
        size_t length = strcspn(at, ":");
        char folder[PATH_MAX];

        if (format_path(folder, "%.*s", (int)length, at) &&
            try_folder(self, folder, "."))
            return true;
        at += length;
    }
    return false;
}

/* A build from source records the library whose headers it has used. */
static bool try_recorded(search *self)
{
    char path[PATH_MAX];
    FILE *record = NULL;
    bool is_read;

    if (format_path(path, "%s/mpi/%s.path", self->engine, self->abi->name))
        record = fopen(path, "re");
    if (!record)
        return false;
    is_read = fgets(path, sizeof path, record) != NULL;
    fclose(record);
    path[strcspn(path, "\n")] = '\0';
    return is_read && try_file(self, path);
}

/* The engine is in lib/pythonX.Y/site-packages/rondel/_lib, unless the package
 * is editable. */
static bool try_environment(search *self)
{
    return try_folder(self, self->engine, "../../../..") ||
           try_folder(self, rondel__getenv("VIRTUAL_ENV"), "lib") ||
           try_folder(self, rondel__getenv("CONDA_PREFIX"), "lib");
}

static bool try_system(search *self)
{
    for (const char *const *name = self->abi->sonames; *name; name++) {
        if (load(*name))
            return true;
        rondel__append(&self->tried, "%s%s", self->tried.length ? ", " : "",
                       *name);
    }
    return false;
}

static bool try_abi(search *self, const abi *wanted)
{
    char plugin[PATH_MAX];

    self->abi = wanted;
    if (!format_path(plugin, "%s/mpi/%s.so", self->engine, wanted->name) ||
        access(plugin, F_OK) != 0)
        return false;
    return try_beside_launcher(self) || try_library_path(self) ||
           try_recorded(self) || try_environment(self) || try_system(self);
}

/* ---- Searching ---- */

static rondel_status explain(const search *self)
{
    if (self->failure.length > 0)
        return rondel__fail(RONDEL_ERR_MPI, "the MPI library %s",
                            self->failure.bytes);
    if (self->tried.length == 0)
        return rondel__fail(
            RONDEL_ERR_MPI,
            "this job needs MPI, and Rondel was built without it: install MPI "
            "and build Rondel again, or start the job with \"rondel run\"");
    return rondel__fail(
        RONDEL_ERR_MPI,
        "this job needs MPI, and no MPI library (%s) is beside the launcher, "
        "in Python's environment or on the system's path: install the "
        "launcher's library, name it in RONDEL_MPI_LIBRARY, or start the job "
        "with \"rondel run\" or \"srun --mpi=none\"",
        self->tried.bytes);
}

/* A library of the wrong family comes last. It serves a job of one rank, and
 * the engine refuses it in a larger one. */
rondel_status rondel__mpi_search(const char *engine)
{
    bool mpich_first = launcher_suits_mpich();
    search self = {.engine = engine};

    find_launcher(self.launcher);
    if (try_abi(&self, mpich_first ? &mpich : &open_mpi) ||
        try_abi(&self, &standard) ||
        try_abi(&self, mpich_first ? &open_mpi : &mpich))
        return RONDEL_OK;
    return explain(&self);
}
