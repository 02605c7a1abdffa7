#include "coordinator/call/call.h"

#include "core/util/dtype.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>
#include <string.h>

#define invalid(...) rondel__fail(RONDEL_ERR_INVALID, __VA_ARGS__)

/* ---- The signature ---- */

static char *write_tensor_desc(char *at, const rondel_tensor *tensor,
                               bool ragged)
{
    rondel_tensor_desc desc = {(uint16_t)tensor->dtype, (uint16_t)tensor->ndim,
                               0};

    if (tensor->dtype == RONDEL_OPAQUE)
        desc.element_bytes = (uint32_t)tensor->element_bytes;
    memcpy(at, &desc, sizeof desc);
    at += sizeof desc;
    for (int i = 0; i < tensor->ndim; i++, at += sizeof(int64_t)) {
        int64_t extent = ragged && i == 0 ? RONDEL_ANY_ROWS : tensor->shape[i];

        memcpy(at, &extent, sizeof extent);
    }
    return at;
}

static rondel_status write_signature(rondel_call *call,
                                     const rondel_header *header,
                                     const rondel_arguments *arguments)
{
    bool ragged = rondel__is_ragged(rondel__traits(header->kind));
    size_t bytes = sizeof *header + header->count * sizeof(rondel_tensor_desc) +
                   header->name_bytes;
    char *at = call->room.bytes;
    rondel_tensor room;

    for (size_t i = 0; i < header->count; i++)
        bytes += (size_t)rondel__arguments_tensor(arguments, i, &room)->ndim *
                 sizeof(int64_t);
    if (bytes > sizeof call->room)
        at = call->long_signature = malloc(bytes);
    if (!at)
        return rondel__no_memory("the list of tensors");

    call->signature = (rondel_bytes){at, bytes};
    memcpy(at, header, sizeof *header);
    at += sizeof *header;
    for (size_t i = 0; i < header->count; i++)
        at = write_tensor_desc(
            at, rondel__arguments_tensor(arguments, i, &room), ragged);
    memcpy(at, call->name.data, header->name_bytes);
    return RONDEL_OK;
}

/* ---- Overlaps ---- */

static int by_start(const void *left, const void *right)
{
    const rondel_use *a = left;
    const rondel_use *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

static void sort(rondel_use *uses, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (uses[i].start < uses[i - 1].start) {
            qsort(uses, count, sizeof *uses, by_start);
            return;
        }
    }
}

/* Fail if an output overlaps anything else. It sorts the list, which must hold
 * no empty range. */
static rondel_status check_overlaps(rondel_use *uses, size_t count)
{
    uintptr_t used_until = 0;
    uintptr_t written_until = 0;

    sort(uses, count);
    for (const rondel_use *at = uses; at < uses + count; at++) {
        if (at->start < (at->written ? used_until : written_until))
            return invalid(
                "an output overlaps another tensor of the list, at %p",
                (void *)at->start);
        used_until = rondel__max(used_until, at->end);
        if (at->written)
            written_until = at->end;
    }
    return RONDEL_OK;
}

/* ---- Addresses ---- */

/* How a call reads and writes its tensors on this rank. */
typedef struct tensor_access {
    const rondel_traits *traits;
    int rank, size;
    bool reads, writes;
    rondel_use *uses; /* NULL unless the call has several tensors */
    size_t use_count;
    rondel_extent *extents; /* NULL unless they are on a GPU */
    size_t extent_count;
} tensor_access;

static tensor_access access_of(const rondel_header *header, rondel_role role,
                               const rondel_caller *caller)
{
    const rondel_traits *traits = rondel__traits(header->kind);
    bool is_root = caller->rank == header->root;

    return (tensor_access){
        .traits = traits,
        .rank = caller->rank,
        .size = caller->size,
        .reads = role != RONDEL_ROLE_RECEIVE && (is_root || !traits->from_root),
        .writes = role != RONDEL_ROLE_SEND && (is_root || !traits->to_root)};
}

static rondel_use use_of(const rondel_item *item, const void *address,
                         uint64_t rows, bool written)
{
    uint64_t bytes =
        rows * item->row_count * rondel__dtype_bytes(item->arithmetic.dtype);

    return (rondel_use){(uintptr_t)address, (uintptr_t)address + bytes,
                        written};
}

static uint64_t output_rows(const tensor_access *access,
                            const rondel_item *item)
{
    if (access->traits->divides == access->traits->stacks)
        return item->rows;
    return access->traits->stacks
               ? item->rows * (uint64_t)access->size
               : rondel__share_rows(item->rows, access->rank, access->size);
}

static bool is_in_place(const tensor_access *access, const rondel_item *item)
{
    const rondel_span *span = &item->span;
    uint64_t before =
        rondel__share_start(item->rows, access->rank, access->size);

    if (access->traits->divides)
        return !access->traits->stacks &&
               use_of(item, span->input, before, false).end ==
                   (uintptr_t)span->output;
    before = access->traits->stacks ? item->rows * (uint64_t)access->rank : 0;
    return use_of(item, span->output, before, false).end ==
           (uintptr_t)span->input;
}

