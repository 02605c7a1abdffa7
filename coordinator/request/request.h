/*
 * A request is a call from its submission until the application releases it.
 * Unless stated otherwise, everything here needs the engine's lock.
 */
#ifndef RONDEL_COORDINATOR_REQUEST_REQUEST_H
#define RONDEL_COORDINATOR_REQUEST_REQUEST_H

#include "coordinator/call/call.h"
#include "core/containers/keyed_queue.h"
#include "core/util/util.h"

#include <stdatomic.h>

/* For how long after a wait or a test a request still counts as waited for. */
#define RONDEL_STILL_WAITED_NS RONDEL_SECOND

typedef struct rondel_context rondel_context;
typedef struct rondel_queue rondel_queue;

typedef enum rondel_launch_state {
    RONDEL_LAUNCH_WHEN_AGREED,
    RONDEL_LAUNCHING_EARLY, /* by its caller, right now */
    RONDEL_LAUNCHED_EARLY,
    RONDEL_EARLY_LAUNCH_FAILED
} rondel_launch_state;

struct rondel_request {
    /* These four need no lock. `error` may be read once it is complete. */
    rondel_context *context;
    _Atomic rondel_status status;
    char *error;              /* NULL if there was no memory for it */
    atomic_bool failure_seen; /* by the application */

    bool released;
    bool logs_failure;
    bool ended_with_group;
    bool called_back; /* also set if it has no callback */
    rondel_callback callback;
    void *callback_arg;
    /* The callback for when it is queued, which may be due beside the other. */
    struct {
        enum { RONDEL_CALLED_BACK, RONDEL_AWAITS_FENCE, RONDEL_DUE } state;
        rondel_callback callback;
        void *arg;
        STAILQ_ENTRY(rondel_request) link;
    } on_queued;

    rondel_request *next_spare;
    /* Links it into the queue's unnamed calls or one of the p2p lists, and
     * later into the list of callbacks that are due. */
    STAILQ_ENTRY(rondel_request) link;

    /* The rest is valid until it completes. */
    rondel_queue *queue;
    TAILQ_ENTRY(rondel_request) pending, undecided;
    bool reported;      /* and not yet decided */
    atomic_bool agreed; /* or matched; set without the lock */
    /* On the coarse clock: its submission, the last wait for it (RONDEL_NEVER
     * during one), and the start of the present series of waits. */
    uint64_t created_ns, waited_at_ns, waited_since_ns;
    rondel_entry *entry;
    uint64_t number;       /* of an unnamed call, or of a send */
    uint64_t submitted_ns; /* 0 unless the timeline was recording */
    rondel_status outcome; /* the first failure of any item */
    size_t unfinished;     /* items, or bytes of a send or receive */
    bool unlaunched;       /* it is counted in the queue and the context */
    bool before_turn;      /* it is counted in the context */
    bool ordered_stream;   /* a stream waits for its fence */
    size_t unfenced;       /* items whose last kernel is not queued */
    void *fence;           /* a GPU event, once all are queued */
    _Atomic rondel_launch_state launch; /* read without the lock */
    rondel_local_args local;
    rondel_payload payload;
    rondel_keyed_link keyed; /* in one of p2p's keyed queues */
};

STAILQ_HEAD(rondel_requests, rondel_request);

/* Remove and return the first request of a list, or NULL if it is empty. */
static inline rondel_request *rondel__requests_pop(struct rondel_requests *list)
{
    rondel_request *request = STAILQ_FIRST(list);

    if (request)
        STAILQ_REMOVE_HEAD(list, link);
    return request;
}

/* Room for the description of a call that has no name. */
typedef struct rondel_label {
    char text[64];
} rondel_label;

/* Create a request with an empty payload, which takes over a reference to the
 * entry. If memory is short it returns NULL and takes nothing. */
rondel_request *rondel__request_create(rondel_queue *queue,
                                       rondel_entry *entry);

/* Make the payload's items point to the request. */
static inline void rondel__request_own_items(rondel_request *request)
{
    rondel_item *items = rondel__payload_items(&request->payload);

    for (size_t i = 0; i < request->payload.count; i++) {
        items[i].request = request;
        items[i].header =
            (const void *)(request->entry->signature + items[i].header_offset);
        items[i].span.ready = request->payload.ready;
    }
}

static inline void rondel__request_agree(rondel_request *request)
{
    atomic_store_explicit(&request->agreed, true, memory_order_relaxed);
}

/* The name of a pending request, or else a description in `room`. */
const char *rondel__request_label(const rondel_request *request,
                                  rondel_label *room);

/* Record a failure, unless there is one already, and put the request's name in
 * front of the message. The request stays pending. */
void rondel__request_set_error(rondel_request *request, rondel_status status,
                               const char *message);

/* Let another call take the name of an agreed request. */
void rondel__request_free_name(rondel_request *request);

/* Count a device collective among the calls that are yet to be launched. */
void rondel__request_await_launch(rondel_request *request);

/* Let streams wait for a request whose last kernel is queued. */
void rondel__request_set_fence(rondel_request *request, void *fence);

/* If the call was launched early, stop holding later calls back for it. */
void rondel__request_pass_turn(rondel_request *request);

static inline bool rondel__request_is_early(const rondel_request *request)
{
    return request->launch != RONDEL_LAUNCH_WHEN_AGREED;
}

void rondel__request_complete(rondel_request *request);

/* Record the status if it is a failure, and complete the request. */
void rondel__request_end(rondel_request *request, rondel_status status,
                         const char *message);

/* Log its failure, now or when it completes, since nobody will read it. */
void rondel__request_log_failure(rondel_request *request);

/* Return the request to the pool if neither the engine nor the application
 * still needs it. */
void rondel__request_recycle(rondel_request *request);

/* Return the status. A failure also sets this thread's error message. */
rondel_status rondel__request_result(rondel_request *request);

static inline bool rondel__request_pending(const rondel_request *request)
{
    return atomic_load_explicit(&request->status, memory_order_acquire) ==
           RONDEL_PENDING;
}

#endif
