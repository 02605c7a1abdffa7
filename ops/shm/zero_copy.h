/*
 * Collectives on shared tensors, which use them where they lie.
 *
 * An allreduce or a reduce *pushes*: the ranks divide the batch, and each reads
 * its chunks from all inputs and writes them to all outputs. A byte then
 * crosses between cores once. Spans that some rank keeps in ordinary memory are
 * left over for the other algorithms.
 *
 * The other collectives *pull*: each rank reads the peers' inputs, so its own
 * outputs may be anywhere. They take a whole batch, or none of it.
 */
#ifndef RONDEL_OPS_SHM_ZERO_COPY_H
#define RONDEL_OPS_SHM_ZERO_COPY_H

#include "ops/shm/offers.h"

typedef struct rondel_zero_copy rondel_zero_copy;

/* Returns NULL if memory is short. Free the result with free(). */
rondel_zero_copy *rondel__zero_copy_create(const rondel_backend_context *ctx,
                                           rondel_region offers);

/* Every rank calls this for each batch that is too large for one shot. Returns
 * false if the batch is not offered. Both arguments are borrowed. */
bool rondel__zero_copy_start(rondel_zero_copy *self, const rondel_batch *batch,
                             const rondel_kernel *kernel);

/* On DONE, *rest is what is left of the batch, or NULL. */
rondel_progress rondel__zero_copy_poll(rondel_zero_copy *self,
                                       const rondel_batch **rest,
                                       rondel_status *status);

/* The elements of the latest batch that was offered, less those left over. */
uint64_t rondel__zero_copy_count(const rondel_zero_copy *self);

void rondel__zero_copy_withdraw(rondel_zero_copy *self);

/* An offer of one span may travel with its call's report, which saves a trip
 * between cores. The first function returns false if there is none to make. Its
 * batch is borrowed until the call completes. The second takes all ranks'
 * places, for the batch that starts next. */
bool rondel__zero_copy_offer_eagerly(rondel_zero_copy *self,
                                     const rondel_batch *batch,
                                     rondel_place *place);
void rondel__zero_copy_accept_eager(rondel_zero_copy *self,
                                    const void *const *places);

/* Returns the part of an open shm back end that does all this. */
rondel_zero_copy *rondel__shm_zero_copy(void *backend);

#endif
