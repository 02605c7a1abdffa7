/*
 * What the paths' self-tests share. Every rank's buffers are filled with a
 * mark. A test has its path bring a sum of marks to the buffers' first word, on
 * the exchange's stream.
 */
#ifndef RONDEL_OPS_CUDA_PATHS_SELF_TEST_H
#define RONDEL_OPS_CUDA_PATHS_SELF_TEST_H

#include "ops/cuda/driver/path.h"

static inline uint32_t rondel__self_test_mark(int rank)
{
    return UINT32_C(0x9e3779b9) * (uint32_t)(rank + 1) * (uint32_t)(rank + 1);
}

/* A word of a rank's buffers that keeps its mark. */
CUdeviceptr rondel__self_test_source(const rondel_cuda *cuda,
                                     CUdeviceptr memory);

void rondel__self_test_begin(rondel_cuda *cuda, uint32_t expected);

/* Sum the marks in some ranks' buffers by a kernel. */
void rondel__self_test_sum(rondel_cuda *cuda, const CUdeviceptr *memories,
                           int count);

/* The steps that follow. */
rondel_setup_step rondel__self_test_fetch;
rondel_setup_step rondel__self_test_judge;

#endif
