/*
 * Declares what the engine uses of CUDA's driver, under the names of cuda.h, so
 * that it builds without the CUDA Toolkit. To use another name, add a row.
 * test/cuda/test_cuda_header.c compares every row with cuda.h.
 *
 * The engine must run on a driver for CUDA 11.4, so every call must be in that.
 */
#ifndef RONDEL_OPS_CUDA_DRIVER_CUDA_API_H
#define RONDEL_OPS_CUDA_DRIVER_CUDA_API_H

#include <stddef.h>

/* An enumeration is declared as the integer type that it is passed as. */
#define RONDEL_DRIVER_TYPES(X)                                                 \
    X(CUcontext, struct CUctx_st *)                                            \
    X(CUdevice, int)                                                           \
    X(CUdeviceptr, unsigned long long)                                         \
    X(CUevent, struct CUevent_st *)                                            \
    X(CUfunction, struct CUfunc_st *)                                          \
    X(CUmemorytype, unsigned)                                                  \
    X(CUmodule, struct CUmod_st *)                                             \
    X(CUpointer_attribute, unsigned)                                           \
    X(CUresult, unsigned)                                                      \
    X(CUstream, struct CUstream_st *)                                          \
    X(CUstreamCaptureMode, unsigned)                                           \
    X(CUstreamCaptureStatus, unsigned)

/* Each of these structs holds one array of char, with this name and size. */
#define RONDEL_DRIVER_STRUCTS(X)                                               \
    X(CUipcEventHandle, reserved, 64)                                          \
    X(CUipcMemHandle, reserved, 64)                                            \
    X(CUuuid, bytes, 16)

#define RONDEL_DRIVER_CONSTANTS(X)                                             \
    X(CUDA_SUCCESS, 0)                                                         \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                             \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                             \
    X(CUDA_ERROR_NO_DEVICE, 100)                                               \
    X(CUDA_ERROR_NOT_READY, 600)                                               \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                           \
    X(CU_EVENT_DEFAULT, 0)                                                     \
    X(CU_EVENT_DISABLE_TIMING, 2)                                              \
    X(CU_EVENT_INTERPROCESS, 4)                                                \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                   \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                 \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                     \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                  \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                               \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                     \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                       \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                        \
    X(CU_STREAM_NON_BLOCKING, 1)

/* Lists each call's name, the suffix of its symbol, and its parameters. A call
 * whose ABI has changed has one symbol for each version. The second version of
 * cuEventElapsedTime needs CUDA 12.8, and has the parameters of the first. */
