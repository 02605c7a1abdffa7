/* This file does what faulty.c does for the blocking forms of the other
 * collectives. With FAULT=swap the halves of rank 1's results change places, so
 * that only the order of the values is wrong. Rank 1 must be the root, and rows
 * must divide evenly unless there is an allocator. */
#include "core/rondel.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

typedef struct result {
    unsigned char *data;
    size_t bytes;
    const rondel_options *caller_options;
    rondel_options options; /* passed on in place of the caller's */
} result;

static void swap_halves(const result *output)
{
    size_t half = output->bytes / 2;

    for (size_t i = 0; i < half; i++) {
        unsigned char first = output->data[i];

        output->data[i] = output->data[half + i];
        output->data[half + i] = first;
    }
}

static rondel_status corrupt(const rondel_group *group, const result *output,
                             rondel_status status)
{
    const char *fault = getenv("FAULT");

    if (status != RONDEL_OK || rondel_rank(group) != 1 || output->bytes == 0)
        return status;
    if (fault && strcmp(fault, "swap") == 0)
        swap_halves(output);
    else
        output->data[output->bytes - 1] ^= 1;
    return status;
}

/* Describe an output that is as large as the input. */
static result whole(const rondel_tensor *tensor)
{
    return (result){.data = tensor->output,
                    .bytes =
                        tensor->shape[0] * rondel_dtype_bytes(tensor->dtype)};
}

static result share(const rondel_group *group, const rondel_tensor *tensor)
{
    result output = whole(tensor);

    output.bytes /= rondel_size(group);
    return output;
}

static result gathered(const rondel_group *group, const rondel_tensor *tensor)
{
    result output = whole(tensor);

    output.bytes *= rondel_size(group);
    return output;
}

static rondel_status record_allocation(const rondel_output *wanted,
                                       void **memory, void *arg)
{
    result *output = arg;
    rondel_status status = output->caller_options->allocator(
        wanted, memory, output->caller_options->allocator_arg);

    output->data = *memory;
    output->bytes = wanted->bytes;
    return status;
}

/* Return options that record in `output` what the caller's allocator returns.
 */
static const rondel_options *wrap_allocator(result *output,
                                            const rondel_options *options)
{
    output->caller_options = options;
    output->options = *options;
    if (options->allocator) {
        output->options.allocator = record_allocation;
        output->options.allocator_arg = output;
    }
    return &output->options;
}

rondel_status rondel_reduce(rondel_group *group, const char *name,
                            const rondel_tensor *tensors, size_t count,
                            rondel_op op, int root,
                            const rondel_options *options)
{
    result output = whole(tensors);

    return corrupt(
        group, &output,
        REAL(rondel_reduce)(group, name, tensors, count, op, root, options));
}

rondel_status rondel_reduce_scatter(rondel_group *group, const char *name,
                                    const rondel_tensor *tensors, size_t count,
                                    rondel_op op, const rondel_options *options)
{
    result output = share(group, tensors);

    return corrupt(
        group, &output,
        REAL(rondel_reduce_scatter)(group, name, tensors, count, op, options));
}

rondel_status rondel_broadcast(rondel_group *group, const char *name,
                               const rondel_tensor *tensors, size_t count,
                               int root, const rondel_options *options)
{
    result output = whole(tensors);

    return corrupt(
        group, &output,
        REAL(rondel_broadcast)(group, name, tensors, count, root, options));
}

rondel_status rondel_allgather(rondel_group *group, const char *name,
                               const rondel_tensor *tensors, size_t count,
                               const rondel_options *options)
{
    result output = gathered(group, tensors);

    return corrupt(group, &output,
                   REAL(rondel_allgather)(group, name, tensors, count,
                                          wrap_allocator(&output, options)));
}

rondel_status rondel_gather(rondel_group *group, const char *name,
                            const rondel_tensor *tensors, size_t count,
                            int root, const rondel_options *options)
{
    result output = gathered(group, tensors);

    return corrupt(group, &output,
                   REAL(rondel_gather)(group, name, tensors, count, root,
                                       wrap_allocator(&output, options)));
}

rondel_status rondel_scatter(rondel_group *group, const char *name,
                             const rondel_tensor *tensors, size_t count,
                             int root, const rondel_options *options)
{
    result output = share(group, tensors);

    return corrupt(
        group, &output,
        REAL(rondel_scatter)(group, name, tensors, count, root, options));
}

rondel_status rondel_alltoall(rondel_group *group, const char *name,
                              const rondel_tensor *tensors, size_t count,
                              const int64_t *splits,
                              const rondel_options *options)
{
    result output = whole(tensors);

    return corrupt(group, &output,
                   REAL(rondel_alltoall)(group, name, tensors, count, splits,
                                         wrap_allocator(&output, options)));
}

rondel_status rondel_receive(rondel_group *group, const rondel_tensor *tensor,
                             int peer, int64_t tag, int *sender,
                             const rondel_options *options)
{
    result output = whole(tensor);

    return corrupt(
        group, &output,
        REAL(rondel_receive)(group, tensor, peer, tag, sender, options));
}

/* Only rank 1 waits here: if all did, none would get to its send. */
rondel_status rondel_receive_async(rondel_group *group,
                                   const rondel_tensor *tensor, int peer,
                                   int64_t tag, int *sender,
                                   const rondel_options *options,
                                   rondel_request **request)
{
    result output = whole(tensor);
    rondel_status status = REAL(rondel_receive_async)(group, tensor, peer, tag,
                                                      sender, options, request);

    if (status == RONDEL_OK && rondel_rank(group) == 1)
        corrupt(group, &output, rondel_wait(*request));
    return status;
}
