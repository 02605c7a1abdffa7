/* Rank 0's side of an allgather: read from each rank, then write to each. */
#include "core/rendezvous/session.h"

#include "core/util/clock.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>

typedef struct transfer {
    rondel_rendezvous *session;
    int rank;
    rondel_connection *peer;
    uint64_t report_ns; /* when to tell the others that this rank is late */
    rondel_wire_message waiting;
} transfer;

static void send_to_all(rondel_rendezvous *self, int except,
                        const rondel_wire_message *message)
{
    for (int rank = 1; rank < self->size; rank++)
        if (rank != except && self->peers[rank].fd >= 0)
            rondel__connection_send(&self->peers[rank], message);
}

void rondel__rendezvous_report_wait(rondel_rendezvous *self, const char *cause)
{
    rondel_wire_message waiting = {.type = RONDEL_WIRE_WAITING};

    rondel__deadline_explain(self->deadline, "%s", cause);
    rondel__wire_set_text(&waiting, cause);
    send_to_all(self, 0, &waiting);
}

void rondel__rendezvous_report_failure(rondel_rendezvous *self,
                                       rondel_status status, const char *cause)
{
    rondel_wire_message failed = {.type = RONDEL_WIRE_FAILED, .status = status};

    rondel__wire_set_text(&failed, cause);
    send_to_all(self, 0, &failed);
    for (int rank = 1; rank < self->size; rank++)
        rondel__connection_close(&self->peers[rank]);
}

static transfer begin(rondel_rendezvous *self, int rank)
{
    return (transfer){self,
                      rank,
                      &self->peers[rank],
                      rondel__deadline_in(RONDEL_TICK_NS),
                      {.type = RONDEL_WIRE_WAITING}};
}

/* Returns true if the step that gave `*status` is to be repeated. */
static bool again(transfer *self, short events, rondel_status *status)
{
    rondel_wire_message *waiting = &self->waiting;

    if (*status != RONDEL_PENDING)
        return false;
    if (rondel_clock_ns() >= self->report_ns) {
        snprintf(waiting->text, sizeof waiting->text,
                 "rank %d has come to the rendezvous, but no longer answers",
                 self->rank);
        rondel__deadline_explain(self->session->deadline, "%s", waiting->text);
        send_to_all(self->session, self->rank, waiting);
        self->report_ns = RONDEL_NEVER;
    }
    rondel__connection_await(self->peer, events);
    *status = rondel__deadline_check(self->session->deadline);
    return *status == RONDEL_OK;
}

static rondel_status read_part(transfer *self, void *part, size_t bytes)
{
    rondel_wire_message message;
    rondel_status status;
    size_t done = 0;

    do
        status = rondel__connection_receive(self->peer, &message);
    while (again(self, POLLIN, &status));
    if (status != RONDEL_OK)
        return status;
    if (message.type != RONDEL_WIRE_DATA)
        return rondel__fail(RONDEL_ERR_PROTOCOL, "a message out of turn");
    if (message.bytes != bytes)
        return rondel__fail(RONDEL_ERR_MISMATCH,
                            "rank %d has %" PRIu32 " bytes for the rendezvous "
                            "and rank 0 has %zu: all ranks need the same "
                            "version of Rondel",
                            self->rank, message.bytes, bytes);
    do
        status = rondel__connection_read(self->peer, part, bytes, &done);
    while (again(self, POLLIN, &status));
    return status;
}

static rondel_status write_all(transfer *self, const void *all, size_t bytes)
{
    rondel_wire_message message = {.type = RONDEL_WIRE_DATA,
                                   .bytes = (uint32_t)bytes};
    size_t total = bytes * (size_t)self->session->size;
    rondel_status status;
    size_t done = 0;

    rondel__connection_send(self->peer, &message);
    do
        status = rondel__connection_write(self->peer, all, total, &done);
    while (again(self, POLLOUT, &status));
    /* Whatever else it was sent now, the rank would take for data. */
    if (status != RONDEL_OK)
        rondel__connection_close(self->peer);
    return status;
}

static rondel_status conclude(const transfer *self, rondel_status status)
{
    if (status == RONDEL_ERR_SHUTDOWN)
        rondel__set_error("rank %d has failed or ended during start-up",
                          self->rank);
    if (status == RONDEL_ERR_PROTOCOL)
        rondel__set_error("rank %d has sent the rendezvous %s", self->rank,
                          rondel_last_error());
    if (status != RONDEL_OK)
        rondel__rendezvous_report_failure(self->session, status,
                                          rondel_last_error());
    return status;
}

rondel_status rondel__rendezvous_serve(rondel_rendezvous *self,
                                       const void *mine, void *all,
                                       size_t bytes)
{
    rondel_status status = RONDEL_OK;

    memmove(all, mine, bytes);
    for (int rank = 1; status == RONDEL_OK && rank < self->size; rank++) {
        transfer from = begin(self, rank);
        char *part = (char *)all + (size_t)rank * bytes;

        status = conclude(&from, read_part(&from, part, bytes));
    }
    for (int rank = 1; status == RONDEL_OK && rank < self->size; rank++) {
        transfer to = begin(self, rank);

        status = conclude(&to, write_all(&to, all, bytes));
    }
    return status;
}