#define RONDEL_DRIVER_CALLS(X)                                                 \
    X(cuCtxGetDevice, "", (CUdevice *))                                        \
    X(cuCtxGetStreamPriorityRange, "", (int *, int *))                         \
    X(cuCtxPopCurrent, "_v2", (CUcontext *))                                   \
    X(cuCtxPushCurrent, "_v2", (CUcontext))                                    \
    X(cuCtxSynchronize, "", (void))                                            \
    X(cuDeviceGet, "", (CUdevice *, int))                                      \
    X(cuDeviceGetCount, "", (int *))                                           \
    X(cuDeviceGetPCIBusId, "", (char *, int, CUdevice))                        \
    X(cuDeviceGetUuid_v2, "", (CUuuid *, CUdevice))                            \
    X(cuDevicePrimaryCtxGetState, "", (CUdevice, unsigned *, int *))           \
    X(cuDevicePrimaryCtxRelease, "_v2", (CUdevice))                            \
    X(cuDevicePrimaryCtxRetain, "", (CUcontext *, CUdevice))                   \
    X(cuDriverGetVersion, "", (int *))                                         \
    X(cuEventCreate, "", (CUevent *, unsigned))                                \
    X(cuEventDestroy, "_v2", (CUevent))                                        \
    X(cuEventElapsedTime, "", (float *, CUevent, CUevent))                     \
    X(cuEventQuery, "", (CUevent))                                             \
    X(cuEventRecord, "", (CUevent, CUstream))                                  \
    X(cuGetErrorName, "", (CUresult, const char **))                           \
    X(cuInit, "", (unsigned))                                                  \
    X(cuIpcCloseMemHandle, "", (CUdeviceptr))                                  \
    X(cuIpcGetEventHandle, "", (CUipcEventHandle *, CUevent))                  \
    X(cuIpcGetMemHandle, "", (CUipcMemHandle *, CUdeviceptr))                  \
    X(cuIpcOpenEventHandle, "", (CUevent *, CUipcEventHandle))                 \
    X(cuIpcOpenMemHandle, "_v2", (CUdeviceptr *, CUipcMemHandle, unsigned))    \
    X(cuLaunchKernel, "",                                                      \
      (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
       unsigned, CUstream, void **, void **))                                  \
    X(cuMemAlloc, "_v2", (CUdeviceptr *, size_t))                              \
    X(cuMemAllocAsync, "", (CUdeviceptr *, size_t, CUstream))                  \
    X(cuMemFree, "_v2", (CUdeviceptr))                                         \
    X(cuMemFreeAsync, "", (CUdeviceptr, CUstream))                             \
    X(cuMemHostRegister, "_v2", (void *, size_t, unsigned))                    \
    X(cuMemHostUnregister, "", (void *))                                       \
    X(cuMemcpyDtoDAsync, "_v2", (CUdeviceptr, CUdeviceptr, size_t, CUstream))  \
    X(cuMemcpyDtoHAsync, "_v2", (void *, CUdeviceptr, size_t, CUstream))       \
    X(cuMemcpyHtoDAsync, "_v2", (CUdeviceptr, const void *, size_t, CUstream)) \
    X(cuMemsetD32Async, "", (CUdeviceptr, unsigned, size_t, CUstream))         \
    X(cuModuleGetFunction, "", (CUfunction *, CUmodule, const char *))         \
    X(cuModuleLoadData, "", (CUmodule *, const void *))                        \
    X(cuModuleUnload, "", (CUmodule))                                          \
    X(cuPointerGetAttributes, "",                                              \
      (unsigned, CUpointer_attribute *, void **, CUdeviceptr))                 \
    X(cuStreamCreateWithPriority, "", (CUstream *, unsigned, int))             \
    X(cuStreamDestroy, "_v2", (CUstream))                                      \
    X(cuStreamIsCapturing, "", (CUstream, CUstreamCaptureStatus *))            \
    X(cuStreamQuery, "", (CUstream))                                           \
    X(cuStreamSynchronize, "", (CUstream))                                     \
    X(cuStreamWaitEvent, "", (CUstream, CUevent, unsigned))                    \
    X(cuThreadExchangeStreamCaptureMode, "", (CUstreamCaptureMode *))

/* A test may call the driver as well as the engine, so it needs all of cuda.h.
 * The engine itself is always built with RONDEL_WITHOUT_CUDA_H. */
#if !defined(RONDEL_WITHOUT_CUDA_H) && __has_include(<cuda.h>)
#include <cuda.h>
#else
/* NOLINTBEGIN(bugprone-macro-parentheses): declarations */
#define RONDEL_DRIVER_TYPE(name, type) typedef type name;
#define RONDEL_DRIVER_STRUCT(name, field, size)                                \
    typedef struct name {                                                      \
        char field[size];                                                      \
    } name;
#define RONDEL_DRIVER_CONSTANT(name, value) name = (value),
/* NOLINTEND(bugprone-macro-parentheses) */

RONDEL_DRIVER_TYPES(RONDEL_DRIVER_TYPE)
RONDEL_DRIVER_STRUCTS(RONDEL_DRIVER_STRUCT)
enum { RONDEL_DRIVER_CONSTANTS(RONDEL_DRIVER_CONSTANT) };
#endif

#endif
