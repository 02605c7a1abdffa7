/*
 * One call on a list of device tensors, checked byte for byte.
 *
 * The tensors lie in one allocation, with gaps between them. Afterwards all of
 * it must be as predicted: outputs changed, and inputs and gaps not.
 */
#ifndef RONDEL_TEST_CUDA_TRIAL_H
#define RONDEL_TEST_CUDA_TRIAL_H

#include "test/cuda/rig.h"
#include "test/support/reference.h"

enum { IN_PLACE = -1 };

typedef struct view {
    int64_t count;
    /* In elements, past a multiple of 16 bytes. The second may be IN_PLACE. */
    int input_shift, output_shift;
} view;

typedef struct trial {
    const rig *rig;
    reference_call call;
    size_t element_bytes;
    size_t count;
    const view *views;
    uint64_t seed;

    size_t bytes;
    CUdeviceptr device;
    unsigned char *before, *after; /* the allocation's contents */
    rondel_tensor *tensors;
    rondel_options options;
} trial;

/* Lay the tensors out, upload them, and predict an allreduce. */
void trial_begin(trial *t, const rig *r, reference_call call, const view *views,
                 size_t count, uint64_t seed);
/* Check the allocation, and free everything. */
void trial_end(trial *t);

/* Begin, reduce and end. The same call on host memory must give the same bits.
 */
void trial_allreduce(const rig *r, reference_call call, const view *views,
                     size_t count, uint64_t seed);
void trial_broadcast(const rig *r, rondel_dtype dtype, int root,
                     const view *views, size_t count, uint64_t seed);

#endif
