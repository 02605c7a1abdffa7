#include "coordinator/protocol/negotiator.h"

#include "core/util/status.h"

#include <stdio.h>
#include <stdlib.h>

static bool is_root(const rondel_negotiator *self)
{
    return self->tree->parent < 0;
}

static bool has_children(const rondel_negotiator *self)
{
    return !self->tree->replicated && self->tree->branch_count > 1;
}

rondel_status rondel__negotiator_init(rondel_negotiator *self,
                                      const rondel_tree *tree,
                                      rondel_registry *registry, uint32_t slots,
                                      rondel_listener listener)
{
    int ranks = tree->placement->size;
    rondel_status status;

    *self = (rondel_negotiator){
        .tree = tree, .listener = listener, .unfinished = tree->branch_count};
    status = rondel__tally_init(&self->tally, registry, tree);
    if (status == RONDEL_OK)
        status = rondel__encoder_init(&self->up, registry, RONDEL_UP, slots);
    if (status == RONDEL_OK)
        status =
            rondel__encoder_init(&self->down, registry, RONDEL_DOWN, slots);
    if (status != RONDEL_OK)
        return status;

    self->decoders =
        calloc((size_t)tree->branch_count + 1, sizeof *self->decoders);
    if (!self->decoders)
        return rondel__no_memory("control messages");
    for (int i = 0; i <= tree->branch_count; i++)
        rondel__decoder_init(&self->decoders[i], registry, slots, ranks,
                             i ? tree->branches[i - 1].positions.count : ranks);
    return RONDEL_OK;
}

void rondel__negotiator_destroy(rondel_negotiator *self)
{
    for (int i = 0; self->decoders && i <= self->tree->branch_count; i++)
        rondel__decoder_destroy(&self->decoders[i]);
    free(self->decoders);
    rondel__encoder_destroy(&self->down);
    rondel__encoder_destroy(&self->up);
    rondel__tally_destroy(&self->tally);
}

/* ---- Calls ---- */

static rondel_status deliver_call(rondel_negotiator *self, rondel_entry *entry,
                                  const rondel_arrival *last)
{
    if (self->delivered != RONDEL_RUNNING)
        return RONDEL_OK;
    return self->listener.decided(self->listener.context, entry, last);
}

static void deliver_cut(rondel_negotiator *self)
{
    if (self->delivered == RONDEL_RUNNING)
        self->listener.cut(self->listener.context);
}

static rondel_status decide(rondel_negotiator *self, rondel_entry *entry,
                            const rondel_arrival *last)
{
    rondel_status status = RONDEL_OK;

    if (has_children(self))
        status = rondel__encoder_call(&self->down, entry, last);
    if (status != RONDEL_OK)
        return status;
    self->uncut = true;
    return deliver_call(self, entry, last);
}

static rondel_status pass_outcome_on(rondel_negotiator *self)
{
    rondel_arrival last;
    rondel_entry *outcome = rondel__tally_outcome(&self->tally, &last);
    rondel_status status;

    if (!outcome)
        return rondel__no_memory("a mismatch report");
    status = is_root(self) ? decide(self, outcome, &last)
                           : rondel__encoder_call(&self->up, outcome, &last);
    rondel__entry_unref(self->tally.registry, outcome);
    return status;
}

static rondel_status add_report(rondel_negotiator *self, int branch,
                                rondel_entry *entry, const rondel_arrival *last)
{
    rondel_status status;

    if (self->delivered != RONDEL_RUNNING)
        return RONDEL_OK;
    status = rondel__tally_add(&self->tally, branch, entry, last);
    while (status == RONDEL_OK && rondel__tally_has_outcome(&self->tally))
        status = pass_outcome_on(self);
    return status;
}

void rondel__negotiator_report(rondel_negotiator *self, rondel_entry *entry,
                               uint64_t stamp)
{
    rondel_arrival last = {.rank = self->tree->rank, .stamp = stamp};
    rondel_status status = self->tree->replicated
                               ? rondel__encoder_call(&self->up, entry, &last)
                               : add_report(self, 0, entry, &last);

    if (status != RONDEL_OK)
        rondel__negotiator_fail(self, status);
}

void rondel__negotiator_cut(rondel_negotiator *self)
{
    if (!self->uncut)
        return;
    self->uncut = false;
    if (has_children(self))
        rondel__encoder_cut(&self->down);
    deliver_cut(self);
}

/* ---- Ending ---- */

/* Move `state` on to the notice's. Returns false if it was there already. */
static bool advance_state(rondel_group_state *state,
                          const rondel_notice *notice)
{
    rondel_group_state now = notice->broken ? RONDEL_FAILED : RONDEL_ENDED;

    if (now <= *state)
        return false;
    *state = now;
    return true;
}

static void deliver_notice(rondel_negotiator *self, const rondel_notice *notice)
{
    if (advance_state(&self->delivered, notice))
        self->listener.ended(self->listener.context, notice);
}

