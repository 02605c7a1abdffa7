/*
 * The part of the CUDA runtime that PyTorch's allocator, streams, events,
 * copies and graphs need, written on the stand-in driver. It is preloaded, so
 * it comes before the wheel's own runtime.
 *
 * The two interfaces give their handles, flags and errors the same values.
 */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

enum { MAX_GPUS = 8 };

#define GPU_BYTES ((size_t)4 << 30)

/* ---- Devices ------------------------------------------------------------- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primary_contexts[MAX_GPUS];

static CUcontext current_context(void)
{
    CUcontext context = NULL;

    cuInit(0);
    cuCtxGetCurrent(&context);
    return context;
}

static CUcontext primary_context(int device)
{
    CUcontext context;

    pthread_mutex_lock(&lock);
    if (!primary_contexts[device])
        cuDevicePrimaryCtxRetain(&primary_contexts[device], device);
    context = primary_contexts[device];
    pthread_mutex_unlock(&lock);
    return context;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cuInit(0);
    return (cudaError_t)cuDeviceGetCount(count);
}

cudaError_t cudaGetDevice(int *device)
{
    *device = 0;
    return current_context() ? (cudaError_t)cuCtxGetDevice(device)
                             : cudaSuccess;
}

/* Since CUDA 12 this creates the device's primary context. */
cudaError_t cudaSetDevice(int device)
{
    int count = 0;

    cudaGetDeviceCount(&count);
    if (device < 0 || device >= count)
        return cudaErrorInvalidDevice;
    return (cudaError_t)cuCtxSetCurrent(primary_context(device));
}

/* A thread that has chosen no device gets GPU 0, and creates a context there.
 */
static void need_context(void)
{
    if (!current_context())
        cudaSetDevice(0);
}

#define IN_CONTEXT(call) (need_context(), (cudaError_t)(call))

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties,
                                    int device)
{
    *properties = (struct cudaDeviceProp){.major = 9,
                                          .multiProcessorCount = 132,
                                          .warpSize = 32,
                                          .totalGlobalMem = GPU_BYTES,
                                          .maxThreadsPerBlock = 1024,
                                          .maxThreadsPerMultiProcessor = 2048};
    cuDeviceGetUuid(&properties->uuid, device);
    return (cudaError_t)cuDeviceGetName(properties->name,
                                        sizeof properties->name, device);
}

/* The stand-in has none of the optional features. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute,
                                   int device)
{
    (void)attribute, (void)device;
    *value = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    (void)device, (void)peer;
    *can = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int bytes, int device)
{
    return (cudaError_t)cuDeviceGetPCIBusId(id, bytes, device);
}

cudaError_t cudaDeviceSynchronize(void)
{
    return IN_CONTEXT(cuCtxSynchronize());
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return cudaRuntimeGetVersion(version);
}

static CUresult unsupported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* PyTorch looks up many calls at once, and requires that all are found. */
cudaError_t
cudaGetDriverEntryPointByVersion(const char *name, void **function,
                                 unsigned version, unsigned long long flags,
                                 enum cudaDriverEntryPointQueryResult *found)
{
    (void)version, (void)flags;
    *function = dlsym(RTLD_DEFAULT, name);
    if (!*function)
        *function = __extension__(void *) unsupported;
    if (found)
        *found = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

/* Only a launch leaves an error to be fetched later, and none gets that far. */
cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void)
{
    return cudaSuccess;
}

/* ---- Memory -------------------------------------------------------------- */

cudaError_t cudaMalloc(void **address, size_t bytes)
{
    return IN_CONTEXT(cuMemAlloc((CUdeviceptr *)address, bytes));
}

cudaError_t cudaFree(void *address)
{
    return IN_CONTEXT(address ? cuMemFree((CUdeviceptr)address) : CUDA_SUCCESS);
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags)
{
    (void)flags;
    return IN_CONTEXT(cuMemAllocHost(address, bytes));
}

