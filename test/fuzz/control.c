/* A rank's negotiator under any bytes from its neighbours, with a listener that
 * uses each decision as the engine would. */
#include "coordinator/call/item.h"
#include "coordinator/call/mismatch.h"
#include "core/util/util.h"
#include "test/fuzz/script.h"

#include <stdlib.h>

static struct {
    bool built_items, explained, refused, closed;
} reached;

/* A rank that has joined builds its items from the signature alone. */
static void build_items(const rondel_entry *entry, int ranks)
{
    const rondel_header *header = (const void *)entry->signature;
    const rondel_tensor_desc *desc = (const void *)(header + 1);
    const char *end = entry->signature + entry->size;

    REQUIRE(header->root >= 0 && header->root < ranks);
    for (uint64_t i = 0; i < header->count; i++) {
        rondel_item item;

        REQUIRE((const char *)(desc + 1) <= end);
        REQUIRE((const char *)rondel__desc_next(desc) <= end);
        rondel__item_init(&item, header, desc, 0);
        REQUIRE(item.span.count <= INT64_MAX);
        REQUIRE(rondel_op_name(item.arithmetic.op));
        REQUIRE(item.arithmetic.op != RONDEL_ADASUM ||
                (header->kind == RONDEL_ALLREDUCE &&
                 desc->dtype < RONDEL_INT8 &&
                 header->compression != RONDEL_COMPRESS_INT8));
        desc = rondel__desc_next(desc);
        reached.built_items = true;
    }
}

static rondel_status on_decided(void *context, rondel_entry *entry,
                                const rondel_arrival *last)
{
    const rondel_placement *placement = context;
    rondel_status status = rondel__explain(entry, last->absent, placement);

    REQUIRE(last->rank >= 0 && last->rank < placement->size);
    REQUIRE(last->absent >= 0 && last->absent < placement->size);
    REQUIRE(strlen(entry->key->text) == entry->key->size);
    REQUIRE(status < RONDEL_OK && *rondel_last_error());
    reached.explained |= status == RONDEL_ERR_MISMATCH;
    if ((uint8_t)*entry->signature < RONDEL_COLLECTIVES)
        build_items(entry, placement->size);
    return RONDEL_OK;
}

static void on_cut(void *context)
{
    (void)context;
}

static void on_ended(void *context, const rondel_notice *notice)
{
    (void)context;
    REQUIRE(notice->status < RONDEL_OK);
    REQUIRE(memchr(notice->text, '\0', sizeof notice->text));
    reached.refused |= notice->status == RONDEL_ERR_PROTOCOL;
}

/* The bytes get an allocation of their own, so that a sanitizer sees a read
 * past their end or after the call. */
static void deliver(rondel_negotiator *negotiator, int from, rondel_bytes piece)
{
    const rondel_tree *tree = negotiator->tree;
    void *copy = malloc(piece.size + !piece.size);

    REQUIRE(copy);
    piece.data = memcpy(copy, piece.data, piece.size);
    if (tree->replicated && from != ACTION_PARENT) {
        rondel__negotiator_feed(negotiator, from % tree->branch_count, piece);
        rondel__negotiator_read_all(negotiator);
    } else if (from == ACTION_PARENT && tree->parent >= 0) {
        REQUIRE(
            rondel__negotiator_receive(negotiator, RONDEL_FROM_PARENT, piece));
    } else if (from > 0 && from < tree->branch_count) {
        REQUIRE(rondel__negotiator_receive(negotiator, from, piece));
    }
    free(copy);
}

/* What the rank does itself. It finishes once, and only after the end. */
static void act_locally(test_rank *self, rondel_negotiator *negotiator,
                        const uint8_t action[2], bool *finished)
{
    static const rondel_notice shutdown_notice = {RONDEL_ERR_SHUTDOWN,
                                                  .text = "bye"};

    if (action[0] == ACTION_REPORT &&
        !rondel__negotiator_is_ending(negotiator)) {
        rondel_entry *entry = sample_call(self, action[1]);

        rondel__negotiator_report(negotiator, entry, 1);
        rondel__entry_unref(&self->registry, entry);
    } else if (action[0] == ACTION_CUT) {
        rondel__negotiator_cut(negotiator);
    } else if (action[0] == ACTION_LEAVE) {
        rondel__negotiator_leave(negotiator, &shutdown_notice);
    } else if (action[0] == ACTION_FINISH && !*finished &&
               negotiator->delivered != RONDEL_RUNNING) {
        rondel__negotiator_finish(negotiator);
        *finished = true;
    }
}

static void replay(test_rank *self, rondel_negotiator *negotiator,
                   rondel_bytes actions)
{
    bool finished = false;
    uint8_t action[2];

    while (rondel__bytes_read(&actions, action, sizeof action)) {
        uint8_t piece[UINT8_MAX];

        action[0] %= ACTION_COUNT;
        if (action[0] > ACTION_PARENT)
            act_locally(self, negotiator, action, &finished);
        else if (rondel__bytes_read(&actions, piece, action[1]))
            deliver(negotiator, action[0], (rondel_bytes){piece, action[1]});
    }
    reached.closed |= negotiator->closed;
}

/* In a replicated tree, calls that all ranks report in one order skip the
 * tally. Here every branch sends the same bytes, to reach that path. */
static void replay_on_all_branches(rondel_negotiator *negotiator,
                                   rondel_bytes actions)
{
    uint8_t action[2], piece[UINT8_MAX];

    while (rondel__bytes_read(&actions, action, sizeof action)) {
        if (action[0] > ACTION_PARENT ||
            !rondel__bytes_read(&actions, piece, action[1]) || action[0] > 0)
            continue;
        /* Feed a token at a time, since that path is tried only at the start of
         * each exchange. */
        for (size_t at = 0, bytes = action[1] % 8U; at < action[1];
             at += bytes, bytes = 8) {
            for (int i = 0; i < negotiator->tree->branch_count; i++)
                rondel__negotiator_feed(negotiator, i,
                                        (rondel_bytes){piece + at, bytes});
            rondel__negotiator_read_all(negotiator);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rondel_bytes input = {data, size};
    rondel_negotiator negotiator;
    test_rank self;
    job_shape shape;

    rondel__bytes_read(&input, &shape, sizeof shape);
    test_rank_open(&self, shape);
    REQUIRE(!rondel__negotiator_init(
        &negotiator, &self.tree, &self.registry, self.slots,
        (rondel_listener){.decided = on_decided,
                          .cut = on_cut,
                          .ended = on_ended,
                          .context = &self.placement}));
    if (shape.replicated % 8 == 0)
        replay_on_all_branches(&negotiator, input);
    else
        replay(&self, &negotiator, input);
    rondel__negotiator_destroy(&negotiator);
    test_rank_close(&self);
    return 0;
}

bool fuzz_reached_all(void)
{
    return reached.built_items && reached.explained && reached.refused &&
           reached.closed;
}
