/*
 * A plan keeps the signature of its calls, and their items for as long as the
 * addresses stay the same. So a start only copies the items.
 */
#ifndef RONDEL_COORDINATOR_CALL_PLAN_H
#define RONDEL_COORDINATOR_CALL_PLAN_H

#include "coordinator/call/call.h"
#include "core/containers/buffer.h"

struct rondel_plan {
    rondel_group *group;
    rondel_arguments start; /* has the name, and points to this plan */
    rondel_bytes name;      /* in `name_text` */
    rondel_buffer signature;
    bool is_refusal; /* Then there are no calls and no tensors. */

    /* Copies of the arguments. The shapes are those in the signature. */
    rondel_arguments *calls;
    rondel_options *options; /* by call */
    rondel_tensor *tensors;
    size_t call_count, tensor_count;

    /* These are valid if `is_bound`, which a plan in device memory never is:
     * each start must check that memory, and record an event. */
    bool is_bound;
    rondel_payload payload;
    uint64_t bytes;

    /* The plan may outlive the registry, so its entry is not counted. It is
     * valid only while `erasures` equals the registry's. */
    rondel_entry *entry;
    uint64_t erasures;

    char name_text[];
};

/* It fails only if memory is short. A bad argument makes the plan a refusal. */
rondel_status rondel__plan_create(rondel_group *group, int ranks,
                                  const char *name,
                                  const rondel_plan_call *calls,
                                  size_t call_count, rondel_plan **out);

/* As rondel__call_init(), for one start. */
void rondel__plan_init_call(rondel_plan *plan, rondel_call *call,
                            const rondel_caller *caller);

/* These two need the lock. The first may return NULL. */
static inline rondel_entry *rondel__plan_entry(const rondel_plan *plan,
                                               const rondel_registry *registry)
{
    return plan->is_bound && plan->erasures == registry->erasures ? plan->entry
                                                                  : NULL;
}

static inline void rondel__plan_note_entry(rondel_plan *plan,
                                           const rondel_registry *registry,
                                           rondel_entry *entry)
{
    bool is_own =
        plan->is_bound &&
        ((const rondel_header *)(const void *)entry->signature)->kind !=
            RONDEL_REFUSAL;

    plan->entry = is_own ? entry : NULL;
    plan->erasures = registry->erasures;
}

#endif
