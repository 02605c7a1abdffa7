/* Opens one GPU for work: its primary context, the kernels and the streams. */
#ifndef RONDEL_OPS_CUDA_DRIVER_GPU_H
#define RONDEL_OPS_CUDA_DRIVER_GPU_H

#include "ops/cuda/driver/driver.h"
#include "ops/cuda/kernels/kernels.h"

#include <stdbool.h>

typedef enum rondel_gpu_kernel {
#define RONDEL_GPU_KERNEL(name) RONDEL_GPU_##name,
    RONDEL_CUDA_KERNELS(RONDEL_GPU_KERNEL)
#undef RONDEL_GPU_KERNEL
        RONDEL_GPU_KERNEL_COUNT
} rondel_gpu_kernel;

/* The stages of a round. Each has its own stream, so that the stages of
 * successive rounds overlap. */
typedef enum rondel_gpu_stage {
    RONDEL_STAGE_PACK,
    RONDEL_STAGE_EXCHANGE,
    RONDEL_STAGE_UNPACK,
    RONDEL_STAGE_COUNT
} rondel_gpu_stage;

/* No field changes while the GPU is open. */
typedef struct rondel_gpu {
    const rondel_cuda_driver *driver;
    int ordinal;
    CUdevice device;
    CUcontext context; /* NULL unless it is open */
    CUmodule module;
    CUfunction kernels[RONDEL_GPU_KERNEL_COUNT];
    CUstream streams[RONDEL_STAGE_COUNT];
} rondel_gpu;

/* The kernels, as the library holds them. */
typedef struct rondel_gpu_image {
    const char *ptx;
    const void *fatbin; /* compiled from the PTX; NULL if there was no nvcc */
} rondel_gpu_image;

extern const rondel_gpu_image rondel__gpu_image;

/* Opening may wait for the GPU, because it loads a module, and may take seconds
 * if the driver has to compile it. */
rondel_status rondel__gpu_open(rondel_gpu *gpu,
                               const rondel_cuda_driver *driver, int ordinal);
void rondel__gpu_close(rondel_gpu *gpu);

/* Entering makes the GPU's context current on this thread, and leaving restores
 * the previous one. All other work on the GPU happens between the two. */
rondel_status rondel__gpu_enter(const rondel_gpu *gpu);
void rondel__gpu_leave(const rondel_gpu *gpu);

/* Enters for teardown, which cannot report a failure and would leak after one.
 * It therefore tries twice, and keeps the thread's error message. */
bool rondel__gpu_try_enter(const rondel_gpu *gpu);

/* These two do nothing if the handle is set, and keep it NULL on failure. */
rondel_status rondel__gpu_create_stream(const rondel_gpu *gpu,
                                        CUstream *stream);
rondel_status rondel__gpu_create_event(const rondel_gpu *gpu, CUevent *event,
                                       unsigned flags);

/* Does nothing if the event is NULL. */
void rondel__gpu_destroy_event(const rondel_gpu *gpu, CUevent event);

#endif
