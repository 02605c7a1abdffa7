#include "coordinator/call.h"

#include "coordinator/overlap.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/util.h"
#include "ops/cuda/device.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define invalid(...) rondel__fail(RONDEL_ERR_INVALID, __VA_ARGS__)

/* ---- Options ---- */

static const rondel_options *options_of(const rondel_arguments *arguments)
{
    static const rondel_options defaults = RONDEL_OPTIONS_INIT;

    return arguments->options ? arguments->options : &defaults;
}

/* A caller built for a later version passes a larger struct. That is fine so
 * long as it asks for nothing that this version would have to ignore. */
static rondel_status check_struct(const char *type, const size_t *size,
                                  size_t known, const char *maker)
{
    if (*size == known)
        return RONDEL_OK;
    if (*size < known || *size > 4 * known || *size % sizeof(size_t) != 0)
        return invalid("%s.size is %zu, but must be %zu: start from %s", type,
                       *size, known, maker);
    for (size_t at = known; at < *size; at++)
        if (((const char *)size)[at] != 0)
            return invalid("%s.size is %zu, and it sets fields that Rondel %s "
                           "does not have",
                           type, *size, rondel_version());
    return RONDEL_OK;
}

static rondel_status read_reduction(rondel_head *head, rondel_op op,
                                    const rondel_options *options)
{
    if (!rondel_op_name(op))
        return invalid("the reduction op is %d, which is no rondel_op",
                       (int)op);
    if (!isfinite(options->prescale))
        return invalid("the prescale is %g, but must be finite",
                       options->prescale);
    if (!isfinite(options->postscale))
        return invalid("the postscale is %g, but must be finite",
                       options->postscale);
    if ((unsigned)options->compression > RONDEL_COMPRESS_BFLOAT16)
        return invalid("the compression is %d, which is no rondel_compression",
                       (int)options->compression);
    head->op = (uint8_t)op;
    head->compression = (uint8_t)options->compression;
    head->prescale = options->prescale;
    head->postscale = options->postscale;
    return RONDEL_OK;
}

static rondel_status read_head(rondel_head *head,
                               const rondel_arguments *arguments,
                               const rondel_options *options, int ranks)
{
    rondel_status status = check_struct("rondel_options", &options->size,
                                        sizeof *options, "RONDEL_OPTIONS_INIT");

    if (status != RONDEL_OK)
        return status;
    if ((unsigned)options->memory > RONDEL_CUDA)
        return invalid("the memory is %d, which is no rondel_memory",
                       (int)options->memory);
    if (arguments->count > RONDEL_MAX_TENSORS)
        return invalid("the list has %zu tensors, but the limit is %d",
                       arguments->count, RONDEL_MAX_TENSORS);
    if (arguments->count > 0 && !arguments->tensors)
        return invalid("the list of tensors is NULL");
    if (arguments->root < 0 || arguments->root >= ranks)
        return invalid("the root is %d, but ranks go from 0 to %d",
                       arguments->root, ranks - 1);

    *head = (rondel_head){.kind = (uint8_t)arguments->collective,
                          .op = RONDEL_SUM,
                          .memory = (uint8_t)options->memory,
                          .root = arguments->root,
                          .prescale = 1.0,
                          .postscale = 1.0,
                          .count = arguments->count};
    return arguments->collective == RONDEL_ALLREDUCE
               ? read_reduction(head, arguments->op, options)
               : RONDEL_OK;
}

/* ---- Tensors ---- */

static const rondel_tensor *tensor_at(const rondel_tensor *list, size_t index)
{
    return (const void *)((const char *)list + index * list->size);
}

/* A tensor that has been found sound. */
typedef struct measured {
    size_t element_bytes;
    uint64_t elements;
} measured;

static rondel_status measure_element(const rondel_tensor *tensor, bool reduced,
                                     size_t *bytes)
{
    *bytes = rondel_dtype_bytes(tensor->dtype);
    if (*bytes > 0)
        return RONDEL_OK;
    if (tensor->dtype != RONDEL_OPAQUE)
        return invalid("the dtype is %d, which is no rondel_dtype",
                       (int)tensor->dtype);
    if (reduced)
        return invalid("the opaque dtype can be moved, but not reduced");
    *bytes = tensor->element_bytes;
    if (*bytes == 0 || *bytes > UINT32_MAX)
        return invalid("element_bytes is %zu, but must be from 1 to %" PRIu32,
                       *bytes, UINT32_MAX);
    return RONDEL_OK;
}

static rondel_status measure_shape(const rondel_tensor *tensor, measured *size)
{
    bool overflow = false;
    bool empty = false;
    ptrdiff_t bytes;

    if (tensor->ndim < 0 || tensor->ndim > RONDEL_MAX_DIMS)
        return invalid("ndim is %d, but must be from 0 to %d", tensor->ndim,
                       RONDEL_MAX_DIMS);
    if (tensor->ndim > 0 && !tensor->shape)
        return invalid("the shape is NULL, but ndim is %d", tensor->ndim);
    size->elements = 1;
    for (int i = 0; i < tensor->ndim; i++) {
        if (tensor->shape[i] < 0)
            return invalid("shape[%d] is %" PRId64 ", which is negative", i,
                           tensor->shape[i]);
        empty |= tensor->shape[i] == 0;
        overflow |= __builtin_mul_overflow(size->elements, tensor->shape[i],
                                           &size->elements);
    }
    overflow |=
        __builtin_mul_overflow(size->elements, size->element_bytes, &bytes);
    if (overflow && !empty)
        return invalid("the shape is too large: its bytes overflow 63 bits");
    return RONDEL_OK;
}

