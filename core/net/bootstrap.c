#include "core/net/bootstrap.h"

#include "core/elastic/membership.h"
#include "core/net/send_queue.h"
#include "core/util/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_SENDER = -1 };

/* A longer time between two polls is taken for a suspension of the job. */
#define LONGEST_POLL_NS (100 * RONDEL_MS)

/* To ask whether a peer is lost connects to it. That is put off, since the peer
 * is about to connect, and UCX may crash if both do and one of them exits. */
#define PATIENCE_NS (100 * RONDEL_MS)

/* The data follows this, or the text of the error if there is one. */
typedef struct header {
    uint64_t key;
    int32_t status;
    int32_t culprit; /* the member whose error it is */
    uint64_t offset; /* of the data, in the table that is being merged */
} header;

/* An entry with NO_SENDER holds the reason why its key was abandoned. */
typedef struct rondel_inbox_entry {
    TAILQ_ENTRY(rondel_inbox_entry) link;
    rondel_comm_request request;
    int sender;
    size_t bytes; /* of the payload, which has a terminator after it */
    header head;
    char payload[];
} entry;

/* ---- The inbox ---- */

void rondel__inbox_open(rondel_inbox *inbox, rondel_comm *comm, int tag)
{
    *inbox = (rondel_inbox){comm, tag, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&inbox->entries);
}

void rondel__inbox_close(rondel_inbox *inbox)
{
    pthread_mutex_lock(&inbox->lock);
    for (entry *at = TAILQ_FIRST(&inbox->entries), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (rondel__comm_cancel(&at->request, 1))
            free(at);
        else
            rondel__comm_release_later(inbox->comm, free, at);
    }
    TAILQ_INIT(&inbox->entries);
    pthread_mutex_unlock(&inbox->lock);
}

static entry *new_entry(int sender, size_t bytes)
{
    entry *made = calloc(1, sizeof *made + bytes + 1);

    if (made)
        *made = (entry){.sender = sender, .bytes = bytes};
    return made;
}

/* Under the lock. If memory is short, the message stays for the next call. */
static void start_receives(rondel_inbox *inbox)
{
    rondel_envelope found;
    entry *next;

    while (rondel__error_keep(&inbox->error, rondel__comm_progress_and_probe(
                                                 inbox->comm, RONDEL_ANY,
                                                 inbox->tag, &found)) &&
           (next = new_entry(found.source, found.bytes - sizeof(header)))) {
        TAILQ_INSERT_TAIL(&inbox->entries, next, link);
        rondel__error_keep(&inbox->error,
                           rondel__comm_recv(inbox->comm, found.source,
                                             inbox->tag, &next->head,
                                             found.bytes, &next->request));
    }
}

/* Under the lock. A message that is still arriving may have this key, and so it
 * holds back the sender's later ones. */
static entry *find(const rondel_bootstrap *self, int sender)
{
    rondel_inbox *inbox = self->inbox;
    entry *at;

    TAILQ_FOREACH (at, &inbox->entries, link) {
        if (at->sender != sender)
            continue;
        if (sender != NO_SENDER &&
            !rondel__error_keep(&inbox->error, rondel__comm_test(&at->request)))
            return NULL;
        if (at->head.key == self->key)
            return at;
    }
    return NULL;
}

/* Take a rank's next message for the caller to free, if it has come. */
static rondel_status take(const rondel_bootstrap *self, int rank, entry **out)
{
    rondel_inbox *inbox = self->inbox;
    rondel_status status;

    pthread_mutex_lock(&inbox->lock);
    start_receives(inbox);
    *out = find(self, rank);
    if (*out)
        TAILQ_REMOVE(&inbox->entries, *out, link);
    status = rondel__error_raise(&inbox->error);
    pthread_mutex_unlock(&inbox->lock);
    return *out || status != RONDEL_OK ? status : RONDEL_PENDING;
}

/* ---- Abandoning ---- */

/* The peers could not be told of a lack of memory here, so it is waited out. */
static rondel_status abandon(const rondel_bootstrap *self, rondel_status status)
{
    size_t bytes = strlen(rondel_last_error());
    entry *reason;

    while (!(reason = new_entry(NO_SENDER, bytes)))
        rondel__sleep(RONDEL_MS);
    reason->head = (header){.key = self->key, .status = status};
    memcpy(reason->payload, rondel_last_error(), bytes);
    self->inbox->comm->dirty = true;
    pthread_mutex_lock(&self->inbox->lock);
    TAILQ_INSERT_TAIL(&self->inbox->entries, reason, link);
    pthread_mutex_unlock(&self->inbox->lock);
    return status;
}

