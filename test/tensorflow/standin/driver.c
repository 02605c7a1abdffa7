/*
 * The driver calls that TensorFlow's GPU device and XLA need beyond those of
 * Rondel. This library takes the name libcuda.so.1, and depends on the stand-in
 * driver, which so answers all other calls.
 *
 * No kernel of TensorFlow's or XLA's can run: launching one does nothing.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-*-parameter*): cuda.h sets the types. */

#define STANDIN(call) (*(__typeof__(call) *)dlsym(RTLD_NEXT, #call))

#define GPU_BYTES ((size_t)1 << 30)

/* ---- Devices and contexts ------------------------------------------------ */

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device)
{
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
        [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 1 << 20,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1000000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 1000000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 1024};

    (void)device;
    *value = attribute < CU_DEVICE_ATTRIBUTE_MAX ? values[attribute] : 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    (void)device;
    *bytes = GPU_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = GPU_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    (void)device, (void)peer;
    *can = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags)
{
    (void)device, (void)flags;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}

/* ---- Memory -------------------------------------------------------------- */

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    (void)flags;
    if (posix_memalign(memory, 4096, bytes) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return cuMemHostRegister(*memory, bytes, 0);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    return cuPointerGetAttributes(1, &attribute, &value, address);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t words)
{
    CUresult result = cuMemsetD32Async(address, value, words, NULL);

    return result == CUDA_SUCCESS ? cuStreamSynchronize(NULL) : result;
}

/* Recent releases map their memory themselves. Here a reserved range has memory
 * from the start, which leaves nothing to map. */

CUresult cuMemGetAllocationGranularity(size_t *bytes,
                                       const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)properties, (void)option;
    *bytes = 4096;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes,
                             size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags)
{
    (void)alignment, (void)wanted, (void)flags;
    return cuMemAlloc(address, bytes);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    (void)bytes, (void)properties, (void)flags;
    *handle = 1;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    (void)address, (void)bytes, (void)offset, (void)handle, (void)flags;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes,
                        const CUmemAccessDesc *access, size_t count)
{
    (void)address, (void)bytes, (void)access, (void)count;
    return CUDA_SUCCESS;
}

/* ---- Kernels ------------------------------------------------------------- */

/* This is the handle of every module and kernel that is not Rondel's. */
static char foreign;

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    (void)image;
    *module = (CUmodule)&foreign;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values)
{
    (void)count, (void)options, (void)values;
    return cuModuleLoadFatBinary(module, image);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    Dl_info owner;

    if (dladdr(image, &owner) && strstr(owner.dli_fname, "librondel"))
        return STANDIN(cuModuleLoadData)(module, image);
    return cuModuleLoadFatBinary(module, image);
}

CUresult cuModuleUnload(CUmodule module)
{
    return module == (CUmodule)&foreign ? CUDA_SUCCESS
                                        : STANDIN(cuModuleUnload)(module);
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module,
                             const char *name)
{
    if (module != (CUmodule)&foreign)
        return STANDIN(cuModuleGetFunction)(kernel, module, name);
    *kernel = (CUfunction)&foreign;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y,
                        unsigned grid_z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    if (kernel == (CUfunction)&foreign)
        return CUDA_SUCCESS;
    return STANDIN(cuLaunchKernel)(kernel, grid_x, grid_y, grid_z, block_x,
                                   block_y, block_z, shared_bytes, stream,
                                   arguments, extra);
}

/* NOLINTEND(readability-*-parameter*) */
