#include "core/elastic/membership.h"

#include "core/elastic/agent.h"
#include "core/elastic/orders.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

typedef enum phase { OUTSIDE, WAITING, MEMBER } phase;

/* What lasts for one generation, or for the wait before it. */
typedef struct generation {
    rondel_membership place;
    rondel_error failure;
    bool is_changing;
    uint64_t commits, reported_commits;
    bool is_on_disk;
    void *result; /* of the allgather that is under way, or NULL */
    size_t result_bytes;
} generation;

/* Lines are sent under the lock, so that they tell of changes in order. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    phase phase;
    generation now;
    rondel_timer *watchdog;
    rondel_error refusal; /* why there will be no other generation */
    bool has_started, has_said_leaving;
    int ticks_outside;

    /* These need no lock. */
    _Atomic pid_t owner;
    atomic_bool has_failed;
    atomic_bool defers_sigterm, has_had_sigterm;
} self = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .changed = PTHREAD_COND_INITIALIZER};

/* ---- SIGTERM ---- */

static void on_sigterm(int number)
{
    if (self.defers_sigterm && self.owner == getpid()) {
        self.has_had_sigterm = true;
        return;
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* A program that has its own handler keeps it. */
static void catch_sigterm(void)
{
    struct sigaction action;

    self.defers_sigterm = true;
    if (sigaction(SIGTERM, NULL, &action) != 0 || action.sa_handler != SIG_DFL)
        return;
    action =
        (struct sigaction){.sa_handler = on_sigterm, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
}

/* ---- Under the lock ---- */

static void report_sigterm(void)
{
    if (!self.has_had_sigterm || self.has_said_leaving)
        return;
    self.has_said_leaving = self.now.is_changing = true;
    rondel__agent_send("leaving");
}

/* Between two generations the worker still has the job's state to hand over.
 * But one that stays outside has finished, and makes no further commit. */
static void limit_deferral(void)
{
    enum { MOST_TICKS_OUTSIDE = 20 };

    if (self.phase != OUTSIDE || !self.defers_sigterm ||
        ++self.ticks_outside < MOST_TICKS_OUTSIDE)
        return;
    self.defers_sigterm = false;
    if (self.has_had_sigterm)
        kill(getpid(), SIGTERM);
}

static void report_commits(void)
{
    generation *now = &self.now;

    if (now->reported_commits == now->commits)
        return;
    now->reported_commits = now->commits;
    rondel__agent_send("committed %" PRIu64 " %" PRIu64 " %d",
                       now->place.generation, now->commits, now->is_on_disk);
}

static void fail_generation(const char *why)
{
    if (self.phase != MEMBER)
        return;
    rondel__error_keep(&self.now.failure,
                       rondel__fail(RONDEL_ERR_GENERATION, "%s", why));
    self.has_failed = true;
    if (self.watchdog)
        rondel__timer_wake(self.watchdog);
}

static void refuse(rondel_status status, const char *why)
{
    rondel__error_keep(&self.refusal, rondel__fail(status, "%s", why));
    fail_generation(why);
}

static void enter(const rondel_order *order)
{
    rondel_membership *place = &self.now.place;

    self.now = (generation){.place = {order->generation, (int)order->rank,
                                      (int)order->size, (long)order->job,
                                      .is_newcomer = !self.has_started}};
    snprintf(place->change, sizeof place->change, "%s", order->text);
    self.phase = MEMBER;
}

static void take_result(const char *digits)
{
    if (rondel__hex_decode(digits, self.now.result, self.now.result_bytes))
        self.now.result = NULL;
    else
        refuse(RONDEL_ERR_PROTOCOL, "the ranks' start-up messages differ: all "
                                    "need one version of Rondel");
}

static void obey(const rondel_order *order)
{
    bool is_current =
        self.phase == MEMBER && order->generation == self.now.place.generation;

    if (order->type == RONDEL_ORDER_START && self.phase == WAITING)
        enter(order);
    else if (order->type == RONDEL_ORDER_DATA && is_current && self.now.result)
        take_result(order->text);
    else if (order->type == RONDEL_ORDER_CHANGE && is_current)
        self.now.is_changing = true;
    else if (order->type == RONDEL_ORDER_END && is_current)
        fail_generation(order->text);
    else if (order->type == RONDEL_ORDER_DISMISS)
        refuse(RONDEL_ERR_DISMISSED, order->text);
    else if (order->type == RONDEL_ORDER_REFUSE)
        refuse(RONDEL_ERR_STATE, order->text);
}

/* ---- The connection's thread ---- */

static void on_line(const char *line)
{
    rondel_order order;

    pthread_mutex_lock(&self.lock);
    if (rondel__order_parse(line, &order))
        obey(&order);
    else
        refuse(RONDEL_ERR_PROTOCOL, "the job's supervisor has sent an unknown "
                                    "order: it needs this version of Rondel");
    pthread_cond_broadcast(&self.changed);
    pthread_mutex_unlock(&self.lock);
}

static void on_tick(void)
{
    pthread_mutex_lock(&self.lock);
    rondel__agent_send("alive");
    report_sigterm();
    report_commits();
    limit_deferral();
    pthread_mutex_unlock(&self.lock);
}

static void on_closed(const char *why)
{
    pthread_mutex_lock(&self.lock);
    refuse(RONDEL_ERR_TRANSPORT, why);
    pthread_cond_broadcast(&self.changed);
    pthread_mutex_unlock(&self.lock);
}

/* ---- Beginning and ending ---- */

static rondel_status await_place(void)
{
    static const rondel_agent_listener listener = {on_line, on_tick, on_closed};
    rondel_status status = rondel__agent_connect(&listener);

    if (status != RONDEL_OK)
        return status;
    catch_sigterm();
    report_sigterm();
    self.phase = WAITING;
    if (self.refusal.status == RONDEL_OK)
        rondel__agent_send("ready");
    while (self.phase == WAITING && self.refusal.status == RONDEL_OK)
        pthread_cond_wait(&self.changed, &self.lock);
    if (self.phase == MEMBER)
        return RONDEL_OK;
    self.phase = OUTSIDE;
    self.defers_sigterm = false;
    return rondel__error_raise(&self.refusal);
}

rondel_status rondel__membership_begin(rondel_membership *membership)
{
    pid_t owner = 0;
    rondel_status status;

    /* In a forked child, the lock may be held by a thread that is not there. */
    if (!atomic_compare_exchange_strong(&self.owner, &owner, getpid()) &&
        owner != getpid())
        return rondel__fail(RONDEL_ERR_STATE,
                            "this process was forked from a worker of an "
                            "elastic job, and cannot take its place");
    pthread_mutex_lock(&self.lock);
    status = self.phase == OUTSIDE
                 ? await_place()
                 : rondel__fail(RONDEL_ERR_STATE,
                                "a worker of an elastic job can have only one "
                                "engine at a time: shut the other down first");
    *membership = self.now.place;
    pthread_mutex_unlock(&self.lock);
    return status;
}

/* Each generation's buffers land elsewhere in the heap. glibc would keep all
 * the pages that any of them has touched. */
static void return_free_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void rondel__membership_end(void)
{
    return_free_memory();
    pthread_mutex_lock(&self.lock);
    report_commits();
    self.ticks_outside = 0;
    self.has_failed = false;
    self.phase = OUTSIDE;
    pthread_mutex_unlock(&self.lock);
}

rondel_status rondel__membership_allgather(void *unused, const void *mine,
                                           void *all, size_t bytes)
{
    char *digits = malloc(2 * bytes + 1);
    generation *now = &self.now;
    rondel_status status;

    (void)unused;
    if (!digits)
        return rondel__no_memory("the ranks' addresses");
    rondel__hex_encode(mine, bytes, digits);
    pthread_mutex_lock(&self.lock);
    now->result = all;
    now->result_bytes = (size_t)now->place.size * bytes;
    rondel__agent_send("data %" PRIu64 " %s", now->place.generation, digits);
    while (now->result && !self.has_failed)
        pthread_cond_wait(&self.changed, &self.lock);
    now->result = NULL;
    status = rondel__error_raise(&now->failure);
    pthread_mutex_unlock(&self.lock);
    free(digits);
    return status;
}

/* ---- During a generation ---- */

void rondel__membership_watch(rondel_timer *watchdog)
{
    pthread_mutex_lock(&self.lock);
    self.watchdog = watchdog;
    if (watchdog) {
        self.has_started = true;
        rondel__agent_send("started %" PRIu64, self.now.place.generation);
        rondel__timer_wake(watchdog);
    }
    pthread_mutex_unlock(&self.lock);
}

rondel_status rondel__membership_check(void)
{
    rondel_status status;

    if (!self.has_failed || self.owner != getpid())
        return RONDEL_OK;
    pthread_mutex_lock(&self.lock);
    status = rondel__error_raise(&self.now.failure);
    pthread_mutex_unlock(&self.lock);
    return status;
}

void rondel__membership_fail(int suspect)
{
    enum { MOST_BYTES = 380 };

    pthread_mutex_lock(&self.lock);
    if (!self.has_failed) {
        rondel__agent_send("failed %" PRIu64 " %d %.*s",
                           self.now.place.generation, suspect, MOST_BYTES,
                           rondel_last_error());
        fail_generation(rondel_last_error());
    }
    pthread_mutex_unlock(&self.lock);
}

void rondel__membership_count_commit(bool is_on_disk)
{
    generation *now = &self.now;
    bool is_news;

    pthread_mutex_lock(&self.lock);
    is_news = now->commits++ == 0 || now->is_on_disk != is_on_disk;
    now->is_on_disk = is_on_disk;
    if (is_news)
        report_commits();
    pthread_mutex_unlock(&self.lock);
}

bool rondel__membership_is_changing(void)
{
    bool is_changing;

    pthread_mutex_lock(&self.lock);
    report_sigterm();
    is_changing = self.now.is_changing;
    pthread_mutex_unlock(&self.lock);
    return is_changing;
}
