/*
 * Makes one call on a list of device tensors, and checks it byte for byte.
 *
 * The tensors lie in one allocation, with gaps between them. Afterwards the
 * outputs must be as predicted, and the inputs and gaps unchanged.
 */
#ifndef RONDEL_TEST_CUDA_DEVICE_CASE_H
#define RONDEL_TEST_CUDA_DEVICE_CASE_H

#include "test/cuda/fixture.h"
#include "test/support/reference.h"

enum { IN_PLACE = -1 };

typedef struct view {
    int64_t count;
    /* These count elements past a 16-byte boundary. The second may be
     * IN_PLACE. */
    int input_shift, output_shift;
} view;

typedef struct device_case {
    const fixture *fixture;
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
} device_case;

/* Lays the tensors out, uploads them, and predicts an allreduce. */
void device_case_begin(device_case *t, const fixture *f, reference_call call,
                       const view *views, size_t count, uint64_t seed);
/* Checks the allocation, and frees everything. */
void device_case_end(device_case *t);

/* Runs a whole case. The same call on host memory must give the same bits. */
void device_case_allreduce(const fixture *f, reference_call call,
                           const view *views, size_t count, uint64_t seed);
void device_case_broadcast(const fixture *f, rondel_dtype dtype, int root,
                           const view *views, size_t count, uint64_t seed);

#endif
