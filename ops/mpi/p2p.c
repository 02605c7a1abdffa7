/*
 * Two rings of buffers. Receives from any rank are posted in turn and read in
 * turn, which keeps each sender's frames in order. They are first posted when a
 * frame is there, since MPI walks past them for every message of the job.
 */
#include "ops/p2p_backend.h"

#include "core/util/util.h"

#include <stdlib.h>

enum { DEPTH = 4, FRAME_BYTES = 256 * 1024 };

typedef struct mpi_conduit {
    rondel_conduit conduit;
    const rondel_site *site;
    int tag;
    bool listening;
    int claimed, next; /* of the buffers to send from, and to receive in */
    MPI_Request sends[DEPTH], receives[DEPTH];
    _Alignas(RONDEL_LINE_BYTES) char out[DEPTH][FRAME_BYTES];
    char in[DEPTH][FRAME_BYTES];
} mpi_conduit;

static bool succeeds(mpi_conduit *self, int code)
{
    if (self->conduit.error == MPI_SUCCESS)
        self->conduit.error = code;
    return self->conduit.error == MPI_SUCCESS;
}

static bool has_left(mpi_conduit *self, int buffer)
{
    int done = self->sends[buffer] == MPI_REQUEST_NULL;

    if (!done)
        succeeds(self,
                 MPI_Test(&self->sends[buffer], &done, MPI_STATUS_IGNORE));
    return done;
}

static char *mpi_claim(rondel_conduit *conduit)
{
    mpi_conduit *self = (mpi_conduit *)conduit;

    for (self->claimed = 0; self->claimed < DEPTH; self->claimed++)
        if (has_left(self, self->claimed) && conduit->error == MPI_SUCCESS)
            return self->out[self->claimed];
    return NULL;
}

static void mpi_send(rondel_conduit *conduit, int peer, size_t bytes)
{
    mpi_conduit *self = (mpi_conduit *)conduit;
    const rondel_site *site = self->site;

    conduit->busy = succeeds(
        self, MPI_Isend(self->out[self->claimed], (int)bytes, MPI_BYTE,
                        site->placement->world_rank[peer],
                        rondel__site_tag(site, peer, RONDEL_TAG_CONDUIT),
                        site->data, &self->sends[self->claimed]));
}

static void expect(mpi_conduit *self, int buffer)
{
    succeeds(self,
             MPI_Irecv(self->in[buffer], FRAME_BYTES, MPI_BYTE, MPI_ANY_SOURCE,
                       self->tag, self->site->data, &self->receives[buffer]));
}

static bool start_listening(mpi_conduit *self)
{
    int found = 0;

    succeeds(self, MPI_Iprobe(MPI_ANY_SOURCE, self->tag, self->site->data,
                              &found, MPI_STATUS_IGNORE));
    for (int i = 0; found && i < DEPTH; i++)
        expect(self, i);
    self->listening = found;
    return found && self->conduit.error == MPI_SUCCESS;
}

static void retire_sends(mpi_conduit *self)
{
    self->conduit.busy = false;
    for (int i = 0; i < DEPTH; i++)
        self->conduit.busy |= !has_left(self, i);
}

static bool mpi_peek(rondel_conduit *conduit, rondel_frame *frame)
{
    mpi_conduit *self = (mpi_conduit *)conduit;
    MPI_Status status;
    int done = 0;
    int bytes = 0;

    if (conduit->busy)
        retire_sends(self);
    if (conduit->error != MPI_SUCCESS ||
        (!self->listening && !start_listening(self)) ||
        !succeeds(self,
                  MPI_Test(&self->receives[self->next], &done, &status)) ||
        !done)
        return false;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    *frame = (rondel_frame){
        rondel__placement_find(self->site->placement, status.MPI_SOURCE),
        self->in[self->next], (size_t)bytes};
    return true;
}

static void mpi_consume(rondel_conduit *conduit)
{
    mpi_conduit *self = (mpi_conduit *)conduit;

    expect(self, self->next);
    self->next = (self->next + 1) % DEPTH;
}

/* After a fault MPI may hold on to a frame, and so the memory is given up. */
static void mpi_close(rondel_conduit *conduit)
{
    mpi_conduit *self = (mpi_conduit *)conduit;
    bool quiet = rondel__mpi_withdraw(self->receives, DEPTH, true);

    if (rondel__mpi_withdraw(self->sends, DEPTH, false) && quiet)
        free(self);
}

rondel_status rondel__mpi_conduit_open(const rondel_site *site,
                                       rondel_conduit **conduit)
{
    static const rondel_conduit_ops ops = {"mpi",    mpi_claim,   mpi_send,
                                           mpi_peek, mpi_consume, mpi_close};
    mpi_conduit *self = aligned_alloc(RONDEL_LINE_BYTES, sizeof *self);

    if (!self)
        return rondel__no_memory("sends and receives");
    self->conduit = (rondel_conduit){&ops, .frame_bytes = FRAME_BYTES,
                                     .error = MPI_SUCCESS};
    self->site = site;
    self->tag =
        rondel__site_tag(site, site->placement->rank, RONDEL_TAG_CONDUIT);
    self->listening = false;
    self->next = 0;
    for (int i = 0; i < DEPTH; i++)
        self->sends[i] = self->receives[i] = MPI_REQUEST_NULL;
    *conduit = &self->conduit;
    return RONDEL_OK;
}
