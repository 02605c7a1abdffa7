/* As faulty.c, for the blocking forms of the other collectives. With FAULT=swap
 * the halves of rank 1's results change places, so that all values are right
 * and only their order is not. Rank 1 must be the root, and rows divide evenly
 * unless there is an allocator. */
#include "core/rondel.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

typedef struct result {
    unsigned char *data;
    size_t bytes;
    const rondel_options *callers;
    rondel_options options; /* to pass on in their place */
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

static rondel_status damage(const rondel_group *group, const result *output,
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

/* An output as large as the input. */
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

static result joined(const rondel_group *group, const rondel_tensor *tensor)
{
    result output = whole(tensor);

    output.bytes *= rondel_size(group);
    return output;
}

static rondel_status note_memory(const rondel_output *wanted, void **memory,
                                 void *arg)
{
    result *output = arg;
    rondel_status status = output->callers->allocator(
        wanted, memory, output->callers->allocator_arg);

    output->data = *memory;
    output->bytes = wanted->bytes;
    return status;
}

/* Options that tell `output` what the caller's allocator gives, if any. */
static const rondel_options *watch(result *output,
                                   const rondel_options *options)
{
    output->callers = options;
    output->options = *options;
    if (options->allocator) {
        output->options.allocator = note_memory;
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

    return damage(
        group, &output,
        REAL(rondel_reduce)(group, name, tensors, count, op, root, options));
}

rondel_status rondel_reduce_scatter(rondel_group *group, const char *name,
                                    const rondel_tensor *tensors, size_t count,
                                    rondel_op op, const rondel_options *options)
{
    result output = share(group, tensors);

    return damage(
        group, &output,
        REAL(rondel_reduce_scatter)(group, name, tensors, count, op, options));
}

rondel_status rondel_broadcast(rondel_group *group, const char *name,
                               const rondel_tensor *tensors, size_t count,
                               int root, const rondel_options *options)
{
    result output = whole(tensors);

    return damage(
        group, &output,
        REAL(rondel_broadcast)(group, name, tensors, count, root, options));
}

rondel_status rondel_allgather(rondel_group *group, const char *name,
                               const rondel_tensor *tensors, size_t count,
                               const rondel_options *options)
{
    result output = joined(group, tensors);

    return damage(group, &output,
                  REAL(rondel_allgather)(group, name, tensors, count,
                                         watch(&output, options)));
}

rondel_status rondel_gather(rondel_group *group, const char *name,
                            const rondel_tensor *tensors, size_t count,
                            int root, const rondel_options *options)
{
    result output = joined(group, tensors);

    return damage(group, &output,
                  REAL(rondel_gather)(group, name, tensors, count, root,
                                      watch(&output, options)));
}

rondel_status rondel_scatter(rondel_group *group, const char *name,
                             const rondel_tensor *tensors, size_t count,
                             int root, const rondel_options *options)
{
    result output = share(group, tensors);

    return damage(
        group, &output,
        REAL(rondel_scatter)(group, name, tensors, count, root, options));
}

rondel_status rondel_alltoall(rondel_group *group, const char *name,
                              const rondel_tensor *tensors, size_t count,
                              const int64_t *splits,
                              const rondel_options *options)
{
    result output = whole(tensors);

    return damage(group, &output,
                  REAL(rondel_alltoall)(group, name, tensors, count, splits,
                                        watch(&output, options)));
}

rondel_status rondel_receive(rondel_group *group, const rondel_tensor *tensor,
                             int peer, int64_t tag, int *sender,
                             const rondel_options *options)
{
    result output = whole(tensor);

    return damage(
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
        damage(group, &output, rondel_wait(*request));
    return status;
}
