#include "coordinator/call/arguments.h"

#include "core/util/status.h"

#include <float.h>
#include <inttypes.h>

#define invalid(...) rondel__fail(RONDEL_ERR_INVALID, __VA_ARGS__)

/* ---- Options ---- */

rondel_status rondel__struct_check(const char *type, const size_t *size,
                                   size_t least, size_t known,
                                   const char *initializer)
{
    if (*size == known)
        return RONDEL_OK;
    if (*size < least || *size > 4 * known || *size % sizeof(size_t) != 0)
        return invalid("%s.size is %zu, but must be %zu: start from %s", type,
                       *size, known, initializer);
    for (size_t at = known; at < *size; at++)
        if (((const char *)size)[at] != 0)
            return invalid("%s.size is %zu, and it sets fields that Rondel %s "
                           "does not have",
                           type, *size, rondel_version());
    return RONDEL_OK;
}

static rondel_status read_scale(const rondel_options *options, const char *name,
                                double given, double *scale)
{
    *scale = rondel__options_scale(options, given);
    if (!isfinite(given))
        return invalid("the %s is %g, but must be finite", name, given);
    if (isnan(*scale))
        return invalid("the %s is 0, which may be meant or left unset: set it "
                       "to 1 for no scaling, or build with a newer rondel.h",
                       name);
    return RONDEL_OK;
}

static rondel_status read_reduction(rondel_header *header, rondel_op op,
                                    const rondel_options *options)
{
    rondel_status status;

    if (!rondel_op_name(op))
        return invalid("the reduction op is %d, which is no rondel_op",
                       (int)op);
    if ((unsigned)options->compression > RONDEL_COMPRESS_INT8)
        return invalid("the compression is %d, which is no rondel_compression",
                       (int)options->compression);
    if (op == RONDEL_ADASUM && header->kind != RONDEL_ALLREDUCE)
        return invalid("only allreduce has Adasum, and %s has not",
                       rondel__traits(header->kind)->name);
    if (op == RONDEL_ADASUM && options->compression == RONDEL_COMPRESS_INT8)
        return invalid(
            "Adasum cannot be compressed to 8 bits: use 16 bits or none");
    header->op = (uint8_t)op;
    header->compression = (uint8_t)options->compression;
    status =
        read_scale(options, "prescale", options->prescale, &header->prescale);
    if (status != RONDEL_OK)
        return status;
    return read_scale(options, "postscale", options->postscale,
                      &header->postscale);
}

static rondel_status check_options(const rondel_options *options)
{
    rondel_status status = rondel__struct_check(
        "rondel_options", &options->size, RONDEL_LEAST_OPTIONS_BYTES,
        sizeof *options, "RONDEL_OPTIONS_INIT");

    if (status != RONDEL_OK)
        return status;
    if (options->refusal)
        return invalid("%s", options->refusal);
    if ((unsigned)options->memory > RONDEL_CUDA)
        return invalid("the memory is %d, which is no rondel_memory",
                       (int)options->memory);
    if (options->flags & ~RONDEL_KNOWN_FLAGS)
        return invalid("the flags are %#" PRIx64
                       ", which Rondel %s does not have",
                       options->flags, rondel_version());
    return RONDEL_OK;
}

static rondel_status read_header(rondel_header *header,
                                 const rondel_arguments *arguments, int ranks)
{
    rondel_options room;
    const rondel_options *options = rondel__arguments_options(arguments, &room);
    const rondel_traits *traits = rondel__traits(arguments->collective);
    rondel_status status = check_options(options);

    if (status != RONDEL_OK)
        return status;
    if (arguments->count > RONDEL_MAX_TENSORS)
        return invalid("the list has %zu tensors, but the limit is %d",
                       arguments->count, RONDEL_MAX_TENSORS);
    if (arguments->count > 0 && !arguments->tensors)
        return invalid(arguments->local.role ? "the tensor is NULL"
                                             : "the list of tensors is NULL");
    if (arguments->root < 0 || arguments->root >= ranks)
        return invalid("the root is %d, but ranks go from 0 to %d",
                       arguments->root, ranks - 1);
    if (arguments->splits && !options->allocator)
        return invalid("splits need an allocator in the options, since the "
                       "output's size depends on the peers");

    *header = (rondel_header){.kind = (uint8_t)arguments->collective,
                              .op = RONDEL_SUM,
                              .memory = (uint8_t)options->memory,
                              .root = arguments->root,
                              .prescale = 1.0,
                              .postscale = 1.0,
                              .count = (uint32_t)arguments->count};
    if (rondel__arguments_are_ordered(arguments))
        header->order = RONDEL_IN_ORDER;
    if (traits->ragged_form && options->allocator)
        header->kind = (uint8_t)traits->ragged_form;
    return traits->reduces ? read_reduction(header, arguments->op, options)
                           : RONDEL_OK;
}

