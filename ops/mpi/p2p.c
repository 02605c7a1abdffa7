/*
 * Sends frames through the transport, with a few buffers in each direction.
 *
 * Receives from any rank are posted and read in turn, which keeps each sender's
 * frames in order. They are posted only from a frame's arrival until the group
 * is idle, because MPI searches all posted receives for every message.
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
    int posted;        /* receives that are unread, starting with `next` */
    rondel_comm_request sends[DEPTH], receives[DEPTH];
    _Alignas(RONDEL_LINE_BYTES) char out[DEPTH][FRAME_BYTES];
    char in[DEPTH][FRAME_BYTES];
} mpi_p2p;

static bool succeeds(mpi_p2p *self, rondel_status status)
{
    return rondel__error_keep(&self->backend.error, status);
}

static bool send_is_done(mpi_p2p *self, int buffer)
{
    succeeds(self, rondel__comm_test(&self->sends[buffer]));
    return !self->sends[buffer].comm;
}

static char *mpi_claim(rondel_p2p_backend *backend)
{
    mpi_p2p *self = (mpi_p2p *)backend;

    for (self->claimed = 0; self->claimed < DEPTH; self->claimed++)
        if (send_is_done(self, self->claimed) &&
            backend->error.status == RONDEL_OK)
            return self->out[self->claimed];
    return NULL;
}

static void mpi_send(rondel_p2p_backend *backend, int peer, size_t bytes)
{
    mpi_p2p *self = (mpi_p2p *)backend;
    const rondel_backend_context *ctx = self->ctx;

    backend->busy = succeeds(
        self, rondel__comm_send(ctx->data, ctx->placement->world_rank[peer],
                                rondel__backend_tag(ctx, peer, RONDEL_TAG_P2P),
                                self->out[self->claimed], bytes,
                                &self->sends[self->claimed]));
}

static void post_receives(mpi_p2p *self)
{
    for (; self->listening && self->posted < DEPTH; self->posted++) {
        int buffer = (self->next + self->posted) % DEPTH;

        succeeds(self, rondel__comm_recv(self->ctx->data, RONDEL_ANY, self->tag,
                                         self->in[buffer], FRAME_BYTES,
                                         &self->receives[buffer]));
    }
}

static void pop_receive(mpi_p2p *self)
{
    self->next = (self->next + 1) % DEPTH;
    self->posted--;
}

/* Skips the receives that were cancelled, which have no bytes. */
static bool has_frame(mpi_p2p *self)
{
    while (self->posted > 0 &&
           succeeds(self, rondel__comm_test(&self->receives[self->next]))) {
        if (self->receives[self->next].received.bytes > 0)
            return true;
        pop_receive(self);
    }
    return false;
}

static void start_listening(mpi_p2p *self)
{
    rondel_envelope found;

    self->listening =
        succeeds(self, rondel__comm_probe(self->ctx->data, RONDEL_ANY,
                                          self->tag, &found));
}

static bool mpi_peek(rondel_p2p_backend *backend, rondel_frame *frame)
{
    mpi_p2p *self = (mpi_p2p *)backend;
    const rondel_envelope *next;

    if (backend->busy) {
        backend->busy = false;
        for (int i = 0; i < DEPTH; i++)
            backend->busy |= !send_is_done(self, i);
    }
    if (!self->listening)
        start_listening(self);
    post_receives(self);
    if (!has_frame(self))
        return false;
    next = &self->receives[self->next].received;
    *frame = (rondel_frame){
        rondel__placement_find(self->ctx->placement, next->source),
        self->in[self->next], next->bytes};
    return true;
}

static void mpi_consume(rondel_p2p_backend *backend)
{
    mpi_p2p *self = (mpi_p2p *)backend;

    pop_receive(self);
    post_receives(self);
}

static bool mpi_pause(rondel_p2p_backend *backend)
{
    mpi_p2p *self = (mpi_p2p *)backend;

    self->listening = false;
    for (int i = 0; i < DEPTH; i++)
        rondel__comm_begin_cancel(&self->receives[i]);
    return !has_frame(self) && self->posted == 0;
}

/* After a fault the transport may still use a buffer. */
static void mpi_close(void *backend)
{
    mpi_p2p *self = backend;
    bool released = rondel__comm_cancel(self->receives, DEPTH);

    if (rondel__comm_cancel(self->sends, DEPTH) && released)
        free(self);
    else
        rondel__comm_release_later(self->ctx->data, free, self);
}

rondel_status rondel__mpi_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend)
{
    static const rondel_p2p_ops ops = {"mpi",    mpi_claim,   mpi_send,
                                       mpi_peek, mpi_consume, mpi_close,
                                       mpi_pause};
    mpi_p2p *self = aligned_alloc(RONDEL_LINE_BYTES, sizeof *self);

    if (!self)
        return rondel__no_memory("sends and receives");
    self->backend = (rondel_p2p_backend){&ops, .frame_bytes = FRAME_BYTES};
    self->ctx = ctx;
    self->tag = rondel__backend_tag(ctx, ctx->placement->rank, RONDEL_TAG_P2P);
    self->listening = false;
    self->next = self->posted = 0;
    for (int i = 0; i < DEPTH; i++)
        self->sends[i] = self->receives[i] = (rondel_comm_request){0};
    *backend = &self->backend;
    return RONDEL_OK;
}
