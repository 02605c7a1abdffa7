/*
 * Device memory. Its addresses lie where no process can have a mapping, so the
 * host faults on them. The bytes are in a file, which IPC maps again.
 */
#include "test/cuda/standin/standin.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_ADDRESS (UINT64_C(0xde) << 48)
#define SLOT_BYTES (UINT64_C(1) << 36)
#define GPU_BYTES (UINT64_C(1) << 32) /* the largest allocation */

enum { SLOTS = 4096, FRESH_BYTE = 0xa5 };

/* The start of the file. */
typedef struct header {
    _Alignas(256) atomic_int importers;
} header;

/* Which call made a block. Only one that is ALLOCATED can be exported. */
typedef enum origin { ALLOCATED, IMPORTED, POOLED, VIRTUAL } origin;

typedef struct block {
    CUcontext context; /* NULL while the slot is free */
    header *shared;
    size_t bytes;
    origin origin;
    standin_file file; /* unless it is imported */
} block;

/* What an IPC handle holds. */
typedef struct ipc_handle {
    standin_file file;
    size_t bytes;
    int ordinal;
} ipc_handle;

typedef struct pinned {
    struct pinned *next;
    size_t bytes;
    void *data; /* `own`, unless it was registered */
    max_align_t own[];
} pinned;

static block blocks[SLOTS];
/* Slots are used in turn, so a stale address stays invalid. */
static uint64_t serial;
static pinned *pinned_blocks;

/* ---- Addresses ----------------------------------------------------------- */

static CUdeviceptr start_of(const block *found)
{
    return FIRST_ADDRESS + (uint64_t)(found - blocks) * SLOT_BYTES;
}

static block *find(CUdeviceptr address)
{
    uint64_t slot = (address - FIRST_ADDRESS) / SLOT_BYTES;

    if (slot >= SLOTS || !blocks[slot].context ||
        address % SLOT_BYTES >= blocks[slot].bytes)
        return NULL;
    return &blocks[slot];
}

/* Returns the block that starts here, if it has that origin. */
static block *find_start(CUdeviceptr address, origin from)
{
    block *found = find(address);

    if (!found || address != start_of(found) || found->origin != from)
        return NULL;
    return found;
}

/* This takes no lock, as a block must not change while kernels use it. */
void *standin_translate(CUcontext context, CUdeviceptr address, size_t bytes)
{
    const block *found = find(address);
    uint64_t offset = address % SLOT_BYTES;

    if (!found || found->context != context || bytes > found->bytes - offset)
        return NULL;
    return (char *)(found->shared + 1) + offset;
}

void *standin_host_address(CUdeviceptr address)
{
    const block *found = find(address);

    return found ? standin_translate(found->context, address, 1) : NULL;
}

static bool is_pinned(uintptr_t address)
{
    for (const pinned *next = pinned_blocks; next; next = next->next)
        if (address - (uintptr_t)next->data < next->bytes)
            return true;
    return false;
}

static CUresult describe(CUpointer_attribute attribute, void *value,
                         CUdeviceptr address)
{
    const block *found = find(address);
    unsigned host_type = is_pinned(address) ? CU_MEMORYTYPE_HOST : 0;

    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = found ? CU_MEMORYTYPE_DEVICE : host_type;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = found ? found->context->ordinal : 0;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(CUdeviceptr *)value = found ? start_of(found) : 0;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)value = found ? found->bytes : 0;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

static CUresult describe_all(unsigned count,
                             const CUpointer_attribute *attributes,
                             void **values, CUdeviceptr address)
{
    CUresult result = CUDA_SUCCESS;

    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = describe(attributes[i], values[i], address);
    return result;
}

/* NOLINTBEGIN(readability-non-const-parameter): cuda.h sets the type. */
CUresult cuPointerGetAttributes(unsigned numAttributes,
                                CUpointer_attribute *attributes, void **data,
                                CUdeviceptr ptr)
{
    return STANDIN_CALL(NEEDS_INIT,
                        describe_all(numAttributes, attributes, data, ptr));
}
/* NOLINTEND(readability-non-const-parameter) */

/* ---- Allocation ---------------------------------------------------------- */

static block *add_block(header *shared, size_t bytes, origin from)
{
    for (int i = 0; i < SLOTS && shared; i++) {
        block *slot = &blocks[serial++ % SLOTS];

        if (!slot->context) {
            *slot = (block){standin_current(), shared, bytes, from, {0}};
            standin_live++;
            return slot;
        }
    }
    standin_abort("cannot map device memory");
}