/* ---- Tensors ---- */

static bool works_in_float32(rondel_dtype dtype)
{
    return dtype == RONDEL_FLOAT32 || dtype == RONDEL_FLOAT16 ||
           dtype == RONDEL_BFLOAT16 || dtype == RONDEL_COMPLEX64;
}

static rondel_status check_reducible(rondel_dtype dtype,
                                     const rondel_header *header)
{
    bool averages =
        header->op == RONDEL_AVERAGE || header->op == RONDEL_AVERAGE_ACTIVE;
    bool scales = header->prescale != 1 || header->postscale != 1;

    if (works_in_float32(dtype) &&
        (fabs(header->prescale) > FLT_MAX || fabs(header->postscale) > FLT_MAX))
        return invalid("%s is scaled in float32, in which a scale of %g is not "
                       "finite",
                       rondel_dtype_name(dtype),
                       fabs(header->prescale) > FLT_MAX ? header->prescale
                                                        : header->postscale);
    if (dtype == RONDEL_OPAQUE)
        return invalid("the opaque dtype can be moved, but not reduced");
    if (header->op == RONDEL_ADASUM && dtype >= RONDEL_INT8 &&
        rondel_dtype_name(dtype))
        return invalid("%s has no Adasum: that needs float16, bfloat16, "
                       "float32 or float64",
                       rondel_dtype_name(dtype));
    if (dtype == RONDEL_BOOL && (averages || scales))
        return invalid("bool has a sum, product, min and max, but cannot be "
                       "averaged or scaled");
    if ((dtype == RONDEL_COMPLEX64 || dtype == RONDEL_COMPLEX128) &&
        !averages && header->op != RONDEL_SUM)
        return invalid("%s can be summed and averaged, but has no %s",
                       rondel_dtype_name(dtype), rondel_op_name(header->op));
    return RONDEL_OK;
}

static rondel_status measure_element(const rondel_tensor *tensor, size_t *bytes)
{
    *bytes = rondel_dtype_bytes(tensor->dtype);
    if (*bytes > 0)
        return RONDEL_OK;
    if (tensor->dtype != RONDEL_OPAQUE)
        return invalid("the dtype is %d, which is no rondel_dtype",
                       (int)tensor->dtype);
    *bytes = tensor->element_bytes;
    if (*bytes == 0 || *bytes > UINT32_MAX)
        return invalid("element_bytes is %zu, but must be from 1 to %" PRIu32,
                       *bytes, UINT32_MAX);
    return RONDEL_OK;
}

/* The output holds `copies` of the input. A ragged call with no rows here may
 * get some from its peers, so the size of one row must not overflow either. */
static rondel_status check_shape(const rondel_tensor *tensor,
                                 size_t element_bytes, int copies, bool ragged)
{
    ptrdiff_t bytes = (ptrdiff_t)element_bytes * copies;
    bool overflow = false;
    bool empty = false;

    if (tensor->ndim < 0 || tensor->ndim > RONDEL_MAX_DIMS)
        return invalid("ndim is %d, but must be from 0 to %d", tensor->ndim,
                       RONDEL_MAX_DIMS);
    if (tensor->ndim > 0 && !tensor->shape)
        return invalid("the shape is NULL, but ndim is %d", tensor->ndim);
    for (int i = tensor->ndim - 1; i >= 0; i--) {
        if (tensor->shape[i] < 0)
            return invalid("shape[%d] is %" PRId64 ", which is negative", i,
                           tensor->shape[i]);
        empty |= tensor->shape[i] == 0 && (i > 0 || !ragged);
        overflow |= __builtin_mul_overflow(bytes, tensor->shape[i], &bytes);
    }
    if (overflow && !empty)
        return invalid("the shape is too large: its bytes overflow 63 bits");
    return RONDEL_OK;
}

