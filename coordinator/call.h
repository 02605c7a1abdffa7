/* Checks a call's arguments, and turns them into a signature and items. */
#ifndef RONDEL_COORDINATOR_CALL_H
#define RONDEL_COORDINATOR_CALL_H

#include "coordinator/planner.h"

/* As the application passed them. */
typedef struct rondel_arguments {
    rondel_collective collective;
    const char *name;
    const rondel_tensor *tensors;
    size_t count;
    const rondel_options *options;
    rondel_op op;
    int root;
} rondel_arguments;

/* The tensors of a call that are not empty. */
typedef struct rondel_payload {
    size_t count;
    rondel_item *many; /* allocated, if the list has more than one tensor */
    rondel_item one;
    void *ready; /* from rondel__cuda_admit() */
} rondel_payload;

typedef struct rondel_call {
    rondel_bytes name, signature;
    rondel_payload payload;
    uint64_t bytes;
    char *long_signature; /* allocated, if `room` is too small */
    char room[sizeof(rondel_head) + RONDEL_REFUSAL_TEXT_BYTES + 64];
} rondel_call;

/* Who is calling. */
typedef struct rondel_caller {
    int rank, size;
    void *cuda; /* the back end */
} rondel_caller;

/* A call with a bad argument becomes a refusal, which peers will hear of. */
void rondel__call_init(rondel_call *call, const rondel_arguments *arguments,
                       const rondel_caller *caller);

/* The short way for the commonest call, an allreduce of one host tensor: if the
 * arguments are those of a known entry, only the addresses need a check. Gives
 * the tensor's elements, or 0 if the call must take the long way. */
uint64_t rondel__call_repeats(const rondel_entry *known,
                              const rondel_arguments *arguments);

/* Make it a refusal, with this thread's message. */
void rondel__call_refuse(rondel_call *call, const rondel_caller *caller,
                         rondel_status status);

/* Leaves the payload alone. */
void rondel__call_destroy(rondel_call *call);

void rondel__payload_destroy(rondel_payload *payload, void *cuda);

static inline rondel_item *rondel__payload_items(rondel_payload *payload)
{
    return payload->many ? payload->many : &payload->one;
}

#endif