static void unmap(block *mapped)
{
    if (mapped->origin != IMPORTED)
        close(mapped->file.fd);
    munmap(mapped->shared, sizeof(header) + mapped->bytes);
    *mapped = (block){0};
    standin_live--;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, origin from)
{
    standin_file file;
    block *fresh;

    if (bytes == 0 || bytes > GPU_BYTES)
        return bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    file = standin_create_file(sizeof(header) + bytes);
    fresh =
        add_block(standin_map_file(file, sizeof(header) + bytes), bytes, from);
    fresh->file = file;
    memset(fresh->shared + 1, FRESH_BYTE, bytes);
    *address = start_of(fresh);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, allocate(dptr, bytesize, ALLOCATED));
}

static CUresult deallocate(block *found)
{
    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    standin_await_context(found->context);
    if (atomic_load(&found->shared->importers) > 0)
        standin_abort("cuMemFree of memory that another process has open");
    unmap(found);
    return CUDA_SUCCESS;
}

/* cuMemFree and cuMemFreeAsync each take the memory of both allocators. */
static block *find_freeable(CUdeviceptr address)
{
    block *found = find_start(address, ALLOCATED);

    return found ? found : find_start(address, POOLED);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, deallocate(find_freeable(dptr)));
}

CUresult standin_allocate_virtual(CUdeviceptr *address, size_t bytes)
{
    return allocate(address, bytes, VIRTUAL);
}

CUresult standin_free_virtual(CUdeviceptr address)
{
    return deallocate(find_start(address, VIRTUAL));
}

bool standin_is_virtual(CUdeviceptr address)
{
    return find(address) && find(address)->origin == VIRTUAL;
}

/* ---- Allocation in stream order ------------------------------------------ */

/* What is written before the stream has reached the allocation is lost. */
static CUresult run_allocation(CUcontext context, const void *arguments)
{
    const block *fresh = *(block *const *)arguments;

    (void)context;
    if (fresh->shared)
        memset(fresh->shared + 1, FRESH_BYTE, fresh->bytes);
    return CUDA_SUCCESS;
}

static CUresult allocate_on(CUstream stream, CUdeviceptr *address, size_t bytes)
{
    CUresult result = allocate(address, bytes, POOLED);
    block *fresh;

    if (result != CUDA_SUCCESS)
        return result;
    fresh = find(*address);
    result = standin_queue(stream, run_allocation, &fresh, sizeof(block *));
    if (result != CUDA_SUCCESS)
        unmap(fresh);
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, allocate_on(hStream, dptr, bytesize));
}

static void release_block(void *found)
{
    pthread_mutex_lock(&standin_lock);
    unmap(found);
    pthread_mutex_unlock(&standin_lock);
}

static CUresult run_free(CUcontext context, const void *arguments)
{
    (void)context;
    release_block(*(block *const *)arguments);
    return CUDA_SUCCESS;
}

static CUresult deallocate_on(CUstream stream, block *found)
{
    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    if (!standin_is_captured(stream))
        return standin_queue(stream, run_free, &found, sizeof(block *));
    standin_release_with_graph(stream, release_block, found);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        deallocate_on(hStream, find_freeable(dptr)));
}

/* ---- Pinned memory ------------------------------------------------------- */

/* If *address is NULL, this allocates the memory too. */
static CUresult pin(void **address, size_t bytes)
{
    pinned *fresh;

    if (*address && is_pinned((uintptr_t)*address))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    fresh = standin_allocate(sizeof *fresh + (*address ? 0 : bytes));
    fresh->bytes = bytes;
    fresh->next = pinned_blocks;
    pinned_blocks = fresh;
    standin_live++;
    *address = fresh->data = *address ? *address : fresh->own;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
    *pp = NULL;
    return STANDIN_CALL(NEEDS_NO_CAPTURE, pin(pp, bytesize));
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, p && Flags == 0
                                              ? pin(&p, bytesize)
                                              : CUDA_ERROR_INVALID_VALUE);
}

static CUresult unpin(const void *address)
{
    for (pinned **link = &pinned_blocks; *link; link = &(*link)->next) {
        pinned *found = *link;

        if (found->data == address) {
            *link = found->next;
            free(found);
            standin_live--;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeHost(void *p)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, unpin(p));
}

CUresult cuMemHostUnregister(void *p)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, unpin(p));
}

