/*
 * Two rings of buffers. Receives from any rank are posted in turn and read in
 * turn, which keeps each sender's frames in order. They are first posted when a
 * frame is there, since MPI walks past them for every message of the job.
 */
#include "ops/p2p_backend.h"

#include "core/util/util.h"

#include <stdlib.h>

enum { DEPTH = 4, FRAME_BYTES = 256 * 1024 };

typedef struct mpi_p2p {
    rondel_p2p_backend backend;
    const rondel_backend_context *ctx;
    int tag;
    bool listening;
    int claimed, next; /* of the buffers to send from, and to receive in */
    MPI_Request sends[DEPTH], receives[DEPTH];
    _Alignas(RONDEL_LINE_BYTES) char out[DEPTH][FRAME_BYTES];
    char in[DEPTH][FRAME_BYTES];
} mpi_p2p;

static bool succeeds(mpi_p2p *self, int code)
{
    if (self->backend.error == MPI_SUCCESS)
        self->backend.error = code;
    return self->backend.error == MPI_SUCCESS;
}

static bool has_left(mpi_p2p *self, int buffer)
{
    int done = self->sends[buffer] == MPI_REQUEST_NULL;

    if (!done)
        succeeds(self,
                 MPI_Test(&self->sends[buffer], &done, MPI_STATUS_IGNORE));
    return done;
}

static char *mpi_claim(rondel_p2p_backend *backend)
{
    mpi_p2p *self = (mpi_p2p *)backend;

    for (self->claimed = 0; self->claimed < DEPTH; self->claimed++)
        if (has_left(self, self->claimed) && backend->error == MPI_SUCCESS)
            return self->out[self->claimed];
    return NULL;
}

static void mpi_send(rondel_p2p_backend *backend, int peer, size_t bytes)
{
    mpi_p2p *self = (mpi_p2p *)backend;
    const rondel_backend_context *ctx = self->ctx;

    backend->busy =
        succeeds(self, MPI_Isend(self->out[self->claimed], (int)bytes, MPI_BYTE,
                                 ctx->placement->world_rank[peer],
                                 rondel__backend_tag(ctx, peer, RONDEL_TAG_P2P),
                                 ctx->data, &self->sends[self->claimed]));
}

static void expect(mpi_p2p *self, int buffer)
{
    succeeds(self,
             MPI_Irecv(self->in[buffer], FRAME_BYTES, MPI_BYTE, MPI_ANY_SOURCE,
                       self->tag, self->ctx->data, &self->receives[buffer]));
}

static bool start_listening(mpi_p2p *self)
{
    int found = 0;

    succeeds(self, MPI_Iprobe(MPI_ANY_SOURCE, self->tag, self->ctx->data,
                              &found, MPI_STATUS_IGNORE));
    for (int i = 0; found && i < DEPTH; i++)
        expect(self, i);
    self->listening = found;
    return found && self->backend.error == MPI_SUCCESS;
}

static void retire_sends(mpi_p2p *self)
{
    self->backend.busy = false;
    for (int i = 0; i < DEPTH; i++)
        self->backend.busy |= !has_left(self, i);
}

static bool mpi_peek(rondel_p2p_backend *backend, rondel_frame *frame)
{
    mpi_p2p *self = (mpi_p2p *)backend;
    MPI_Status status;
    int done = 0;
    int bytes = 0;

    if (backend->busy)
        retire_sends(self);
    if (backend->error != MPI_SUCCESS ||
        (!self->listening && !start_listening(self)) ||
        !succeeds(self,
                  MPI_Test(&self->receives[self->next], &done, &status)) ||
        !done)
        return false;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    *frame = (rondel_frame){
        rondel__placement_find(self->ctx->placement, status.MPI_SOURCE),
        self->in[self->next], (size_t)bytes};
    return true;
}

static void mpi_consume(rondel_p2p_backend *backend)
{
    mpi_p2p *self = (mpi_p2p *)backend;

    expect(self, self->next);
    self->next = (self->next + 1) % DEPTH;
}

/* After a fault MPI may hold on to a frame, and so the memory is given up. */
static void mpi_close(rondel_p2p_backend *backend)
{
    mpi_p2p *self = (mpi_p2p *)backend;
    bool quiet = rondel__mpi_withdraw(self->receives, DEPTH, true);

    if (rondel__mpi_withdraw(self->sends, DEPTH, false) && quiet)
        free(self);
}

rondel_status rondel__mpi_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend)
{
    static const rondel_p2p_ops ops = {"mpi",    mpi_claim,   mpi_send,
                                       mpi_peek, mpi_consume, mpi_close};
    mpi_p2p *self = aligned_alloc(RONDEL_LINE_BYTES, sizeof *self);

    if (!self)
        return rondel__no_memory("sends and receives");
    self->backend = (rondel_p2p_backend){&ops, .frame_bytes = FRAME_BYTES,
                                         .error = MPI_SUCCESS};
    self->ctx = ctx;
    self->tag = rondel__backend_tag(ctx, ctx->placement->rank, RONDEL_TAG_P2P);
    self->listening = false;
    self->next = 0;
    for (int i = 0; i < DEPTH; i++)
        self->sends[i] = self->receives[i] = MPI_REQUEST_NULL;
    *backend = &self->backend;
    return RONDEL_OK;
}