static rondel_status check_splits(const int64_t *splits, int64_t rows,
                                  int ranks)
{
    int64_t sum = 0;

    for (int rank = 0; rank < ranks; rank++) {
        if (splits[rank] < 0)
            return invalid("splits[%d] is %" PRId64 ", which is negative", rank,
                           splits[rank]);
        if (__builtin_add_overflow(sum, splits[rank], &sum))
            return invalid("the sum of the splits overflows 63 bits");
    }
    if (sum != rows)
        return invalid("the splits add up to %" PRId64
                       ", but the tensor has %" PRId64 " rows",
                       sum, rows);
    return RONDEL_OK;
}

static rondel_status check_division(const rondel_tensor *tensor,
                                    const rondel_traits *traits,
                                    const int64_t *splits, int ranks)
{
    if (tensor->ndim == 0)
        return invalid("%s divides a tensor's rows, but a scalar has none",
                       traits->name);
    if (splits)
        return check_splits(splits, tensor->shape[0], ranks);
    if (traits->stacks && tensor->shape[0] % ranks != 0)
        return invalid("%" PRId64 " rows do not divide evenly among %d ranks: "
                       "pass splits",
                       tensor->shape[0], ranks);
    return RONDEL_OK;
}

static rondel_status check_tensor(const rondel_tensor *tensor,
                                  const rondel_header *header,
                                  const int64_t *splits, int ranks)
{
    const rondel_traits *traits = rondel__traits(header->kind);
    bool ragged = rondel__is_ragged(traits);
    bool grows = traits->stacks && !traits->divides && !ragged;
    size_t element_bytes = 0;
    rondel_status status = rondel__struct_check(
        "rondel_tensor", &tensor->size, RONDEL_LEAST_TENSOR_BYTES,
        sizeof *tensor, "rondel_tensor_of()");

    if (status == RONDEL_OK && traits->reduces)
        status = check_reducible(tensor->dtype, header);
    if (status == RONDEL_OK)
        status = measure_element(tensor, &element_bytes);
    if (status == RONDEL_OK)
        status = check_shape(tensor, element_bytes, grows ? ranks : 1, ragged);
    if (status == RONDEL_OK && traits->divides)
        status = check_division(tensor, traits, splits, ranks);
    return status;
}

static rondel_status check_norm(const rondel_arguments *arguments,
                                const rondel_header *header)
{
    if (header->kind != RONDEL_ALLREDUCE || header->memory != RONDEL_CUDA ||
        header->order)
        return invalid(
            "a norm needs an allreduce of device memory that is not ordered");
    for (size_t i = 0; i < arguments->count; i++) {
        rondel_tensor room;
        rondel_dtype dtype =
            rondel__arguments_tensor(arguments, i, &room)->dtype;

        if (!works_in_float32(dtype) || dtype == RONDEL_COMPLEX64)
            return invalid(
                "%s has no norm: that needs float32, float16 or bfloat16",
                rondel_dtype_name(dtype));
    }
    return RONDEL_OK;
}

rondel_status rondel__arguments_name_tensor(const rondel_arguments *arguments,
                                            size_t index, rondel_status status)
{
    if (arguments->count > 1)
        rondel__set_error("tensor %zu: %s", index, rondel_last_error());
    return status;
}

rondel_status rondel__name_call(size_t call_count, size_t index,
                                rondel_status status)
{
    if (call_count > 1)
        rondel__set_error("call %zu: %s", index, rondel_last_error());
    return status;
}

rondel_status rondel__arguments_check(const rondel_arguments *arguments,
                                      int ranks, rondel_header *header)
{
    rondel_status status = read_header(header, arguments, ranks);
    const int64_t *splits = arguments->splits;
    rondel_options options;

    for (size_t i = 0; status == RONDEL_OK && i < arguments->count; i++) {
        rondel_tensor room;
        const rondel_tensor *tensor =
            rondel__arguments_tensor(arguments, i, &room);

        status =
            tensor->size > arguments->tensors->size
                ? invalid(
                      "rondel_tensor.size is %zu, but the list's stride is %zu",
                      tensor->size, arguments->tensors->size)
                : check_tensor(tensor, header,
                               splits ? splits + i * (size_t)ranks : NULL,
                               ranks);
        if (status != RONDEL_OK)
            return rondel__arguments_name_tensor(arguments, i, status);
    }
    if (status == RONDEL_OK &&
        rondel__arguments_options(arguments, &options)->norm)
        status = check_norm(arguments, header);
    return status;
}

