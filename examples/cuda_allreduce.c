/*
 * Average a tensor on the GPU across ranks, in stream order.
 *
 *     cc cuda_allreduce.c $(pkg-config --cflags --libs rondel) -lcuda
 *     mpirun -n 4 ./a.out
 *
 * It uses CUDA's driver API. The runtime API's memory and streams work too.
 */
#include <cuda.h>
#include <rondel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1 << 18 };

static void check(rondel_status status)
{
    if (status == RONDEL_OK)
        return;
    fprintf(stderr, "%s\n", rondel_last_error());
    exit(EXIT_FAILURE);
}

static void check_cuda(CUresult result)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "CUDA error %d\n", (int)result);
    exit(EXIT_FAILURE);
}

/* Fill the tensor with `value`, average it, and return its last element. */
static float average(rondel_group *world, CUstream stream, CUdeviceptr memory,
                     float value)
{
    void *data = (void *)(uintptr_t)memory;
    int64_t count = COUNT;
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_FLOAT32, 1, &count);
    rondel_options options = RONDEL_OPTIONS_INIT;
    rondel_request *request;
    unsigned bits;

    memcpy(&bits, &value, sizeof bits);
    check_cuda(cuMemsetD32Async(memory, bits, COUNT, stream));

    /* The call runs after the work on the stream, and later work runs after it.
     */
    options.memory = RONDEL_CUDA;
    options.stream = stream;
    check(rondel_allreduce_async(world, "gradient", &tensor, 1, RONDEL_AVERAGE,
                                 &options, &request));
    check(rondel_wait_stream(request, stream));
    check_cuda(cuMemcpyDtoHAsync(&value, memory + (COUNT - 1) * sizeof value,
                                 sizeof value, stream));
    check_cuda(cuStreamSynchronize(stream));

    /* The tensor is borrowed until the request completes. */
    check(rondel_wait(request));
    rondel_release(request);
    return value;
}

int main(void)
{
    rondel_engine *engine;
    rondel_group *world;
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUdeviceptr memory;
    int ordinal;
    float mean;

    check(rondel_init(&engine));
    world = rondel_world(engine);
    check(rondel_suggest_gpu(engine, &ordinal));
    check_cuda(cuInit(0));
    check_cuda(cuDeviceGet(&device, ordinal));
    check_cuda(cuDevicePrimaryCtxRetain(&context, device));
    check_cuda(cuCtxPushCurrent(context));
    check_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    check_cuda(cuMemAlloc(&memory, COUNT * sizeof(float)));

    mean = average(world, stream, memory, (float)rondel_rank(world));
    printf("rank %d on GPU %d: the mean rank is %g, by the %s path\n",
           rondel_rank(world), ordinal, mean, rondel_gpu_path(world));

    check(rondel_shutdown(engine));
    check_cuda(cuMemFree(memory));
    check_cuda(cuStreamDestroy(stream));
    check_cuda(cuDevicePrimaryCtxRelease(device));
    return EXIT_SUCCESS;
}
