/* The CUDA driver, loaded at run time so that one binary runs without it. */
#ifndef RONDEL_OPS_CUDA_DRIVER_DRIVER_H
#define RONDEL_OPS_CUDA_DRIVER_DRIVER_H

#include "core/util/status.h"

#include <cuda.h>

#define RONDEL_DRIVER_CALLS(X)                                                 \
    X(cuCtxGetDevice)                                                          \
    X(cuCtxGetStreamPriorityRange)                                             \
    X(cuCtxPopCurrent)                                                         \
    X(cuCtxPushCurrent)                                                        \
    X(cuDeviceGet)                                                             \
    X(cuDeviceGetCount)                                                        \
    X(cuDeviceGetPCIBusId)                                                     \
    X(cuDeviceGetUuid_v2)                                                      \
    X(cuDevicePrimaryCtxGetState)                                              \
    X(cuDevicePrimaryCtxRelease)                                               \
    X(cuDevicePrimaryCtxRetain)                                                \
    X(cuDriverGetVersion)                                                      \
    X(cuEventCreate)                                                           \
    X(cuEventDestroy)                                                          \
    X(cuEventElapsedTime)                                                      \
    X(cuEventQuery)                                                            \
    X(cuEventRecord)                                                           \
    X(cuGetErrorName)                                                          \
    X(cuInit)                                                                  \
    X(cuIpcCloseMemHandle)                                                     \
    X(cuIpcGetMemHandle)                                                       \
    X(cuIpcOpenMemHandle)                                                      \
    X(cuLaunchKernel)                                                          \
    X(cuMemAlloc)                                                              \
    X(cuMemFree)                                                               \
    X(cuMemHostRegister)                                                       \
    X(cuMemHostUnregister)                                                     \
    X(cuMemcpyDtoHAsync)                                                       \
    X(cuMemcpyHtoDAsync)                                                       \
    X(cuMemsetD32Async)                                                        \
    X(cuModuleGetFunction)                                                     \
    X(cuModuleLoadData)                                                        \
    X(cuModuleUnload)                                                          \
    X(cuPointerGetAttributes)                                                  \
    X(cuStreamCreateWithPriority)                                              \
    X(cuStreamDestroy)                                                         \
    X(cuStreamIsCapturing)                                                     \
    X(cuStreamQuery)                                                           \
    X(cuStreamSynchronize)                                                     \
    X(cuStreamWaitEvent)                                                       \
    X(cuThreadExchangeStreamCaptureMode)

typedef struct rondel_cuda_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define RONDEL_DRIVER_FIELD(call) __typeof__(call) *call;
    RONDEL_DRIVER_CALLS(RONDEL_DRIVER_FIELD)
#undef RONDEL_DRIVER_FIELD
} rondel_cuda_driver;

/* Load and initialise the driver. It runs threads of its own, so it is never
 * unloaded. */
rondel_status rondel__cuda_load(rondel_cuda_driver *driver);

/* Turn a result into a status, naming the call if it failed. A query's "not
 * ready" is RONDEL_PENDING. */
rondel_status rondel__cuda_check(const rondel_cuda_driver *driver,
                                 CUresult result, const char *call);

/* Make a call and yield its status. */
#define RONDEL_CU(driver, call, ...)                                           \
    rondel__cuda_check(driver, (driver)->call(__VA_ARGS__), #call)

#endif
