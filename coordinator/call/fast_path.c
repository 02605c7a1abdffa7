/*
 * The fast path for the commonest call, an allreduce of one host tensor. If its
 * arguments equal those of a registry entry, only its addresses need checking.
 */
#include "coordinator/call/call.h"

#include "core/util/dtype.h"

#include <string.h>

static bool overlap_in_part(const void *input, const void *output,
                            uint64_t bytes)
{
    uintptr_t from = (uintptr_t)input;
    uintptr_t to = (uintptr_t)output;

    return from != to && (from < to ? to - from : from - to) < bytes;
}

static bool same_bits(double a, double b)
{
    uint64_t bits[2];

    memcpy(&bits[0], &a, sizeof a);
    memcpy(&bits[1], &b, sizeof b);
    return bits[0] == bits[1];
}

/* A larger struct may set unknown fields, so it gets the full checks. */
static bool is_known_size(size_t bytes, size_t least, size_t known)
{
    return bytes >= least && bytes <= known && bytes % sizeof(size_t) == 0;
}

static bool repeats_header(const rondel_header *header,
                           const rondel_arguments *arguments)
{
    rondel_options room;
    const rondel_options *options = rondel__arguments_options(arguments, &room);

    return header->kind == RONDEL_ALLREDUCE && header->count == 1 &&
           !header->continues && header->memory == RONDEL_HOST &&
           header->op == arguments->op &&
           is_known_size(options->size, RONDEL_LEAST_OPTIONS_BYTES,
                         sizeof room) &&
           options->memory == RONDEL_HOST && !options->refusal &&
           !options->norm && !(options->flags & ~RONDEL_KNOWN_FLAGS) &&
           options->compression == header->compression &&
           same_bits(rondel__options_scale(options, options->prescale),
                     header->prescale) &&
           same_bits(rondel__options_scale(options, options->postscale),
                     header->postscale);
}

/* Return the tensor's number of elements, or 0 if it differs. This reads only
 * fields that every version of the struct has. */
static uint64_t repeats_desc(const rondel_tensor_desc *desc,
                             const rondel_tensor *tensor)
{
    const int64_t *shape = rondel__desc_shape(desc);
    uint64_t elements = 1;

    if (!tensor ||
        !is_known_size(tensor->size, RONDEL_LEAST_TENSOR_BYTES,
                       sizeof *tensor) ||
        tensor->dtype != desc->dtype || desc->dtype > RONDEL_UINT64 ||
        tensor->ndim != desc->ndim || (tensor->ndim > 0 && !tensor->shape))
        return 0;
    for (int i = 0; i < tensor->ndim; i++)
        elements *= tensor->shape[i] == shape[i] ? (uint64_t)shape[i] : 0;
    return elements;
}

static bool has_residual(const rondel_tensor *tensor)
{
    return tensor->size >= RONDEL_BYTES_THROUGH(rondel_tensor, residual) &&
           tensor->residual;
}

uint64_t rondel__call_repeats(const rondel_entry *known,
                              const rondel_arguments *arguments)
{
    const rondel_header *header = (const void *)known->signature;
    const rondel_tensor *tensor = arguments->tensors;
    uint64_t elements;

    if (arguments->collective != RONDEL_ALLREDUCE || arguments->count != 1 ||
        !repeats_header(header, arguments) ||
        strcmp(arguments->name ? arguments->name : "", known->key->text) != 0)
        return 0;
    elements = repeats_desc((const void *)(header + 1), tensor);
    if (elements == 0 || has_residual(tensor) || !tensor->input ||
        !tensor->output ||
        overlap_in_part(tensor->input, tensor->output,
                        elements * rondel__dtype_bytes(tensor->dtype)))
        return 0;
    return elements;
}
