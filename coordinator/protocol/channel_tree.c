/*
 * The channel between the neighbours of a tree. It cuts the negotiator's bytes
 * into frames, of which each direction has one on its way at a time. Neighbours
 * that share a segment use mailboxes in it. For any other neighbour, a receive
 * is posted, except while the group is idle.
 */
#include "coordinator/protocol/channel.h"

#include <stdlib.h>

enum { MOST_LINKS = 1 + 2 * RONDEL_TREE_FANOUT };

typedef struct mailbox {
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t size; /* 0 while it is empty */
    char bytes[RONDEL_FRAME_BYTES];
} mailbox;

/* Each rank's part of the segment holds its link to its parent. */
typedef struct mailboxes {
    mailbox up, down;
} mailboxes;

typedef struct peer {
    int rank;          /* -1 for the root's parent */
    mailbox *in, *out; /* NULL unless it shares the segment */
    bool filled;       /* `out` was full when last seen */
    char inbox[RONDEL_FRAME_BYTES];
} peer;

/* Link 0 is to the parent, and link n to branch n. */
typedef struct tree_channel {
    rondel_channel channel;
    const rondel_backend_context *ctx;
    rondel_comm *comm;
    bool error_reported; /* to the negotiator */
    bool paused;
    int link_count;
    rondel_comm_request requests[2 * MOST_LINKS]; /* receives, then sends */
    char up[RONDEL_FRAME_BYTES], down[RONDEL_FRAME_BYTES];
    rondel_error error;
    peer links[];
} tree_channel;

static size_t frame_bytes_in(const mailbox *box)
{
    return atomic_load_explicit(&box->size, memory_order_acquire);
}

static bool is_sending(const tree_channel *self, int from_link, int to_link)
{
    for (int i = from_link; i < to_link; i++)
        if (self->links[i].filled || self->requests[self->link_count + i].comm)
            return true;
    return false;
}

static int own_tag(const tree_channel *self)
{
    return rondel__backend_tag(self->ctx, self->ctx->placement->rank,
                               RONDEL_TAG_NEGOTIATION);
}

static void post_receive(tree_channel *self, int index)
{
    const rondel_placement *placement = self->ctx->placement;
    peer *from = &self->links[index];

    rondel__error_keep(
        &self->error,
        rondel__comm_recv(self->comm, placement->world_rank[from->rank],
                          own_tag(self), from->inbox, sizeof from->inbox,
                          &self->requests[index]));
}

static void post_send(tree_channel *self, int index, rondel_bytes frame)
{
    int rank = self->links[index].rank;
    rondel_status status = rondel__comm_send(
        self->comm, self->ctx->placement->world_rank[rank],
        rondel__backend_tag(self->ctx, rank, RONDEL_TAG_NEGOTIATION),
        frame.data, frame.size, &self->requests[self->link_count + index]);

    rondel__error_keep(&self->error, status);
}

static rondel_bytes frame_from(const tree_channel *self, int index)
{
    const peer *from = &self->links[index];

    return from->in ? (rondel_bytes){from->in->bytes, frame_bytes_in(from->in)}
                    : (rondel_bytes){from->inbox,
                                     self->requests[index].received.bytes};
}

static bool test_requests(tree_channel *self)
{
    return rondel__error_keep(
        &self->error,
        rondel__comm_test_some(self->requests, 2 * self->link_count));
}

/* Returns whether the transport has anything new. A cancelled receive is not
 * news. */
static bool poll_requests(tree_channel *self)
{
    bool changed = test_requests(self);
    rondel_envelope unused;

    if (self->paused)
        changed = rondel__error_keep(
            &self->error, rondel__comm_progress_and_probe(
                              self->comm, RONDEL_ANY, own_tag(self), &unused));
    return changed || self->error.status != RONDEL_OK;
}

static bool tree_poll(rondel_channel *channel)
{
    tree_channel *self = (tree_channel *)channel;
    bool changed =
        !channel->notifies && !self->error_reported && poll_requests(self);
    rondel_envelope unused;

    /* The transport may still have something to send for a completed request.
     */
    if (channel->notifies && self->ctx->placement->size > 1)
        rondel__comm_probe(self->comm, RONDEL_ANY, RONDEL_TAG_NEGOTIATION,
                           &unused);
    for (int i = 0; i < self->link_count; i++) {
        peer *at = &self->links[i];

        if (at->filled && frame_bytes_in(at->out) == 0) {
            at->filled = false;
            changed = true;
        }
        changed |= frame_from(self, i).size > 0;
    }
    return changed;
}

static void deliver(tree_channel *self, rondel_negotiator *negotiator)
{
    for (int i = 0; i < self->link_count; i++) {
        peer *from = &self->links[i];
        rondel_bytes frame = frame_from(self, i);

        if (frame.size > 0 &&
            !rondel__negotiator_receive(negotiator, i ? i : RONDEL_FROM_PARENT,
                                        frame))
            continue;
        if (from->in && frame.size > 0)
            atomic_store_explicit(&from->in->size, 0, memory_order_release);
        else if (!from->in && from->rank >= 0 && !self->requests[i].comm)
            post_receive(self, i);
    }
    rondel__negotiator_cut(negotiator);
}

