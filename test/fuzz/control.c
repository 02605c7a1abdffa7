/* A rank's negotiator under any bytes from its neighbours, with a listener that
 * uses each decision as the engine would. */
#include "coordinator/call/item.h"
#include "coordinator/call/mismatch.h"
#include "core/util/util.h"
#include "test/fuzz/script.h"

#include <stdlib.h>

static struct {
    bool stood_in, explained, refused, closed;
} reached;

/* A joined rank has only the signature to go by. */
static void stand_in(const rondel_entry *entry, int ranks)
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
        desc = rondel__desc_next(desc);
        reached.stood_in = true;
    }
}

static rondel_status on_decided(void *context, rondel_entry *entry,
                                const rondel_arrival *last)
{
    const rondel_placement *placement = context;
    rondel_status verdict = rondel__explain(entry, last->absent, placement);

    REQUIRE(last->rank >= 0 && last->rank < placement->size);
    REQUIRE(last->absent >= 0 && last->absent < placement->size);
    REQUIRE(strlen(entry->key->text) == entry->key->size);
    REQUIRE(verdict < RONDEL_OK && *rondel_last_error());
    reached.explained |= verdict == RONDEL_ERR_MISMATCH;
    if ((uint8_t)*entry->signature < RONDEL_COLLECTIVES)
        stand_in(entry, placement->size);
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

/* In a block of its own, so that a sanitizer sees a read past it, or later. */
static void deliver(rondel_negotiator *negotiator, int from, rondel_bytes piece)
{
    const rondel_tree *tree = negotiator->tree;
    void *copy = malloc(piece.size + !piece.size);

    REQUIRE(copy);
    piece.data = memcpy(copy, piece.data, piece.size);
    if (tree->replicated && from != ACT_PARENT) {
        rondel__negotiator_feed(negotiator, from % tree->branch_count, piece);
        rondel__negotiator_read_all(negotiator);
    } else if (from == ACT_PARENT && tree->parent >= 0) {
        REQUIRE(
            rondel__negotiator_receive(negotiator, RONDEL_FROM_PARENT, piece));
    } else if (from > 0 && from < tree->branch_count) {
        REQUIRE(rondel__negotiator_receive(negotiator, from, piece));
    }
    free(copy);
}

/* What the rank does itself. It finishes once, and only after the end. */
static void act_alone(stage *self, rondel_negotiator *negotiator,
                      const uint8_t act[2], bool *finished)
{
    static const rondel_notice goodbye = {RONDEL_ERR_SHUTDOWN, .text = "bye"};

    if (act[0] == ACT_REPORT && !rondel__negotiator_is_ending(negotiator)) {
        rondel_entry *entry = stage_call(self, act[1]);

        rondel__negotiator_report(negotiator, entry, 1);
        rondel__entry_unref(&self->registry, entry);
    } else if (act[0] == ACT_CUT) {
        rondel__negotiator_cut(negotiator);
    } else if (act[0] == ACT_LEAVE) {
        rondel__negotiator_leave(negotiator, &goodbye);
    } else if (act[0] == ACT_FINISH && !*finished &&
               negotiator->delivered != RONDEL_RUNNING) {
        rondel__negotiator_finish(negotiator);
        *finished = true;
    }
}

static void play(stage *self, rondel_negotiator *negotiator, rondel_bytes acts)
{
    bool finished = false;
    uint8_t act[2];

    while (rondel__bytes_read(&acts, act, sizeof act)) {
        uint8_t piece[UINT8_MAX];

        act[0] %= ACTS;
        if (act[0] > ACT_PARENT)
            act_alone(self, negotiator, act, &finished);
        else if (rondel__bytes_read(&acts, piece, act[1]))
            deliver(negotiator, act[0], (rondel_bytes){piece, act[1]});
    }
    reached.closed |= negotiator->closed;
}

/* On a board, ranks in step skip the tally. Here all say the same bytes. */
static void play_in_step(rondel_negotiator *negotiator, rondel_bytes acts)
{
    uint8_t act[2], piece[UINT8_MAX];

    while (rondel__bytes_read(&acts, act, sizeof act)) {
        if (act[0] > ACT_PARENT || !rondel__bytes_read(&acts, piece, act[1]) ||
            act[0] > 0)
            continue;
        /* A token at a time, as the short cut is taken at a round's start. */
        for (size_t at = 0, bytes = act[1] % 8U; at < act[1];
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
    stage self;
    scene plan;

    rondel__bytes_read(&input, &plan, sizeof plan);
    stage_open(&self, plan);
    REQUIRE(!rondel__negotiator_init(
        &negotiator, &self.tree, &self.registry, self.slots,
        (rondel_listener){.decided = on_decided,
                          .cut = on_cut,
                          .ended = on_ended,
                          .context = &self.placement}));
    if (plan.replicated % 8 == 0)
        play_in_step(&negotiator, input);
    else
        play(&self, &negotiator, input);
    rondel__negotiator_destroy(&negotiator);
    stage_close(&self);
    return 0;
}

bool fuzz_reached_all(void)
{
    return reached.stood_in && reached.explained && reached.refused &&
           reached.closed;
}
