#include "core/ucx/library.h"

#include "core/host/host.h"
#include "core/os/symbols.h"
#include "core/util/overrides.h"
#include "core/util/settings.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#define LIBRARY "libucp.so.0"

static rondel_ucx loaded;

/* ---- The log ---- */

static _Thread_local bool capturing;
static _Thread_local char first_error[256];

void rondel__ucx_capture_log(void)
{
    capturing = true;
    *first_error = '\0';
}

void rondel__ucx_release_log(void)
{
    capturing = false;
}

static __attribute__((format(printf, 6, 0))) unsigned
on_log(const char *file, unsigned line, const char *function, unsigned level,
       const void *component, const char *format, va_list args)
{
    (void)file;
    (void)line;
    (void)function;
    (void)component;
    if (!capturing || level == UCX_LOG_FATAL)
        return UCX_LOG_NOT_HANDLED;
    if (level == UCX_LOG_ERROR && !*first_error)
        vsnprintf(first_error, sizeof first_error, format, args);
    return UCX_LOG_HANDLED;
}

rondel_status rondel__ucx_check(ucx_status status, const char *call)
{
    if (status == UCX_OK)
        return RONDEL_OK;
    return rondel__fail(
        status == UCX_NO_MEMORY ? RONDEL_ERR_NOMEM : RONDEL_ERR_TRANSPORT,
        "%s failed: %s%s%s", call, loaded.ucs_status_string(status),
        *first_error ? ": " : "", first_error);
}

/* ---- Loading ---- */

/* As it loads, UCX would take over the signals of a crash, and SIGHUP. It would
 * also patch the C library's mmap(), which only RDMA gains from. */
static void *open_library(const char *path)
{
    rondel_overrides env = {0};
    rondel_names ports = {""};
    void *library;

    rondel__fabric_list_ports("", &ports);
    if (!*ports.text)
        rondel__override_if_unset(&env, "UCX_MEM_EVENTS", "no");
    rondel__override_if_unset(&env, "UCX_HANDLE_ERRORS", "none");
    rondel__override_if_unset(&env, "UCX_DEBUG_SIGNO", "0");
    rondel__override_if_unset(&env, "UCX_LOG_FILE", "stderr");
    rondel__override_if_unset(&env, "UCX_VFS_ENABLE", "n");
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    rondel__overrides_undo(&env);
    return library;
}

/* One that is too old is closed, since its parts would otherwise be used for
 * those of the next. */
static rondel_status try_library(const char *path)
{
#define SYMBOL(call, result, parameters) {#call, offsetof(rondel_ucx, call)},
    static const rondel_symbol symbols[] = {RONDEL_UCX_CALLS(SYMBOL)};
#undef SYMBOL
    void *library = open_library(path);
    unsigned major = 0, minor = 0, patch;

    if (!library)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED, "%s", dlerror());
    if (!rondel__symbols_find(&loaded, library, symbols,
                              RONDEL_COUNT_OF(symbols)))
        loaded.ucp_get_version(&major, &minor, &patch);
    if (major == RONDEL_UCX_MAJOR && minor >= RONDEL_UCX_OLDEST_MINOR)
        return RONDEL_OK;
    dlclose(library);
    return rondel__fail(RONDEL_ERR_UNSUPPORTED, "%s is too old", path);
}

static rondel_status try_own_library(void)
{
    char path[PATH_MAX];
    const char *slash = NULL;
    Dl_info engine;

    if (dladdr(&loaded, &engine))
        slash = strrchr(engine.dli_fname, '/');
    if (!slash)
        return RONDEL_ERR_UNSUPPORTED;
    snprintf(path, sizeof path, "%.*s/ucx/" LIBRARY,
             (int)(slash - engine.dli_fname), engine.dli_fname);
    return try_library(path);
}

static rondel_status load(void)
{
    rondel_error system = {0};
    void *in_use;

    if (rondel__error_keep(&system, try_library(LIBRARY)))
        return RONDEL_OK;
    in_use = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (in_use)
        dlclose(in_use);
    else if (try_own_library() == RONDEL_OK)
        return RONDEL_OK;
    return rondel__fail(
        RONDEL_ERR_UNSUPPORTED,
        "a job without MPI's launcher needs UCX %d.%d or later (%s): install "
        "libucx0 (Debian, Ubuntu) or ucx (conda-forge)",
        RONDEL_UCX_MAJOR, RONDEL_UCX_OLDEST_MINOR, system.text);
}

rondel_status rondel__ucx_load(const rondel_ucx **ucx)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded;
    rondel_status status = RONDEL_OK;

    pthread_mutex_lock(&lock);
    if (!is_loaded && (status = load()) == RONDEL_OK) {
        if (!rondel__getenv("UCX_LOG_LEVEL"))
            loaded.ucs_log_push_handler(on_log);
        is_loaded = true;
    }
    pthread_mutex_unlock(&lock);
    *ucx = &loaded;
    return status;
}
