#include "core/exit/exit_order.h"

#include "core/os/thread.h"
#include "core/util/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The messages are empty, and these are their tags. */
enum {
    BEGUN,    /* to the leader: this rank is failing too */
    FINISHED, /* to the leader: its exit handlers have run */
    HOLD,     /* from the leader, repeatedly: it is still exiting */
    RELEASE   /* from the leader: it exits with status 0 */
};

#define PERIOD_NS (20 * RONDEL_MS)
#define HOLD_EVERY_NS RONDEL_SECOND

/* How long a follower waits for the leader to begin its exit or repeat HOLD. */
#define SILENCE_NS (10 * RONDEL_SECOND)

#define WARN_NS (10 * RONDEL_SECOND)

/* What this rank knows under one leader. Times are on the timer's clock. */
typedef struct exit_state {
    int leader;
    uint64_t since_ns; /* for a follower, since the leader was last heard */
    /* The leader uses these. */
    int *followers;
    int begun, finished;
    uint64_t hold_at_ns;
    bool warned;
    /* A follower uses these. */
    bool held, released, sent_finished;
} exit_state;

/* One for the process, which exits only once. */
static struct {
    pthread_mutex_t lock; /* guards these, and is held while sending */
    const void *engine;   /* NULL while it is closed */
    rondel_comm comm;
    int leader;
    bool world_ended;
    uint64_t limit_ns;
    rondel_log log;

    /* These need no lock, since exit() may have interrupted its holder. */
    _Atomic pid_t owner; /* 0 while it is closed */
    atomic_int exit_status;
    atomic_bool handlers_finished;
    _Atomic uint64_t wait_until_ns;
    rondel_timer timer;
} order = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Messages. A rank that cannot be reached counts as not exiting. ---- */

static void send_to(int rank, int tag)
{
    rondel_comm_request request;

    rondel__comm_send(&order.comm, rank, tag, NULL, 0, &request);
    rondel__comm_abandon(&request);
}

static bool receive(int rank, int tag, rondel_envelope *message)
{
    return rondel__comm_try_recv(&order.comm, rank, tag, NULL, 0, message) ==
           RONDEL_OK;
}

/* ---- The two roles. Each returns whether this rank must not exit yet. ---- */

/* How long ranks that fail together get to hear of each other. The end of the
 * world group reaches all at once, and without it they may be further apart. */
static uint64_t discovery_ns(void)
{
    return (order.world_ended ? 1 : 2) * RONDEL_SECOND;
}

static void log_delay(const exit_state *self, rondel_log_level level,
                      uint64_t now_ns)
{
    int slow = self->begun - self->finished + !order.handlers_finished;

    rondel__log(
        &order.log, level,
        "%sthe job's exit with status %d has waited %" PRIu64
        " s for the threads and exit handlers of %d rank%s%s",
        level == RONDEL_LOG_ERROR ? "gave up (RONDEL_SHUTDOWN_SECONDS "
                                    "and 5 times RONDEL_STALL_SECONDS): "
                                  : "",
        order.exit_status, now_ns / RONDEL_SECOND, slow, slow == 1 ? "" : "s",
        order.handlers_finished ? "" : ", this one included");
}

static void limit_delay(exit_state *self, uint64_t now_ns)
{
    if (now_ns >= order.limit_ns) {
        log_delay(self, RONDEL_LOG_ERROR, now_ns);
        _exit(order.exit_status);
    }
    if (now_ns >= WARN_NS && !self->warned) {
        log_delay(self, RONDEL_LOG_WARNING, now_ns);
        self->warned = true;
    }
}

static bool lead(exit_state *self, uint64_t now_ns)
{
    rondel_envelope message;

    while (receive(RONDEL_ANY, RONDEL_ANY, &message)) {
        self->finished += message.tag == FINISHED;
        if (message.tag == BEGUN && self->begun < order.comm.size) {
            self->followers[self->begun++] = message.source;
            send_to(message.source, HOLD);
        }
    }
    if (now_ns >= self->hold_at_ns) {
        for (int i = 0; i < self->begun; i++)
            send_to(self->followers[i], HOLD);
        self->hold_at_ns = now_ns + HOLD_EVERY_NS;
    }
    if (self->begun > 0)
        limit_delay(self, now_ns);
    return self->finished < self->begun ||
           (self->begun < order.comm.size - 1 &&
            now_ns < self->since_ns + discovery_ns());
}

