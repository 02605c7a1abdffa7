/* Checks the addresses of a call's tensors, and turns them into items. */
#include "coordinator/call/call.h"

#include "core/util/dtype.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>
#include <string.h>

#define invalid(...) rondel__fail(RONDEL_ERR_INVALID, __VA_ARGS__)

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
    rondel_cuda *cuda;
    bool reads, writes;
    rondel_use *uses; /* NULL unless the call has several tensors */
    size_t use_count;
    rondel_extent *extents; /* NULL unless they are on a GPU */
    size_t extent_count;
} tensor_access;

static void begin_call(tensor_access *access, const rondel_header *header,
                       rondel_role role)
{
    const rondel_traits *traits = rondel__traits(header->kind);
    bool is_root = access->rank == header->root;

    access->traits = traits;
    access->reads =
        role != RONDEL_ROLE_RECEIVE && (is_root || !traits->from_root);
    access->writes = role != RONDEL_ROLE_SEND && (is_root || !traits->to_root);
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

static rondel_status set_residual(tensor_access *access, rondel_item *item,
                                  void *residual)
{
    rondel_span *span = &item->span;
    rondel_use use = use_of(item, residual, item->rows, true);

    if (rondel__uses_overlap(use,
                             use_of(item, span->input, item->rows, false)) ||
        rondel__uses_overlap(use, use_of(item, span->output, item->rows, true)))
        return invalid("the residual overlaps the input or the output");
    span->residual = residual;
    note_use(access, item, use);
    return RONDEL_OK;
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
    return item->arithmetic.int8 && tensor->residual
               ? set_residual(access, item, tensor->residual)
               : RONDEL_OK;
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

static rondel_status add_items(rondel_call *call, const rondel_header *header,
                               const rondel_arguments *arguments,
                               tensor_access *access)
{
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
        item->header_offset = (uint32_t)((const char *)header -
                                         (const char *)call->signature.data);
        payload->count++;
        call->bytes +=
            item->span.count * rondel__dtype_bytes(item->arithmetic.dtype);
    }
    return RONDEL_OK;
}

/* The norm is checked like one more output. The calls of a plan may share it.
 */
static void add_norm(rondel_payload *payload, size_t first_item,
                     rondel_norm *norm, tensor_access *access)
{
    rondel_item *items = rondel__payload_items(payload);
    bool is_shared = false;

    for (size_t i = 0; i < first_item && !is_shared; i++)
        is_shared = items[i].span.norm == norm;
    for (size_t i = first_item; i < payload->count; i++)
        items[i].span.norm = norm;
    if (is_shared)
        return;
    access->uses[access->use_count++] =
        (rondel_use){(uintptr_t)norm, (uintptr_t)(norm + 1), true};
    access->extents[access->extent_count++] =
        (rondel_extent){norm, sizeof *norm, sizeof(int64_t), true};
}

static rondel_status allocate_lists(tensor_access *access, size_t count,
                                    rondel_memory memory)
{
    size_t uses = 3 * count; /* inputs, outputs and residuals */

    if (count > 1 && !(access->uses = malloc(uses * sizeof *access->uses)))
        return rondel__no_memory("the list of tensors");
    if (count > 0 && memory == RONDEL_CUDA &&
        !(access->extents = malloc(uses * sizeof *access->extents)))
        return rondel__no_memory("the list of tensors");
    return RONDEL_OK;
}

/* NCCL needs windows on all ranks or on none. In a call that is not symmetric,
 * the ranks have different tensors, so only that is compared. */
static uint64_t hash_windows(const tensor_access *access, size_t first_extent)
{
    uint64_t hash =
        rondel__cuda_hash_windows(access->cuda, access->extents + first_extent,
                                  access->extent_count - first_extent);

    return rondel__is_symmetric(access->traits) ? hash : hash != 0;
}

static rondel_status record_ready(rondel_call *call,
                                  const tensor_access *access)
{
    rondel_header *header = (void *)(uintptr_t)call->signature.data;
    bool capturing = false;
    rondel_status status = rondel__cuda_record_ready(
        access->cuda, access->extents, access->extent_count,
        call->payload.stream, header->order ? &capturing : NULL,
        &call->payload.ready);

    if (capturing)
        header->order = RONDEL_CAPTURED;
    return status;
}

static rondel_status add_call(rondel_call *call, rondel_header *header,
                              const rondel_arguments *arguments,
                              tensor_access *access)
{
    rondel_options room;
    const rondel_options *options = rondel__arguments_options(arguments, &room);
    rondel_payload *payload = &call->payload;
    size_t first_item = payload->count;
    size_t first_extent = access->extent_count;
    rondel_status status;

    begin_call(access, header, call->local.role);
    payload->allocator = access->writes ? options->allocator : NULL;
    payload->allocator_arg = options->allocator_arg;
    payload->stream = options->stream;
    payload->outputs_ready = options->flags & RONDEL_OUTPUTS_READY;
    payload->exits_on_late_error |= options->flags & RONDEL_EXIT_ON_LATE_ERROR;
    status = add_items(call, header, arguments, access);
    if (status == RONDEL_OK && options->norm && payload->count > first_item)
        add_norm(payload, first_item, options->norm, access);
    if (access->extents && !rondel__is_ragged(access->traits) &&
        call->local.role == RONDEL_ROLE_COLLECTIVE)
        header->windows = hash_windows(access, first_extent);
    return status;
}

static rondel_status add_calls(rondel_call *call, const rondel_arguments *calls,
                               size_t call_count, tensor_access *access)
{
    rondel_bytes rest = call->signature;

    for (size_t i = 0; i < call_count; i++) {
        void *header =
            (void *)(uintptr_t)rondel__signature_take_call(&rest).data;
        rondel_status status = add_call(call, header, &calls[i], access);

        if (status != RONDEL_OK)
            return rondel__name_call(call_count, i, status);
    }
    return RONDEL_OK;
}

static rondel_status allocate(rondel_call *call, const rondel_arguments *calls,
                              size_t call_count, tensor_access *access)
{
    const rondel_header *header = call->signature.data;
    size_t splits = calls->splits ? calls->count * (size_t)access->size : 0;
    size_t tensors = 0;
    size_t norms = 0;
    rondel_status status;
    rondel_options room;

    for (size_t i = 0; i < call_count; i++) {
        tensors += calls[i].count;
        norms += rondel__arguments_options(&calls[i], &room)->norm != NULL;
    }
    status =
        rondel__payload_init(&call->payload, tensors, splits * sizeof(int64_t));
    if (status != RONDEL_OK)
        return status;
    return allocate_lists(access, tensors + norms, header->memory);
}

rondel_status rondel__call_build_payload(rondel_call *call,
                                         const rondel_arguments *calls,
                                         size_t call_count,
                                         const rondel_caller *caller)
{
    tensor_access access = {
        .rank = caller->rank, .size = caller->size, .cuda = caller->cuda};
    rondel_status status = allocate(call, calls, call_count, &access);

    if (status == RONDEL_OK)
        status = add_calls(call, calls, call_count, &access);
    if (status == RONDEL_OK && access.extents && call->payload.count > 0)
        status = record_ready(call, &access);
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
    payload->exits_on_late_error = false;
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

rondel_status rondel__payload_copy(rondel_payload *copy,
                                   const rondel_payload *payload)
{
    rondel_status status = rondel__payload_init(copy, payload->count, 0);

    if (status != RONDEL_OK)
        return status;
    copy->count = payload->count;
    memcpy(rondel__payload_items(copy),
           payload->many ? payload->many : &payload->one,
           payload->count * sizeof payload->one);
    return RONDEL_OK;
}

rondel_status rondel__payload_init_absent(rondel_payload *payload,
                                          rondel_bytes signature)
{
    size_t tensors = 0;
    rondel_status status;

    for (rondel_bytes rest = signature; rest.size > 0;)
        tensors +=
            rondel__signature_header(rondel__signature_take_call(&rest)).count;
    status = rondel__payload_init(payload, tensors, 0);
    for (rondel_bytes rest = signature; status == RONDEL_OK && rest.size > 0;) {
        uint32_t offset = (uint32_t)(signature.size - rest.size);
        const rondel_header *header = rondel__signature_take_call(&rest).data;
        const rondel_tensor_desc *desc = (const void *)(header + 1);

        for (size_t i = 0; i < header->count;
             i++, desc = rondel__desc_next(desc)) {
            rondel_item *item = &rondel__payload_items(payload)[payload->count];

            payload->count += rondel__item_init(item, header, desc, 0);
            item->header_offset = offset;
        }
    }
    return status;
}
