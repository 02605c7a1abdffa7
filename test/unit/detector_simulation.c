#include "test/unit/detector_simulation.h"

#include "test/support/random.h"
#include "test/support/suite.h"

#include <stdlib.h>
#include <string.h>

enum { STEPS_PER_TICK = 10 };

#define STEP_NS (RONDEL_DETECTOR_TICK_NS / STEPS_PER_TICK)

simulated_job job;

static int rank_of(const simulated_rank *self)
{
    return (int)(self - job.ranks);
}

static bool are_neighbours(const simulated_rank *self, int rank)
{
    for (int i = 0; i < self->detector.neighbour_count; i++)
        if (self->detector.neighbours[i] == rank)
            return true;
    return false;
}

static void send_message(void *context, int rank,
                         const rondel_watchdog_message *message)
{
    const simulated_rank *self = context;
    queued_message *next;

    REQUIRE(self->detector.disconnected ? rank < job.members
                                        : are_neighbours(self, rank));
    if (job.ranks[rank].side != self->side)
        return;
    REQUIRE((next = malloc(sizeof *next)) != NULL);
    *next = (queued_message){.from = rank_of(self), .message = *message};
    STAILQ_INSERT_TAIL(&job.ranks[rank].inbox, next, link);
    job.in_flight++;
}

static void inspect(void *context, rondel_longest_wait *wait,
                    rondel_activity *activity, rondel_rank_status *ranks)
{
    const simulated_rank *self = context;

    activity->draining = self->draining;
    if (!self->call)
        return;
    wait->kind =
        strcmp(self->call, "end") == 0 ? RONDEL_WAIT_END : RONDEL_WAIT_MATCH;
    wait->age_ns = activity->stuck_ns = job.now_ns - self->since_ns;
    activity->blocked_ns = self->blocked ? activity->stuck_ns : 0;
    activity->sole_group = GROUP + (uint64_t)self->partner;
    wait->limit_ns = job.limit_ns;
    wait->calls = (rondel_call_keys){.group = GROUP + (uint64_t)self->partner,
                                     .keys = {(uint64_t)*self->call},
                                     .count = 1};
    memcpy(wait->labels[0], self->call, strlen(self->call));
    memcpy(activity->label, self->call, strlen(self->call));
    for (int rank = 0; ranks && rank < job.members; rank++)
        ranks[rank].needed = !self->partner || rank == self->partner;
}

static unsigned submitted(void *context, const rondel_call_keys *calls)
{
    const simulated_rank *self = context;

    return self->call && (uint64_t)*self->call == calls->keys[0];
}

static void report(void *context, rondel_query_purpose purpose,
                   const char *text)
{
    (void)context;
    (void)purpose;
    job.reports++;
    job.reported_ns = job.now_ns;
    memcpy(job.report, text, strlen(text) + 1);
}

static void dump(void *context)
{
    ((simulated_rank *)context)->dumps++;
}

static void record_abort(void *context, int origin,
                         const rondel_abort_order *order)
{
    simulated_rank *self = context;

    (void)origin;
    self->aborts++;
    self->order = *order;
    self->call = NULL;
}

static void init_rank(int rank, uint64_t stall_seconds)
{
    static const rondel_detector_ops ops = {
        send_message, inspect, submitted, report, dump, record_abort};
    static uint64_t seed = 7;
    simulated_rank *self = &job.ranks[rank];

    self->placement = job.placement;
    self->placement.rank = rank;
    self->phase = (int)(random_next(&seed) % STEPS_PER_TICK);
    STAILQ_INIT(&self->inbox);
    self->detector.ops = &ops;
    self->detector.context = self;
    self->detector.placement = &self->placement;
    self->detector.stall_ns =
        stall_seconds ? stall_seconds * RONDEL_SECOND : RONDEL_NEVER;
    REQUIRE(rondel__detector_init(&self->detector, job.hosts) == RONDEL_OK);
}

void simulation_begin(int size, uint64_t stall_seconds)
{
    int *leaders = calloc((size_t)size, sizeof *leaders);

    memset(&job, 0, sizeof job);
    job.size = job.members = size;
    job.limit_ns = RONDEL_NEVER;
    job.ranks = calloc((size_t)size, sizeof *job.ranks);
    job.hosts = calloc((size_t)size, sizeof *job.hosts);
    REQUIRE(leaders && job.ranks && job.hosts);
    for (int i = 0; i < size; i++) {
        leaders[i] = i - i % PER_HOST;
        snprintf(job.hosts[i].name, sizeof job.hosts[i].name, "h%d", i);
        snprintf(job.hosts[i].interfaces, sizeof job.hosts[i].interfaces,
                 "eth");
    }
    REQUIRE(rondel__placement_init(&job.placement, 0, size, leaders) == 0);
    for (int rank = 0; rank < size; rank++)
        init_rank(rank, stall_seconds);
    free(leaders);
}

static void empty_inbox(simulated_rank *self, bool reading)
{
    queued_message *next;

    while ((next = STAILQ_FIRST(&self->inbox))) {
        STAILQ_REMOVE_HEAD(&self->inbox, link);
        if (reading)
            rondel__detector_receive(&self->detector, next->from,
                                     &next->message);
        self->received++;
        job.in_flight--;
        free(next);
    }
}

void simulation_end(void)
{
    for (simulated_rank *at = job.ranks; at < job.ranks + job.size; at++) {
        empty_inbox(at, false);
        rondel__detector_destroy(&at->detector);
    }
    rondel__placement_destroy(&job.placement);
    free(job.hosts);
    free(job.ranks);
}

void run_until(double seconds)
{
    while ((double)job.now_ns < seconds * 1e9) {
        int phase = (int)((job.now_ns += STEP_NS) / STEP_NS % STEPS_PER_TICK);

        for (simulated_rank *at = job.ranks; at < job.ranks + job.size; at++) {
            if (at->frozen || (phase != at->phase &&
                               job.now_ns >= at->detector.fast_poll_until_ns))
                continue;
            rondel__detector_tick(&at->detector, job.now_ns);
            empty_inbox(at, true);
        }
    }
}

void submit(int first, int last, const char *name)
{
    for (int rank = first; rank <= last; rank++) {
        job.ranks[rank].call = name;
        job.ranks[rank].since_ns = job.now_ns;
    }
}

void freeze(int first, int last)
{
    for (int rank = first; rank <= last; rank++)
        job.ranks[rank].frozen = true;
}

int count_aborted(void)
{
    int count = 0;

    for (int rank = 0; rank < job.size; rank++)
        count += job.ranks[rank].aborts > 0;
    return count;
}

int most_received(void)
{
    int most = 0;

    for (simulated_rank *at = job.ranks; at < job.ranks + job.size; at++) {
        most = at->received > most ? at->received : most;
        at->received = 0;
    }
    return most;
}
