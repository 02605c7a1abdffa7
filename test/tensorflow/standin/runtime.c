/*
 * What TensorFlow calls of the CUDA runtime, cuDNN and NVML. It asks for them
 * by name only, so no header of theirs is needed. The runtime gives its handles
 * and errors the same values as the driver.
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* A call that has no effect that TensorFlow or a test depends on. */
#define SUCCEEDS(call)                                                         \
    int call(void)                                                             \
    {                                                                          \
        return 0;                                                              \
    }

/* ---- The runtime --------------------------------------------------------- */

SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaLaunchKernel)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)

CUresult cudaRuntimeGetVersion(int *version)
{
    *version = 12050;
    return CUDA_SUCCESS;
}

CUresult cudaGetDeviceCount(int *count)
{
    cuInit(0);
    return cuDeviceGetCount(count);
}

CUresult cudaGetDevice(int *device)
{
    if (cuCtxGetDevice(device) != CUDA_SUCCESS)
        *device = 0;
    return CUDA_SUCCESS;
}

CUresult cudaDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                                int device)
{
    return cuDeviceGetAttribute(value, attribute, device);
}

CUresult cudaSetDevice(int device)
{
    CUcontext context;
    CUresult result = cuDevicePrimaryCtxRetain(&context, device);

    return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

/* Eigen only divides by these numbers, to size launches that do nothing. */
CUresult cudaGetDeviceProperties_v2(int *properties, int device)
{
    enum { NAME_WORDS = 64, WORDS = 256 };

    (void)device;
    for (int i = 0; i < WORDS; i++)
        properties[i] = i < NAME_WORDS ? 0 : 32;
    return CUDA_SUCCESS;
}

CUresult cudaFree(CUdeviceptr address)
{
    return address ? cuMemFree(address) : CUDA_SUCCESS;
}

static CUstream _Atomic copy_stream;

/* Tells a test on which stream TensorFlow ran its latest op that copies. */
CUstream standin_tensorflow_stream(void)
{
    return copy_stream;
}

/* Eigen copies only within the device. */
CUresult cudaMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                         int direction, CUstream stream)
{
    (void)direction;
    copy_stream = stream;
    return bytes ? cuMemcpyDtoDAsync(to, from, bytes, stream) : CUDA_SUCCESS;
}

CUresult cudaStreamGetCaptureInfo_v2(CUstream stream,
                                     CUstreamCaptureStatus *status)
{
    return cuStreamIsCapturing(stream, status);
}

/* ---- cuDNN and NVML, which XLA starts but these programs do not use ------ */

SUCCEEDS(cudnnDestroy)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlShutdown)

int nvmlSystemGetDriverVersion(char *version, unsigned bytes)
{
    return snprintf(version, bytes, "580.0.0") < 0;
}

int cudnnCreate(void **handle)
{
    *handle = handle;
    return 0;
}

/* The major version must be the one that TensorFlow was built with. */
int cudnnGetProperty(int which, int *number)
{
    const char *major = getenv("STANDIN_CUDNN_MAJOR");

    *number = which == 0 && major ? (int)strtol(major, NULL, 10) : 99;
    return 0;
}

/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
