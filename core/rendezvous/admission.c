/*
 * Rank 0 admits the other ranks.
 *
 * A connection is a visitor until it has proved that it knows the secret, and
 * until then nothing that it does can end the job. The listener closes before
 * any rank is told to start, so a rank's next init() never meets this one.
 */
#include "core/rendezvous/session.h"

#include "core/util/clock.h"
#include "core/util/text.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* There is room for all ranks and this many more, so that ranks on a busy host
 * never displace one another. */
enum { SPARE_VISITORS = 256 };

/* A visitor may take this long before it must make room. A rank tries again. */
#define VISIT_NS (RONDEL_SECOND / 4)
/* After a failure, ranks that are still to come have this long to learn why. */
#define LINGER_NS (5 * RONDEL_SECOND)

typedef struct visitor {
    rondel_connection connection;
    uint8_t nonce[RONDEL_WIRE_TOKEN_BYTES];
    uint64_t since_ns;
} visitor;

typedef struct admission {
    rondel_rendezvous *session;
    int listener;
    uint64_t listen_ns; /* until then there is no room for a visitor */
    visitor *visitors;
    struct pollfd *polled; /* the visitors, and then the listener */
    int visitor_count, most_visitors;
    int missing;    /* after a failure: how many have not been told of it */
    char note[200]; /* the last event that may explain a missing rank */
    bool has_news;  /* since the last report */
    uint64_t report_ns;
    rondel_error error;
    uint64_t leave_ns; /* after an error */
} admission;

/* ---- Reports ---- */

static int next_missing(const void *set, int after)
{
    const rondel_rendezvous *session = set;

    for (int rank = after < 1 ? 1 : after + 1; rank < session->size; rank++)
        if (session->peers[rank].fd < 0)
            return rank;
    return -1;
}

static rondel_text describe_wait(const admission *self)
{
    const rondel_endpoint *endpoint = &self->session->endpoint;
    rondel_text text = {0};

    rondel__append_ranks(&text, next_missing, self->session, self->missing);
    rondel__append(&text, " of %d %s not come to rank 0 at %s",
                   self->session->size, self->missing == 1 ? "has" : "have",
                   endpoint->name);
    if (*self->note)
        rondel__append(&text, "; %s", self->note);
    else if (endpoint->this_host_only)
        rondel__append(&text, ", which other hosts cannot reach");
    return text;
}

static void report_news(admission *self)
{
    if (!self->has_news || self->error.status != RONDEL_OK ||
        rondel_clock_ns() < self->report_ns)
        return;
    rondel__rendezvous_report_wait(self->session, describe_wait(self).bytes);
    self->has_news = false;
    /* A report is a message to every rank. */
    self->report_ns = rondel__deadline_in(
        RONDEL_TICK_NS + (uint64_t)self->session->size * RONDEL_MS / 4);
}

static void keep_note(admission *self)
{
    snprintf(self->note, sizeof self->note, "%s", rondel_last_error());
    self->has_news = true;
}

static void keep_failure(admission *self, rondel_status status)
{
    if (self->error.status != RONDEL_OK)
        return;
    rondel__error_keep(&self->error, status);
    rondel__rendezvous_report_failure(self->session, status, self->error.text);
    self->leave_ns = rondel__deadline_in(LINGER_NS);
}

static void send_failure(rondel_connection *connection, rondel_status status,
                         const char *cause)
{
    rondel_wire_message failed = {.type = RONDEL_WIRE_FAILED, .status = status};

    rondel__wire_set_text(&failed, cause);
    rondel__connection_send(connection, &failed);
}

/* ---- Visitors ---- */

/* An admitted rank sends nothing before the start, so any input is its end. It
 * may come again, as when Kubernetes restarts a pod. */
static void check_presence(admission *self, int rank)
{
    rondel_connection *peer = &self->session->peers[rank];
    size_t done = 0;
    char byte;

    if (peer->fd < 0 ||
        rondel__connection_read(peer, &byte, 1, &done) == RONDEL_PENDING)
        return;
    rondel__connection_close(peer);
    self->missing++;
    rondel__set_error("rank %d came and has left", rank);
    keep_note(self);
}