static bool overlap_in_part(const void *input, const void *output,
                            uint64_t bytes)
{
    uintptr_t from = (uintptr_t)input;
    uintptr_t to = (uintptr_t)output;

    return from != to && (from < to ? to - from : from - to) < bytes;
}

static rondel_status check_addresses(const void *input, const void *output,
                                     bool reads, uint64_t bytes)
{
    if (!output)
        return invalid("the output is NULL");
    if (reads && !input)
        return invalid("the input is NULL");
    if (reads && overlap_in_part(input, output, bytes))
        return invalid("the input and output overlap without being the same");
    return RONDEL_OK;
}

/* Append the tensor to the payload, unless it is empty. */
static rondel_status add_tensor(rondel_call *call, const rondel_tensor *tensor,
                                bool reduced, bool reads)
{
    rondel_payload *payload = &call->payload;
    measured size = {0};
    uint64_t bytes;
    rondel_status status = check_struct("rondel_tensor", &tensor->size,
                                        sizeof *tensor, "rondel_tensor_of()");

    if (status == RONDEL_OK)
        status = measure_element(tensor, reduced, &size.element_bytes);
    if (status == RONDEL_OK)
        status = measure_shape(tensor, &size);
    if (status != RONDEL_OK || size.elements == 0)
        return status;

    bytes = size.elements * size.element_bytes;
    call->bytes += bytes;
    rondel__payload_items(payload)[payload->count++] =
        (rondel_item){.span = {.input = reads ? tensor->input : NULL,
                               .output = tensor->output,
                               .count = reduced ? size.elements : bytes},
                      .dtype = reduced ? tensor->dtype : RONDEL_UINT8};
    return check_addresses(tensor->input, tensor->output, reads, bytes);
}

static rondel_status add_tensors(rondel_call *call,
                                 const rondel_arguments *arguments, int rank)
{
    bool reduced = arguments->collective == RONDEL_ALLREDUCE;
    bool reads = reduced || rank == arguments->root;

    if (arguments->count > 1) {
        call->payload.many = malloc(arguments->count * sizeof(rondel_item));
        if (!call->payload.many)
            return rondel__no_memory("the list of tensors");
    }
    for (size_t i = 0; i < arguments->count; i++) {
        rondel_status status =
            add_tensor(call, tensor_at(arguments->tensors, i), reduced, reads);

        if (status != RONDEL_OK && arguments->count > 1)
            rondel__set_error("tensor %zu: %s", i, rondel_last_error());
        if (status != RONDEL_OK)
            return status;
    }
    return RONDEL_OK;
}

static rondel_status admit(rondel_payload *payload, void *cuda, void *stream)
{
    rondel_item *items = rondel__payload_items(payload);
    rondel_extent *extents = malloc(payload->count * sizeof *extents);
    rondel_status status;

    if (!extents)
        return rondel__no_memory("the list of tensors");
    for (size_t i = 0; i < payload->count; i++) {
        size_t element_bytes = rondel_dtype_bytes(items[i].dtype);

        extents[i] =
            (rondel_extent){items[i].span.input, items[i].span.output,
                            items[i].span.count * element_bytes, element_bytes};
    }
    status = rondel__cuda_admit(cuda, extents, payload->count, stream,
                                &payload->ready);
    free(extents);
    return status;
}

/* ---- The signature ---- */

static char *sign_tensor(char *at, const rondel_tensor *tensor)
{
    rondel_member member = {(uint16_t)tensor->dtype, (uint16_t)tensor->ndim, 0};

    if (tensor->dtype == RONDEL_OPAQUE)
        member.element_bytes = (uint32_t)tensor->element_bytes;
    memcpy(at, &member, sizeof member);
    at += sizeof member;
    for (int i = 0; i < tensor->ndim; i++, at += sizeof(int64_t))
        memcpy(at, &tensor->shape[i], sizeof(int64_t));
    return at;
}

static rondel_status sign(rondel_call *call, const rondel_head *head,
                          const rondel_tensor *tensors)
{
    size_t bytes = sizeof *head + head->count * sizeof(rondel_member);
    char *at = call->room;

    for (size_t i = 0; i < head->count; i++)
        bytes += (size_t)tensor_at(tensors, i)->ndim * sizeof(int64_t);
    if (bytes > sizeof call->room)
        at = call->long_signature = malloc(bytes);
    if (!at)
        return rondel__no_memory("the list of tensors");

    call->signature = (rondel_bytes){at, bytes};
    memcpy(at, head, sizeof *head);
    at += sizeof *head;
    for (size_t i = 0; i < head->count; i++)
        at = sign_tensor(at, tensor_at(tensors, i));
    return RONDEL_OK;
}

