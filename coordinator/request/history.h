/*
 * A group's pending calls and its last completed ones, for the flight record.
 * Recording copies no text and reads no clock, so it is always on. It needs the
 * engine's lock.
 */
#ifndef RONDEL_COORDINATOR_REQUEST_HISTORY_H
#define RONDEL_COORDINATOR_REQUEST_HISTORY_H

#include "coordinator/request/request.h"

#define RONDEL_RECORDED_CALLS 128

typedef struct rondel_call_record {
    rondel_entry *entry;          /* counted; NULL in an unused record */
    int64_t number;               /* of an unnamed call, or else the tag */
    uint64_t created_ns, done_ns; /* on the coarse clock */
    int32_t peer;
    int8_t role, status;
} rondel_call_record;

typedef struct rondel_history {
    TAILQ_HEAD(, rondel_request) pending; /* in order of submission */
    size_t pending_count;
    uint64_t completed;
    rondel_call_record past[RONDEL_RECORDED_CALLS];
} rondel_history;

static inline void rondel__history_begin(rondel_history *history,
                                         rondel_request *request)
{
    TAILQ_INSERT_TAIL(&history->pending, request, pending);
    history->pending_count++;
}

/* The record borrows the request's entry. */
static inline rondel_call_record
rondel__call_record(const rondel_request *request, rondel_status status,
                    uint64_t now_ns)
{
    const rondel_local_args *local = &request->local;
    bool transfer = local->role != RONDEL_ROLE_COLLECTIVE;

    return (rondel_call_record){.entry = request->entry,
                                .number = transfer ? local->tag
                                                   : (int64_t)request->number,
                                .created_ns = request->created_ns,
                                .done_ns = now_ns,
                                .peer = transfer ? local->peer : 0,
                                .role = (int8_t)local->role,
                                .status = (int8_t)status};
}

/* The history takes over a reference to the record's entry. */
static inline void rondel__history_add(rondel_history *history,
                                       rondel_registry *registry,
                                       rondel_call_record record)
{
    rondel_call_record *oldest =
        &history->past[history->completed++ % RONDEL_RECORDED_CALLS];

    rondel__entry_unref(registry, oldest->entry);
    *oldest = record;
}

static inline void rondel__history_end(rondel_history *history,
                                       rondel_registry *registry,
                                       rondel_request *request, uint64_t now_ns)
{
    TAILQ_REMOVE(&history->pending, request, pending);
    history->pending_count--;
    rondel__history_add(history, registry,
                        rondel__call_record(request, request->outcome, now_ns));
}

static inline void rondel__history_destroy(rondel_history *history,
                                           rondel_registry *registry)
{
    for (size_t i = 0; i < RONDEL_RECORDED_CALLS; i++)
        rondel__entry_unref(registry, history->past[i].entry);
}

#endif
