#include "plans.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { KEPT_PLANS = 128 };

/* This is all that a plan fixes, apart from its name and its tensors. */
typedef struct plan_key {
    uint64_t set_serial;
    size_t count;
    rondel_op op;
    rondel_options options;
} plan_key;

typedef struct kept_plan {
    TAILQ_ENTRY(kept_plan) link;
    rondel_plan *plan;
    plan_key key;
    char *name;
    int64_t tensors[]; /* for each: dtype ndim extent... */
} kept_plan;

/* The latest comes first. A thread takes a plan out while it uses it. */
static struct {
    pthread_mutex_t lock;
    TAILQ_HEAD(plan_list, kept_plan) plans;
    size_t count;
} kept = {PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(kept.plans), 0};

/* The engine has a fast path of its own for a single tensor that repeats, and
 * a plan cannot be given other residuals. */
static bool suits_plan(const call_spec *call)
{
    return call->kind == CALL_ALLREDUCE && call->count > 1 &&
           call->options->compression != RONDEL_COMPRESS_INT8 &&
           !call->options->refusal && !(call->options->flags & RONDEL_ORDERED);
}

static bool has_tensors_of(const kept_plan *entry, const call_spec *call)
{
    const int64_t *next = entry->tensors;

    for (size_t i = 0; i < call->count; i++) {
        const rondel_tensor *tensor = &call->tensors[i];

        if (*next++ != tensor->dtype || *next++ != tensor->ndim)
            return false;
        for (int axis = 0; axis < tensor->ndim; axis++)
            if (*next++ != tensor->shape[axis])
                return false;
    }
    return true;
}

static bool is_plan_for(const kept_plan *entry, const rondel_set *set,
                        const call_spec *call)
{
    const plan_key *key = &entry->key;
    const rondel_options *ours = &key->options, *theirs = call->options;

    return key->set_serial == set->serial && key->count == call->count &&
           key->op == call->op && ours->prescale == theirs->prescale &&
           ours->postscale == theirs->postscale &&
           ours->compression == theirs->compression &&
           ours->memory == theirs->memory && ours->flags == theirs->flags &&
           strcmp(entry->name, call->name) == 0 && has_tensors_of(entry, call);
}

static void destroy(kept_plan *entry)
{
    if (!entry)
        return;
    rondel_plan_free(entry->plan);
    free(entry->name);
    free(entry);
}

static kept_plan *describe(const rondel_set *set, const call_spec *call)
{
    size_t numbers = 0;
    kept_plan *entry;
    int64_t *next;

    for (size_t i = 0; i < call->count; i++)
        numbers += 2 + (size_t)call->tensors[i].ndim;
    entry = calloc(1, sizeof *entry + numbers * sizeof *entry->tensors);
    if (!entry)
        return NULL;
    entry->key = (plan_key){set->serial, call->count, call->op, *call->options};
    entry->name = strdup(call->name);
    next = entry->tensors;
    for (size_t i = 0; i < call->count; i++) {
        const rondel_tensor *tensor = &call->tensors[i];

        *next++ = tensor->dtype;
        *next++ = tensor->ndim;
        for (int axis = 0; axis < tensor->ndim; axis++)
            *next++ = tensor->shape[axis];
    }
    return entry;
}

static kept_plan *create(const rondel_set *set, const call_spec *call)
{
    const rondel_plan_call only = {.size = sizeof only,
                                   .kind = RONDEL_PLAN_ALLREDUCE,
                                   .tensors = call->tensors,
                                   .tensor_count = call->count,
                                   .op = call->op,
                                   .options = call->options};
    kept_plan *entry = describe(set, call);

    if (entry && entry->name &&
        rondel_plan_create(set->group, call->name, &only, 1, &entry->plan) ==
            RONDEL_OK)
        return entry;
    destroy(entry);
    return NULL;
}

static kept_plan *take(const rondel_set *set, const call_spec *call)
{
    kept_plan *entry;

    pthread_mutex_lock(&kept.lock);
    entry = TAILQ_FIRST(&kept.plans);
    while (entry && !is_plan_for(entry, set, call))
        entry = TAILQ_NEXT(entry, link);
    if (entry) {
        TAILQ_REMOVE(&kept.plans, entry, link);
        kept.count--;
    }
    pthread_mutex_unlock(&kept.lock);
    return entry ? entry : create(set, call);
}

static void put_back(kept_plan *entry)
{
    kept_plan *oldest = NULL;

    pthread_mutex_lock(&kept.lock);
    TAILQ_INSERT_HEAD(&kept.plans, entry, link);
    if (kept.count < KEPT_PLANS) {
        kept.count++;
    } else {
        oldest = TAILQ_LAST(&kept.plans, plan_list);
        TAILQ_REMOVE(&kept.plans, oldest, link);
    }
    pthread_mutex_unlock(&kept.lock);
    destroy(oldest);
}

rondel_status rondel__graph_start(const rondel_set *set, const call_spec *call,
                                  rondel_request **request)
{
    kept_plan *entry = suits_plan(call) ? take(set, call) : NULL;
    rondel_status status;

    if (!entry)
        return call_start(set->group, call, request);
    for (size_t i = 0; i < call->count; i++)
        rondel_plan_bind(entry->plan, i, call->tensors[i].input,
                         call->tensors[i].output);
    rondel_plan_bind_stream(entry->plan, call->options->stream);
    status = rondel_plan_start(entry->plan, request);
    put_back(entry);
    return status;
}
