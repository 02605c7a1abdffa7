/*
 * Turns a call's arguments into a signature, which ranks compare, and a
 * payload, which holds this rank's addresses.
 */
#ifndef RONDEL_COORDINATOR_CALL_CALL_H
#define RONDEL_COORDINATOR_CALL_CALL_H

#include "coordinator/call/arguments.h"
#include "coordinator/call/item.h"
#include "ops/cuda/device.h"

#include <stdbool.h>

/* A call's items: those of its tensors that are not empty on every rank. */
typedef struct rondel_payload {
    size_t count;
    rondel_item *many; /* allocated with the splits; NULL if `one` is used */
    void *ready;       /* from rondel__cuda_record_ready() */
    rondel_item one;
    rondel_allocator allocator; /* if a ragged call has outputs here */
    void *allocator_arg;
    void *stream;       /* of a device call */
    bool outputs_ready; /* see RONDEL_OUTPUTS_READY */
    bool exits_on_late_error;
} rondel_payload;

typedef struct rondel_call {
    rondel_bytes name, signature;

    rondel_payload payload;
    rondel_local_args local;
    uint64_t bytes;
    bool launches_early;  /* see run/early_launch.h */
    char *long_signature; /* allocated, if `room` is too small */
    union {
        char bytes[sizeof(rondel_refusal) + 64];
        rondel_refusal refusal;
    } room;
} rondel_call;

/* The rank that makes a call, within its group. */
typedef struct rondel_caller {
    int rank, size;
    rondel_cuda *cuda;
} rondel_caller;

/* Read a call's name. One that is too long fails and is cut, so peers that
 * passed the same name refuse under the same key. */
rondel_status rondel__name_read(const char *given, rondel_bytes *name);

/* The signature of a call that has passed its checks. */
size_t rondel__signature_bytes(const rondel_header *header,
                               const rondel_arguments *arguments);
void rondel__signature_write(char *at, const rondel_header *header,
                             const rondel_arguments *arguments);

/* Check the addresses of the calls that make up the signature, and add their
 * items. For device memory it also completes the signature, which must be
 * writable. */
rondel_status rondel__call_build_payload(rondel_call *call,
                                         const rondel_arguments *calls,
                                         size_t call_count,
                                         const rondel_caller *caller);

/* It cannot fail: a call with a bad argument becomes a refusal, so that the
 * peers learn of it. */
void rondel__call_init(rondel_call *call, const rondel_arguments *arguments,
                       const rondel_caller *caller);

/* Turn the call into a refusal that carries this thread's error message. */
void rondel__call_refuse(rondel_call *call, const rondel_caller *caller,
                         rondel_status status);

/* It does not free the payload. */
void rondel__call_destroy(rondel_call *call);

/* The fast path. If the call is an allreduce of one host tensor that repeats
 * the entry, return its number of elements. Otherwise return 0. */
uint64_t rondel__call_repeats(const rondel_entry *known,
                              const rondel_arguments *arguments);

/* Make an empty payload, with room for `items` and then `spare_bytes`. */
rondel_status rondel__payload_init(rondel_payload *payload, size_t items,
                                   size_t spare_bytes);
void rondel__payload_destroy(rondel_payload *payload, rondel_cuda *cuda);

/* Make the payload of a rank that has joined. Its items have no addresses, so
 * they add the identity and keep no result. */
rondel_status rondel__payload_init_absent(rondel_payload *payload,
                                          rondel_bytes signature);

/* Make a payload with the items of one in host memory that has no splits. */
rondel_status rondel__payload_copy(rondel_payload *copy,
                                   const rondel_payload *payload);

static inline rondel_item *rondel__payload_items(rondel_payload *payload)
{
    return payload->many ? payload->many : &payload->one;
}

/* Start a collective with no signature and no items. */
static inline void rondel__call_begin(rondel_call *call, rondel_bytes name)
{
    call->name = name;

    call->local = (rondel_local_args){0};
    call->bytes = 0;
    call->launches_early = false;
    call->long_signature = NULL;
    rondel__payload_init(&call->payload, 0, 0);
}

/* A range of memory that a call reads or writes. */
typedef struct rondel_use {
    uintptr_t start, end;
    bool written;
} rondel_use;

static inline bool rondel__uses_overlap(rondel_use a, rondel_use b)
{
    return a.start < a.end && b.start < b.end && a.start < b.end &&
           b.start < a.end;
}

#endif
