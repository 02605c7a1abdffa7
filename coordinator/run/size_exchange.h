/*
 * Runs a ragged batch, whose rows differ between ranks, as three batches. First
 * the ranks exchange their numbers of rows. Then they allocate their outputs,
 * and agree on whether all could. Then the data moves.
 *
 * So the sizes travel on the data path, and the negotiation is as small as for
 * any other call.
 */
#ifndef RONDEL_COORDINATOR_RUN_SIZE_EXCHANGE_H
#define RONDEL_COORDINATOR_RUN_SIZE_EXCHANGE_H

#include "coordinator/run/flows.h"
#include "core/net/placement.h"

typedef struct rondel_size_exchange {
    const rondel_placement *placement;
    rondel_fusion *fusion; /* its latest batch is the ragged one */
    rondel_flow_table *table;

    const rondel_batch *(*next)(struct rondel_size_exchange *exchange);
    rondel_batch batch; /* the first batch, and then the second */
    rondel_span span;
    int64_t *sent, *received; /* [items][size] rows */
    int64_t *errors;          /* [items], then the longest flow's length */
} rondel_size_exchange;

/* Call rondel__size_exchange_destroy() whatever it returns. */
rondel_status rondel__size_exchange_init(rondel_size_exchange *exchange,
                                         const rondel_placement *placement,
                                         rondel_fusion *fusion,
                                         rondel_flow_table *table);
void rondel__size_exchange_destroy(rondel_size_exchange *exchange);

/* Return the first batch to run, and after each the next, until NULL. They call
 * the application's allocators, so hold no lock. */
const rondel_batch *rondel__size_exchange_begin(rondel_size_exchange *exchange);
const rondel_batch *rondel__size_exchange_next(rondel_size_exchange *exchange);

/* Afterwards, an item's status. A failure sets this thread's error message. */
rondel_status rondel__size_exchange_result(const rondel_size_exchange *exchange,
                                           size_t item);

#endif