static rondel_status partial_overlap(const rondel_traits *traits)
{
    if (traits->divides && traits->stacks)
        return invalid("the input and output overlap, but %s cannot work in "
                       "place",
                       traits->name);
    if (traits->divides || traits->stacks)
        return invalid("the input and output overlap without one being this "
                       "rank's rows of the other");
    return invalid("the input and output overlap without being the same");
}

static void note_use(tensor_access *access, const rondel_item *item,
                     rondel_use use)
{
    if (access->uses && use.start < use.end)
        access->uses[access->use_count++] = use;
    if (access->extents && use.start < use.end)
        access->extents[access->extent_count++] = (rondel_extent){
            (const void *)use.start, use.end - use.start,
            rondel__dtype_bytes(item->arithmetic.dtype), use.written};
}

static rondel_status set_addresses(tensor_access *access, rondel_item *item,
                                   const rondel_tensor *tensor)
{
    bool has_output = access->writes && !rondel__is_ragged(access->traits);
    rondel_use in =
        use_of(item, tensor->input, access->reads ? item->rows : 0, false);
    rondel_use out = use_of(item, tensor->output,
                            has_output ? output_rows(access, item) : 0, true);

    item->span.input = access->reads ? tensor->input : NULL;
    item->span.output = has_output ? tensor->output : NULL;
    if (!tensor->output && out.end > 0)
        return invalid("the output is NULL");
    if (!tensor->input && in.end > 0)
        return invalid("the input is NULL");
    if (rondel__uses_overlap(in, out)) {
        if (!is_in_place(access, item))
            return partial_overlap(access->traits);
        out.start = rondel__min(out.start, in.start);
        out.end = rondel__max(out.end, in.end);
    } else {
        note_use(access, item, in);
    }
    note_use(access, item, out);
    return RONDEL_OK;
}

/* ---- The payload ---- */

static const int64_t *copy_splits(rondel_payload *payload,
                                  const rondel_arguments *arguments,
                                  size_t index, size_t ranks)
{
    int64_t *copies = (void *)(payload->many + arguments->count);

    return memcpy(copies + index * ranks, arguments->splits + index * ranks,
                  ranks * sizeof *copies);
}

static rondel_status add_items(rondel_call *call,
                               const rondel_arguments *arguments,
                               tensor_access *access)
{
    const rondel_header *header = call->signature.data;
    const rondel_tensor_desc *desc = (const void *)(header + 1);
    rondel_payload *payload = &call->payload;
    rondel_tensor room;

    for (size_t i = 0; i < header->count; i++, desc = rondel__desc_next(desc)) {
        const rondel_tensor *tensor =
            rondel__arguments_tensor(arguments, i, &room);
        rondel_item *item = &rondel__payload_items(payload)[payload->count];
        uint64_t rows = tensor->ndim > 0 ? (uint64_t)tensor->shape[0] : 1;

        if (!rondel__item_init(item, header, desc, rows))
            continue;
        if (set_addresses(access, item, tensor) != RONDEL_OK)
            return rondel__arguments_name_tensor(arguments, i,
                                                 RONDEL_ERR_INVALID);
        if (arguments->splits)
            item->sent =
                copy_splits(payload, arguments, i, (size_t)access->size);
        item->index = (uint32_t)i;
        payload->count++;
        call->bytes +=
            item->span.count * rondel__dtype_bytes(item->arithmetic.dtype);
    }
    return RONDEL_OK;
}

/* The norm is checked like one more output. */
static void add_norm(rondel_payload *payload, rondel_norm *norm,
                     tensor_access *access)
{
    access->uses[access->use_count++] =
        (rondel_use){(uintptr_t)norm, (uintptr_t)(norm + 1), true};
    access->extents[access->extent_count++] =
        (rondel_extent){norm, sizeof *norm, sizeof(int64_t), true};
    for (size_t i = 0; i < payload->count; i++)
        rondel__payload_items(payload)[i].span.norm = norm;
}

static rondel_status allocate_lists(tensor_access *access, size_t count,
                                    rondel_memory memory)
{
    if (count > 1 && !(access->uses = malloc(2 * count * sizeof *access->uses)))
        return rondel__no_memory("the list of tensors");
    if (count > 0 && memory == RONDEL_CUDA &&
        !(access->extents = malloc(2 * count * sizeof *access->extents)))
        return rondel__no_memory("the list of tensors");
    return RONDEL_OK;
}

