#include "test/cuda/device.h"

#include <unistd.h>

bool device_check(CUresult result, CUresult expected, const char *file,
                  unsigned line)
{
    return suite_check(result == expected, file, line,
                       "expected CUresult %d, got %d", expected, result);
}

int device_count(void)
{
    int count;

    CU(cuInit(0));
    CU(cuDeviceGetCount(&count));
    return count;
}

void device_enter(int ordinal)
{
    CUdevice device;
    CUcontext context;

    CU(cuInit(0));
    CU(cuDeviceGet(&device, ordinal));
    CU(cuDevicePrimaryCtxRetain(&context, device));
    CU(cuCtxPushCurrent(context));
}

void device_leave(int ordinal)
{
    CUdevice device;
    CUcontext context;

    CU(cuCtxPopCurrent(&context));
    CU(cuDeviceGet(&device, ordinal));
    CU(cuDevicePrimaryCtxRelease(device));
}

CUdeviceptr device_allocate(size_t bytes)
{
    CUdeviceptr address;

    CU(cuMemAlloc(&address, bytes));
    return address;
}

CUstream device_stream(unsigned flags)
{
    CUstream stream;

    CU(cuStreamCreate(&stream, flags));
    return stream;
}

CUevent device_event(void)
{
    CUevent event;

    CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

/* A copy from pageable memory may return before it has arrived. */
void device_upload(CUdeviceptr to, const void *from, size_t bytes)
{
    CU(cuMemcpyHtoD(to, from, bytes));
    CU(cuStreamSynchronize(NULL));
}

void device_download(void *to, CUdeviceptr from, size_t bytes)
{
    CU(cuMemcpyDtoH(to, from, bytes));
}

void device_fill(CUdeviceptr to, uint32_t word, size_t count)
{
    CU(cuMemsetD32Async(to, word, count, NULL));
    CU(cuStreamSynchronize(NULL));
}

uint32_t device_word(CUdeviceptr from)
{
    uint32_t word;

    device_download(&word, from, sizeof word);
    return word;
}

static void hold(void *arg)
{
    gate *held = arg;

    while (!atomic_load(&held->open))
        usleep(200);
}

void gate_close(gate *held, CUstream stream)
{
    atomic_store(&held->open, false);
    CU(cuLaunchHostFunc(stream, hold, held));
}

void gate_open(gate *held)
{
    atomic_store(&held->open, true);
}
