/* One GPU, ready for work: its primary context, the kernels and a stream. */
#ifndef RONDEL_OPS_CUDA_GPU_H
#define RONDEL_OPS_CUDA_GPU_H

#include "ops/cuda/driver.h"
#include "ops/cuda/kernels.h"

typedef enum rondel_gpu_kernel {
#define RONDEL_GPU_KERNEL(name) RONDEL_GPU_##name,
    RONDEL_CUDA_KERNELS(RONDEL_GPU_KERNEL)
#undef RONDEL_GPU_KERNEL
        RONDEL_GPU_KERNEL_COUNT
} rondel_gpu_kernel;

/* Does not change while it is open. */
typedef struct rondel_gpu {
    const rondel_cuda_driver *driver;
    int ordinal;
    CUdevice device;
    CUcontext context; /* NULL unless it is open */
    CUmodule module;
    CUfunction kernels[RONDEL_GPU_KERNEL_COUNT];
    CUstream stream;
} rondel_gpu;

/* The fatbin of kernels.cu. */
extern const uint64_t rondel__gpu_image[];

/* May wait for the GPU, as loading a module does. */
rondel_status rondel__gpu_open(rondel_gpu *gpu,
                               const rondel_cuda_driver *driver, int ordinal);
void rondel__gpu_close(rondel_gpu *gpu);

/* Make the context current on this thread, and then give the thread back the
 * one it had. All other work on the GPU happens between the two. */
rondel_status rondel__gpu_enter(const rondel_gpu *gpu);
void rondel__gpu_leave(const rondel_gpu *gpu);

/* Queue a kernel on the stream. `blocks` is not 0, and `args` is copied. */
rondel_status rondel__gpu_launch(const rondel_gpu *gpu,
                                 rondel_gpu_kernel kernel, uint32_t blocks,
                                 void *args);

#endif
