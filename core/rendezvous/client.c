/* The side of every rank but 0. */
#include "core/rendezvous/session.h"

#include "core/util/clock.h"

#include <poll.h>
#include <string.h>

/* Connecting starts afresh after this long. It spans two repeats of a SYN. */
#define CONNECT_NS (4 * RONDEL_SECOND)
/* So does the handshake: a full backlog can lose a connection silently. */
#define HANDSHAKE_NS (10 * RONDEL_SECOND)
#define CONTEST_NS (RONDEL_SECOND / 2)

static rondel_status fail_on_input(const rondel_rendezvous *self,
                                   const char *what)
{
    return rondel__fail(RONDEL_ERR_PROTOCOL,
                        "the program at %s is not this job's rank 0: it has "
                        "sent %s",
                        self->endpoint.name, what);
}

/* Returns true if the step that gave `*status` is to be repeated. */
static bool again(rondel_rendezvous *self, short events, rondel_status *status)
{
    if (*status != RONDEL_PENDING)
        return false;
    rondel__connection_await(self->peers, events);
    *status = rondel__deadline_check(self->deadline);
    return *status == RONDEL_OK;
}

/* ---- The handshake ---- */

/* RONDEL_PENDING means that another connection may do better. */
static rondel_status expect(rondel_rendezvous *self, rondel_wire_type type,
                            uint64_t until_ns, rondel_wire_message *message)
{
    rondel_status status;

    do
        status = rondel__connection_receive(self->peers, message);
    while (rondel_clock_ns() < until_ns && again(self, POLLIN, &status));
    if (status == RONDEL_ERR_SHUTDOWN)
        return RONDEL_PENDING;
    if (status == RONDEL_ERR_PROTOCOL)
        return fail_on_input(self, rondel_last_error());
    if (status == RONDEL_OK && message->type == RONDEL_WIRE_DENIED)
        return rondel__fail(
            RONDEL_ERR_SETTING,
            "rank 0 at %s has another secret than this rank's (%s): give all "
            "ranks the same RONDEL_SECRET, and no two jobs the same port",
            self->endpoint.name,
            *self->secret.source ? self->secret.source : "none");
    if (status == RONDEL_OK && message->type != type)
        return fail_on_input(self, "a message out of turn");
    return status;
}

/* Rank 0 speaks first, so that a program of another kind is sent nothing. */
static rondel_status shake_hands(rondel_rendezvous *self, uint64_t timeout_ns)
{
    uint64_t until_ns = rondel__deadline_in(timeout_ns);
    rondel_wire_message hello = {.type = RONDEL_WIRE_HELLO,
                                 .rank = (uint32_t)self->rank,
                                 .size = (uint32_t)self->size};
    rondel_wire_message challenge, welcome;
    rondel_status status;

    if (!rondel__endpoint_trusts(&self->endpoint, self->peers->fd))
        return rondel__fail(RONDEL_ERR_SYSTEM, "%s belongs to another user",
                            self->endpoint.name);
    rondel__wire_set_text(&hello, self->endpoint.job);
    status = expect(self, RONDEL_WIRE_CHALLENGE, until_ns, &challenge);
    if (status == RONDEL_OK)
        status = rondel__secret_draw_nonce(&hello);
    if (status == RONDEL_OK)
        status =
            rondel__secret_sign(&self->secret, challenge.nonce, &hello, &hello);
    if (status != RONDEL_OK)
        return status;
    rondel__connection_send(self->peers, &hello);
    status = expect(self, RONDEL_WIRE_WELCOME, until_ns, &welcome);
    if (status == RONDEL_OK &&
        !rondel__secret_verify(&self->secret, challenge.nonce, &hello,
                               &welcome))
        return fail_on_input(self, "no proof that it knows the job's secret");
    return status;
}

/* The last attempt must not outlast the deadline. */
static uint64_t time_to_connect(const rondel_deadline *deadline)
{
    uint64_t now_ns = rondel__timer_now(&deadline->timer);

    return rondel__min(CONNECT_NS, deadline->limit_ns -
                                       rondel__min(now_ns, deadline->limit_ns));
}