static bool send_frame(tree_channel *self, rondel_buffer *bytes, char *buffer,
                       int from_link, int to_link)
{
    rondel_bytes frame = {buffer, 0};

    if (!is_sending(self, from_link, to_link))
        frame.size = rondel__buffer_take(bytes, buffer, RONDEL_FRAME_BYTES);
    /* The last links have the deepest subtrees, so they go first. */
    for (int i = to_link - 1; frame.size > 0 && i >= from_link; i--) {
        peer *to = &self->links[i];

        to->filled = to->out != NULL;
        if (to->out) {
            memcpy(to->out->bytes, frame.data, frame.size);
            atomic_store_explicit(&to->out->size, frame.size,
                                  memory_order_release);
        } else {
            post_send(self, i, frame);
        }
    }
    return frame.size > 0;
}

static void send_frames(tree_channel *self, rondel_negotiator *negotiator)
{
    bool sent = send_frame(self, &negotiator->up.out, self->up, 0, 1);

    sent |= send_frame(self, &negotiator->down.out, self->down, 1,
                       self->link_count);
    if (sent && rondel__negotiator_is_ending(negotiator))
        rondel__segment_notify_all(self->ctx->segment);
    else
        rondel__segment_notify(self->ctx->segment);
}

static void tree_exchange(rondel_channel *channel,
                          rondel_negotiator *negotiator)
{
    tree_channel *self = (tree_channel *)channel;

    self->paused = false;
    deliver(self, negotiator);
    send_frames(self, negotiator);
    if (self->error.status == RONDEL_OK || self->error_reported)
        return;
    self->error_reported = true;
    rondel__set_error("a control message failed: %s", self->error.text);
    rondel__negotiator_fail(negotiator, self->error.status);
    send_frames(self, negotiator);
}

/* Bytes are left unsent only while an earlier frame is on its way. */
static bool tree_busy(const rondel_channel *channel)
{
    const tree_channel *self = (const tree_channel *)channel;

    return is_sending(self, 0, self->link_count);
}

static bool tree_pause(rondel_channel *channel)
{
    tree_channel *self = (tree_channel *)channel;

    if (channel->notifies)
        return true;
    self->paused = true;
    for (int i = 0; i < self->link_count; i++)
        rondel__comm_begin_cancel(&self->requests[i]);
    test_requests(self);
    for (int i = 0; i < self->link_count; i++)
        if (self->requests[i].comm || frame_from(self, i).size > 0)
            return false;
    return self->error.status == RONDEL_OK;
}

/* After a fault the transport may still use a frame. */
static void tree_close(rondel_channel *channel)
{
    tree_channel *self = (tree_channel *)channel;

    if (rondel__comm_cancel(self->requests, 2 * self->link_count))
        free(self);
    else
        rondel__comm_release_later(self->comm, free, self);
}

size_t rondel__tree_channel_bytes(const rondel_backend_context *ctx)
{
    return ctx->node_shares_segment ? sizeof(mailboxes) : 0;
}

/* Returns NULL unless the rank shares the segment. */
static mailboxes *mailboxes_of(const rondel_backend_context *ctx,
                               rondel_region region, int rank)
{
    int local_rank = ctx->node_shares_segment && rank >= 0
                         ? rondel__backend_local_rank(ctx, rank)
                         : -1;

    return local_rank < 0 ? NULL : rondel__region_at(region, local_rank);
}

static void open_link(tree_channel *self, int index, rondel_region region)
{
    peer *to = &self->links[index];
    mailboxes *theirs = mailboxes_of(self->ctx, region, to->rank);
    mailboxes *mine =
        mailboxes_of(self->ctx, region, self->ctx->placement->rank);

    if (theirs) {
        to->in = index ? &theirs->up : &mine->down;
        to->out = index ? &theirs->down : &mine->up;
    } else if (to->rank >= 0) {
        self->channel.notifies = false;
    }
}

rondel_status rondel__tree_channel_open(const rondel_tree *tree,
                                        const rondel_backend_context *ctx,
                                        rondel_comm *comm,
                                        rondel_channel **channel)
{
    static const rondel_channel_ops ops = {.poll = tree_poll,
                                           .exchange = tree_exchange,
                                           .busy = tree_busy,
                                           .close = tree_close,
                                           .pause = tree_pause};
    rondel_region region =
        rondel__segment_reserve(ctx->segment, rondel__tree_channel_bytes(ctx));
    tree_channel *self =
        calloc(1, sizeof *self + (size_t)tree->branch_count * sizeof(peer));

    *channel = NULL;
    if (!self)
        return rondel__no_memory("control messages");
    self->channel = (rondel_channel){&ops, .notifies = true};
    self->ctx = ctx;
    self->comm = comm;
    self->paused = true;
    self->link_count = tree->branch_count;
    for (int i = 0; i < self->link_count; i++) {
        self->links[i].rank = i ? tree->branches[i].rank : tree->parent;
        open_link(self, i, region);
    }
    *channel = &self->channel;
    return RONDEL_OK;
}