/* ---- IPC ----------------------------------------------------------------- */

static CUresult export_block(CUipcMemHandle *handle, const block *found)
{
    ipc_handle made;

    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    made = (ipc_handle){found->file, found->bytes, found->context->ordinal};
    *handle = (CUipcMemHandle){0};
    memcpy(handle->reserved, &made, sizeof made);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        export_block(pHandle, find_start(dptr, ALLOCATED)));
}

static CUresult import_block(CUdeviceptr *address, const CUipcMemHandle *handle,
                             unsigned flags)
{
    ipc_handle given;
    header *shared;
    block *fresh;

    memcpy(&given, handle->reserved, sizeof given);
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    if (given.file.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (given.ordinal != standin_current()->ordinal &&
        !standin_setting("STANDIN_PEER_ACCESS", 1))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    shared = standin_map_file(given.file, sizeof(header) + given.bytes);
    if (!shared)
        return CUDA_ERROR_INVALID_HANDLE;
    fresh = add_block(shared, given.bytes, IMPORTED);
    atomic_fetch_add(&fresh->shared->importers, 1);
    *address = start_of(fresh);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle,
                            unsigned Flags)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, import_block(pdptr, &handle, Flags));
}

static CUresult close_import(block *found)
{
    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    atomic_fetch_sub(&found->shared->importers, 1);
    unmap(found);
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE,
                        close_import(find_start(dptr, IMPORTED)));
}

/* ---- Copies -------------------------------------------------------------- */

typedef struct transfer {
    void *to;
    const void *from; /* NULL to fill with `value` */
    size_t bytes;
    uint32_t value;
} transfer;

static CUresult run_transfer(CUcontext context, const void *arguments)
{
    const transfer *job = arguments;

    (void)context;
    if (job->from) {
        memcpy(job->to, job->from, job->bytes);
        return CUDA_SUCCESS;
    }
    /* A fill of bytes may end within a word. */
    memset(job->to, (unsigned char)job->value, job->bytes);
    for (size_t i = 0; i < job->bytes / sizeof job->value; i++)
        memcpy((char *)job->to + i * sizeof job->value, &job->value,
               sizeof job->value);
    return CUDA_SUCCESS;
}

static void *translate(CUdeviceptr address, size_t bytes)
{
    return standin_translate(standin_current(), address, bytes);
}

static CUresult copy(void *to, const void *from, size_t bytes,
                     standin_counter direction, CUstream stream, bool wait)
{
    transfer job = {to, from, bytes, 0};
    CUresult result;

    if (!to || !from)
        return CUDA_ERROR_INVALID_VALUE;
    wait &= !standin_is_captured(stream);
    result = wait ? standin_await_stream(stream)
                  : standin_queue(stream, run_transfer, &job, sizeof job);
    if (result != CUDA_SUCCESS)
        return result;
    standin_add_queued(stream, direction, bytes);
    return wait ? run_transfer(NULL, &job) : CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr address, uint32_t value, size_t each,
                     size_t count, CUstream stream)
{
    size_t bytes = count * each;
    transfer job = {translate(address, bytes), NULL, bytes, value};

    if (!job.to || address % each != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return standin_queue(stream, run_transfer, &job, sizeof job);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost,
                      size_t ByteCount)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE,
                        copy(translate(dstDevice, ByteCount), srcHost,
                             ByteCount, BYTES_TO_DEVICE, NULL, true));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE,
                        copy(dstHost, translate(srcDevice, ByteCount),
                             ByteCount, BYTES_TO_HOST, NULL, true));
}

/* The copy is asynchronous only if the host memory is pinned. */
CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        copy(dstHost, translate(srcDevice, ByteCount),
                             ByteCount, BYTES_TO_HOST, hStream,
                             !is_pinned((uintptr_t)dstHost)));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost,
                           size_t ByteCount, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        copy(translate(dstDevice, ByteCount), srcHost,
                             ByteCount, BYTES_TO_DEVICE, hStream,
                             !is_pinned((uintptr_t)srcHost)));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        copy(translate(dstDevice, ByteCount),
                             translate(srcDevice, ByteCount), ByteCount,
                             BYTES_ON_DEVICE, hStream, false));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N,
                         CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        fill(dstDevice, uc * 0x01010101U, 1, N, hStream));
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N,
                          CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        fill(dstDevice, ui, sizeof ui, N, hStream));
}
