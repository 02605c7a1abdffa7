#include "coordinator/watchdog/inquiry.h"

#include "coordinator/watchdog/stalls.h"
#include "core/util/clock.h"

#define POLL_NS (5 * RONDEL_MS)
/* This leaves time for a query that waits in vain for a silent rank. */
#define LIMIT_NS (10 * RONDEL_SECOND)

static bool is_same_call(const rondel_call_keys *a, const rondel_call_keys *b)
{
    return a->count == b->count && a->group == b->group &&
           a->keys[0] == b->keys[0];
}

static bool is_unmatched(const rondel_group *group,
                         const rondel_call_keys *call)
{
    rondel_call_keys oldest = rondel__stalls_oldest_unnamed(group);

    return oldest.count > 0 && is_same_call(&oldest, call);
}

rondel_status rondel__inquiry_ask(rondel_inquiry *self,
                                  const rondel_group *group, int *ranks,
                                  int *count)
{
    rondel_context *context = group->queue.context;
    uint64_t end_ns = rondel_clock_ns() + LIMIT_NS;
    rondel_inquiry own = {.group = group, .count = -1};
    bool asks = false;
    bool unmatched;

    own.ranks = ranks;
    rondel__lock(context);
    own.call = rondel__stalls_oldest_unnamed(group);
    while ((unmatched = is_unmatched(group, &own.call)) &&
           !(asks && self->count >= 0) && rondel_clock_ns() < end_ns) {
        if (!self->group) {
            *self = own;
            asks = true;
        }
        rondel__unlock(context);
        rondel__sleep(POLL_NS);
        rondel__lock(context);
    }
    if (asks) {
        own.count = self->count;
        self->group = NULL;
    }
    rondel__unlock(context);
    *count = unmatched && own.count > 0 ? own.count : 0;
    return unmatched && own.count < 0
               ? rondel__fail(RONDEL_ERR_TIMEOUT,
                              "the watchdog has not had its turn to ask")
               : RONDEL_OK;
}

void rondel__inquiry_describe(const rondel_inquiry *self,
                              rondel_longest_wait *wait,
                              rondel_rank_status *ranks)
{
    const rondel_placement *members = self->group->queue.placement;

    wait->calls = self->call;
    for (int rank = 0; rank < members->size; rank++)
        ranks[members->world_rank[rank]].needed = true;
}

void rondel__inquiry_answer(rondel_inquiry *self, const rondel_call_keys *asked,
                            const rondel_rank_status *ranks)
{
    const rondel_placement *members;

    if (!rondel__inquiry_is_open(self) || !is_same_call(asked, &self->call))
        return;
    members = self->group->queue.placement;
    self->count = 0;
    for (int rank = 0; rank < members->size; rank++) {
        const rondel_rank_status *status = &ranks[members->world_rank[rank]];

        if (!status->replied || !(status->submitted & 1))
            self->ranks[self->count++] = rank;
    }
}
