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
#include "core/mpi/placement.h"

typedef struct rondel_census {
    const rondel_placement *placement;
    rondel_planner *planner; /* whose latest batch it is about */
    rondel_layout *layout;

    const rondel_batch *(*next)(struct rondel_census *census);
    rondel_batch batch; /* each of the first two */
    rondel_span span;
    int64_t *sent, *received; /* [items][size] rows */
    int64_t *verdicts;        /* [items], and then the longest flow */
} rondel_census;

/* Call rondel__census_destroy() whatever it returns. */
rondel_status rondel__census_init(rondel_census *census,
                                  const rondel_placement *placement,
                                  rondel_planner *planner,
                                  rondel_layout *layout);
void rondel__census_destroy(rondel_census *census);

/* The first batch to run, and once that is done the next, until NULL. The
 * application's allocators are called on the way, so hold no lock. */
const rondel_batch *rondel__census_begin(rondel_census *census);
const rondel_batch *rondel__census_next(rondel_census *census);

/* After that, how an item has fared. A failure sets the thread's message. */
rondel_status rondel__census_verdict(const rondel_census *census, size_t item);

#endif
