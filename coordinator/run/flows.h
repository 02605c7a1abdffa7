/*
 * Divides a batch's items into flows, one for each peer. The collectives that
 * send different rows to different ranks need those.
 */
#ifndef RONDEL_COORDINATOR_RUN_FLOWS_H
#define RONDEL_COORDINATOR_RUN_FLOWS_H

#include "coordinator/run/fusion.h"

/* It holds the flows of one batch at a time. */
typedef struct rondel_flow_table {
    int rank, size;
    rondel_flow *flows; /* [2][size]: the shares, and then the slices */
    rondel_span *spans; /* `room` for each flow */
    size_t room;
    rondel_batch *batch;
} rondel_flow_table;

/* Call rondel__flows_destroy() whatever it returns. */
rondel_status rondel__flows_init(rondel_flow_table *table, int rank, int size);
void rondel__flows_destroy(rondel_flow_table *table);

/* Give the batch empty flows, with room for `items`. As items are added, its
 * `longest` becomes that of the flows that this rank knows. */
void rondel__flows_begin(rondel_flow_table *table, rondel_batch *batch,
                         size_t items);
void rondel__flows_add(rondel_flow_table *table, const rondel_item *item);

#endif