static rondel_status prepare(rondel_call *call,
                             const rondel_arguments *arguments,
                             const rondel_caller *caller)
{
    const rondel_options *options = options_of(arguments);
    rondel_head head;
    rondel_status status = read_head(&head, arguments, options, caller->size);

    if (status == RONDEL_OK)
        status = add_tensors(call, arguments, caller->rank);
    if (status == RONDEL_OK)
        status = sign(call, &head, arguments->tensors);
    if (status == RONDEL_OK && options->memory == RONDEL_CUDA &&
        call->payload.count > 0)
        status = admit(&call->payload, caller->cuda, options->stream);
    if (status == RONDEL_OK)
        status =
            rondel__check_overlaps(call->payload.many, call->payload.count);
    return status;
}

void rondel__call_init(rondel_call *call, const rondel_arguments *arguments,
                       const rondel_caller *caller)
{
    const char *name = arguments->name ? arguments->name : "";
    size_t name_size = strnlen(name, RONDEL_MAX_NAME_BYTES + 1);
    rondel_status status;

    /* Peers with the same long name refuse under the same first bytes. */
    call->name =
        (rondel_bytes){name, rondel__min(name_size, RONDEL_MAX_NAME_BYTES)};
    call->payload.count = 0;
    call->payload.many = NULL;
    call->payload.ready = NULL;
    call->bytes = 0;
    call->long_signature = NULL;

    status = name_size > RONDEL_MAX_NAME_BYTES
                 ? invalid("the name is longer than the limit of %d bytes",
                           RONDEL_MAX_NAME_BYTES)
                 : prepare(call, arguments, caller);
    if (status != RONDEL_OK)
        rondel__call_refuse(call, caller, status);
}

void rondel__call_refuse(rondel_call *call, const rondel_caller *caller,
                         rondel_status status)
{
    rondel_head head = {.kind = RONDEL_REFUSAL, .status = status};
    size_t length = strnlen(rondel_last_error(), RONDEL_REFUSAL_TEXT_BYTES);

    memcpy(call->room, &head, sizeof head);
    memcpy(call->room + sizeof head, rondel_last_error(), length);
    call->signature = (rondel_bytes){call->room, sizeof head + length};
    call->bytes = 0;
    rondel__payload_destroy(&call->payload, caller->cuda);
}

void rondel__call_destroy(rondel_call *call)
{
    if (call->long_signature)
        free(call->long_signature);
}

void rondel__payload_destroy(rondel_payload *payload, void *cuda)
{
    if (payload->ready)
        rondel__cuda_dismiss(cuda, payload->ready);
    if (payload->many)
        free(payload->many);
    payload->count = 0;
    payload->many = NULL;
    payload->ready = NULL;
}

/* ---- Repeats ---- */

static bool same_bits(double a, double b)
{
    uint64_t bits[2];

    memcpy(&bits[0], &a, sizeof a);
    memcpy(&bits[1], &b, sizeof b);
    return bits[0] == bits[1];
}

static bool repeats_head(const rondel_head *head,
                         const rondel_arguments *arguments)
{
    const rondel_options *options = options_of(arguments);

    return head->kind == RONDEL_ALLREDUCE && head->count == 1 &&
           head->memory == RONDEL_HOST && head->op == arguments->op &&
           options->size == sizeof *options && options->memory == RONDEL_HOST &&
           options->compression == head->compression &&
           same_bits(options->prescale, head->prescale) &&
           same_bits(options->postscale, head->postscale);
}

/* The tensor's elements, or 0 if it differs. */
static uint64_t repeats_member(const rondel_member *member,
                               const rondel_tensor *tensor)
{
    const int64_t *shape = (const void *)(member + 1);
    uint64_t elements = 1;

    if (!tensor || tensor->size != sizeof *tensor ||
        tensor->dtype != member->dtype || tensor->ndim != member->ndim ||
        (tensor->ndim > 0 && !tensor->shape))
        return 0;
    for (int i = 0; i < tensor->ndim; i++)
        elements *= tensor->shape[i] == shape[i] ? (uint64_t)shape[i] : 0;
    return elements;
}

uint64_t rondel__call_repeats(const rondel_entry *known,
                              const rondel_arguments *arguments)
{
    const rondel_head *head = (const void *)known->signature;
    const rondel_tensor *tensor = arguments->tensors;
    uint64_t elements;

    if (arguments->collective != RONDEL_ALLREDUCE || arguments->count != 1 ||
        !repeats_head(head, arguments) ||
        strcmp(arguments->name ? arguments->name : "", known->key->text) != 0)
        return 0;
    elements = repeats_member((const void *)(head + 1), tensor);
    if (elements == 0 || !tensor->input || !tensor->output ||
        overlap_in_part(tensor->input, tensor->output,
                        elements * rondel__dtype_bytes(tensor->dtype)))
        return 0;
    return elements;
}
