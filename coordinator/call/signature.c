#include "coordinator/call/signature.h"

#include "core/containers/buffer.h"
#include "core/util/util.h"

bool rondel__bytes_read(rondel_bytes *from, void *out, size_t size)
{
    if (from->size < size) {
        memset(out, 0, size);
        from->size = 0;
        return false;
    }
    memcpy(out, from->data, size);
    *from = (rondel_bytes){(const char *)from->data + size, from->size - size};
    return true;
}

rondel_header rondel__signature_header(rondel_bytes signature)
{
    rondel_header header;

    rondel__bytes_read(&signature, &header, sizeof header);
    return header;
}

static void skip(rondel_bytes *from, size_t size)
{
    size = rondel__min(size, from->size);
    *from = (rondel_bytes){(const char *)from->data + size, from->size - size};
}

rondel_bytes rondel__signature_take_call(rondel_bytes *rest)
{
    rondel_bytes call = *rest;
    rondel_tensor_desc desc;
    rondel_header header;

    rondel__bytes_read(rest, &header, sizeof header);
    if (!header.continues)
        skip(rest, rest->size);
    while (header.count-- > 0 && rondel__bytes_read(rest, &desc, sizeof desc))
        skip(rest, desc.ndim * sizeof(int64_t));
    call.size -= rest->size;
    return call;
}

const char *rondel__signature_name(rondel_bytes signature)
{
    const char *end = (const char *)signature.data + signature.size;
    size_t bytes = rondel__signature_header(signature).name_bytes;

    return bytes > 0 && bytes <= signature.size && !end[-1] ? end - bytes : "";
}

rondel_bytes rondel__refusal_write(rondel_refusal *room, rondel_status status)
{
    size_t length = strnlen(rondel_last_error(), sizeof room->text);

    room->header = (rondel_header){.kind = RONDEL_REFUSAL, .status = status};
    memcpy(room->text, rondel_last_error(), length);
    return (rondel_bytes){room, sizeof room->header + length};
}

static bool is_refusal(rondel_bytes signature)
{
    return rondel__signature_header(signature).kind == RONDEL_REFUSAL;
}

/* Returns NULL if the mismatch has no room left. A refusal names the cause, so
 * the first refusal always gets a place. */
static struct rondel_side *side_for(rondel_mismatch *mismatch,
                                    rondel_bytes signature)
{
    struct rondel_side *side;
    bool has_refusal = false;

    for (int i = 0; i < mismatch->side_count; i++) {
        if (rondel__bytes_equal(mismatch->sides[i].signature, signature))
            return &mismatch->sides[i];
        has_refusal |= is_refusal(mismatch->sides[i].signature);
    }
    if (mismatch->side_count == RONDEL_MISMATCH_VARIANTS) {
        if (has_refusal || !is_refusal(signature))
            return NULL;
        mismatch->unlisted +=
            mismatch->sides[--mismatch->side_count].variant.ranks;
    }
    side = &mismatch->sides[mismatch->side_count++];
    *side = (struct rondel_side){.variant.signature_bytes =
                                     (uint32_t)signature.size,
                                 .signature = signature};
    return side;
}

static void add_range(rondel_variant *variant, rondel_range range)
{
    for (int i = 0; i < RONDEL_VARIANT_RANGES; i++) {
        rondel_range *known = &variant->ranges[i];

        if (known->count == 0)
            known->first = range.first;
        if ((int64_t)known->first + known->count == range.first) {
            known->count += range.count;
            return;
        }
    }
}

static void add_variant(rondel_mismatch *mismatch,
                        const rondel_variant *variant, rondel_bytes signature)
{
    struct rondel_side *side = side_for(mismatch, signature);

    if (!side) {
        mismatch->unlisted += variant->ranks;
        return;
    }
    side->variant.ranks += variant->ranks;
    for (int i = 0; i < RONDEL_VARIANT_RANGES && variant->ranges[i].count; i++)
        add_range(&side->variant, variant->ranges[i]);
}

void rondel__mismatch_add(rondel_mismatch *mismatch, rondel_bytes signature,
                          rondel_range positions)
{
    rondel_variant variant = {.ranks = positions.count, .ranges = {positions}};
    rondel_bytes rest = signature;
    rondel_header header;

    rondel__bytes_read(&rest, &header, sizeof header);
    if (header.kind != RONDEL_MISMATCH) {
        add_variant(mismatch, &variant, signature);
        return;
    }
    mismatch->unlisted += header.unlisted;
    while (rondel__bytes_read(&rest, &variant, sizeof variant) &&
           variant.signature_bytes <= rest.size) {
        add_variant(mismatch, &variant,
                    (rondel_bytes){rest.data, variant.signature_bytes});
        skip(&rest, variant.signature_bytes);
    }
}

bool rondel__signature_has_ordered(rondel_bytes signature)
{
    rondel_mismatch mismatch = {0};
    bool ordered = false;

    rondel__mismatch_add(&mismatch, signature, (rondel_range){0, 1});
    for (int i = 0; i < mismatch.side_count; i++)
        ordered |= rondel__signature_header(mismatch.sides[i].signature).order;
    return ordered;
}

static bool variant_is_valid(const rondel_variant *variant, int ranks)
{
    bool valid = variant->ranks > 0 && variant->ranks <= ranks;

    for (int i = 0; valid && i < RONDEL_VARIANT_RANGES; i++) {
        rondel_range range = variant->ranges[i];

        valid = range.first >= 0 && range.count >= 0 &&
                range.count <= ranks - range.first;
    }
    return valid;
}

bool rondel__mismatch_is_valid(rondel_bytes signature, int ranks)
{
    rondel_variant variant;
    rondel_header header;

    rondel__bytes_read(&signature, &header, sizeof header);
    if (header.unlisted < 0 || header.unlisted > ranks || header.count == 0 ||
        header.count > RONDEL_MISMATCH_VARIANTS)
        return false;
    for (uint64_t i = 0; i < header.count; i++) {
        if (!rondel__bytes_read(&signature, &variant, sizeof variant) ||
            !variant_is_valid(&variant, ranks) ||
            variant.signature_bytes > signature.size)
            return false;
        skip(&signature, variant.signature_bytes);
    }
    return signature.size == 0;
}

rondel_entry *rondel__mismatch_intern(const rondel_mismatch *mismatch,
                                      rondel_registry *registry,
                                      rondel_bytes name)
{
    rondel_header header = {.kind = RONDEL_MISMATCH,
                            .unlisted = mismatch->unlisted,
                            .count = (uint32_t)mismatch->side_count};
    rondel_buffer out = {0};
    size_t bytes = sizeof header;
    rondel_entry *entry;

    for (int i = 0; i < mismatch->side_count; i++)
        bytes += sizeof(rondel_variant) + mismatch->sides[i].signature.size;
    if (!rondel__buffer_reserve(&out, bytes))
        return NULL;
    rondel__buffer_put(&out, &header, sizeof header);
    for (int i = 0; i < mismatch->side_count; i++) {
        const struct rondel_side *side = &mismatch->sides[i];

        rondel__buffer_put(&out, &side->variant, sizeof side->variant);
        rondel__buffer_put(&out, side->signature.data, side->signature.size);
    }
    entry = rondel__registry_intern(registry, name,
                                    (rondel_bytes){out.memory, bytes});
    rondel__buffer_destroy(&out);
    return entry;
}
