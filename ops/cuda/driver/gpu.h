/* One GPU, ready for work: its primary context, the kernels and streams. */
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

/* What a round of a batch goes through. Each stage has a stream, so that those
 * of successive rounds overlap. */
typedef enum rondel_gpu_stage {
    RONDEL_STAGE_PACK,
    RONDEL_STAGE_EXCHANGE,
    RONDEL_STAGE_UNPACK,
    RONDEL_STAGE_COUNT
} rondel_gpu_stage;

/* Does not change while it is open. */
typedef struct rondel_gpu {
    const rondel_cuda_driver *driver;
    int ordinal;
    CUdevice device;
    CUcontext context; /* NULL unless it is open */
    CUmodule module;
    CUfunction kernels[RONDEL_GPU_KERNEL_COUNT];
    CUstream streams[RONDEL_STAGE_COUNT];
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

/* As rondel__gpu_enter(), for teardown. That has nobody to tell and would leak,
 * so this leaves the thread's message, and tries twice. */
bool rondel__gpu_try_enter(const rondel_gpu *gpu);

/* For teardown: wait for all its streams, whatever they report. */
void rondel__gpu_synchronize(const rondel_gpu *gpu);

/* These leave the handle alone if they fail, and do nothing if it is set. */
rondel_status rondel__gpu_create_stream(const rondel_gpu *gpu,
                                        CUstream *stream);
rondel_status rondel__gpu_create_event(const rondel_gpu *gpu, CUevent *event,
                                       unsigned flags);

/* NULL is ignored. */
void rondel__gpu_destroy_event(const rondel_gpu *gpu, CUevent event);

#endif
