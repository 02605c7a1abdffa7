#include "coordinator/watchdog/overlay.h"

#include "core/net/job.h"

/* Any call into MPI may copy the progress owner's data too. ThreadSanitizer
 * sees those copies but not the atomics that order them, so it must ignore
 * them. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

static rondel_status stop_ignoring(rondel_status status)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    return status;
}
#define UNSANITIZED(call)                                                      \
    (AnnotateIgnoreWritesBegin(__FILE__, __LINE__), stop_ignoring(call))
#else
#define UNSANITIZED(call) (call)
#endif

rondel_status rondel__overlay_open(rondel_overlay *self, rondel_comm *comm,
                                   int buffers)
{
    self->sends =
        (rondel_send_queue){comm, RONDEL_TAG_WATCHDOG,
                            .buffer_bytes = sizeof(rondel_watchdog_message)};
    return rondel__send_queue_reserve(&self->sends, buffers)
               ? RONDEL_OK
               : rondel__no_memory("the watchdog");
}

void rondel__overlay_close(rondel_overlay *self)
{
    rondel__send_queue_close(&self->sends);
}

static rondel_status check(rondel_overlay *self, rondel_status status)
{
    if (status < RONDEL_OK)
        self->sends.comm->dirty = true;
    return status;
}

bool rondel__overlay_is_idle(rondel_overlay *self)
{
    return check(self, UNSANITIZED(rondel__send_queue_test(&self->sends))) !=
           RONDEL_PENDING;
}

static size_t bytes_of(const rondel_watchdog_message *message)
{
    size_t head = offsetof(rondel_watchdog_message, calls);

    if (message->type == RONDEL_WATCHDOG_QUERY)
        return head + sizeof message->calls;
    if (message->type == RONDEL_WATCHDOG_REPLY)
        return head + sizeof message->reply;
    return message->type == RONDEL_WATCHDOG_ABORT ? sizeof *message
                                                  : sizeof message->type;
}

void rondel__overlay_send(rondel_overlay *self, int rank,
                          const rondel_watchdog_message *message)
{
    rondel_watchdog_message *copy = rondel__send_queue_buffer(&self->sends);

    if (!copy) {
        check(self, RONDEL_ERR_NOMEM);
        return;
    }
    *copy = *message;
    check(self, UNSANITIZED(rondel__send_queue_push(&self->sends, rank,
                                                    bytes_of(message))));
}

/* Ranks run one version, but an index or a text must be safe whatever came. */
static bool is_valid(const rondel_overlay *self,
                     rondel_watchdog_message *message)
{
    rondel_query_reply *reply = &message->reply;

    if (message->type == RONDEL_WATCHDOG_QUERY)
        return (unsigned)message->calls.count <= RONDEL_QUERY_MAX_CALLS;
    if (message->type == RONDEL_WATCHDOG_ABORT)
        message->order.text[sizeof message->order.text - 1] = '\0';
    if (message->type != RONDEL_WATCHDOG_REPLY)
        return true;
    reply->activity.label[sizeof reply->activity.label - 1] = '\0';
    return reply->rank >= 0 && reply->rank < self->sends.comm->size;
}

bool rondel__overlay_receive(rondel_overlay *self, int *from,
                             rondel_watchdog_message *message)
{
    rondel_envelope found = {0};
    rondel_status status;

    *message = (rondel_watchdog_message){0};
    status = UNSANITIZED(rondel__comm_try_recv(self->sends.comm, RONDEL_ANY,
                                               RONDEL_TAG_WATCHDOG, message,
                                               sizeof *message, &found));
    *from = found.source;
    return check(self, status) == RONDEL_OK && is_valid(self, message);
}
