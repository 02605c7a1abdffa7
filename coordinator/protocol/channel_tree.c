/*
 * The streams of a tree, cut into frames. Each direction has one frame on its
 * way at a time, and each neighbour over MPI has a receive posted at all times.
 */
#include "coordinator/protocol/channel.h"

#include "coordinator/protocol/mailbox.h"

#include <stdlib.h>

enum { MOST_LINKS = 1 + 2 * RONDEL_TREE_FANOUT };

typedef struct peer {
    int rank;                 /* -1 for the root's parent */
    rondel_mailbox *in, *out; /* NULL over MPI */
    bool filled;              /* `out` was full when last seen */
    char inbox[RONDEL_FRAME_BYTES];
} peer;

/* Link 0 is to the parent, and link n to branch n. */
typedef struct relay {
    rondel_channel channel;
    const rondel_backend_context *backend_ctx;
    rondel_comm *comm;
    bool is_alone;       /* the group has no other rank */
    bool error_reported; /* to the negotiator */
    int link_count;
    rondel_comm_request requests[2 * MOST_LINKS]; /* receives, then sends */
    char up[RONDEL_FRAME_BYTES], down[RONDEL_FRAME_BYTES];
    rondel_error error;
    peer links[];
} relay;

static bool is_sending(const relay *self, int from_link, int to_link)
{
    for (int i = from_link; i < to_link; i++)
        if (self->links[i].filled || self->requests[self->link_count + i].comm)
            return true;
    return false;
}

static int tag_at(const relay *self, int receiver)
{
    return rondel__backend_tag(self->backend_ctx, receiver,
                               RONDEL_TAG_NEGOTIATION);
}

static int address_of(const relay *self, const peer *link)
{
    return self->backend_ctx->placement->world_rank[link->rank];
}

static void expect(relay *self, int index)
{
    peer *from = &self->links[index];

    rondel__error_keep(
        &self->error,
        rondel__comm_recv(self->comm, address_of(self, from),
                          tag_at(self, self->backend_ctx->placement->rank),
                          from->inbox, sizeof from->inbox,
                          &self->requests[index]));
}

static rondel_bytes frame_from(const relay *self, int index)
{
    const peer *from = &self->links[index];

    return from->in ? rondel__mailbox_peek(from->in)
                    : (rondel_bytes){from->inbox,
                                     self->requests[index].received.bytes};
}

/* Returns whether a request has completed or failed. */
static bool poll_requests(relay *self)
{
    return rondel__error_keep(
               &self->error,
               rondel__comm_test_some(self->requests, 2 * self->link_count)) ||
           self->error.status != RONDEL_OK;
}

static bool relay_poll(rondel_channel *channel)
{
    relay *self = (relay *)channel;
    bool news =
        !channel->notifies && !self->error_reported && poll_requests(self);
    rondel_envelope unused;

    /* MPI may still have to send something for a request that has completed. */
    if (channel->notifies && !self->is_alone)
        rondel__comm_probe(self->comm, RONDEL_ANY, RONDEL_TAG_NEGOTIATION,
                           &unused);
    for (int i = 0; i < self->link_count; i++) {
        peer *at = &self->links[i];

        if (at->filled && rondel__mailbox_peek(at->out).size == 0) {
            at->filled = false;
            news = true;
        }
        news |= frame_from(self, i).size > 0;
    }
    return news;
}

static void deliver(relay *self, rondel_negotiator *negotiator)
{
    for (int i = 0; i < self->link_count; i++) {
        peer *from = &self->links[i];
        rondel_bytes frame = frame_from(self, i);

        if (frame.size == 0 ||
            !rondel__negotiator_receive(negotiator, i ? i : RONDEL_FROM_PARENT,
                                        frame))
            continue;
        if (from->in)
            rondel__mailbox_empty(from->in);
        else
            expect(self, i);
    }
    rondel__negotiator_cut(negotiator);
}

