#include "coordinator/call/signature.h"

#include "core/containers/buffer.h"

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

rondel_head rondel__signature_head(rondel_bytes signature)
{
    rondel_head head;

    rondel__bytes_read(&signature, &head, sizeof head);
    return head;
}

rondel_bytes rondel__refusal_write(rondel_refusal *room, rondel_status status)
{
    size_t length = strnlen(rondel_last_error(), sizeof room->text);

    room->head = (rondel_head){.kind = RONDEL_REFUSAL, .status = status};
    memcpy(room->text, rondel_last_error(), length);
    return (rondel_bytes){room, sizeof room->head + length};
}

static bool is_refusal(rondel_bytes signature)
{
    return rondel__signature_head(signature).kind == RONDEL_REFUSAL;
}

/* NULL if the dispute is full. A refusal names the cause, so the first one
 * always gets a place. */
static struct rondel_side *side_for(rondel_dispute *dispute,
                                    rondel_bytes signature)
{
    struct rondel_side *side;
    bool has_refusal = false;

    for (int i = 0; i < dispute->side_count; i++) {
        if (rondel__bytes_equal(dispute->sides[i].signature, signature))
            return &dispute->sides[i];
        has_refusal |= is_refusal(dispute->sides[i].signature);
    }
    if (dispute->side_count == RONDEL_DISPUTE_VARIANTS) {
        if (has_refusal || !is_refusal(signature))
            return NULL;
        dispute->unlisted +=
            dispute->sides[--dispute->side_count].variant.ranks;
    }
    side = &dispute->sides[dispute->side_count++];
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

static void add_variant(rondel_dispute *dispute, const rondel_variant *variant,
                        rondel_bytes signature)
{
    struct rondel_side *side = side_for(dispute, signature);

    if (!side) {
        dispute->unlisted += variant->ranks;
        return;
    }
    side->variant.ranks += variant->ranks;
    for (int i = 0; i < RONDEL_VARIANT_RANGES && variant->ranges[i].count; i++)
        add_range(&side->variant, variant->ranges[i]);
}

void rondel__dispute_add(rondel_dispute *dispute, rondel_bytes signature,
                         rondel_range voters)
{
    rondel_variant variant = {.ranks = voters.count, .ranges = {voters}};
    rondel_bytes rest = signature;
    rondel_head head;

    rondel__bytes_read(&rest, &head, sizeof head);
    if (head.kind != RONDEL_DISPUTE) {
        add_variant(dispute, &variant, signature);
        return;
    }
    dispute->unlisted += head.unlisted;
    while (rondel__bytes_read(&rest, &variant, sizeof variant) &&
           variant.signature_bytes <= rest.size) {
        add_variant(dispute, &variant,
                    (rondel_bytes){rest.data, variant.signature_bytes});
        rest.data = (const char *)rest.data + variant.signature_bytes;
        rest.size -= variant.signature_bytes;
    }
}

static bool variant_is_sound(const rondel_variant *variant, int ranks)
{
    bool sound = variant->ranks > 0 && variant->ranks <= ranks;

    for (int i = 0; sound && i < RONDEL_VARIANT_RANGES; i++) {
        rondel_range range = variant->ranges[i];

        sound = range.first >= 0 && range.count >= 0 &&
                range.count <= ranks - range.first;
    }
    return sound;
}

bool rondel__dispute_is_sound(rondel_bytes signature, int ranks)
{
    rondel_variant variant;
    rondel_head head;

    rondel__bytes_read(&signature, &head, sizeof head);
    if (head.unlisted < 0 || head.unlisted > ranks || head.count == 0 ||
        head.count > RONDEL_DISPUTE_VARIANTS)
        return false;
    for (uint64_t i = 0; i < head.count; i++) {
        if (!rondel__bytes_read(&signature, &variant, sizeof variant) ||
            !variant_is_sound(&variant, ranks) ||
            variant.signature_bytes > signature.size)
            return false;
        signature.data = (const char *)signature.data + variant.signature_bytes;
        signature.size -= variant.signature_bytes;
    }
    return signature.size == 0;
}

rondel_entry *rondel__dispute_intern(const rondel_dispute *dispute,
                                     rondel_registry *registry,
                                     rondel_bytes name)
{
    rondel_head head = {.kind = RONDEL_DISPUTE,
                        .unlisted = dispute->unlisted,
                        .count = (uint64_t)dispute->side_count};
    rondel_buffer out = {0};
    size_t bytes = sizeof head;
    rondel_entry *entry;

    for (int i = 0; i < dispute->side_count; i++)
        bytes += sizeof(rondel_variant) + dispute->sides[i].signature.size;
    if (!rondel__buffer_reserve(&out, bytes))
        return NULL;
    rondel__buffer_put(&out, &head, sizeof head);
    for (int i = 0; i < dispute->side_count; i++) {
        const struct rondel_side *side = &dispute->sides[i];

        rondel__buffer_put(&out, &side->variant, sizeof side->variant);
        rondel__buffer_put(&out, side->signature.data, side->signature.size);
    }
    entry = rondel__registry_intern(registry, name,
                                    (rondel_bytes){out.memory, bytes});
    rondel__buffer_destroy(&out);
    return entry;
}
