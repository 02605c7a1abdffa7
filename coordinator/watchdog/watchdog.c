#include "coordinator/watchdog/watchdog.h"

#include "coordinator/request/flight_recorder.h"
#include "coordinator/watchdog/elastic.h"
#include "coordinator/watchdog/stalls.h"
#include "core/transport/transport.h"

/* The time between ticks while a status query is under way. */
#define FAST_TICK_NS (10 * RONDEL_MS)

/* A rank that has been stuck for less is not examined for being blocked. */
#define MIN_STUCK_NS (RONDEL_SECOND / 2)

/* How long to wait for the neighbours to disconnect. */
#define DISCONNECT_NS (5 * RONDEL_SECOND)

/* Once a peer has exited, how long the reason may take to be known here. */
#define GRACE_NS (2 * RONDEL_SECOND)

/* ---- Messages ---- */

/* Any call into the transport may copy the progress owner's data too.
 * ThreadSanitizer sees those copies but not the atomics that order them, so it
 * must ignore them. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

static int stop_ignoring(int result)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    return result;
}
#define UNSANITIZED(call)                                                      \
    (AnnotateIgnoreWritesBegin(__FILE__, __LINE__), stop_ignoring(call))
#else
#define UNSANITIZED(call) (call)
#endif

/* After an error, a message may be left in the communicator. */
static rondel_status check(rondel_watchdog *self, rondel_status status)
{
    if (status < RONDEL_OK)
        self->sends.comm->dirty = true;
    return status;
}

static size_t bytes_of(const rondel_watchdog_message *message)
{
    size_t header = offsetof(rondel_watchdog_message, calls);

    if (message->type == RONDEL_WATCHDOG_QUERY)
        return header + sizeof message->calls;
    if (message->type == RONDEL_WATCHDOG_REPLY)
        return header + sizeof message->reply;
    return message->type == RONDEL_WATCHDOG_ABORT ? sizeof *message
                                                  : sizeof message->type;
}

static void send_message(void *arg, int rank,
                         const rondel_watchdog_message *message)
{
    rondel_watchdog *self = arg;
    rondel_watchdog_message *copy = rondel__send_queue_buffer(&self->sends);

    /* A message that is sent after disconnecting may never be received. */
    if (!copy || self->detector.disconnected)
        self->sends.comm->dirty = true;
    if (!copy)
        return;
    *copy = *message;
    check(self, UNSANITIZED(rondel__send_queue_push(&self->sends, rank,
                                                    bytes_of(message))));
}

/* All ranks run one version, but no index or text in a message is trusted. */
static bool validate(rondel_watchdog_message *message, int ranks)
{
    rondel_query_reply *reply = &message->reply;

    if (message->type == RONDEL_WATCHDOG_QUERY)
        return (unsigned)message->calls.count <= RONDEL_QUERY_MAX_CALLS;
    if (message->type == RONDEL_WATCHDOG_ABORT)
        message->order.text[sizeof message->order.text - 1] = '\0';
    if (message->type != RONDEL_WATCHDOG_REPLY)
        return true;
    reply->activity.label[sizeof reply->activity.label - 1] = '\0';
    return reply->rank >= 0 && reply->rank < ranks;
}

/* Pass what has arrived to the detector. Returns whether all sends are done. */
static bool poll_messages(rondel_watchdog *self)
{
    rondel_comm *comm = self->sends.comm;

    while (comm->size > 1) {
        rondel_watchdog_message message = {0};
        rondel_envelope envelope = {0};
        rondel_status status = UNSANITIZED(
            rondel__comm_try_recv(comm, RONDEL_ANY, RONDEL_TAG_WATCHDOG,
                                  &message, sizeof message, &envelope));

        if (check(self, status) != RONDEL_OK || !validate(&message, comm->size))
            break;
        rondel__detector_receive(&self->detector, envelope.source, &message);
    }
    return check(self, UNSANITIZED(rondel__send_queue_test(&self->sends))) !=
           RONDEL_PENDING;
}

/* ---- The detector's access to the engine ---- */

static void inspect(void *arg, rondel_longest_wait *wait,
                    rondel_activity *activity, rondel_rank_status *ranks)
{
    rondel_watchdog *self = arg;
    uint64_t stall_ns = self->detector.stall_ns;
    rondel_waiter waiter;
    bool stuck;

    rondel__lock(self->context);
    rondel__stalls_inspect(self->context, wait, activity, ranks);
    if (ranks && self->detector.inquiring &&
        rondel__inquiry_is_open(&self->inquiry))
        rondel__inquiry_describe(&self->inquiry, wait, ranks);
    stuck = activity->stuck_ns >= MIN_STUCK_NS && stall_ns != RONDEL_NEVER;
    waiter = stuck ? rondel__stalls_waiter(self->context) : RONDEL_NOBODY_WAITS;
    rondel__unlock(self->context);
    if (stuck)
        activity->blocked_ns = rondel__blocking_update(
            &self->blocking, waiter, self->detector.now_ns, stall_ns);
    else
        self->blocking = (rondel_blocking){0};
}

