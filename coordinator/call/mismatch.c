#include "coordinator/call/mismatch.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Which ranks ---- */

typedef struct rank_set {
    const rondel_variant *variant;
    const rondel_placement *placement;
} rank_set;

/* The set's next world rank, or -1. */
static int next_rank(const void *set, int after)
{
    const rondel_variant *variant = ((const rank_set *)set)->variant;
    const rondel_placement *placement = ((const rank_set *)set)->placement;
    int next = -1;

    for (int i = 0; i < RONDEL_VARIANT_RANGES; i++) {
        rondel_range range = variant->ranges[i];

        if (range.first < 0 || range.count > placement->size - range.first)
            continue;
        for (int at = range.first; at < range.first + range.count; at++) {
            int rank = placement->world_rank[placement->rank_at[at]];

            if (rank == after + 1)
                return rank;
            if (rank > after && (next < 0 || rank < next))
                next = rank;
        }
    }
    return next;
}

static void append_ranks(rondel_text *out, const rondel_variant *variant,
                         const rondel_placement *placement)
{
    rondel__append_ranks(out, next_rank, &(rank_set){variant, placement},
                         variant->ranks);
}

void rondel__explain_members(const rondel_placement *placement, char *room,
                             size_t size)
{
    rondel_variant all = {.ranks = placement->size,
                          .ranges = {{0, placement->size}}};
    rondel_text out = {0};

    append_ranks(&out, &all, placement);
    snprintf(room, size, "%.*s", (int)size - 1, out.bytes);
}

/* ---- What they passed ---- */

/* A signature's header, and one of its tensors. */
typedef struct view {
    rondel_header header;
    rondel_tensor_desc desc;
    int64_t shape[RONDEL_MAX_DIMS];
    rondel_bytes rest;
} view;

static bool next_desc(view *call)
{
    memset(call->shape, 0, sizeof call->shape);
    if (!rondel__bytes_read(&call->rest, &call->desc, sizeof call->desc))
        return false;
    call->desc.ndim = rondel__min(call->desc.ndim, RONDEL_MAX_DIMS);
    return rondel__bytes_read(&call->rest, call->shape,
                              call->desc.ndim * sizeof(int64_t));
}

static view view_of(rondel_bytes signature, uint64_t index)
{
    view call = {.rest = signature};

    rondel__bytes_read(&call.rest, &call.header, sizeof call.header);
    for (uint64_t i = 0; i <= index && next_desc(&call); i++)
        continue;
    return call;
}

static const char *header_difference(const rondel_header *a,
                                     const rondel_header *b)
{
    if (a->kind != b->kind && strcmp(rondel__traits(a->kind)->name,
                                     rondel__traits(b->kind)->name) == 0)
        return "whether to pass an allocator";
    if (a->kind != b->kind)
        return "the collective";
    if (a->op != b->op)
        return "the reduction";
    if (a->root != b->root)
        return "the root";
    if (a->memory != b->memory)
        return "the kind of memory";
    if (!a->order != !b->order)
        return "whether the call is ordered";
    if (a->order != b->order)
        return "whether a graph captures the call";
    if (a->compression != b->compression)
        return "the compression";
    if (a->count != b->count)
        return "the number of tensors";
    if (a->prescale != b->prescale)
        return "the prescale";
    return a->postscale != b->postscale ? "the postscale" : NULL;
}

static const char *desc_difference(const view *a, const view *b)
{
    if (a->desc.dtype != b->desc.dtype)
        return "the dtype";
    if (a->desc.element_bytes != b->desc.element_bytes)
        return "the element size";
    if (a->desc.ndim != b->desc.ndim ||
        memcmp(a->shape, b->shape, sizeof a->shape) != 0)
        return "the shape";
    return NULL;
}

/* Name the first thing that differs in a call, and set `index` to its tensor.
 */
static const char *call_difference(rondel_bytes first, rondel_bytes second,
                                   uint64_t *index)
{
    view a = view_of(first, 0);
    view b = view_of(second, 0);
    const char *what = header_difference(&a.header, &b.header);

    *index = 0;
    if (!what && strcmp(rondel__signature_name(first),
                        rondel__signature_name(second)) != 0)
        return "the name of the next ordered call";
    while (!what && !(what = desc_difference(&a, &b))) {
        if (*index + 1 >= a.header.count || !next_desc(&a) || !next_desc(&b))
            return a.header.windows != b.header.windows
                       ? "where in windows the tensors lie"
                       : NULL;
        ++*index;
    }
    return what;
}

