/*
 * One group's calls on this rank, from their submission until they complete.
 * An asynchronous call may linger here briefly, so that it is reported and
 * fused together with the calls that follow it.
 */
#ifndef RONDEL_COORDINATOR_REQUEST_QUEUE_H
#define RONDEL_COORDINATOR_REQUEST_QUEUE_H

#include "coordinator/request/context.h"
#include "coordinator/request/history.h"

struct rondel_queue {
    /* Fixed once the group is open. */
    rondel_context *context;
    const rondel_placement *placement;
    rondel_caller caller;

    /* Under the lock. */
    rondel_registry registry;
    TAILQ_HEAD(, rondel_request) undecided; /* in order of submission */
    rondel_request *unreported; /* the first of them that is not reported */
    uint64_t unreported_bytes;
    bool awaited;                     /* a wait ended the last lingering */
    struct rondel_requests unnamed;   /* the undecided calls with no name */
    struct rondel_requests transfers; /* new sends and receives */
    uint64_t next_number;             /* for the next unnamed call */
    bool joined;       /* a join is reported, so later calls are held back */
    uint64_t join_ns;  /* when the last join was submitted */
    bool joining;      /* and it has not been decided */
    size_t unlaunched; /* device calls with kernels yet to be queued */
    bool leaves_later; /* once the next count is 0 */
    size_t early_undecided; /* calls launched early; see run/early_launch.h */

    /* Written under the lock. The progress owner reads them without it. */
    _Atomic uint64_t report_at_ns; /* 0: now; RONDEL_NEVER: nothing to report */
    atomic_bool leaving;           /* the peers have yet to be told of `end` */
    atomic_bool parked;            /* it is idle, and not on the second list */
    _Atomic(rondel_queue *) next;  /* in the context's list of all groups */
    _Atomic(rondel_queue *) next_active;

    /* Under the lock too. */
    rondel_notice end; /* its status is RONDEL_OK while calls are accepted */
    rondel_history history;

    /* Fixed once the group is open, and read only for messages. */
    char label[RONDEL_GROUP_LABEL_BYTES]; /* empty for the world */
    uint64_t key; /* the same on all members, and unique to the group */
};

/* A call in host memory that needs no more checks. It is the one that the
 * registry predicts, or a plan whose addresses have not changed. */
typedef struct rondel_known_call {
    rondel_entry *entry; /* not counted */
    size_t count;        /* of its items */
    uint64_t bytes;
    const rondel_item *items; /* A plan has these, and otherwise it is NULL. */
    const rondel_tensor *tensor; /* A predicted call has these two. */
    uint64_t elements;
} rondel_known_call;

/* Fill in the item of a predicted call. Copying one would stall the processor.
 */
static inline const rondel_item *
rondel__known_item(const rondel_known_call *known, rondel_item *item)
{
    const rondel_tensor *tensor = known->tensor;

    item->span =
        (rondel_span){tensor->input, tensor->output, .count = known->elements};
    item->arithmetic = rondel__plain_arithmetic(
        (const void *)known->entry->signature, tensor->dtype);
    item->header_offset = 0;
    item->uncounted = 0;
    return item;
}

/* All of these need the lock. */

/* Have the progress owner step the group. See group/idle_groups.h. */
static inline void rondel__queue_activate(rondel_queue *queue)
{
    if (!atomic_load_explicit(&queue->parked, memory_order_relaxed))
        return;
    queue->parked = false;
    queue->next_active = queue->context->queues->next_active;
    queue->context->queues->next_active = queue;
    queue->context->activations++;
}

/* Queue a call. On success the request owns the call's payload. */
rondel_status rondel__queue_submit(rondel_queue *queue, rondel_call *call,
                                   bool blocking, rondel_request **request);

/* Returns false unless the call is known, and can be submitted now. */
bool rondel__queue_find(rondel_queue *queue, const rondel_arguments *arguments,
                        rondel_known_call *known);

/* Returns NULL if memory is short. */
rondel_request *rondel__queue_submit_known(rondel_queue *queue,
                                           const rondel_known_call *known,
                                           bool blocking);

/* Make the request for the queue's only call, which has been reported without
 * one. The call must have one item, and the pool a spare request. */
rondel_request *rondel__queue_add_reported(rondel_queue *queue,
                                           const rondel_known_call *known);

/* Whether a call must not be reported yet, nor therefore any later one of its
 * group. See run/early_launch.h. */
static inline bool rondel__request_is_held(const rondel_request *request)
{
    return request->unlaunched && request->context->early_before_turn > 0 &&
           !rondel__signature_header(rondel__entry_signature(request->entry))
                .order;
}

/* A call that was launched early has been decided. */
void rondel__queue_end_early(rondel_queue *queue);

/* End the lingering of the calls submitted so far. */
void rondel__queue_flush(rondel_queue *queue);

/* A lingering call has been given a callback, so no caller may come to wait. */
void rondel__queue_expect_no_wait(rondel_queue *queue);

/* Accept no more calls, and tell the peers why. Only the first reason counts. A
 * shutdown waits until the calls that were launched early are decided, since
 * their callers may have seen them succeed. Any other reason cuts that
 * short. */
void rondel__queue_leave(rondel_queue *queue, rondel_status status,
                         const char *format, ...) RONDEL_PRINTF(3, 4);

#endif