static bool send_frame(relay *self, rondel_buffer *stream, char *room,
                       int from_link, int to_link)
{
    rondel_bytes frame = {room, 0};

    if (!is_sending(self, from_link, to_link))
        frame.size = rondel__buffer_take(stream, room, RONDEL_FRAME_BYTES);
    /* The last links lead furthest, so they go first. */
    for (int i = to_link - 1; frame.size > 0 && i >= from_link; i--) {
        peer *to = &self->links[i];

        to->filled = to->out != NULL;
        if (to->out)
            rondel__mailbox_fill(to->out, frame);
        else
            rondel__error_keep(
                &self->error,
                rondel__comm_send(self->comm, address_of(self, to),
                                  tag_at(self, to->rank), room, frame.size,
                                  &self->requests[self->link_count + i]));
    }
    return frame.size > 0;
}

static void send_frames(relay *self, rondel_negotiator *negotiator)
{
    bool sent = send_frame(self, &negotiator->up.out, self->up, 0, 1);

    sent |= send_frame(self, &negotiator->down.out, self->down, 1,
                       self->link_count);
    if (sent && rondel__negotiator_is_ending(negotiator))
        rondel__segment_notify_all(self->backend_ctx->node);
    else
        rondel__segment_notify(self->backend_ctx->node);
}

static void relay_exchange(rondel_channel *channel,
                           rondel_negotiator *negotiator)
{
    relay *self = (relay *)channel;

    deliver(self, negotiator);
    send_frames(self, negotiator);
    if (self->error.status == RONDEL_OK || self->error_reported)
        return;
    self->error_reported = true;
    rondel__negotiator_fail(negotiator, rondel__error_raise(&self->error));
    send_frames(self, negotiator);
}

/* What could not be sent yet waits behind a frame that was. */
static bool relay_busy(const rondel_channel *channel)
{
    const relay *self = (const relay *)channel;

    return is_sending(self, 0, self->link_count);
}

/* After a fault MPI may hold on to a frame, and so the memory is given up. */
static void relay_close(rondel_channel *channel)
{
    relay *self = (relay *)channel;

    if (rondel__comm_cancel(self->requests, 2 * self->link_count))
        free(self);
}

size_t rondel__relay_bytes(const rondel_backend_context *backend_ctx)
{
    return backend_ctx->segment ? sizeof(rondel_mailboxes) : 0;
}

/* The mailboxes of a rank that shares the segment; otherwise NULL. */
static rondel_mailboxes *mailboxes_of(const rondel_backend_context *backend_ctx,
                                      rondel_region region, int rank)
{
    int place = backend_ctx->segment && rank >= 0
                    ? rondel__backend_local_rank(backend_ctx, rank)
                    : -1;

    return place < 0 ? NULL : rondel__region_at(region, place);
}

static void open_link(relay *self, int index,
                      const rondel_backend_context *backend_ctx,
                      rondel_region region)
{
    peer *to = &self->links[index];
    rondel_mailboxes *theirs = mailboxes_of(backend_ctx, region, to->rank);
    rondel_mailboxes *mine =
        mailboxes_of(backend_ctx, region, backend_ctx->placement->rank);

    if (theirs) {
        to->in = index ? &theirs->up : &mine->down;
        to->out = index ? &theirs->down : &mine->up;
    } else if (to->rank >= 0) {
        self->channel.notifies = false;
        expect(self, index); /* the first poll reports a failure */
    }
}

rondel_status rondel__relay_open(const rondel_tree *tree,
                                 const rondel_backend_context *backend_ctx,
                                 rondel_comm *comm, rondel_channel **channel)
{
    static const rondel_channel_ops ops = {.poll = relay_poll,
                                           .exchange = relay_exchange,
                                           .busy = relay_busy,
                                           .close = relay_close};
    rondel_region region = rondel__segment_reserve(
        backend_ctx->node, rondel__relay_bytes(backend_ctx));
    relay *self =
        calloc(1, sizeof *self + (size_t)tree->branch_count * sizeof(peer));

    *channel = NULL;
    if (!self)
        return rondel__no_memory("control messages");
    self->channel = (rondel_channel){&ops, .notifies = true};
    self->backend_ctx = backend_ctx;
    self->comm = comm;
    self->is_alone = backend_ctx->placement->size == 1;
    self->link_count = tree->branch_count;
    for (int i = 0; i < self->link_count; i++) {
        self->links[i].rank = i ? tree->branches[i].rank : tree->parent;
        open_link(self, i, backend_ctx, region);
    }
    *channel = &self->channel;
    return RONDEL_OK;
}