/* A tensor of one of a signature's calls. */
typedef struct position {
    uint64_t call, tensor;
} position;

static const char *difference(rondel_bytes first, rondel_bytes second,
                              position *at)
{
    for (at->call = 0; first.size > 0 && second.size > 0; at->call++) {
        const char *what =
            call_difference(rondel__signature_take_call(&first),
                            rondel__signature_take_call(&second), &at->tensor);

        if (what)
            return what;
    }
    *at = (position){0};
    return first.size != second.size ? "the number of calls" : "the call";
}

/* It prints the fewest digits that read back as the same double. */
static void append_scale(rondel_text *out, const char *label, double scale)
{
    char digits[32];

    if (scale == 1.0)
        return;
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, scale);
        if (strtod(digits, NULL) == scale)
            break;
    }
    rondel__append(out, ", %s %s", label, digits);
}

static const char *or_unknown(const char *name)
{
    return name ? name : "unknown";
}

static void append_reduction(rondel_text *out, const rondel_header *header)
{
    rondel__append(out, "%s", or_unknown(rondel_op_name(header->op)));
    append_scale(out, "prescale", header->prescale);
    append_scale(out, "postscale", header->postscale);
    if (header->compression != RONDEL_COMPRESS_NONE)
        rondel__append(
            out, ", %s compression",
            header->compression == RONDEL_COMPRESS_FLOAT16 ? "float16"
            : header->compression == RONDEL_COMPRESS_INT8  ? "int8"
                                                           : "bfloat16");
}

static void append_collective(rondel_text *out, const rondel_header *header)
{
    const rondel_traits *traits = rondel__traits(header->kind);

    rondel__append(out, "%s", traits->name);
    if (!traits->reduces && !rondel__is_rooted(traits))
        return;
    rondel__append(out, "(");
    if (traits->reduces)
        append_reduction(out, header);
    if (rondel__is_rooted(traits))
        rondel__append(out, "%sroot %d", traits->reduces ? ", " : "",
                       header->root);
    rondel__append(out, ")");
}

static void append_tensor(rondel_text *out, const view *call)
{
    rondel__append(out, "%s", or_unknown(rondel_dtype_name(call->desc.dtype)));
    if (call->desc.dtype == RONDEL_OPAQUE)
        rondel__append(out, "(%" PRIu32 " bytes)", call->desc.element_bytes);
    rondel__append(out, "[");
    for (int i = 0; i < call->desc.ndim; i++) {
        if (i == 0 && call->shape[i] == RONDEL_ANY_ROWS)
            rondel__append(out, "*");
        else
            rondel__append(out, "%s%" PRId64, i ? ", " : "", call->shape[i]);
    }
    rondel__append(out, "]");
}

static void append_call(rondel_text *out, rondel_bytes signature,
                        uint64_t index, bool with_memory)
{
    view call = view_of(signature, index);

    append_collective(out, &call.header);
    if (call.header.kind == RONDEL_BARRIER || call.header.kind == RONDEL_JOIN)
        return;
    rondel__append(out, " of ");
    if (call.header.count != 1)
        rondel__append(out, "%" PRIu32 " tensors", call.header.count);
    if (index < call.header.count) {
        if (call.header.count != 1)
            rondel__append(out, ", where tensor %" PRIu64 " is ", index);
        append_tensor(out, &call);
    }
    if (rondel__is_ragged(rondel__traits(call.header.kind)))
        rondel__append(out, " with an allocator");
    if (with_memory)
        rondel__append(out, " in %s memory",
                       call.header.memory == RONDEL_CUDA ? "CUDA" : "host");
    if (call.header.windows)
        rondel__append(out, " at place %08" PRIx32 " in windows",
                       (uint32_t)call.header.windows);
    if (call.header.order)
        rondel__append(out, call.header.order == RONDEL_CAPTURED ? ", captured"
                                                                 : ", ordered");
    if (call.header.name_bytes > 0)
        rondel__append(out, ", named \"%s\"",
                       rondel__signature_name(signature));
}