/* The device's state completes the header, which is the call's own memory. */
static rondel_status use_device(rondel_call *call, const tensor_access *access,
                                rondel_cuda *cuda)
{
    rondel_header *header = (void *)(call->long_signature ? call->long_signature
                                                          : call->room.bytes);
    bool capturing = false;
    rondel_status status = rondel__cuda_record_ready(
        cuda, access->extents, access->extent_count, call->payload.stream,
        header->order ? &capturing : NULL, &call->payload.ready);

    /* NCCL needs windows on all ranks or on none. In a call that is not
     * symmetric, the ranks have different tensors, so only that is compared. */
    if (!rondel__is_ragged(access->traits) &&
        call->local.role == RONDEL_ROLE_COLLECTIVE)
        header->windows = rondel__cuda_hash_windows(cuda, access->extents,
                                                    access->extent_count);
    if (!rondel__is_symmetric(access->traits))
        header->windows = header->windows != 0;
    if (capturing)
        header->order = RONDEL_CAPTURED;
    return status;
}

static rondel_status build_payload(rondel_call *call,
                                   const rondel_arguments *arguments,
                                   const rondel_caller *caller)
{
    rondel_options room;
    const rondel_options *options = rondel__arguments_options(arguments, &room);
    tensor_access access =
        access_of(call->signature.data, call->local.role, caller);
    size_t count = arguments->count;
    size_t splits = arguments->splits ? count * (size_t)caller->size : 0;
    rondel_status status =
        rondel__payload_init(&call->payload, count, splits * sizeof(int64_t));

    call->payload.allocator = access.writes ? options->allocator : NULL;
    call->payload.allocator_arg = options->allocator_arg;
    call->payload.stream = options->stream;
    call->payload.outputs_ready = options->flags & RONDEL_OUTPUTS_READY;
    call->payload.exits_on_late_error =
        options->flags & RONDEL_EXIT_ON_LATE_ERROR;
    if (status == RONDEL_OK)
        status = allocate_lists(&access, count + (options->norm != NULL),
                                options->memory);
    if (status == RONDEL_OK)
        status = add_items(call, arguments, &access);
    if (status == RONDEL_OK && options->norm && call->payload.count > 0)
        add_norm(&call->payload, options->norm, &access);
    if (status == RONDEL_OK && access.extents && call->payload.count > 0)
        status = use_device(call, &access, caller->cuda);
    if (status == RONDEL_OK && access.uses)
        status = check_overlaps(access.uses, access.use_count);
    free(access.extents);
    free(access.uses);
    return status;
}

rondel_status rondel__payload_init(rondel_payload *payload, size_t items,
                                   size_t spare_bytes)
{
    payload->count = 0;
    payload->many = payload->ready = NULL;
    payload->allocator = NULL;
    if (items <= 1 && spare_bytes == 0)
        return RONDEL_OK;
    payload->many = malloc(items * sizeof *payload->many + spare_bytes);
    return payload->many ? RONDEL_OK : rondel__no_memory("the list of tensors");
}

void rondel__payload_destroy(rondel_payload *payload, rondel_cuda *cuda)
{
    if (payload->ready)
        rondel__cuda_release_ready(cuda, payload->ready);
    if (payload->many)
        free(payload->many);
    rondel__payload_init(payload, 0, 0);
}

/* ---- The call ---- */

void rondel__call_init(rondel_call *call, const rondel_arguments *arguments,
                       const rondel_caller *caller)
{
    const char *name = arguments->name ? arguments->name : "";
    size_t name_size = strnlen(name, RONDEL_MAX_NAME_BYTES + 1);
    rondel_header header;
    rondel_status status;

    /* A name that is too long is cut, so peers that passed the same name refuse
     * under the same key. */
    call->name =
        (rondel_bytes){name, rondel__min(name_size, RONDEL_MAX_NAME_BYTES)};
    if (rondel__arguments_are_ordered(arguments))
        call->name.size = 0;
    rondel__payload_init(&call->payload, 0, 0);
    call->local = arguments->local;
    call->bytes = 0;
    call->launches_early = false;
    call->long_signature = NULL;

    status = name_size > RONDEL_MAX_NAME_BYTES
                 ? invalid("the name is longer than the limit of %d bytes",
                           RONDEL_MAX_NAME_BYTES)
                 : rondel__arguments_check(arguments, caller->size, &header);
    if (status == RONDEL_OK && header.order && name_size > 0)
        header.name_bytes = (uint16_t)(name_size + 1);
    if (status == RONDEL_OK)
        status = write_signature(call, &header, arguments);
    if (status == RONDEL_OK)
        status = build_payload(call, arguments, caller);
    if (status != RONDEL_OK)
        rondel__call_refuse(call, caller, status);
}

void rondel__call_refuse(rondel_call *call, const rondel_caller *caller,
                         rondel_status status)
{
    call->signature = rondel__refusal_write(&call->room.refusal, status);
    call->local.rank_out = NULL;
    call->launches_early = false;
    call->bytes = 0;
    rondel__payload_destroy(&call->payload, caller->cuda);
}

void rondel__call_destroy(rondel_call *call)
{
    if (call->long_signature)
        free(call->long_signature);
}
