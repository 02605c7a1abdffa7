/* Initialisation, devices, contexts, errors and injected failures. */
#include "test/cuda/standin/standin.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_DEPTH = 8 };

pthread_mutex_t standin_lock = PTHREAD_MUTEX_INITIALIZER;
int standin_live;

static int gpus; /* 0 before cuInit */
static struct CUctx_st contexts[MAX_GPUS];
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;
static _Thread_local CUresult
    injected_result; /* for a call that works and yet fails */

static struct {
    char call[64];
    bool always;
    unsigned countdown;
    CUresult result;
} injected;

void standin_abort(const char *why)
{
    fprintf(stderr, "stand-in CUDA driver: %s\n", why);
    abort();
}

void *standin_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);

    if (!memory)
        standin_abort("out of host memory");
    return memory;
}

unsigned long standin_setting(const char *name, unsigned long preset)
{
    const char *text = getenv(name);

    return text ? strtoul(text, NULL, 10) : preset;
}

standin_file standin_create_file(size_t bytes)
{
    int fd = memfd_create("standin", MFD_CLOEXEC);
    struct stat made;

    if (fd < 0 || ftruncate(fd, (off_t)bytes) != 0 || fstat(fd, &made) != 0)
        standin_abort("cannot create a memfd");
    return (standin_file){getpid(), fd, made.st_ino};
}

void *standin_map_file(standin_file file, size_t bytes)
{
    void *memory = MAP_FAILED;
    struct stat found;
    char path[64];
    int fd;

    snprintf(path, sizeof path, "/proc/%d/fd/%d", file.pid, file.fd);
    fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    if (fstat(fd, &found) == 0 && found.st_ino == file.serial &&
        (size_t)found.st_size == bytes)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return memory == MAP_FAILED ? NULL : memory;
}

void standin_sleep_on(atomic_uint *word, unsigned value)
{
    const struct timespec limit = {.tv_nsec = 100000000};

    syscall(SYS_futex, word, FUTEX_WAIT, value, &limit);
}

void standin_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

void standin_inject(const char *call, unsigned nth, CUresult result)
{
    pthread_mutex_lock(&standin_lock);
    snprintf(injected.call, sizeof injected.call, "%s", call ? call : "");
    injected.always = nth == 0;
    injected.countdown = nth;
    injected.result = result;
    pthread_mutex_unlock(&standin_lock);
}

int standin_live_objects(void)
{
    int live;

    pthread_mutex_lock(&standin_lock);
    live = standin_live;
    pthread_mutex_unlock(&standin_lock);
    return live;
}

bool standin_has_struck(void)
{
    bool struck;

    pthread_mutex_lock(&standin_lock);
    struck = *injected.call && !injected.always && injected.countdown == 0;
    pthread_mutex_unlock(&standin_lock);
    return struck;
}

bool standin_should_fail(const char *call, CUresult *result)
{
    size_t length = strcspn(call, "_");

    if (strcspn(injected.call, "_") != length ||
        strncmp(call, injected.call, length) != 0)
        return false;
    if (!injected.always &&
        (injected.countdown == 0 || --injected.countdown > 0))
        return false;
    *result = injected.result;
    return true;
}

static bool works_despite_failing(const char *call)
{
    static const char *const verbs[] = {"Destroy", "Free",       "Close",
                                        "Unload",  "Release",    "Unregister",
                                        "Pop",     "Synchronize"};

    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (strstr(call, verbs[i]))
            return true;
    return false;
}

