/* Cuts the items of a batch into flows, one for each rank. */
#ifndef RONDEL_COORDINATOR_RUN_FLOWS_H
#define RONDEL_COORDINATOR_RUN_FLOWS_H

#include "coordinator/run/fusion.h"

/* It holds one batch's flows at a time. */
typedef struct rondel_layout {
    int rank, size;
    rondel_flow *flows; /* [2][size]: the shares, and then the slices */
    rondel_span *spans; /* `room` for each flow */
    size_t room;
    rondel_batch *batch;
} rondel_layout;

/* Call rondel__layout_destroy() whatever it returns. */
rondel_status rondel__layout_init(rondel_layout *layout, int rank, int size);
void rondel__layout_destroy(rondel_layout *layout);

/* Give the batch empty flows, to which up to `items` will be added. Its
 * `longest` is then that of the flows that this rank knows. */
void rondel__layout_begin(rondel_layout *layout, rondel_batch *batch,
                          size_t items);
void rondel__layout_add(rondel_layout *layout, const rondel_item *item);

#endif
