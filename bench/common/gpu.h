/* Holds one block of GPU memory, through a CUDA driver that is loaded at run
 * time. */
#ifndef BENCH_COMMON_GPU_H
#define BENCH_COMMON_GPU_H

#include "job.h"

typedef struct bench_gpu bench_gpu;

/* All ranks call this, and all exit if any has no GPU or too little memory. The
 * ranks of a host take its GPUs in turn. */
bench_gpu *gpu_open(bench_job *job, size_t bytes);
void gpu_close(bench_gpu *gpu);

unsigned char *gpu_memory(const bench_gpu *gpu);

/* Copy the start of the block. The GPU is idle when these return. */
void gpu_upload(const bench_gpu *gpu, const void *host, size_t bytes);
void gpu_download(const bench_gpu *gpu, void *host, size_t bytes);

#endif
