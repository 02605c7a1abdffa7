#include "ops/shares.h"

#include "core/util/util.h"

static uint64_t blocks_of(const rondel_span *span)
{
    return rondel__divide_up(span->count, RONDEL_INT8_BLOCK);
}

uint64_t rondel__longest_shares(const rondel_batch *batch, int owners)
{
    uint64_t blocks = 0;

    for (size_t i = 0; i < batch->span_count; i++)
        blocks += rondel__share_rows(blocks_of(&batch->spans[i]), 0, owners);
    return blocks;
}

static rondel_span part_of(rondel_span span, uint64_t first_block,
                           uint64_t blocks)
{
    uint64_t start = first_block * RONDEL_INT8_BLOCK;
    size_t bytes = start * sizeof(float);

    span.input = span.input ? (const char *)span.input + bytes : NULL;
    span.output = span.output ? (char *)span.output + bytes : NULL;
    span.residual = span.residual ? (char *)span.residual + bytes : NULL;
    span.count = rondel__min(span.count - start, blocks * RONDEL_INT8_BLOCK);
    return span;
}

bool rondel__shares_next(rondel_share_cursor *cursor, size_t *blocks,
                         rondel_span *piece)
{
    for (; *blocks > 0 && cursor->span < cursor->end;
         cursor->span++, cursor->block = 0) {
        uint64_t all = blocks_of(cursor->span);
        uint64_t share = rondel__share_rows(all, cursor->owner, cursor->owners);
        uint64_t start =
            rondel__share_start(all, cursor->owner, cursor->owners);
        size_t taken = rondel__min(share - cursor->block, *blocks);

        if (taken == 0)
            continue;
        *piece = part_of(*cursor->span, start + cursor->block, taken);
        cursor->block += taken;
        *blocks -= taken;
        return true;
    }
    return false;
}