static void append_signature(rondel_text *out, rondel_bytes signature,
                             position at, bool with_memory)
{
    rondel_bytes shown = signature;
    uint64_t calls = 0;

    for (; signature.size > 0; calls++) {
        rondel_bytes call = rondel__signature_take_call(&signature);

        if (calls == at.call)
            shown = call;
    }
    if (calls > 1)
        rondel__append(
            out, "a plan of %" PRIu64 " calls, where call %" PRIu64 " is ",
            calls, at.call < calls ? at.call : 0);
    append_call(out, shown, at.tensor, with_memory);
}

void rondel__explain_call(rondel_bytes signature, rondel_text *out)
{
    rondel_header header = rondel__signature_header(signature);

    if (header.kind == RONDEL_REFUSAL)
        rondel__append(out, "refused");
    else
        append_signature(out, signature, (position){0},
                         header.memory != RONDEL_HOST);
}

/* ---- The message ---- */

/* Returns RONDEL_OK if no rank refused. */
static rondel_status append_refusals(rondel_text *out,
                                     const rondel_mismatch *mismatch,
                                     const rondel_placement *placement)
{
    rondel_status status = RONDEL_OK;

    for (int i = 0; i < mismatch->side_count; i++) {
        rondel_bytes reason = mismatch->sides[i].signature;
        rondel_header header;

        rondel__bytes_read(&reason, &header, sizeof header);
        if (header.kind != RONDEL_REFUSAL)
            continue;
        if (status == RONDEL_OK)
            status = header.status < 0 ? header.status : RONDEL_ERR_PROTOCOL;
        else
            rondel__append(out, "; ");
        append_ranks(out, &mismatch->sides[i].variant, placement);
        rondel__append(out, " refused the call: %.*s", (int)reason.size,
                       (const char *)reason.data);
    }
    return status;
}

static void append_mismatch(rondel_text *out, const rondel_mismatch *mismatch,
                            const rondel_placement *placement)
{
    const struct rondel_side *sides = mismatch->sides;
    bool with_memory = false;
    position at;

    rondel__append(out, "ranks disagree on %s",
                   difference(sides[0].signature, sides[1].signature, &at));
    for (int i = 0; i < mismatch->side_count; i++)
        with_memory |= rondel__signature_header(sides[i].signature).memory;
    for (int i = 0; i < mismatch->side_count; i++) {
        if (i > 1)
            difference(sides[0].signature, sides[i].signature, &at);
        rondel__append(out, i ? "; " : ": ");
        append_ranks(out, &sides[i].variant, placement);
        rondel__append(out, " passed ");
        append_signature(out, sides[i].signature, at, with_memory);
    }
    if (mismatch->unlisted > 0)
        rondel__append(out, "; %d more not listed", mismatch->unlisted);
}

rondel_status rondel__explain_mismatch(const rondel_mismatch *mismatch,
                                       int absent,
                                       const rondel_placement *placement)
{
    rondel_text out = {0};
    rondel_status status = append_refusals(&out, mismatch, placement);
    int listed = mismatch->unlisted;

    if (status != RONDEL_OK)
        return rondel__fail(status, "%s", out.bytes);
    if (mismatch->side_count < 2)
        return rondel__fail(RONDEL_ERR_PROTOCOL,
                            "ranks agreed on a call that was not made here");
    append_mismatch(&out, mismatch, placement);
    /* A branch's report lists all its ranks, even those that had joined. */
    for (int i = 0; i < mismatch->side_count; i++)
        listed += mismatch->sides[i].variant.ranks;
    if (listed + absent > placement->size)
        rondel__append(&out, "; but %d of these had joined, and passed nothing",
                       listed + absent - placement->size);
    return rondel__fail(RONDEL_ERR_MISMATCH, "%s", out.bytes);
}

rondel_status rondel__explain(const rondel_entry *outcome, int absent,
                              const rondel_placement *placement)
{
    rondel_mismatch mismatch = {0};

    rondel__mismatch_add(&mismatch, rondel__entry_signature(outcome),
                         (rondel_range){0, placement->size});
    return rondel__explain_mismatch(&mismatch, absent, placement);
}
