/* When it is linked into a program, this file intercepts the library's
 * allreduce and flips one bit in the last element of each of rank 1's results.
 * It leaves scalars as they are, since programs use them to report. */
#include "core/rondel.h"

#include <dlfcn.h>

static void corrupt(const rondel_tensor *tensor)
{
    size_t bytes = rondel_dtype_bytes(tensor->dtype);

    for (int i = 0; i < tensor->ndim; i++)
        bytes *= tensor->shape[i];
    if (tensor->ndim > 0 && bytes > 0)
        ((unsigned char *)tensor->output)[bytes - 1] ^= 1;
}

rondel_status rondel_allreduce_async(rondel_group *group, const char *name,
                                     const rondel_tensor *tensors, size_t count,
                                     rondel_op op,
                                     const rondel_options *options,
                                     rondel_request **request)
{
    __typeof__(rondel_allreduce_async) *real =
        dlsym(RTLD_NEXT, "rondel_allreduce_async");
    rondel_status status =
        real(group, name, tensors, count, op, options, request);

    if (status == RONDEL_OK && rondel_wait(*request) == RONDEL_OK &&
        rondel_rank(group) == 1)
        corrupt(tensors);
    return status;
}

rondel_status rondel_allreduce(rondel_group *group, const char *name,
                               const rondel_tensor *tensors, size_t count,
                               rondel_op op, const rondel_options *options)
{
    rondel_request *request;
    rondel_status status = rondel_allreduce_async(group, name, tensors, count,
                                                  op, options, &request);

    if (status == RONDEL_OK)
        status = rondel_wait(request);
    rondel_release(request);
    return status;
}
