#include "ops/cuda/driver/driver.h"

#include "core/util/util.h"

#include <dlfcn.h>

#define LIBRARY "libcuda.so.1"

#define SYMBOL(call, suffix, parameters)                                       \
    {#call suffix, offsetof(rondel_cuda_driver, call)},

static const rondel_symbol calls[] = {RONDEL_DRIVER_CALLS(SYMBOL)};

rondel_status rondel__cuda_load(rondel_cuda_driver *driver)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const char *missing;
    CUresult result;

    if (!library)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "device tensors need the NVIDIA driver: %s",
                            dlerror());
    missing =
        rondel__symbols_find(driver, library, calls, RONDEL_COUNT_OF(calls));
    dlclose(library);
    if (missing)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "the NVIDIA driver is too old: %s has no %s",
                            LIBRARY, missing);
    result = driver->cuInit(0);
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "device tensors need the NVIDIA driver, but %s is "
                            "the CUDA Toolkit's stub: take its folder off "
                            "LD_LIBRARY_PATH",
                            LIBRARY);
    if (result == CUDA_ERROR_NO_DEVICE)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "device tensors need a GPU, and the NVIDIA driver "
                            "finds none: check CUDA_VISIBLE_DEVICES");
    return rondel__cuda_check(driver, result, "cuInit");
}

rondel_status rondel__cuda_check(const rondel_cuda_driver *driver,
                                 CUresult result, const char *call)
{
    const char *name = NULL;

    if (result == CUDA_SUCCESS)
        return RONDEL_OK;
    if (result == CUDA_ERROR_NOT_READY)
        return RONDEL_PENDING;
    if (driver->cuGetErrorName(result, &name) != CUDA_SUCCESS)
        name = "an unknown error";
    return rondel__fail(result == CUDA_ERROR_OUT_OF_MEMORY ? RONDEL_ERR_NOMEM
                                                           : RONDEL_ERR_CUDA,
                        "%s failed with %s (%d)", call, name, (int)result);
}