/* Other messages stay queued, as this rank may yet learn that it leads. */
static bool follow(exit_state *self, uint64_t now_ns)
{
    rondel_envelope message;

    while (receive(self->leader, HOLD, &message) ||
           receive(self->leader, RELEASE, &message)) {
        self->since_ns = now_ns;
        self->held = true;
        self->released |= message.tag == RELEASE;
    }
    if (order.handlers_finished && !self->sent_finished) {
        send_to(self->leader, FINISHED);
        self->sent_finished = true;
    }
    return !self->released &&
           rondel__comm_find_lost(&order.comm, self->leader) < 0 &&
           now_ns - self->since_ns <
               (self->held || order.world_ended ? SILENCE_NS : discovery_ns());
}

static bool step(exit_state *self, uint64_t now_ns)
{
    bool leads = order.leader == order.log.rank;

    if (self->leader != order.leader) {
        *self =
            (exit_state){order.leader, now_ns, .followers = self->followers};
        if (!leads)
            send_to(order.leader, BEGUN);
    }
    return leads ? lead(self, now_ns) : follow(self, now_ns);
}

/* The exiting thread waits only while this one renews `wait_until_ns`. This one
 * must end first, since the transport's libraries are torn down next. */
static void *run_thread(void *unused)
{
    exit_state self = {.leader = -1};
    bool running = true;

    (void)unused;
    while (running) {
        bool finished = order.handlers_finished;

        pthread_mutex_lock(&order.lock);
        if (order.engine && !self.followers)
            self.followers = calloc((size_t)order.comm.size, sizeof(int));
        running = order.engine && self.followers &&
                  (step(&self, rondel__timer_now(&order.timer)) || !finished);
        pthread_mutex_unlock(&order.lock);
        if (running) {
            order.wait_until_ns = rondel__deadline_in(SILENCE_NS);
            rondel__timer_sleep(&order.timer, PERIOD_NS);
        }
    }
    free(self.followers);
    order.wait_until_ns = 0;
    return NULL;
}

/* ---- Exiting ---- */

void rondel__exit_order_begin(int exit_status)
{
    int none = 0;

    if (exit_status == 0 || order.owner != getpid() ||
        !atomic_compare_exchange_strong(&order.exit_status, &none, exit_status))
        return;
    order.wait_until_ns = rondel__deadline_in(SILENCE_NS);
    if (rondel__timer_start(&order.timer, rondel__os_select(false),
                            "rondel-exit", run_thread, NULL) == RONDEL_OK)
        pthread_detach(order.timer.thread);
    else
        order.wait_until_ns = 0;
}

bool rondel__exit_order_has_begun(void)
{
    return order.exit_status != 0;
}

void rondel__exit_order_wait(void)
{
    if (order.exit_status == 0 || order.owner != getpid())
        return;
    /* The launcher will kill a rank that waits here. */
    fflush(NULL);
    order.handlers_finished = true;
    while (rondel_clock_ns() < order.wait_until_ns)
        rondel__sleep(PERIOD_NS);
}

void rondel__exit_order_release(void)
{
    rondel_envelope message;

    pthread_mutex_lock(&order.lock);
    while (order.engine && receive(RONDEL_ANY, BEGUN, &message))
        send_to(message.source, RELEASE);
    pthread_mutex_unlock(&order.lock);
}

/* ---- Engines ---- */

static void forget_engine(void)
{
    if (order.owner == getpid())
        rondel__comm_close(&order.comm);
    order.comm.size = 0;
    order.engine = NULL;
    order.owner = 0;
}

void rondel__exit_order_open(const void *engine, const rondel_comm *comm,
                             const rondel_settings *settings)
{
    pthread_mutex_lock(&order.lock);
    forget_engine();
    order.engine = engine;
    order.comm = *comm;
    order.leader = 0;
    order.world_ended = false;
    order.limit_ns =
        settings->stall_seconds
            ? (settings->shutdown_seconds + 5 * settings->stall_seconds) *
                  RONDEL_SECOND
            : RONDEL_NEVER;
    order.log.level = (rondel_log_level)settings->log_level;
    order.log.rank = comm->rank;
    order.owner = getpid();
    if (order.comm.size == 1 || order.exit_status != 0)
        forget_engine();
    pthread_mutex_unlock(&order.lock);
}

void rondel__exit_order_close(void)
{
    pthread_mutex_lock(&order.lock);
    forget_engine();
    pthread_mutex_unlock(&order.lock);
}

void rondel__exit_order_set_leader(const void *engine, int rank)
{
    pthread_mutex_lock(&order.lock);
    if (order.engine == engine && !order.world_ended) {
        order.leader = rank;
        order.world_ended = true;
    }
    pthread_mutex_unlock(&order.lock);
}