CUcontext standin_current(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

static CUresult check_needs(standin_needs needs)
{
    CUcontext current = standin_current();

    if (needs >= NEEDS_INIT && gpus == 0)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (needs < NEEDS_CONTEXT)
        return CUDA_SUCCESS;
    if (!current)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (current->references == 0)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (current->fault != CUDA_SUCCESS || needs < NEEDS_NO_CAPTURE)
        return current->fault;
    return standin_check_unsafe_call();
}

bool standin_enter(const char *call, standin_needs needs, CUresult *result)
{
    pthread_mutex_lock(&standin_lock);
    *result = check_needs(needs);
    injected_result = CUDA_SUCCESS;
    if (!standin_should_fail(
            call, works_despite_failing(call) ? &injected_result : result) ||
        injected_result != CUDA_SUCCESS) {
        if (*result == CUDA_SUCCESS)
            return true;
    }
    pthread_mutex_unlock(&standin_lock);
    return false;
}

CUresult standin_leave(CUresult result)
{
    pthread_mutex_unlock(&standin_lock);
    return injected_result != CUDA_SUCCESS ? injected_result : result;
}

static CUresult give(int *place, int value)
{
    *place = value;
    return CUDA_SUCCESS;
}

static CUresult initialise(unsigned flags)
{
    unsigned long count = standin_setting("STANDIN_GPUS", 2);

    if (flags != 0 || count > MAX_GPUS)
        return CUDA_ERROR_INVALID_VALUE;
    gpus = (int)count;
    return gpus > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned Flags)
{
    return STANDIN_CALL(NEEDS_NOTHING, initialise(Flags));
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    return STANDIN_CALL(NEEDS_NOTHING, give(driverVersion, CUDA_VERSION));
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
#define NAME(code)                                                             \
    case code:                                                                 \
        *pStr = #code;                                                         \
        return CUDA_SUCCESS
    switch (error) {
        NAME(CUDA_SUCCESS);
        NAME(CUDA_ERROR_CAPTURED_EVENT);
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAME(CUDA_ERROR_ILLEGAL_STATE);
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_LAUNCH_FAILED);
        NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
        NAME(CUDA_ERROR_NOT_READY);
        NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE);
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    default:
        *pStr = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetCount(int *count)
{
    return STANDIN_CALL(NEEDS_INIT, give(count, gpus));
}

static bool is_gpu(int ordinal)
{
    return ordinal >= 0 && ordinal < gpus;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    return STANDIN_CALL(NEEDS_INIT, is_gpu(ordinal)
                                        ? give(device, ordinal)
                                        : CUDA_ERROR_INVALID_DEVICE);
}

static CUresult print(CUdevice device, char *text, size_t bytes,
                      const char *before, const char *after)
{
    if (!is_gpu(device))
        return CUDA_ERROR_INVALID_DEVICE;
    memset(text, 0, bytes);
    snprintf(text, bytes, "%s%d%s", before, device, after);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    return STANDIN_CALL(NEEDS_INIT, print(dev, name, (size_t)len, "stand-in ",
                                          " (on the CPU, no GPU)"));
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    return STANDIN_CALL(NEEDS_INIT,
                        print(dev, pciBusId, (size_t)len, "0000:1", ":00.0"));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    return STANDIN_CALL(
        NEEDS_INIT, print(dev, uuid->bytes, sizeof uuid->bytes, "GPU-", ""));
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        give(device, standin_current()->ordinal));
}

static CUresult retain(CUcontext *context, CUdevice device)
{
    if (!is_gpu(device))
        return CUDA_ERROR_INVALID_DEVICE;
    contexts[device].ordinal = device;
    contexts[device].references++;
    standin_live++;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    return STANDIN_CALL(NEEDS_INIT, retain(pctx, dev));
}

static CUresult give_state(CUdevice device, unsigned *flags, int *active)
{
    if (!is_gpu(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    return give(active, contexts[device].references > 0);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    return STANDIN_CALL(NEEDS_INIT, give_state(dev, flags, active));
}

/* What is still alive in the context stays counted, as a leak. */
static CUresult release(CUdevice device)
{
    if (!is_gpu(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (contexts[device].references == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    standin_live--;
    if (--contexts[device].references == 0)
        standin_retire_context(&contexts[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    return STANDIN_CALL(NEEDS_INIT, release(dev));
}

CUresult standin_push(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (depth == MAX_DEPTH)
        standin_abort("contexts are pushed and never popped");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    return STANDIN_CALL(NEEDS_INIT, standin_push(ctx));
}

static CUresult peek(CUcontext *context)
{
    if (context)
        *context = standin_current();
    return CUDA_SUCCESS;
}

CUresult standin_pop(CUcontext *context)
{
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    peek(context);
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    return STANDIN_CALL(NEEDS_INIT, standin_pop(pctx));
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    return STANDIN_CALL(NEEDS_INIT, peek(pctx));
}

static CUresult replace(CUcontext context)
{
    standin_pop(NULL);
    return context ? standin_push(context) : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    return STANDIN_CALL(NEEDS_INIT, replace(ctx));
}

static CUresult give_priorities(int *least, int *greatest)
{
    *least = 0;
    *greatest = -1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        give_priorities(leastPriority, greatestPriority));
}
