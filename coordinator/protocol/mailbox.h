/*
 * A link of the tree between two ranks of one node. It carries one frame at a
 * time, and rings the receiver, who therefore need not poll.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_MAILBOX_H
#define RONDEL_COORDINATOR_PROTOCOL_MAILBOX_H

#include "coordinator/call/registry.h"
#include "core/util/util.h"

#include <stdatomic.h>
#include <string.h>

#define RONDEL_FRAME_BYTES (32 * RONDEL_KIB)

typedef struct rondel_mailbox {
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t size; /* 0 while it is empty */
    char bytes[RONDEL_FRAME_BYTES];
} rondel_mailbox;

/* In each rank's part of the segment: its link to its parent. */
typedef struct rondel_mailboxes {
    rondel_mailbox up, down;
} rondel_mailboxes;

/* The frame that it holds; of size 0 if none. */
static inline rondel_bytes rondel__mailbox_peek(const rondel_mailbox *box)
{
    return (rondel_bytes){
        box->bytes, atomic_load_explicit(&box->size, memory_order_acquire)};
}

static inline void rondel__mailbox_fill(rondel_mailbox *box, rondel_bytes frame)
{
    memcpy(box->bytes, frame.data, frame.size);
    atomic_store_explicit(&box->size, frame.size, memory_order_release);
}

static inline void rondel__mailbox_empty(rondel_mailbox *box)
{
    atomic_store_explicit(&box->size, 0, memory_order_release);
}

#endif
