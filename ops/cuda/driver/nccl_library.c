#include "ops/cuda/driver/nccl_library.h"

#include "core/util/util.h"

#include <dlfcn.h>
#include <string.h>

/* The loader matches this against what is loaded before it searches. */
#define LIBRARY "libnccl.so.2"

#define SYMBOL(call, result, parameters) {#call, offsetof(rondel_nccl, call)},

static const rondel_symbol symbols[] = {RONDEL_NCCL_CALLS(SYMBOL)};
static const rondel_symbol window_symbols[] = {
    RONDEL_NCCL_WINDOW_CALLS(SYMBOL)};

rondel_status rondel__nccl_load(rondel_nccl *nccl)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const char *missing;
    rondel_status status;

    if (!library)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED, "%s", dlerror());
    missing =
        rondel__symbols_find(nccl, library, symbols, RONDEL_COUNT_OF(symbols));
    nccl->has_windows = !rondel__symbols_find(nccl, library, window_symbols,
                                              RONDEL_COUNT_OF(window_symbols));
    dlclose(library);
    if (missing)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "%s is older than 2.14: it has no %s", LIBRARY,
                            missing);
    status = RONDEL_NCCL(nccl, ncclGetVersion, &nccl->version);
    nccl->has_windows &= nccl->version >= RONDEL_NCCL_WITH_WINDOWS;
    return status;
}

rondel_status rondel__nccl_check(const rondel_nccl *nccl, unsigned result,
                                 const char *call)
{
    const char *detail;

    if (result == RONDEL_NCCL_SUCCESS)
        return RONDEL_OK;
    if (result == RONDEL_NCCL_IN_PROGRESS)
        return RONDEL_PENDING;
    detail = nccl->ncclGetLastError(NULL);
    return rondel__fail(RONDEL_ERR_CUDA, "%s failed: %s%s%.*s", call,
                        nccl->ncclGetErrorString(result), *detail ? ": " : "",
                        (int)strcspn(detail, "\n"), detail);
}