static const entry *find_reason(const rondel_bootstrap *self)
{
    const entry *reason;

    pthread_mutex_lock(&self->inbox->lock);
    reason = find(self, NO_SENDER);
    pthread_mutex_unlock(&self->inbox->lock);
    return reason;
}

bool rondel__bootstrap_is_abandoned(const rondel_bootstrap *self)
{
    return find_reason(self) != NULL;
}

/* ---- Messages ---- */

/* A member's rank in the communicator. */
static int rank_of(const rondel_bootstrap *self, int member)
{
    const rondel_placement *placement = self->placement;

    if (self->local)
        member = rondel__placement_rank(placement, placement->node, member);
    return placement ? placement->world_rank[member] : member;
}

/* Pause and return RONDEL_PENDING, or return the reason to stop waiting. */
static rondel_status pause_wait(const rondel_bootstrap *self,
                                rondel_wait_info *wait)
{
    uint64_t now_ns = rondel_clock_ns();
    rondel_status status = rondel__membership_check();

    if (status == RONDEL_OK && self->should_wait)
        status = self->should_wait(self->context, wait);
    if (status != RONDEL_OK)
        return status;
    rondel__back_off(self->never_sleeps ? 0 : now_ns - wait->since_ns);
    wait->passed_ns = rondel__min(rondel_clock_ns() - now_ns, LONGEST_POLL_NS);
    return RONDEL_PENDING;
}

/* Its last message may have come since the caller looked. */
static rondel_status check_peer(const rondel_bootstrap *self,
                                const rondel_wait_info *wait, entry **out)
{
    int rank = wait->rank;
    rondel_status status;

    if (self->is_watched || rondel_clock_ns() - wait->since_ns < PATIENCE_NS ||
        rondel__comm_find_lost(self->inbox->comm, rank) < 0)
        return RONDEL_PENDING;
    status = take(self, rank, out);
    return status != RONDEL_PENDING
               ? status
               : rondel__fail(
                     RONDEL_ERR_TRANSPORT,
                     "there is no connection to rank %d: it has failed or "
                     "exited, or cannot be reached (see "
                     "RONDEL_INTERFACE)",
                     rank);
}

static rondel_status receive(const rondel_bootstrap *self, int member,
                             entry **out)
{
    rondel_wait_info wait = {rank_of(self, member),
                             .since_ns = rondel_clock_ns()};
    rondel_status status;

    while ((status = take(self, wait.rank, out)) == RONDEL_PENDING &&
           (status = pause_wait(self, &wait)) == RONDEL_PENDING &&
           (status = check_peer(self, &wait, out)) == RONDEL_PENDING)
        continue;
    return status == RONDEL_OK ? status : abandon(self, status);
}

static rondel_status post(const rondel_bootstrap *self, int member, header head,
                          const void *payload, size_t bytes)
{
    rondel_send_queue queue = {self->inbox->comm, self->inbox->tag,
                               .buffer_bytes = sizeof head + bytes};
    rondel_wait_info wait = {rank_of(self, member), .sending = true,
                             .since_ns = rondel_clock_ns()};
    rondel_status status;
    header *buffer;

    while (!(buffer = rondel__send_queue_buffer(&queue)))
        if ((status = pause_wait(self, &wait)) != RONDEL_PENDING)
            return abandon(self, status);
    head.key = self->key;
    *buffer = head;
    if (bytes > 0)
        memcpy(buffer + 1, payload, bytes);
    status = rondel__send_queue_push(&queue, wait.rank, queue.buffer_bytes);
    if (status == RONDEL_OK)
        while ((status = rondel__send_queue_test(&queue)) == RONDEL_PENDING &&
               (status = pause_wait(self, &wait)) == RONDEL_PENDING)
            continue;
    rondel__send_queue_close(&queue);
    return status == RONDEL_OK ? status : abandon(self, status);
}

rondel_status rondel__bootstrap_send(const rondel_bootstrap *self, int member,
                                     const void *data, size_t bytes)
{
    return post(self, member, (header){0}, data, bytes);
}

rondel_status rondel__bootstrap_recv(const rondel_bootstrap *self, int member,
                                     void *data, size_t *bytes)
{
    entry *message;
    rondel_status status = receive(self, member, &message);

    if (status != RONDEL_OK)
        return status;
    *bytes = rondel__min(*bytes, message->bytes);
    memcpy(data, message->payload, *bytes);
    free(message);
    return RONDEL_OK;
}

/* ---- Collectives ---- */

/* One member's part in one collective call. */
typedef struct collective {
    const rondel_bootstrap *bootstrap;
    int member, size;
    int parent; /* negative at the root */
    int first_child, end_child;
    int heard; /* the children before this one have reported */
    char *data;
    size_t bytes;
    rondel_error error;
    int culprit;
} collective;

