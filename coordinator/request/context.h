/*
 * The state that all of an engine's groups share: the lock, the request pool,
 * the counters, the clocks, the timeline, the log and the settings.
 */
#ifndef RONDEL_COORDINATOR_REQUEST_CONTEXT_H
#define RONDEL_COORDINATOR_REQUEST_CONTEXT_H

#include "coordinator/protocol/clock_sync.h"
#include "coordinator/protocol/wire.h"
#include "coordinator/request/pool.h"
#include "core/elastic/membership.h"
#include "core/host/host.h"
#include "core/node/heap.h"
#include "core/node/segment.h"
#include "core/os/cpu_quota.h"
#include "core/os/thread.h"
#include "timeline/timeline.h"

#include <time.h>

/* Which threads sleep or wait, and which of them need waking. See wake.c. */
typedef struct rondel_wake_state {
    pthread_cond_t changed; /* callers that do not own progress sleep on it */
    unsigned waiters;       /* how many sleep on `changed` */
    atomic_uint callers;    /* all blocked callers; read without the lock */
    bool main_waits;        /* the process's main thread is one of them */

    rondel_sleeper owner; /* the progress owner */
    unsigned asleep;      /* a bit for each rondel_sleeper */
    unsigned to_wake;     /* those to wake once the lock is released */
    atomic_uint waking;   /* how many threads are waking them now */

    uint64_t poll_until_ns; /* until then, the progress thread sleeps briefly */
    bool polling;           /* its present sleep is a brief one */

    struct rondel_requests callbacks; /* requests whose callbacks are due */
    struct rondel_requests queued_callbacks; /* and those of rondel_on_queued */
    atomic_bool has_callbacks;
} rondel_wake_state;

/* Where flight records go. See flight_recorder.c. */
typedef struct rondel_flight_recorder {
    /* Fixed after start-up. */
    char folder[RONDEL_SETTING_TEXT_BYTES + 32]; /* empty if dumps are off */
    bool is_default; /* then it may be where any user can write */
    long job; /* the id of rank 0's process, or the supervisor's number */

    /* Under the lock: the gravest reason for which a record was written. */
    enum { RONDEL_NO_DUMP, RONDEL_SHUTDOWN_DUMP, RONDEL_FAULT_DUMP } dumped;

    /* Only the watchdog's thread uses these. */
    struct timespec requested; /* when the request file was last touched */
    uint64_t check_at_ns;
} rondel_flight_recorder;

/* A group that rondel_group_create() is still setting up. */
typedef struct rondel_pending_group {
    LIST_ENTRY(rondel_pending_group) link;
    rondel_queue *queue;
    uint64_t key;        /* a hash of its ranks */
    uint64_t created_ns; /* on the coarse clock */
    bool on_main_thread;
} rondel_pending_group;

struct rondel_context {
    /* The engine's lock. It guards submissions, requests and the choice of the
     * progress owner. The longest that it is held is for one eager call. */
    pthread_mutex_t lock;

    /* Under the lock. */
    rondel_pool pool; /* the engine lasts until it is closed and unused */
    rondel_wake_state wake;
    rondel_stamps stamps;
    rondel_counters counters;
    rondel_lateness *lateness; /* by rank */
    unsigned logged_failures;  /* of calls whose handles were dropped */
    bool logged_end;           /* the end of a group is among those failures */
    uint64_t completed_ns;     /* coarse: when a request last completed */
    size_t unlaunched;         /* the sum of the queues' */
    size_t early_before_turn;  /* calls launched ahead of their turn */
    LIST_HEAD(, rondel_pending_group) pending_groups;

    /* Groups that have become active since the idle ones were last parked. */
    atomic_uint activations;

    /* Coarse: when the progress owner last took a step. It needs no lock. */
    _Atomic uint64_t stepped_ns;

    /* The process is about to exit, and its kernels must not be cancelled. */
    atomic_bool exiting;

    /* Fixed after start-up. */
    rondel_queue *queues;    /* the world's, which starts both lists */
    rondel_segment *segment; /* the world's, whose doorbells serve all groups */
    rondel_heap *heap;       /* NULL if this node cannot share tensors */
    rondel_timeline *timeline;
    pthread_t thread;        /* the progress thread */
    unsigned ranks_per_core; /* on this node, rounded up */
    rondel_membership membership;
    rondel_job job;
    rondel_host *hosts; /* by node */
    rondel_topology topology;
    const rondel_isa *isa;
    rondel_settings settings;
    rondel_log log;

    /* The watchdog's thread, which moves the coarse clock. */
    rondel_timer timer;
    rondel_flight_recorder recorder;
    rondel_cpu_quota quota;

    /* Under the lock: why the first group that lost a peer has failed. An
     * elastic job shuts down after a loss as a matter of course, and keeps
     * none. */
    rondel_notice peer_lost;

    pthread_mutex_t tracing_lock; /* held while the timeline starts or stops */
};

static inline bool rondel__is_elastic(const rondel_context *context)
{
    return context->membership.generation > 0;
}

/* The coarse clock costs one load to read. It moves about ten times a second,
 * and stands still while the job is suspended. */
static inline uint64_t rondel__coarse_now(const rondel_context *context)
{
    return rondel__timer_now(&context->timer);
}

/* The time if the timeline is recording, and otherwise 0. */
static inline uint64_t rondel__tracing_clock(const rondel_context *context)
{
    return rondel__timeline_active(context->timeline) ? rondel_clock_ns() : 0;
}

/* How long the timeline's start or stop waits for a silent rank. */
static inline uint64_t rondel__tracing_timeout_ns(const rondel_context *context)
{
    return context->settings.shutdown_seconds * RONDEL_SECOND;
}

static inline void rondel__lock(rondel_context *context)
{
    pthread_mutex_lock(&context->lock);
}

void rondel__unlock_and_wake(rondel_context *context);

/* Also delivers the wake-ups that were asked for under the lock. */
static inline void rondel__unlock(rondel_context *context)
{
    if (context->wake.to_wake)
        rondel__unlock_and_wake(context);
    else
        pthread_mutex_unlock(&context->lock);
}

/* ---- Under the lock ---- */

/* Wake a thread that sleeps on its doorbell. That is put off until the unlock,
 * since the thread would otherwise block on the lock at once. */
static inline void rondel__wake(rondel_context *context, rondel_sleeper sleeper)
{
    context->wake.to_wake |= context->wake.asleep & 1U << sleeper;
    context->wake.asleep &= ~(1U << sleeper);
}

/* There is new work. Wake the progress owner, or the progress thread if there
 * is no owner. */
void rondel__wake_owner(rondel_context *context);

/* There is new work, which its caller will probably come and do. Waking the
 * progress thread costs as much as a hundred small calls. So while such work
 * keeps coming, the thread polls at short intervals and is not woken. */
void rondel__wake_lazily(rondel_context *context, uint64_t now_ns);

/* Have the blocked callers check their requests again. */
void rondel__wake_waiters(rondel_context *context);

/* The request is queued or complete: schedule any callback that awaits that. */
void rondel__wake_for_fence(rondel_context *context, rondel_request *request);

/* Wake the blocked callers, and schedule the request's callbacks. */
void rondel__wake_for_completion(rondel_context *context,
                                 rondel_request *request);

static inline void rondel__count_batch(rondel_counters *counters,
                                       uint64_t bytes)
{
    counters->batches++;
    counters->bytes += bytes;
}

/* A message wakes nobody, so a rank with nothing pending polls this often. */
#define RONDEL_IDLE_NS (50 * RONDEL_MS)

#endif
