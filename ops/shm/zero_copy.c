#include "ops/shm/zero_copy_state.h"

#include "ops/cpu/fpmode.h"
#include "ops/cursor.h"
#include "ops/shm/oneshot.h"

#include <stdlib.h>
#include <string.h>

rondel_zero_copy *rondel__zero_copy_create(const rondel_backend_context *ctx,
                                           rondel_region offers)
{
    size_t size = (size_t)ctx->placement->size;
    rondel_zero_copy *self =
        calloc(1, sizeof *self +
                      size * (sizeof(rondel_peer_places) + 2 * sizeof(void *)));

    if (!self)
        return NULL;
    rondel__offers_init(&self->offers, ctx, offers);
    self->rank = ctx->placement->rank;
    self->size = (int)size;
    self->sources = (const void **)&self->peers[size];
    self->targets = (char **)&self->sources[size];
    return self;
}

static bool pushes(const rondel_batch *batch)
{
    return batch->collective == RONDEL_ALLREDUCE ||
           batch->collective == RONDEL_REDUCE;
}

/* All ranks get the same answer. Compression rounds each contribution, so that
 * needs a copy anyway. */
static bool is_eligible(const rondel_zero_copy *self, const rondel_batch *batch)
{
    uint64_t count =
        batch->shares || batch->slices ? batch->longest : batch->count;

    return self->offers.file &&
           batch->reduction.compression == RONDEL_COMPRESS_NONE &&
           (pushes(batch) ||
            rondel__zero_copy_bytes(batch, count) > RONDEL_ONESHOT_BYTES);
}

/* Returns whether this rank has tensors to offer. */
static bool locate(rondel_zero_copy *self, const rondel_batch *batch,
                   rondel_place *places)
{
    if (rondel__heap_file_own(self->offers.file)->mapped_bytes == 0)
        return false;
    self->batch = batch;
    self->algorithm =
        pushes(batch) ? &rondel__zero_copy_push : &rondel__zero_copy_pull;
    self->count = self->rest.count = 0;
    return self->algorithm->locate(self, places);
}

static void begin_work(rondel_zero_copy *self)
{
    rondel__cursor_prepare(&self->kernel, self->offers.ctx->isa, self->batch,
                           self->size);
    self->algorithm->begin(self);
    self->phase = RONDEL_WORKING;
}

bool rondel__zero_copy_offer_eagerly(rondel_zero_copy *self,
                                     const rondel_batch *batch,
                                     rondel_place *place)
{
    return pushes(batch) && batch->reduction.op != RONDEL_ADASUM &&
           is_eligible(self, batch) && locate(self, batch, place);
}

void rondel__zero_copy_begin_eagerly(rondel_zero_copy *self,
                                     const void *const *places)
{
    for (int rank = 0; rank < self->size; rank++) {
        rondel_peer_places *peer = &self->peers[rank];

        memcpy(&peer->eager_place, places[rank], sizeof peer->eager_place);
        peer->places = &peer->eager_place;
    }
    rondel__offers_skip(&self->offers);
    begin_work(self);
    self->began_eagerly = true;
}

bool rondel__zero_copy_start(rondel_zero_copy *self, const rondel_batch *batch)
{
    rondel_offers *offers = &self->offers;

    if (self->began_eagerly) {
        self->batch = batch;
        return true;
    }
    if (!is_eligible(self, batch))
        return false;
    if (!locate(self, batch, rondel__offers_places(offers, self->rank))) {
        rondel__offers_decline(offers);
        return false;
    }
    rondel__offers_make(offers);
    for (int rank = 0; rank < self->size; rank++)
        self->peers[rank].places = rondel__offers_places(offers, rank);
    self->phase = RONDEL_OFFERED;
    return true;
}

static rondel_progress work(rondel_zero_copy *self)
{
    rondel_fpmode mode;
    bool more;

    if (!rondel__offers_enter(&self->offers, pushes(self->batch)))
        return RONDEL_BLOCKED;
    rondel__fpmode_enter(&mode);
    more = self->algorithm->work(self);
    rondel__fpmode_leave(&mode);
    if (!rondel__offers_leave(&self->offers))
        return RONDEL_BLOCKED;
    if (self->status != RONDEL_OK)
        return RONDEL_BROKEN;
    if (!more) {
        rondel__offers_finish(&self->offers);
        self->phase = RONDEL_FINISHED;
    }
    return RONDEL_MOVED;
}

/* If another group has failed and unshared the heap meanwhile, the peers'
 * writes may have missed this rank's outputs. */
static rondel_progress end(rondel_zero_copy *self)
{
    if (pushes(self->batch) && self->offers.file->detached) {
        self->status =
            rondel__fail(RONDEL_ERR_TIMEOUT,
                         "a peer stopped while it wrote to shared tensors");
        return RONDEL_BROKEN;
    }
    self->began_eagerly = false;
    return RONDEL_DONE;
}

static rondel_progress step(rondel_zero_copy *self)
{
    if (self->phase == RONDEL_OFFERED) {
        rondel_answer answer = rondel__offers_answer(&self->offers);

        if (answer != RONDEL_ALL_OFFERED)
            return answer == RONDEL_SOME_DECLINED ? RONDEL_DONE
                                                  : RONDEL_BLOCKED;
        begin_work(self);
    }
    if (self->phase == RONDEL_WORKING)
        return work(self);
    return rondel__offers_all_finished(&self->offers) ? end(self)
                                                      : RONDEL_BLOCKED;
}

rondel_progress rondel__zero_copy_poll(rondel_zero_copy *self,
                                       rondel_status *status)
{
    rondel_progress progress = step(self);

    *status = self->status;
    return progress;
}

uint64_t rondel__zero_copy_done_bytes(const rondel_zero_copy *self)
{
    return rondel__zero_copy_bytes(self->batch, self->count);
}

const rondel_batch *rondel__zero_copy_rest(const rondel_zero_copy *self)
{
    if (self->phase == RONDEL_OFFERED)
        return self->batch;
    return self->rest.count > 0 ? &self->rest : NULL;
}

void rondel__zero_copy_withdraw(rondel_zero_copy *self)
{
    rondel__offers_withdraw(&self->offers, self->batch);
}