static void plan(collective *self, const rondel_bootstrap *bootstrap,
                 void *data, size_t bytes)
{
    const rondel_placement *placement = bootstrap->placement;
    const rondel_comm *comm = bootstrap->inbox->comm;
    int member = placement ? placement->rank : comm->rank;
    int size = placement ? placement->size : comm->size;
    int64_t fan = placement ? size : 2;

    if (bootstrap->local && placement) {
        member = placement->local_rank;
        size = placement->local_size;
    }
    *self = (collective){
        .bootstrap = bootstrap,
        .member = member,
        .size = size,
        .parent = member ? (int)((member - 1) / fan) : -1,
        .first_child = (int)rondel__min(member * fan + 1, size),
        .end_child = (int)rondel__min((member + 1) * fan + 1, size),
        .data = data,
        .bytes = bytes};
    self->heard = self->end_child;
}

/* Of several errors, keep that of the lowest member. */
static void keep_error(collective *self, int culprit, rondel_status status,
                       const char *text)
{
    if (status == RONDEL_OK ||
        (self->error.status != RONDEL_OK && self->culprit < culprit))
        return;
    self->culprit = culprit;
    self->error.status = status;
    snprintf(self->error.text, sizeof self->error.text, "%s", text);
}

/* Zeros at the ends of the data are left out. So in a gather each member sends
 * only its own entry, and the root never holds a table from each. */
static rondel_status send_result(const collective *self, int member)
{
    header head = {.status = self->error.status, .culprit = self->culprit};
    const char *text = self->error.text;
    size_t end = self->bytes;

    if (head.status != RONDEL_OK)
        return post(self->bootstrap, member, head, text, strlen(text));
    while (end > 0 && self->data[end - 1] == 0)
        end--;
    while (head.offset < end && self->data[head.offset] == 0)
        head.offset++;
    return post(self->bootstrap, member, head,
                end ? self->data + head.offset : NULL, end - head.offset);
}

/* Combine a member's message with what is known. False if none came. */
static bool receive_result(collective *self, int member)
{
    entry *message;
    rondel_status status = receive(self->bootstrap, member, &message);

    if (status != RONDEL_OK) {
        keep_error(self, member, status, rondel_last_error());
        return false;
    }
    keep_error(self, message->head.culprit, message->head.status,
               message->payload);
    if (self->error.status == RONDEL_OK)
        for (size_t i = 0, at = message->head.offset;
             at < self->bytes && i < message->bytes; i++, at++)
            self->data[at] = (char)(self->data[at] | message->payload[i]);
    free(message);
    return true;
}

/* A child that has not reported gets no reply, since it would take that for the
 * result of its next call. */
static rondel_status send_down(collective *self)
{
    for (int child = self->first_child; child < self->end_child; child++) {
        entry *late = NULL;
        rondel_status status = RONDEL_OK;

        if (child >= self->heard)
            take(self->bootstrap, rank_of(self->bootstrap, child), &late);
        if (child < self->heard || late)
            status = send_result(self, child);
        keep_error(self, self->size + child, status, rondel_last_error());
        free(late);
    }
    return rondel__error_raise(&self->error);
}

rondel_status rondel__bootstrap_merge(const rondel_bootstrap *self,
                                      rondel_status status, void *data,
                                      size_t bytes)
{
    const rondel_comm *comm = self->inbox->comm;
    const entry *reason = find_reason(self);
    collective call;

    if (reason)
        return rondel__fail(reason->head.status, "%s", reason->payload);
    plan(&call, self, data, bytes);
    if (status != RONDEL_OK) {
        /* At start-up, people know a rank by the launcher's number. */
        rondel__set_error("rank %d: %s",
                          self->placement ? comm->rank : comm->launcher_rank,
                          rondel_last_error());
        keep_error(&call, call.member, status, rondel_last_error());
    }
    call.heard = call.first_child;
    while (call.heard < call.end_child && receive_result(&call, call.heard))
        call.heard++;
    if (call.parent >= 0) {
        status = send_result(&call, call.parent);
        keep_error(&call, call.parent, status, rondel_last_error());
        if (status == RONDEL_OK)
            receive_result(&call, call.parent);
    }
    return send_down(&call);
}

rondel_status rondel__bootstrap_agree(const rondel_bootstrap *self,
                                      rondel_status status)
{
    return rondel__bootstrap_merge(self, status, NULL, 0);
}

rondel_status rondel__bootstrap_broadcast(const rondel_bootstrap *self,
                                          void *data, size_t bytes)
{
    collective call;

    plan(&call, self, data, bytes);
    if (call.parent >= 0) {
        memset(data, 0, bytes);
        receive_result(&call, call.parent);
    }
    return send_down(&call);
}