static void send_notice_up(rondel_negotiator *self, const rondel_notice *notice)
{
    if (advance_state(&self->sent_up, notice))
        rondel__encoder_notice(&self->up, notice);
}

static void on_branch_notice(rondel_negotiator *self,
                             const rondel_notice *notice)
{
    if (!is_root(self)) {
        send_notice_up(self, notice);
    } else if (advance_state(&self->sent_down, notice)) {
        rondel__negotiator_cut(self);
        if (has_children(self))
            rondel__encoder_notice(&self->down, notice);
        deliver_notice(self, notice);
    }
}

static void on_branch_finished(rondel_negotiator *self)
{
    if (--self->unfinished != 0)
        return;
    /* FINISHED is the last message of a channel, so no notice may follow. */
    self->sent_up = self->sent_down = RONDEL_FAILED;
    self->closed = is_root(self);
    if (!is_root(self))
        rondel__encoder_finished(&self->up);
    else if (has_children(self))
        rondel__encoder_finished(&self->down);
}

void rondel__negotiator_leave(rondel_negotiator *self,
                              const rondel_notice *notice)
{
    if (self->tree->replicated)
        send_notice_up(self, notice);
    else
        on_branch_notice(self, notice);
}

void rondel__negotiator_abort(rondel_negotiator *self,
                              const rondel_notice *notice)
{
    deliver_notice(self, notice);
    rondel__negotiator_leave(self, notice);
}

void rondel__negotiator_fail(rondel_negotiator *self, rondel_status status)
{
    rondel_notice notice = {
        .status = status,
        .rank = self->tree->placement->world_rank[self->tree->rank],
        .broken = true};

    snprintf(notice.text, sizeof notice.text, "rank %d failed: %.900s",
             notice.rank, rondel_last_error());
    rondel__negotiator_abort(self, &notice);
}

void rondel__negotiator_finish(rondel_negotiator *self)
{
    if (self->tree->replicated)
        rondel__encoder_finished(&self->up);
    else
        on_branch_finished(self);
}

/* ---- Input ---- */

static rondel_status from_parent(rondel_negotiator *self,
                                 const rondel_control_message *message)
{
    if (message->type == RONDEL_CONTROL_CALL)
        return deliver_call(self, message->entry, &message->last);
    if (message->type == RONDEL_CONTROL_CUT)
        deliver_cut(self);
    else if (message->type == RONDEL_CONTROL_NOTICE)
        deliver_notice(self, &message->notice);
    else
        self->closed = true;
    return RONDEL_OK;
}

static rondel_status from_branch(rondel_negotiator *self, int branch,
                                 const rondel_control_message *message)
{
    if (message->type == RONDEL_CONTROL_CALL)
        return add_report(self, branch, message->entry, &message->last);
    if (message->type == RONDEL_CONTROL_NOTICE)
        on_branch_notice(self, &message->notice);
    else if (message->type == RONDEL_CONTROL_FINISHED)
        on_branch_finished(self);
    return RONDEL_OK;
}

static void read_messages(rondel_negotiator *self, int from)
{
    rondel_decoder *decoder = &self->decoders[from + 1];
    rondel_control_message message;

    while (decoder->input.size > 0) {
        rondel_status status = rondel__decoder_next(decoder, &message);

        if (status == RONDEL_OK && message.type != RONDEL_CONTROL_NONE)
            status = from == RONDEL_FROM_PARENT
                         ? from_parent(self, &message)
                         : from_branch(self, from, &message);
        if (status != RONDEL_OK)
            rondel__negotiator_fail(self, status);
    }
}

bool rondel__negotiator_receive(rondel_negotiator *self, int from,
                                rondel_bytes bytes)
{
    if (from == RONDEL_FROM_PARENT && has_children(self) &&
        rondel__encoder_forward(&self->down, bytes) != RONDEL_OK)
        return false;
    rondel__decoder_feed(&self->decoders[from + 1], bytes);
    read_messages(self, from);
    return true;
}

void rondel__negotiator_feed(rondel_negotiator *self, int branch,
                             rondel_bytes bytes)
{
    rondel__decoder_feed(&self->decoders[branch + 1], bytes);
}

/* Decide the calls that all ranks reported in the same order, with no tally. */
static void decide_matching(rondel_negotiator *self)
{
    rondel_decoder *branches = self->decoders + 1;
    int count = self->tree->branch_count;
    rondel_arrival last;
    rondel_entry *entry;

    while ((entry = rondel__decoders_peek(branches, count, &last)) &&
           !entry->key->joins &&
           rondel__tally_has_no_open_call(&self->tally, entry->key)) {
        rondel_status status = decide(self, entry, &last);

        rondel__decoders_skip(branches, count);
        if (status != RONDEL_OK)
            rondel__negotiator_fail(self, status);
    }
}

void rondel__negotiator_read_all(rondel_negotiator *self)
{
    decide_matching(self);
    for (int branch = 0; branch < self->tree->branch_count; branch++)
        read_messages(self, branch);
    rondel__negotiator_cut(self);
}
