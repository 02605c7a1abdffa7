/*
 * The streams of a tree over MPI, cut into frames. Each neighbour has a receive
 * posted at all times, and each direction has one frame on its way at a time.
 */
#include "coordinator/channel.h"

#include "core/clock.h"
#include "core/job.h"
#include "core/status.h"

#include <stdlib.h>

enum { FRAME_BYTES = 32 * 1024, MOST_LINKS = 1 + 2 * RONDEL_TREE_FAN };

/* Link 0 is to the parent, and link n to branch n. */
typedef struct relay {
    rondel_channel channel;
    MPI_Comm comm;
    int link_count;
    int ranks[MOST_LINKS]; /* -1 for the root's parent */
    int error;             /* the first, until the negotiator has heard of it */
    bool deaf;             /* after an error */

    MPI_Request requests[2 * MOST_LINKS]; /* receives, then sends */
    int arrived[MOST_LINKS];              /* bytes not yet delivered */
    char up[FRAME_BYTES], down[FRAME_BYTES];
    char inboxes[][FRAME_BYTES];
} relay;

static MPI_Request *send_of(relay *self, int link)
{
    return &self->requests[self->link_count + link];
}

static bool is_sending(const relay *self, int from_link, int to_link)
{
    for (int link = from_link; link < to_link; link++)
        if (self->requests[self->link_count + link] != MPI_REQUEST_NULL)
            return true;
    return false;
}

static void note(relay *self, int code)
{
    if (self->error == MPI_SUCCESS)
        self->error = code;
}

static void expect(relay *self, int link)
{
    note(self, MPI_Irecv(self->inboxes[link], FRAME_BYTES, MPI_BYTE,
                         self->ranks[link], RONDEL_TAG_NEGOTIATION, self->comm,
                         &self->requests[link]));
}

static bool relay_poll(rondel_channel *channel)
{
    relay *self = (relay *)channel;
    MPI_Status statuses[2 * MOST_LINKS];
    int indices[2 * MOST_LINKS];
    int count = 0;

    if (self->deaf)
        return false;
    note(self, MPI_Testsome(2 * self->link_count, self->requests, &count,
                            indices, statuses));
    if (self->error != MPI_SUCCESS)
        return true;
    for (int i = 0; count != MPI_UNDEFINED && i < count; i++)
        if (indices[i] < self->link_count)
            MPI_Get_count(&statuses[i], MPI_BYTE, &self->arrived[indices[i]]);
    return (count != MPI_UNDEFINED && count > 0) || self->arrived[0] > 0;
}

static void deliver(relay *self, rondel_negotiator *negotiator)
{
    for (int link = 0; link < self->link_count; link++) {
        rondel_bytes frame = {self->inboxes[link], (size_t)self->arrived[link]};

        if (frame.size == 0 ||
            !rondel__negotiator_receive(
                negotiator, link ? link : RONDEL_FROM_PARENT, frame))
            continue;
        self->arrived[link] = 0;
        expect(self, link);
    }
    rondel__negotiator_cut(negotiator);
}

static void send_frame(relay *self, rondel_buffer *stream, char *frame,
                       int from_link, int to_link)
{
    int bytes;

    if (is_sending(self, from_link, to_link))
        return;
    bytes = (int)rondel__buffer_take(stream, frame, FRAME_BYTES);
    for (int link = from_link; bytes > 0 && link < to_link; link++)
        note(self, MPI_Isend(frame, bytes, MPI_BYTE, self->ranks[link],
                             RONDEL_TAG_NEGOTIATION, self->comm,
                             send_of(self, link)));
}

static void send_frames(relay *self, rondel_negotiator *negotiator)
{
    send_frame(self, &negotiator->up.out, self->up, 0, 1);
    send_frame(self, &negotiator->down.out, self->down, 1, self->link_count);
}

static void relay_exchange(rondel_channel *channel,
                           rondel_negotiator *negotiator)
{
    relay *self = (relay *)channel;

    deliver(self, negotiator);
    send_frames(self, negotiator);
    if (self->error == MPI_SUCCESS || self->deaf)
        return;
    self->deaf = true;
    rondel__negotiator_fail(
        negotiator, rondel__mpi_check(self->error, "a control message"));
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
    bool quiet = true;

    for (int i = 0; i < 2 * self->link_count; i++) {
        MPI_Request *request = &self->requests[i];

        if (i < self->link_count && *request != MPI_REQUEST_NULL) {
            MPI_Cancel(request);
            rondel__mpi_wait(request, MPI_STATUS_IGNORE,
                             rondel__deadline_in(100 * RONDEL_MS));
        }
        if (*request != MPI_REQUEST_NULL) {
            MPI_Request_free(request);
            quiet = false;
        }
    }
    if (quiet)
        free(self);
}

rondel_status rondel__relay_open(const rondel_tree *tree, MPI_Comm comm,
                                 rondel_channel **channel)
{
    static const rondel_channel_ops ops = {.poll = relay_poll,
                                           .exchange = relay_exchange,
                                           .busy = relay_busy,
                                           .close = relay_close};
    relay *self =
        calloc(1, sizeof *self + (size_t)tree->branch_count * FRAME_BYTES);

    *channel = NULL;
    if (!self)
        return rondel__no_memory("control messages");
    self->channel.ops = &ops;
    self->comm = comm;
    self->link_count = tree->branch_count;
    for (int link = 0; link < self->link_count; link++) {
        self->ranks[link] = link ? tree->branches[link].rank : tree->parent;
        self->requests[link] = *send_of(self, link) = MPI_REQUEST_NULL;
        if (self->ranks[link] >= 0)
            expect(self, link);
    }
    *channel = &self->channel; /* its first poll reports a failed receive */
    return RONDEL_OK;
}
