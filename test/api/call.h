/* Holds a valid collective call, so that a test can alter one part of it. */
#ifndef RONDEL_TEST_API_CALL_H
#define RONDEL_TEST_API_CALL_H

#include "test/api/common.h"
#include "test/support/collective.h"

enum { MAX_TENSORS = 3, MAX_RANKS = 3, BUFFER_BYTES = 512 };

/* It points into itself, and must not be copied. */
typedef struct call {
    collective kind;
    rondel_group *group;
    rondel_op op;
    int root;
    const int64_t *splits;
    rondel_options options;
    const rondel_tensor *list;
    size_t count;
    rondel_tensor tensors[MAX_TENSORS];
    int64_t rows[MAX_TENSORS * MAX_RANKS]; /* for `splits` to point at */
    int64_t shapes[MAX_TENSORS][RONDEL_MAX_DIMS + 1];
    unsigned char inputs[MAX_TENSORS][BUFFER_BYTES];
    unsigned char outputs[MAX_TENSORS][BUFFER_BYTES];
} call;

/* A valid call: `count` float32 tensors of shape [4, 6], summed or sent from
 * rank 0, out of place. For an all-to-all, whose rows must divide, it is
 * [6, 6]. */
void call_init(call *self, collective kind, size_t count);

/* Get the outputs from an allocator, which returns the same buffers. */
void call_use_allocator(call *self);

/* The same, and spell out the even splits of an all-to-all. */
void call_use_splits(call *self);

rondel_status call_blocking(const call *self, const char *name);
rondel_request *call_async(const call *self, const char *name);

/* Whether all buffers are as call_init() left them. */
bool call_untouched(const call *self);

#endif
