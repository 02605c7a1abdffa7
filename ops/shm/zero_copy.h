/* Runs batches of shared tensors where they lie. See push.c and pull.c. */
#ifndef RONDEL_OPS_SHM_ZERO_COPY_H
#define RONDEL_OPS_SHM_ZERO_COPY_H

#include "ops/shm/offers.h"

typedef struct rondel_zero_copy rondel_zero_copy;

/* Returns NULL if memory is short. Free the result with free(). */
rondel_zero_copy *rondel__zero_copy_create(const rondel_backend_context *ctx,
                                           rondel_region offers);

/* Every rank calls this for each batch that is too large for one shot. Returns
 * false if the batch is not offered. The batch is borrowed. */
bool rondel__zero_copy_start(rondel_zero_copy *self, const rondel_batch *batch);

rondel_progress rondel__zero_copy_poll(rondel_zero_copy *self,
                                       rondel_status *status);

/* Once a poll has returned DONE, these tell how much of the batch is done, and
 * what is left of it for the other algorithms, or NULL. */
uint64_t rondel__zero_copy_done_bytes(const rondel_zero_copy *self);
const rondel_batch *rondel__zero_copy_rest(const rondel_zero_copy *self);

/* See rondel__offers_withdraw(). */
void rondel__zero_copy_withdraw(rondel_zero_copy *self);

/* An offer of one span may travel with its call's report, which saves a trip
 * between cores. The first function returns false if there is none to make. Its
 * batch is borrowed until the call completes. The second takes all ranks'
 * places, for the batch that starts next. */
bool rondel__zero_copy_offer_eagerly(rondel_zero_copy *self,
                                     const rondel_batch *batch,
                                     rondel_place *place);
void rondel__zero_copy_begin_eagerly(rondel_zero_copy *self,
                                     const void *const *places);

/* Returns the part of an open shm back end that does all this. */
rondel_zero_copy *rondel__shm_zero_copy(void *backend);

#endif
