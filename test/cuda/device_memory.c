/* Lets the tests of test/mpi run on device memory. */
#include "test/cuda/fixture.h"
#include "test/mpi/memory.h"

#include <pthread.h>
#include <stdlib.h>

enum { ORDERS = 40, LEAST_ORDER = 8, SLAB_BYTES = 1 << 21 };

/* Freeing device memory waits for the GPU, so blocks are kept for reuse. */
typedef struct free_block {
    struct free_block *next;
    CUdeviceptr address;
} free_block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static free_block *free_lists[ORDERS];
static CUcontext context;

void memory_start(void)
{
    fixture_enter();
    CU(cuCtxGetCurrent(&context));
}

rondel_memory memory_kind(void)
{
    return RONDEL_CUDA;
}

bool memory_is_flat(void)
{
    return fixture_path_is("nccl");
}

void memory_check_path(const rondel_group *world)
{
    if (rondel_gpu_path(world))
        CHECK_CONTAINS(rondel_gpu_path(world), fixture_path());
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

static void add_free_block(int order, CUdeviceptr address)
{
    free_block *kept = malloc(sizeof *kept);

    REQUIRE(kept != NULL);
    *kept = (free_block){free_lists[order], address};
    free_lists[order] = kept;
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
        add_free_block(order, slab + at);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the header sets the type. */
unsigned char *memory_mirror(unsigned char *block, size_t bytes)
{
    int order = order_of(bytes);
    CUdeviceptr address;
    free_block *taken;

    (void)block;
    pthread_mutex_lock(&lock);
    if (!free_lists[order])
        add_slab(order);
    taken = free_lists[order];
    free_lists[order] = taken->next;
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
    add_free_block(order_of(bytes), (uintptr_t)mirror);
    pthread_mutex_unlock(&lock);
}