static unsigned submitted(void *arg, const rondel_call_keys *calls)
{
    rondel_watchdog *self = arg;
    unsigned bits;

    rondel__lock(self->context);
    bits = rondel__stalls_submitted(self->context, calls);
    rondel__unlock(self->context);
    return bits;
}

static void report(void *arg, rondel_query_purpose purpose, const char *text)
{
    rondel_watchdog *self = arg;

    rondel__log(&self->context->log,
                purpose == RONDEL_QUERY_ABORT ? RONDEL_LOG_ERROR
                                              : RONDEL_LOG_WARNING,
                "%s", text);
    if (purpose == RONDEL_QUERY_DUMP)
        rondel__dump_announce(self->context);
}

static void dump(void *arg)
{
    rondel__dump_on_request(((rondel_watchdog *)arg)->context);
}

static void abort_groups(void *arg, int origin, const rondel_abort_order *order)
{
    rondel_watchdog *self = arg;

    rondel__lock(self->context);
    rondel__groups_abort(self->groups, order->group, origin, RONDEL_ERR_TIMEOUT,
                         order->text, order->peer_lost);
    rondel__unlock(self->context);
}

/* ---- The thread ---- */

static void serve_inquiry(rondel_watchdog *self)
{
    rondel_detector *detector = &self->detector;

    rondel__lock(self->context);
    if (detector->inquiry_closed)
        rondel__inquiry_answer(&self->inquiry, &detector->queried_wait.calls,
                               detector->replies.ranks);
    detector->inquiry_closed = false;
    detector->inquiry_wanted = rondel__inquiry_is_open(&self->inquiry);
    rondel__unlock(self->context);
}

/* Disconnect once the world has closed. Returns false if it is over without
 * having closed, because start-up failed or a peer was lost. Neighbours may
 * then exit without disconnecting. */
static bool check_world(rondel_watchdog *self)
{
    bool over;
    bool closed;

    rondel__lock(self->context);
    over = self->groups->world.over;
    closed = self->groups->world.negotiator.closed;
    rondel__unlock(self->context);
    if (over && closed && !self->detector.disconnected)
        rondel__detector_disconnect(&self->detector);
    return !over || closed;
}

static void lose(rondel_watchdog *self, int rank)
{
    if (rondel__is_elastic(self->context))
        rondel__elastic_lose(self, rank);
    else
        rondel__detector_lose(&self->detector, rank);
}

/* Returns -1 if there is none. `first` is the rank that was lost first. */
static int find_lost_neighbour(rondel_watchdog *self, int first)
{
    const rondel_detector *detector = &self->detector;
    int found = -1;

    for (int i = 0; i < detector->neighbour_count && found != first; i++)
        if (UNSANITIZED(rondel__comm_find_lost(self->sends.comm,
                                               detector->neighbours[i])) >= 0 &&
            (found < 0 || detector->neighbours[i] == first))
            found = detector->neighbours[i];
    return found;
}

/* A rank may exit once the world has closed or been aborted there, which may be
 * before it has here. It tells only its neighbours of an abort. */
static void check_connections(rondel_watchdog *self, uint64_t now_ns)
{
    int lost =
        UNSANITIZED(rondel__comm_find_lost(self->sends.comm, RONDEL_ANY));
    int neighbour;
    bool is_ending;

    if (lost < 0)
        return;
    if (self->first_loss_ns == 0)
        self->first_loss_ns = now_ns;
    neighbour = find_lost_neighbour(self, lost);
    poll_messages(self);
    rondel__lock(self->context);
    is_ending = self->groups->world.queue.end.status != RONDEL_OK;
    rondel__unlock(self->context);
    if (check_world(self) && !self->detector.disconnected &&
        ((neighbour >= 0 && !is_ending) ||
         now_ns >= self->first_loss_ns + GRACE_NS))
        lose(self, neighbour >= 0 ? neighbour : lost);
}