static rondel_status check_place(admission *self, const char *peer,
                                 const rondel_wire_message *hello)
{
    const rondel_rendezvous *session = self->session;
    int rank = (int)hello->rank;

    if (hello->size != (uint32_t)session->size)
        return rondel__fail(RONDEL_ERR_MISMATCH,
                            "ranks disagree on the job's size, or two jobs "
                            "share a port: it is %d on rank 0, and %" PRIu32
                            " on rank %d (on %s), at %s",
                            session->size, hello->size, rank, peer,
                            session->endpoint.name);
    check_presence(self, rank);
    if (rank == 0 || session->peers[rank].fd >= 0)
        return rondel__fail(RONDEL_ERR_MISMATCH,
                            "two processes are rank %d (the second on %s): a "
                            "rank was given twice, or two jobs meet at %s",
                            rank, peer, session->endpoint.name);
    return RONDEL_OK;
}

/* The visitor knows the secret. If it is admitted, it loses its connection. */
static void place(admission *self, rondel_connection *connection,
                  const rondel_wire_message *hello)
{
    rondel_rendezvous *session = self->session;
    rondel_peer_name peer = rondel__endpoint_peer(connection->fd);
    rondel_wire_message own = {0};
    rondel_status status;

    rondel__wire_set_text(&own, session->endpoint.job);
    if (strcmp(hello->text, own.text) != 0) {
        rondel__set_error("two jobs share a port: \"%s\" listens, and rank "
                          "%" PRIu32 " of \"%s\" came from %s",
                          own.text, hello->rank, hello->text, peer.text);
        keep_note(self);
        send_failure(connection, RONDEL_ERR_MISMATCH, rondel_last_error());
        return;
    }
    status = check_place(self, peer.text, hello);
    if (status != RONDEL_OK)
        keep_failure(self, status);
    if (self->error.status != RONDEL_OK) {
        send_failure(connection, self->error.status, self->error.text);
    } else {
        session->peers[hello->rank] = *connection;
        connection->fd = -1;
    }
    self->missing -= hello->rank != 0;
    self->has_news = true;
}

static void answer(admission *self, visitor *guest,
                   const rondel_wire_message *hello)
{
    const rondel_rendezvous *session = self->session;
    rondel_connection *connection = &guest->connection;
    rondel_wire_message reply = {.type = RONDEL_WIRE_WELCOME};

    if (rondel__secret_verify(&session->secret, guest->nonce, hello, hello) &&
        rondel__secret_sign(&session->secret, guest->nonce, hello, &reply) ==
            RONDEL_OK) {
        rondel__connection_send(connection, &reply);
        place(self, connection, hello);
        return;
    }
    reply.type = RONDEL_WIRE_DENIED;
    rondel__connection_send(connection, &reply);
    rondel__set_error("a rank %" PRIu32 " came from %s with another secret "
                      "(see RONDEL_SECRET)",
                      hello->rank, rondel__endpoint_peer(connection->fd).text);
    keep_note(self);
}

/* This moves the last visitor to its place. */
static void dismiss(admission *self, visitor *guest)
{
    rondel__connection_close(&guest->connection);
    *guest = self->visitors[--self->visitor_count];
    self->listen_ns = 0;
}

static void hear(admission *self, visitor *guest)
{
    rondel_wire_message hello;
    rondel_status status =
        rondel__connection_receive(&guest->connection, &hello);

    if (status == RONDEL_PENDING)
        return;
    if (status == RONDEL_OK && hello.type == RONDEL_WIRE_HELLO)
        answer(self, guest, &hello);
    dismiss(self, guest);
}

/* ---- The listener ---- */

/* The limit stays raised, since the transport needs as many next. */
static bool raise_descriptor_limit(const admission *self)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
        limit.rlim_cur >= limit.rlim_max)
        return false;
    limit.rlim_cur = rondel__min(
        limit.rlim_max, limit.rlim_cur + (uint64_t)self->most_visitors);
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

static void make_room(admission *self)
{
    visitor *oldest = self->visitors;

    for (int i = 1; i < self->visitor_count; i++)
        if (self->visitors[i].since_ns < oldest->since_ns)
            oldest = &self->visitors[i];
    self->listen_ns = oldest->since_ns + VISIT_NS;
    if (rondel_clock_ns() >= self->listen_ns)
        dismiss(self, oldest);
}

