/* Has the tests of test/mpi run on device memory. */
#include "test/cuda/rig.h"
#include "test/mpi/memory.h"

#include <pthread.h>
#include <stdlib.h>

enum { ORDERS = 40, LEAST_ORDER = 8, SLAB_BYTES = 1 << 21 };

/* Freeing device memory waits for the GPU, so blocks are kept for reuse. */
typedef struct spare {
    struct spare *next;
    CUdeviceptr address;
} spare;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static spare *spares[ORDERS];
static CUcontext context;

void memory_start(void)
{
    rig_enter();
    CU(cuCtxGetCurrent(&context));
}

rondel_memory memory_kind(void)
{
    return RONDEL_CUDA;
}

bool memory_is_flat(void)
{
    return rig_path_is("nccl");
}

void memory_check_path(const rondel_group *world)
{
    if (rondel_gpu_path(world))
        CHECK_CONTAINS(rondel_gpu_path(world), rig_path());
}

static void enter(void)
{
    CU(cuCtxPushCurrent(context));
}

static void leave(void)
{
    CU(cuCtxPopCurrent(&(CUcontext){0}));
}

static int order_of(size_t bytes)
{
    int order = LEAST_ORDER;

    while ((size_t)1 << order < bytes)
        order++;
    return order;
}

static void keep(int order, CUdeviceptr address)
{
    spare *kept = malloc(sizeof *kept);

    REQUIRE(kept != NULL);
    *kept = (spare){spares[order], address};
    spares[order] = kept;
}

static void add_slab(int order)
{
    size_t each = (size_t)1 << order;
    size_t bytes = each > SLAB_BYTES ? each : SLAB_BYTES;
    CUdeviceptr slab;

    enter();
    slab = device_allocate(bytes);
    leave();
    for (size_t at = 0; at < bytes; at += each)
        keep(order, slab + at);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the header sets the type. */
unsigned char *memory_mirror(unsigned char *block, size_t bytes)
{
    int order = order_of(bytes);
    CUdeviceptr address;
    spare *taken;

    (void)block;
    pthread_mutex_lock(&lock);
    if (!spares[order])
        add_slab(order);
    taken = spares[order];
    spares[order] = taken->next;
    pthread_mutex_unlock(&lock);
    address = taken->address;
    free(taken);
    return (unsigned char *)(uintptr_t)address;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
void memory_upload(unsigned char *mirror, const unsigned char *block,
                   size_t bytes)
{
    enter();
    device_upload((uintptr_t)mirror, block, bytes);
    leave();
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
void memory_download(unsigned char *block, unsigned char *mirror, size_t bytes)
{
    enter();
    device_download(block, (uintptr_t)mirror, bytes);
    leave();
    pthread_mutex_lock(&lock);
    keep(order_of(bytes), (uintptr_t)mirror);
    pthread_mutex_unlock(&lock);
}