/* Once the world has closed, only a rank that is waited for is missed. */
static void check_awaited(rondel_watchdog *self)
{
    rondel_comm *comm = self->sends.comm;
    const rondel_rank_status *ranks = rondel__detector_awaited(&self->detector);

    for (int rank = 0; ranks && rank < comm->size; rank++) {
        if (ranks[rank].asked && rank != comm->rank &&
            UNSANITIZED(rondel__comm_find_lost(comm, rank)) >= 0) {
            lose(self, rank);
            return;
        }
    }
}

/* Returns false if messages may still be in flight. */
static bool await_disconnects(rondel_watchdog *self)
{
    rondel_timer *timer = &self->context->timer;
    uint64_t begin_ns = rondel__timer_now(timer);
    uint64_t waited_ns = 0;

    while (self->detector.disconnected && waited_ns < DISCONNECT_NS &&
           rondel__membership_check() == RONDEL_OK) {
        if (poll_messages(self) && rondel__detector_is_done(&self->detector))
            return true;
        rondel__timer_sleep(timer, rondel__min(waited_ns / 4, RONDEL_MS) + 1);
        waited_ns = rondel__timer_now(timer) - begin_ns;
    }
    return false;
}

static void *run_thread(void *arg)
{
    rondel_watchdog *self = arg;
    rondel_detector *detector = &self->detector;
    rondel_timer *timer = &self->context->timer;

    if (!check_world(self))
        return NULL;
    while (!timer->stopping) {
        uint64_t now_ns = rondel__timer_now(timer);

        detector->dump_wanted |=
            rondel__dump_is_requested(self->context, now_ns);
        rondel__quota_sample(&self->context->quota, now_ns);
        rondel__detector_tick(detector, now_ns);
        serve_inquiry(self);
        poll_messages(self);
        if (detector->disconnected)
            check_awaited(self);
        else
            check_connections(self, now_ns);
        if (rondel__is_elastic(self->context))
            rondel__elastic_tick(self);
        rondel__timer_sleep(timer, now_ns < detector->fast_poll_until_ns
                                       ? FAST_TICK_NS
                                       : RONDEL_DETECTOR_TICK_NS);
        if (!check_world(self))
            detector->monitored = -1;
    }
    check_world(self);
    if (!await_disconnects(self))
        self->sends.comm->dirty = true;
    return NULL;
}

/* ---- Opening and closing ---- */

rondel_status rondel__watchdog_open(rondel_watchdog *self)
{
    static const rondel_detector_ops ops = {
        send_message, inspect, submitted, report, dump, abort_groups};
    rondel_context *context = self->context;
    rondel_status status;

    self->detector = (rondel_detector){
        &ops, self, &context->job.placement,
        .stall_ns = rondel__limit_ns(context->settings.stall_seconds),
        .silence_ns = rondel__is_elastic(self->context)
                          ? rondel__membership_silence_ns(&context->settings)
                          : 0};
    self->sends =
        (rondel_send_queue){&context->job.control, RONDEL_TAG_WATCHDOG,
                            .buffer_bytes = sizeof(rondel_watchdog_message)};
    status = rondel__detector_init(&self->detector, context->hosts);
    if (status == RONDEL_OK &&
        !rondel__send_queue_reserve(&self->sends,
                                    2 * self->detector.neighbour_count))
        status = rondel__no_memory("the watchdog");
    return status;
}

/* A handshake would otherwise take several ticks, and an abort that waited for
 * one would be lost with its sender. */
rondel_status rondel__watchdog_link(rondel_watchdog *self, bool upwards)
{
    const rondel_detector *detector = &self->detector;
    const rondel_comm *comm = self->sends.comm;
    rondel_bootstrap links = self->context->job.startup;
    rondel_status status = RONDEL_OK;

    if (!comm->transport->find_lost)
        return RONDEL_OK;
    links.key = RONDEL_KEY_LINKS;
    for (int i = 0; i < detector->neighbour_count && status == RONDEL_OK; i++)
        if ((detector->neighbours[i] > comm->rank) == upwards)
            status = rondel__bootstrap_send(&links, detector->neighbours[i],
                                            NULL, 0);
    return status;
}

rondel_status rondel__watchdog_start(rondel_watchdog *self)
{
    return rondel__timer_start(
        &self->context->timer,
        rondel__os_select(self->context->settings.portable), "rondel-watch",
        run_thread, self);
}

void rondel__watchdog_stop(rondel_watchdog *self)
{
    if (rondel__is_elastic(self->context))
        rondel__membership_watch(NULL);
    rondel__timer_stop(&self->context->timer);
    rondel__send_queue_close(&self->sends);
}

void rondel__watchdog_close(rondel_watchdog *self)
{
    rondel__watchdog_stop(self);
    rondel__detector_destroy(&self->detector);
}