rondel_status rondel__plan_check_header(const rondel_header *header,
                                        const rondel_header *first)
{
    if (rondel__is_ragged(rondel__traits(header->kind)))
        return invalid(
            "the outputs of a plan have fixed sizes, so it takes no allocator");
    if (header->order)
        return invalid("a plan cannot hold an ordered call");
    if (header->memory != first->memory)
        return invalid("a plan cannot mix host and device memory");
    return RONDEL_OK;
}

/* ---- Signatures from peers ---- */

static bool header_is_valid(const rondel_header *header, int ranks)
{
    static const rondel_tensor unread;
    bool no_tensors =
        header->kind == RONDEL_BARRIER || header->kind == RONDEL_JOIN;
    rondel_options options = RONDEL_OPTIONS_INIT;
    rondel_arguments arguments = {.collective = header->kind,
                                  .tensors = &unread,
                                  .count = no_tensors ? 0 : header->count,
                                  .options = &options,
                                  .op = header->op,
                                  .root = header->root};
    rondel_header checked;

    options.memory = header->memory;
    options.compression = header->compression;
    options.prescale = header->prescale;
    options.postscale = header->postscale;
    options.flags = header->order ? RONDEL_ORDERED : 0;
    if (header->kind < RONDEL_ALLREDUCE || header->kind > RONDEL_JOIN ||
        read_header(&checked, &arguments, ranks) != RONDEL_OK)
        return false;
    checked.continues = header->continues != 0;
    if (checked.memory == RONDEL_CUDA)
        checked.windows = header->windows;
    if (checked.order) {
        checked.name_bytes = header->name_bytes;
        if (header->order == RONDEL_CAPTURED)
            checked.order = RONDEL_CAPTURED;
    }
    return rondel__bytes_equal((rondel_bytes){&checked, sizeof checked},
                               (rondel_bytes){header, sizeof *header});
}

static bool next_desc_is_valid(rondel_bytes *rest, const rondel_header *header,
                               int ranks)
{
    int64_t shape[RONDEL_MAX_DIMS];
    rondel_tensor_desc desc;
    rondel_tensor tensor;

    if (!rondel__bytes_read(rest, &desc, sizeof desc) ||
        desc.ndim > RONDEL_MAX_DIMS ||
        !rondel__bytes_read(rest, shape, desc.ndim * sizeof *shape))
        return false;
    if (desc.ndim > 0 && rondel__is_ragged(rondel__traits(header->kind)))
        shape[0] = 0;
    tensor = rondel_tensor_of(NULL, NULL, desc.dtype, desc.ndim, shape);
    tensor.element_bytes = desc.element_bytes;
    return check_tensor(&tensor, header, NULL, ranks) == RONDEL_OK;
}

static bool call_is_valid(rondel_bytes signature, int ranks)
{
    bool has_name = *rondel__signature_name(signature);
    rondel_header header;
    bool valid = rondel__bytes_read(&signature, &header, sizeof header) &&
                 header_is_valid(&header, ranks);

    for (uint64_t i = 0; valid && i < header.count; i++)
        valid = next_desc_is_valid(&signature, &header, ranks);
    return valid && signature.size == header.name_bytes &&
           has_name == (header.name_bytes > 0);
}

bool rondel__signature_is_valid(rondel_bytes signature, int ranks)
{
    rondel_header first = rondel__signature_header(signature);
    rondel_header header = first;

    if (!first.continues)
        return call_is_valid(signature, ranks);
    while (header.continues) {
        rondel_bytes call = rondel__signature_take_call(&signature);

        header = rondel__signature_header(call);
        if (!call_is_valid(call, ranks) || header.kind == RONDEL_JOIN ||
            rondel__plan_check_header(&header, &first) != RONDEL_OK)
            return false;
    }
    return true;
}