cudaError_t cudaFreeHost(void *address)
{
    return IN_CONTEXT(cuMemFreeHost(address));
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = GPU_BYTES;
    return IN_CONTEXT(CUDA_SUCCESS);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *address)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *answers[] = {&attributes->type, &attributes->device};

    *attributes = (struct cudaPointerAttributes){0};
    return (cudaError_t)cuPointerGetAttributes(2, asked, answers,
                                               (CUdeviceptr)address);
}

static bool is_on_device(const void *address)
{
    struct cudaPointerAttributes attributes;

    cudaPointerGetAttributes(&attributes, address);
    return attributes.type == cudaMemoryTypeDevice;
}

static CUresult copy(void *to, const void *from, size_t bytes, CUstream stream)
{
    if (bytes == 0)
        return CUDA_SUCCESS;
    if (!is_on_device(to))
        return cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream);
    if (!is_on_device(from))
        return cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, stream);
    return cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                            enum cudaMemcpyKind kind, cudaStream_t stream)
{
    (void)kind;
    return IN_CONTEXT(copy(to, from, bytes, stream));
}

/* ---- Streams ------------------------------------------------------------- */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    return IN_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags,
                                         int priority)
{
    return IN_CONTEXT(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority)
{
    (void)stream;
    *priority = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return IN_CONTEXT(cuStreamQuery(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return IN_CONTEXT(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags)
{
    return IN_CONTEXT(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function,
                               void *argument)
{
    return IN_CONTEXT(cuLaunchHostFunc(stream, function, argument));
}

/* ---- Events -------------------------------------------------------------- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return IN_CONTEXT(cuEventCreate(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return IN_CONTEXT(cuEventDestroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return IN_CONTEXT(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream,
                                     unsigned flags)
{
    return flags == cudaEventRecordDefault ? cudaEventRecord(event, stream)
                                           : cudaErrorNotSupported;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return IN_CONTEXT(cuEventQuery(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return IN_CONTEXT(cuEventSynchronize(event));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    return IN_CONTEXT(cuEventElapsedTime(ms, start, end));
}

/* ---- Graphs -------------------------------------------------------------- */

cudaError_t
cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    cuInit(0);
    return (cudaError_t)cuThreadExchangeStreamCaptureMode(
        (CUstreamCaptureMode *)mode);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream,
                                   enum cudaStreamCaptureMode mode)
{
    return IN_CONTEXT(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    return IN_CONTEXT(cuStreamEndCapture(stream, graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *status)
{
    return IN_CONTEXT(
        cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes,
                                     const cudaGraphEdgeData **edges,
                                     size_t *count)
{
    return IN_CONTEXT(cuStreamGetCaptureInfo(
        stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id, graph, nodes,
        (const CUgraphEdgeData **)edges, count));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes,
                              size_t *count)
{
    return IN_CONTEXT(cuGraphGetNodes(graph, nodes, count));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable,
                                          cudaGraph_t graph,
                                          unsigned long long flags)
{
    return IN_CONTEXT(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    return IN_CONTEXT(cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    return IN_CONTEXT(cuGraphExecDestroy(executable));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return IN_CONTEXT(cuGraphDestroy(graph));
}

/* ---- Kernels ------------------------------------------------------------- */

/* The wheel's kernels cannot run, so aten.cc must have replaced each one. */
static _Noreturn void refuse_kernel(void)
{
    fputs("stand-in CUDA runtime: PyTorch launched one of its own kernels\n",
          stderr);
    abort();
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
                             void **arguments, size_t shared_bytes,
                             cudaStream_t stream)
{
    (void)kernel, (void)grid, (void)block;
    (void)arguments, (void)shared_bytes, (void)stream;
    refuse_kernel();
}

/* nvcc's code calls this first for each launch with angle brackets. */
unsigned push_configuration(void) __asm__("__cudaPushCallConfiguration");

unsigned push_configuration(void)
{
    refuse_kernel();
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