/* Other errors are those of one connection, which is gone. */
static void recover_from_accept(admission *self, int code)
{
    if ((code != EMFILE && code != ENFILE) ||
        (code == EMFILE && raise_descriptor_limit(self)))
        return;
    if (self->visitor_count > 0)
        make_room(self);
    else
        keep_failure(self, rondel__fail(RONDEL_ERR_SYSTEM,
                                        "rank 0 needs a file descriptor for "
                                        "each of %d ranks (%s): raise "
                                        "ulimit -Hn",
                                        self->session->size, strerror(code)));
}

static void greet(admission *self, int fd)
{
    rondel_wire_message challenge = {.type = RONDEL_WIRE_CHALLENGE};
    rondel_status status = rondel__secret_draw_nonce(&challenge);
    visitor *guest = &self->visitors[self->visitor_count++];

    *guest = (visitor){.connection.fd = fd, .since_ns = rondel_clock_ns()};
    memcpy(guest->nonce, challenge.nonce, sizeof guest->nonce);
    if (status != RONDEL_OK)
        keep_failure(self, status);
    if (status == RONDEL_OK &&
        rondel__endpoint_trusts(&self->session->endpoint, fd))
        rondel__connection_send(&guest->connection, &challenge);
    else
        dismiss(self, guest);
}

/* Only the first connection is known to be there, and worth making room for. */
static void accept_visitors(admission *self)
{
    if (self->visitor_count == self->most_visitors)
        make_room(self);
    for (int i = 0;
         i < SPARE_VISITORS && self->visitor_count < self->most_visitors; i++) {
        int fd = rondel__endpoint_accept(self->listener);

        if (fd < 0 && i == 0)
            recover_from_accept(self, errno);
        if (fd < 0)
            return;
        greet(self, fd);
    }
}

static void handle_events(admission *self)
{
    struct pollfd *polled = self->polled;
    int visitors = self->visitor_count;
    bool has_room = rondel_clock_ns() >= self->listen_ns;

    for (int i = 0; i < visitors; i++)
        polled[i] = (struct pollfd){self->visitors[i].connection.fd, POLLIN, 0};
    polled[visitors] =
        (struct pollfd){has_room ? self->listener : -1, POLLIN, 0};
    if (poll(polled, (nfds_t)visitors + 1, RONDEL_TICK_NS / RONDEL_MS) <= 0)
        return;
    for (int i = visitors - 1; i >= 0; i--)
        if (polled[i].revents)
            hear(self, &self->visitors[i]);
    if (polled[visitors].revents && self->missing > 0)
        accept_visitors(self);
}

static bool is_over(admission *self)
{
    rondel_rendezvous *session = self->session;

    if (self->error.status != RONDEL_OK)
        return self->missing <= 0 || rondel_clock_ns() >= self->leave_ns ||
               rondel__deadline_check(session->deadline) != RONDEL_OK;
    if (self->missing == 0)
        for (int rank = 1; rank < session->size; rank++)
            check_presence(self, rank);
    if (self->missing == 0)
        return true;
    if (rondel__deadline_check(session->deadline) == RONDEL_OK)
        return false;
    rondel__deadline_explain(session->deadline, "%s",
                             describe_wait(self).bytes);
    keep_failure(self, rondel__deadline_check(session->deadline));
    return true;
}

static rondel_status admit_all(admission *self)
{
    while (!is_over(self)) {
        report_news(self);
        handle_events(self);
    }
    while (self->visitor_count > 0)
        dismiss(self, self->visitors);
    return rondel__error_raise(&self->error);
}

rondel_status rondel__rendezvous_admit(rondel_rendezvous *session, int listener)
{
    rondel_wire_message start = {.type = RONDEL_WIRE_START};
    int most = session->size + SPARE_VISITORS;
    admission self = {.session = session,
                      .listener = listener,
                      .visitors = calloc((size_t)most, sizeof(visitor)),
                      .polled = calloc((size_t)most + 1, sizeof(struct pollfd)),
                      .most_visitors = most,
                      .missing = session->size - 1,
                      .has_news = true};
    rondel_status status = self.visitors && self.polled
                               ? admit_all(&self)
                               : rondel__no_memory("the rendezvous");

    free(self.visitors);
    free(self.polled);
    rondel__endpoint_stop_listening(&session->endpoint, listener);
    for (int rank = 1; status == RONDEL_OK && rank < session->size; rank++)
        rondel__connection_send(&session->peers[rank], &start);
    return status;
}
