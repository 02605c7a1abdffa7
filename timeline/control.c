#include "timeline/control.h"

#include "core/util/clock.h"

#include <string.h>

/* The topic of rank 0's last message. Its value says whether `lost` is set. */
enum { RESULT = 0 };

enum { HEARTBEATS_PER_TIMEOUT = 4, NOBODY = -1 };

static void compose(rondel_timeline_message *message, int topic, uint64_t value,
                    const char *text)
{
    message->topic = topic;
    message->status = RONDEL_OK;
    message->value = value;
    message->bytes = text ? strnlen(text, RONDEL_TIMELINE_TEXT_BYTES) : 0;
    if (text)
        memcpy(message->text, text, message->bytes);
    message->text[message->bytes] = '\0';
}

/* An error takes this thread's message along. */
static void compose_status(rondel_timeline_message *message,
                           rondel_status status)
{
    compose(message, RESULT, 0,
            status == RONDEL_OK ? NULL : rondel_last_error());
    message->status = status;
}

static size_t wire_bytes(const rondel_timeline_message *message)
{
    return offsetof(rondel_timeline_message, text) + message->bytes;
}

/* ---- Messages ---- */

static rondel_status check_peer(rondel_control *self, int rank,
                                rondel_status status)
{
    if (status != RONDEL_OK) {
        self->lost = true;
        self->silent_rank = rank;
    }
    return status;
}

/* A NULL message is a heartbeat, which is empty. */
static rondel_status send_to(rondel_control *self, int rank,
                             const rondel_timeline_message *message)
{
    return check_peer(
        self, rank,
        rondel__bootstrap_send(&self->bootstrap, rank, message,
                               message ? wire_bytes(message) : 0));
}

static rondel_status receive_from(rondel_control *self, int rank,
                                  rondel_timeline_message *message)
{
    rondel_status status = RONDEL_OK;
    size_t bytes = 0;

    while (status == RONDEL_OK && bytes == 0) {
        bytes = sizeof *message;
        status =
            rondel__bootstrap_recv(&self->bootstrap, rank, message, &bytes);
    }
    if (status == RONDEL_OK && (message->bytes > RONDEL_TIMELINE_TEXT_BYTES ||
                                wire_bytes(message) != bytes))
        status = rondel__fail(RONDEL_ERR_PROTOCOL,
                              "the timeline got a corrupt message from rank %d",
                              rank);
    if (status == RONDEL_OK)
        message->text[message->bytes] = '\0';
    return check_peer(self, rank, status);
}

static void schedule_heartbeats(rondel_control *self)
{
    uint64_t period_ns = self->exchange->timeout_ns / HEARTBEATS_PER_TIMEOUT;

    self->heartbeat_at_ns = self->bootstrap.placement->rank == 0
                                ? rondel__deadline_in(period_ns)
                                : RONDEL_NEVER;
}

static rondel_status send_heartbeats(rondel_control *self, int except_rank)
{
    rondel_status status = RONDEL_OK;

    if (rondel_clock_ns() < self->heartbeat_at_ns)
        return RONDEL_OK;
    schedule_heartbeats(self);
    for (int rank = 1; rank < self->bootstrap.placement->size; rank++)
        if (rank != except_rank && status == RONDEL_OK)
            status = send_to(self, rank, NULL);
    return status;
}

/* While rank 0 waits for a silent rank, the others must not blame rank 0. */
static rondel_status should_wait(void *context, const rondel_wait_info *wait)
{
    rondel_control *self = context;
    uint64_t timeout_ns = self->exchange->timeout_ns;

    if (rondel_clock_ns() - wait->since_ns >= timeout_ns)
        return rondel__fail(RONDEL_ERR_TIMEOUT,
                            "the timeline had no word from rank %d for %g s",
                            wait->rank, (double)timeout_ns / RONDEL_SECOND);
    return wait->sending ? RONDEL_OK : send_heartbeats(self, wait->rank);
}

void rondel__control_init(rondel_control *self, rondel_job *job)
{
    self->bootstrap = (rondel_bootstrap){.inbox = &job->inbox,
                                         .key = RONDEL_KEY_TIMELINE,
                                         .placement = &job->placement,
                                         .should_wait = should_wait,
                                         .context = self};
    self->lost = false;
    self->silent_rank = NOBODY;
}

/* ---- Exchanges ---- */

static void respond(rondel_control *self)
{
    rondel_status status;

    compose(&self->reply, self->query.topic, 0, NULL);
    status = self->exchange->respond(self->exchange->context, &self->query,
                                     &self->reply);
    if (status != RONDEL_OK)
        compose_status(&self->reply, status);
}

rondel_status rondel__control_ask(rondel_control *self, int rank, int topic,
                                  uint64_t value, const char *text)
{
    rondel_status status = send_heartbeats(self, rank);

    compose(&self->query, topic, value, text);
    if (status != RONDEL_OK)
        return status;
    if (rank == 0)
        respond(self);
    else if ((status = send_to(self, rank, &self->query)) == RONDEL_OK)
        status = receive_from(self, rank, &self->reply);
    if (status == RONDEL_OK && self->reply.status != RONDEL_OK)
        return rondel__fail(self->reply.status, "rank %d: %s", rank,
                            self->reply.text);
    return status;
}

/* Both roles leave the result in `query`. It stands even if a rank does not
 * hear of it. */
static rondel_status lead(rondel_control *self)
{
    compose_status(&self->query, self->exchange->lead(self->exchange->context));
    self->query.value = self->lost;
    for (int rank = 1; rank < self->bootstrap.placement->size; rank++)
        if (rank != self->silent_rank)
            send_to(self, rank, &self->query);
    return RONDEL_OK;
}

static rondel_status follow(rondel_control *self)
{
    rondel_status status;

    while ((status = receive_from(self, 0, &self->query)) == RONDEL_OK &&
           self->query.topic != RESULT) {
        respond(self);
        status = send_to(self, 0, &self->reply);
        if (status != RONDEL_OK)
            return status;
    }
    self->lost |= self->query.value != 0;
    return status;
}

rondel_status rondel__control_run(rondel_control *self,
                                  const rondel_control_exchange *exchange)
{
    rondel_status status;

    if (self->lost)
        return rondel__fail(RONDEL_ERR_STATE,
                            "the timeline lost touch with a rank earlier");
    self->exchange = exchange;
    schedule_heartbeats(self);
    status = self->bootstrap.placement->rank == 0 ? lead(self) : follow(self);
    if (self->lost)
        self->bootstrap.inbox->comm->dirty = true;
    if (status != RONDEL_OK || self->query.status == RONDEL_OK)
        return status;
    return rondel__fail(self->query.status, "%s", self->query.text);
}
