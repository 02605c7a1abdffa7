/* Events as they lie in the ring, between the caller and the writer. */
#ifndef RONDEL_TIMELINE_RECORD_H
#define RONDEL_TIMELINE_RECORD_H

#include "core/util/util.h"
#include "timeline/timeline.h"

/* With these, the ring takes 7.75 MiB. */
#define RONDEL_RING_CELLS (192 * 1024)
#define RONDEL_LARGEST_RECORD_BYTES RONDEL_MIB

/* This bit of a negotiation's value says that the call has a callback. */
#define RONDEL_TRACE_CALLBACK (UINT64_C(1) << 32)

typedef enum rondel_trace_kind {
    RONDEL_TRACE_NEGOTIATION, /* value: the last rank, plus one */
    RONDEL_TRACE_BATCH,       /* value: its number */
    RONDEL_TRACE_GPU,
    RONDEL_TRACE_BLOCKED,   /* value: the thread */
    RONDEL_TRACE_SPAN,      /* value: the thread */
    RONDEL_TRACE_STEP,      /* value: its number */
    RONDEL_TRACE_GENERATION /* value: its number */
} rondel_trace_kind;

/* A terminated name follows, except in a batch. */
typedef struct rondel_trace_record {
    uint32_t recording;
    rondel_trace_kind kind;
    uint64_t begin_ns, end_ns;
    uint64_t value;
} rondel_trace_record;

/* The terminated names of the first `listed` members follow. */
typedef struct rondel_batch_record {
    rondel_trace_record record;
    uint64_t bytes;
    const char *collective, *path, *dtype;
    char group[RONDEL_GROUP_LABEL_BYTES];
    size_t member_count, listed;
} rondel_batch_record;

#endif
