/*
 * Device memory. Its addresses lie where no process can have a mapping, so the
 * host faults on them. The bytes are in a memfd, which IPC opens through /proc.
 */
#include "test/cuda/standin/standin.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_ADDRESS (UINT64_C(0xde) << 48)
#define SLOT_BYTES (UINT64_C(1) << 36)
#define GPU_BYTES (UINT64_C(1) << 32) /* the largest allocation */

enum { SLOTS = 4096, FRESH_BYTE = 0xa5 };

/* The start of the memfd. */
typedef struct header {
    _Alignas(256) atomic_int importers;
    uint64_t serial;
} header;

typedef struct block {
    CUcontext context; /* NULL while the slot is free */
    header *shared;
    size_t bytes;
    int fd; /* -1 for an import */
} block;

/* What an IPC handle holds. */
typedef struct ipc_handle {
    pid_t pid;
    int fd;
    uint64_t serial;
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

/* Returns the block that starts here, if its kind matches `imported`. */
static block *find_start(CUdeviceptr address, bool imported)
{
    block *found = find(address);

    if (!found || address != start_of(found) || (found->fd < 0) != imported)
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

static block *map(int fd, size_t bytes)
{
    void *shared = mmap(NULL, sizeof(header) + bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED, fd, 0);

    for (int i = 0; i < SLOTS && shared != MAP_FAILED; i++) {
        block *slot = &blocks[serial++ % SLOTS];

        if (!slot->context) {
            *slot = (block){standin_current(), shared, bytes, -1};
            standin_live++;
            return slot;
        }
    }
    standin_abort("cannot map device memory");
}

static void unmap(block *mapped)
{
    munmap(mapped->shared, sizeof(header) + mapped->bytes);
    *mapped = (block){0};
    standin_live--;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes)
{
    block *fresh;
    int fd;

    if (bytes == 0 || bytes > GPU_BYTES)
        return bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    fd = memfd_create("standin", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)(sizeof(header) + bytes)) != 0)
        standin_abort("cannot create a memfd");
    fresh = map(fd, bytes);
    fresh->fd = fd;
    fresh->shared->serial = serial;
    memset(fresh->shared + 1, FRESH_BYTE, bytes);
    *address = start_of(fresh);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    return STANDIN_CALL(NEEDS_CONTEXT, allocate(dptr, bytesize));
}

static CUresult deallocate(block *found)
{
    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    standin_await_context(found->context);
    if (atomic_load(&found->shared->importers) > 0)
        standin_abort("cuMemFree of memory that another process has open");
    close(found->fd);
    unmap(found);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return STANDIN_CALL(NEEDS_CONTEXT, deallocate(find_start(dptr, false)));
}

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
    return STANDIN_CALL(NEEDS_CONTEXT, pin(pp, bytesize));
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    return STANDIN_CALL(NEEDS_CONTEXT, p && Flags == 0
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
    return STANDIN_CALL(NEEDS_CONTEXT, unpin(p));
}

CUresult cuMemHostUnregister(void *p)
{
    return STANDIN_CALL(NEEDS_CONTEXT, unpin(p));
}

/* ---- IPC ----------------------------------------------------------------- */

static CUresult export_block(CUipcMemHandle *handle, const block *found)
{
    ipc_handle made;

    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    made = (ipc_handle){getpid(), found->fd, found->shared->serial,
                        found->bytes, found->context->ordinal};
    *handle = (CUipcMemHandle){0};
    memcpy(handle->reserved, &made, sizeof made);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        export_block(pHandle, find_start(dptr, false)));
}

static CUresult import_block(CUdeviceptr *address, const CUipcMemHandle *handle,
                             unsigned flags)
{
    ipc_handle given;
    char path[64];
    block *fresh;
    int fd;

    memcpy(&given, handle->reserved, sizeof given);
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    if (given.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (given.ordinal != standin_current()->ordinal &&
        !standin_setting("STANDIN_PEER_ACCESS", 1))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)given.pid, given.fd);
    fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    fresh = map(fd, given.bytes);
    close(fd);
    if (fresh->shared->serial != given.serial)
        standin_abort("cuIpcOpenMemHandle of memory that has been freed");
    atomic_fetch_add(&fresh->shared->importers, 1);
    *address = start_of(fresh);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle,
                            unsigned Flags)
{
    return STANDIN_CALL(NEEDS_CONTEXT, import_block(pdptr, &handle, Flags));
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
    return STANDIN_CALL(NEEDS_CONTEXT, close_import(find_start(dptr, true)));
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
    if (job->from)
        memcpy(job->to, job->from, job->bytes);
    for (size_t i = 0; !job->from && i < job->bytes / sizeof job->value; i++)
        ((uint32_t *)job->to)[i] = job->value;
    return CUDA_SUCCESS;
}

static void *translate(CUdeviceptr address, size_t bytes)
{
    return standin_translate(standin_current(), address, bytes);
}

static CUresult copy(void *to, const void *from, size_t bytes, CUstream stream,
                     bool wait)
{
    transfer job = {to, from, bytes, 0};
    CUresult result;

    if (!to || !from)
        return CUDA_ERROR_INVALID_VALUE;
    if (!wait)
        return standin_queue(stream, run_transfer, &job, sizeof job);
    result = standin_await_stream(stream);
    return result == CUDA_SUCCESS ? run_transfer(NULL, &job) : result;
}

static CUresult fill(CUdeviceptr address, uint32_t value, size_t count,
                     CUstream stream)
{
    size_t bytes = count * sizeof value;
    transfer job = {translate(address, bytes), NULL, bytes, value};

    if (!job.to || address % sizeof value != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return standin_queue(stream, run_transfer, &job, sizeof job);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost,
                      size_t ByteCount)
{
    return STANDIN_CALL(NEEDS_CONTEXT, copy(translate(dstDevice, ByteCount),
                                            srcHost, ByteCount, NULL, true));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    return STANDIN_CALL(
        NEEDS_CONTEXT,
        copy(dstHost, translate(srcDevice, ByteCount), ByteCount, NULL, true));
}

/* The copy is asynchronous only if the host memory is pinned. */
CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    return STANDIN_CALL(
        NEEDS_CONTEXT, copy(dstHost, translate(srcDevice, ByteCount), ByteCount,
                            hStream, !is_pinned((uintptr_t)dstHost)));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost,
                           size_t ByteCount, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, copy(translate(dstDevice, ByteCount),
                                            srcHost, ByteCount, hStream,
                                            !is_pinned((uintptr_t)srcHost)));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, copy(translate(dstDevice, ByteCount),
                                            translate(srcDevice, ByteCount),
                                            ByteCount, hStream, false));
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N,
                          CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, fill(dstDevice, ui, N, hStream));
}
