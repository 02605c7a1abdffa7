/*
 * Runs a ragged batch, as three. The ranks tell each other their rows; they get
 * their outputs, and agree on whether all could; and then the data moves.
 *
 * So the rows travel with the data, and negotiation stays as small as it is for
 * any other call.
 */
#ifndef RONDEL_COORDINATOR_RUN_SIZE_EXCHANGE_H
#define RONDEL_COORDINATOR_RUN_SIZE_EXCHANGE_H

#include "coordinator/run/flows.h"
#include "core/net/placement.h"

typedef struct rondel_size_exchange {
    const rondel_placement *placement;
    rondel_fusion *fusion; /* whose latest batch it is about */
    rondel_flow_table *table;

    const rondel_batch *(*next)(struct rondel_size_exchange *size_exchange);
    rondel_batch batch; /* each of the first two */
    rondel_span span;
    int64_t *sent, *received; /* [items][size] rows */
    int64_t *verdicts;        /* [items], and then the longest flow */
} rondel_size_exchange;

/* Call rondel__size_exchange_destroy() whatever it returns. */
rondel_status rondel__size_exchange_init(rondel_size_exchange *size_exchange,
                                         const rondel_placement *placement,
                                         rondel_fusion *fusion,
                                         rondel_flow_table *table);
void rondel__size_exchange_destroy(rondel_size_exchange *size_exchange);

/* The first batch to run, and once that is done the next, until NULL. The
 * application's allocators are called on the way, so hold no lock. */
const rondel_batch *
rondel__size_exchange_begin(rondel_size_exchange *size_exchange);
const rondel_batch *
rondel__size_exchange_next(rondel_size_exchange *size_exchange);

/* After that, how an item has fared. A failure sets the thread's message. */
rondel_status
rondel__size_exchange_result(const rondel_size_exchange *size_exchange,
                             size_t item);

#endif
