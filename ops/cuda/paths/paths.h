/* The three paths between GPUs, and the steps that they share. */
#ifndef RONDEL_OPS_CUDA_PATHS_PATHS_H
#define RONDEL_OPS_CUDA_PATHS_PATHS_H

#include "ops/cuda/round/state.h"

extern const rondel_device_path rondel__gpu_nccl;
extern const rondel_device_path rondel__gpu_ipc;
extern const rondel_device_path rondel__gpu_staged;

/* ---- Steps of the staged path that the IPC path uses too ---- */

/* These copy to the round's staging memory, and back from there. */
void rondel__staged_download(rondel_cuda *cuda, rondel_round *round, char *to,
                             CUdeviceptr from, size_t bytes);
void rondel__staged_upload(rondel_round *round, rondel_gpu_stream stream,
                           CUdeviceptr to, const char *from, size_t bytes);

rondel_round_step rondel__staged_await_download;
rondel_round_step rondel__staged_await_host;

/* ---- Self-tests ---- */

/* Every rank fills its buffers with this pattern. In a self-test, a path brings
 * a sum of patterns to the buffers' first word. */
static inline uint32_t rondel__self_test_pattern(int rank)
{
    return UINT32_C(0x9e3779b9) * (uint32_t)(rank + 1) * (uint32_t)(rank + 1);
}

/* Returns the address of a word in a rank's buffers that keeps its pattern. */
CUdeviceptr rondel__self_test_source(const rondel_cuda *cuda,
                                     CUdeviceptr memory);

void rondel__self_test_begin(rondel_cuda *cuda, uint32_t expected);

/* Sums the patterns in some ranks' buffers with a kernel. */
void rondel__self_test_sum(rondel_cuda *cuda, const CUdeviceptr *memories,
                           int count);

/* These two steps end every self-test. */
rondel_setup_step rondel__self_test_fetch;
rondel_setup_step rondel__self_test_verify;

/* Every path takes these steps once it has its buffers. They fill those with
 * the pattern, and test that a kernel runs. */
rondel_setup_step rondel__self_test_kernel;
#define RONDEL_KERNEL_SELF_TEST                                                \
    rondel__self_test_kernel, rondel__self_test_fetch, rondel__self_test_verify

#endif