static rondel_status try_to_enter(rondel_rendezvous *self)
{
    const char *name = self->endpoint.name;
    rondel_status status = rondel__endpoint_connect(
        &self->endpoint, time_to_connect(self->deadline), self->peers);

    if (status == RONDEL_PENDING) {
        rondel__deadline_explain(
            self->deadline,
            "cannot reach rank 0 at %s: %s. The address is wrong, or rank 0 "
            "has not called rondel_init(), has failed, or has started with "
            "another process as rank %d",
            name, rondel_last_error(), self->rank);
        return status;
    }
    rondel__deadline_explain(self->deadline,
                             "the program at %s does not answer: it is not "
                             "Rondel's rank 0, or is frozen",
                             name);
    status = shake_hands(self, HANDSHAKE_NS);
    if (status != RONDEL_OK)
        rondel__connection_close(self->peers);
    return status;
}

/* The pause grows with the wait. Whatever the size, all ranks together try at
 * most 10,000 times a second. */
static uint64_t time_to_pause(const rondel_rendezvous *self, uint64_t waited_ns)
{
    return rondel__min(waited_ns / 16, RONDEL_SECOND / 4) +
           (uint64_t)self->size * 100 * RONDEL_US;
}

static rondel_status enter(rondel_rendezvous *self)
{
    uint64_t begin_ns = rondel_clock_ns();
    rondel_status status;

    rondel__deadline_explain(self->deadline, "cannot reach rank 0 at %s",
                             self->endpoint.name);
    while ((status = try_to_enter(self)) == RONDEL_PENDING &&
           (status = rondel__deadline_check(self->deadline)) == RONDEL_OK)
        rondel__sleep(time_to_pause(self, rondel_clock_ns() - begin_ns));
    return status;
}

void rondel__rendezvous_contest(rondel_rendezvous *self)
{
    if (rondel__endpoint_connect(&self->endpoint, CONTEST_NS, self->peers) ==
        RONDEL_OK)
        shake_hands(self, CONTEST_NS);
}

/* ---- After it ---- */

static rondel_status fail_on_end(const rondel_rendezvous *self)
{
    return rondel__fail(RONDEL_ERR_SHUTDOWN,
                        "rank 0 at %s has failed or ended during start-up",
                        self->endpoint.name);
}

static rondel_status await(rondel_rendezvous *self, rondel_wire_type type,
                           rondel_wire_message *message)
{
    rondel_status status;

    rondel__deadline_explain(self->deadline, "rank 0 at %s no longer answers",
                             self->endpoint.name);
    for (;;) {
        do
            status = rondel__connection_receive(self->peers, message);
        while (again(self, POLLIN, &status));
        if (status != RONDEL_OK || message->type != RONDEL_WIRE_WAITING)
            break;
        rondel__deadline_explain(self->deadline, "%s", message->text);
    }
    if (status == RONDEL_ERR_SHUTDOWN)
        return fail_on_end(self);
    if (status == RONDEL_ERR_PROTOCOL)
        return fail_on_input(self, rondel_last_error());
    if (status == RONDEL_OK && message->type == RONDEL_WIRE_FAILED)
        return rondel__fail(message->status, "%s", message->text);
    if (status == RONDEL_OK && message->type != type)
        return fail_on_input(self, "a message out of turn");
    return status;
}

rondel_status rondel__rendezvous_join(rondel_rendezvous *self)
{
    rondel_status status = enter(self);
    rondel_wire_message start;

    return status == RONDEL_OK ? await(self, RONDEL_WIRE_START, &start)
                               : status;
}

rondel_status rondel__rendezvous_request(rondel_rendezvous *self,
                                         const void *mine, void *all,
                                         size_t bytes)
{
    rondel_wire_message message = {.type = RONDEL_WIRE_DATA,
                                   .bytes = (uint32_t)bytes};
    size_t sent = 0, received = 0;
    rondel_status status;

    rondel__connection_send(self->peers, &message);
    do
        status = rondel__connection_write(self->peers, mine, bytes, &sent);
    while (again(self, POLLOUT, &status));
    /* If rank 0 has closed the connection, it may have said why. */
    if (status == RONDEL_OK || status == RONDEL_ERR_SHUTDOWN)
        status = await(self, RONDEL_WIRE_DATA, &message);
    if (status != RONDEL_OK)
        return status;
    if (message.bytes != bytes)
        return fail_on_input(self, "data of the wrong length");
    do
        status = rondel__connection_read(self->peers, all,
                                         bytes * (size_t)self->size, &received);
    while (again(self, POLLIN, &status));
    return status == RONDEL_ERR_SHUTDOWN ? fail_on_end(self) : status;
}
