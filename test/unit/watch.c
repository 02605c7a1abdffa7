/* Many watches in one process, on a clock that the test moves. */
#include "coordinator/watchdog/detector.h"
#include "test/support/random.h"
#include "test/support/suite.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { PER_HOST = 8, GROUP = 5, STEPS_PER_TICK = 10 };

#define STEP_NS (RONDEL_DETECTOR_TICK_NS / STEPS_PER_TICK)

typedef struct letter {
    STAILQ_ENTRY(letter) link;
    int from;
    rondel_watchdog_message signal;
} letter;

typedef struct player {
    rondel_detector watch;
    rondel_placement placement;
    STAILQ_HEAD(, letter) inbox;
    int phase;
    bool frozen, busy, blocked;
    int side;         /* of a cut */
    const char *call; /* "end" is the group's */
    int partner;      /* unless 0, the call is in a group with that rank */
    uint64_t since_ns;
    int received, recorder, sentences;
    rondel_abort_order verdict;
} player;

static struct {
    int size;
    player *ranks;
    rondel_host *hosts;
    rondel_placement placement;
    uint64_t now_ns, limit_ns;
    int members; /* the first so many ranks are the group */
    int reports, in_flight;
    uint64_t reported_ns;
    char report[RONDEL_MESSAGE_BYTES];
} job;

static int rank_of(const player *self)
{
    return (int)(self - job.ranks);
}

static bool are_neighbours(const player *self, int rank)
{
    for (int i = 0; i < self->watch.neighbour_count; i++)
        if (self->watch.neighbours[i] == rank)
            return true;
    return false;
}

static void post(void *context, int rank, const rondel_watchdog_message *signal)
{
    const player *self = context;
    letter *next;

    REQUIRE(self->watch.disconnected ? rank < job.members
                                     : are_neighbours(self, rank));
    if (job.ranks[rank].side != self->side)
        return;
    REQUIRE((next = malloc(sizeof *next)) != NULL);
    *next = (letter){.from = rank_of(self), .signal = *signal};
    STAILQ_INSERT_TAIL(&job.ranks[rank].inbox, next, link);
    job.in_flight++;
}

static void look(void *context, rondel_longest_wait *subject,
                 rondel_activity *activity, rondel_rank_status *ranks)
{
    const player *self = context;

    activity->draining = self->busy;
    if (!self->call)
        return;
    subject->kind =
        strcmp(self->call, "end") == 0 ? RONDEL_WAIT_END : RONDEL_WAIT_MATCH;
    subject->age_ns = activity->stuck_ns = job.now_ns - self->since_ns;
    activity->blocked_ns = self->blocked ? activity->stuck_ns : 0;
    activity->sole_group = GROUP + (uint64_t)self->partner;
    subject->limit_ns = job.limit_ns;
    subject->calls =
        (rondel_call_keys){.group = GROUP + (uint64_t)self->partner,
                           .keys = {(uint64_t)*self->call},
                           .count = 1};
    memcpy(subject->labels[0], self->call, strlen(self->call));
    memcpy(activity->label, self->call, strlen(self->call));
    for (int rank = 0; ranks && rank < job.members; rank++)
        ranks[rank].needed = !self->partner || rank == self->partner;
}

static unsigned has_made(void *context, const rondel_call_keys *question)
{
    const player *self = context;

    return self->call && (uint64_t)*self->call == question->keys[0];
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
    ((player *)context)->recorder++;
}

static void condemn(void *context, int caller,
                    const rondel_abort_order *verdict)
{
    player *self = context;

    (void)caller;
    self->sentences++;
    self->verdict = *verdict;
    self->call = NULL;
}

static void seat(int rank, uint64_t stall_seconds)
{
    static const rondel_detector_ops ops = {post,   look, has_made,
                                            report, dump, condemn};
    static uint64_t seed = 7;
    player *self = &job.ranks[rank];

    self->placement = job.placement;
    self->placement.rank = rank;
    self->phase = (int)(random_next(&seed) % STEPS_PER_TICK);
    STAILQ_INIT(&self->inbox);
    self->watch.ops = &ops;
    self->watch.context = self;
    self->watch.placement = &self->placement;
    self->watch.stall_ns =
        stall_seconds ? stall_seconds * RONDEL_SECOND : RONDEL_NEVER;
    REQUIRE(rondel__detector_init(&self->watch, job.hosts) == RONDEL_OK);
}

static void begin(int size, uint64_t stall_seconds)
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
        seat(rank, stall_seconds);
    free(leaders);
}

static void empty_inbox(player *self, bool reading)
{
    letter *next;

    while ((next = STAILQ_FIRST(&self->inbox))) {
        STAILQ_REMOVE_HEAD(&self->inbox, link);
        if (reading)
            rondel__detector_receive(&self->watch, next->from, &next->signal);
        self->received++;
        job.in_flight--;
        free(next);
    }
}

static void end(void)
{
    for (player *at = job.ranks; at < job.ranks + job.size; at++) {
        empty_inbox(at, false);
        rondel__detector_destroy(&at->watch);
    }
    rondel__placement_destroy(&job.placement);
    free(job.hosts);
    free(job.ranks);
}

/* As the watchdog's thread does. A frozen rank's clock stands still. */
static void run_until(double seconds)
{
    while ((double)job.now_ns < seconds * 1e9) {
        int phase = (int)((job.now_ns += STEP_NS) / STEP_NS % STEPS_PER_TICK);

        for (player *at = job.ranks; at < job.ranks + job.size; at++) {
            if (at->frozen || (phase != at->phase &&
                               job.now_ns >= at->watch.fast_poll_until_ns))
                continue;
            rondel__detector_tick(&at->watch, job.now_ns);
            empty_inbox(at, true);
        }
    }
}

static void call(int first, int last, const char *name)
{
    for (int rank = first; rank <= last; rank++) {
        job.ranks[rank].call = name;
        job.ranks[rank].since_ns = job.now_ns;
    }
}

static void freeze(int first, int last)
{
    for (int rank = first; rank <= last; rank++)
        job.ranks[rank].frozen = true;
}

static int sentenced(void)
{
    int count = 0;

    for (int rank = 0; rank < job.size; rank++)
        count += job.ranks[rank].sentences > 0;
    return count;
}

static int most_received(void)
{
    int most = 0;

    for (player *at = job.ranks; at < job.ranks + job.size; at++) {
        most = at->received > most ? at->received : most;
        at->received = 0;
    }
    return most;
}

#define CHECK_REPORTS(count)                                                   \
    CHECK(job.reports == (count), "%d reports; the last: %s", job.reports,     \
          job.report)

/* ---- Tests ---- */

static void a_healthy_rank_hears_from_one_other(void)
{
    begin(1024, 16);
    run_until(1);
    CHECK(most_received() <= 20, "greetings from more than the neighbours");
    run_until(21);
    CHECK(most_received() == 10, "not one heartbeat in two seconds");
    CHECK_REPORTS(0);
    end();
}

static void late_ranks_are_reported_once_a_period(void)
{
    begin(1024, 20);
    call(1, 511, "grad");
    call(520, 1023, "grad");
    run_until(19);
    CHECK_REPORTS(0);
    most_received();
    run_until(30);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, " s for ranks 0, 512-519 on h0, h64\n"
                               "    ranks 0, 512-519 are waiting for nothing\n"
                               "    ranks 1-511, 520-1023 are waiting in grad");
    CHECK(most_received() < 2 * job.size, "too many ranks called the roll");
    run_until(70);
    CHECK_REPORTS(3);
    CHECK(sentenced() == 0, "lateness is no failure");
    end();
}

static void a_report_stays_short(void)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g", "h"};

    begin(256, 60);
    for (int rank = 0; rank < job.size; rank++)
        call(rank, rank, names[rank % 8]);
    run_until(15);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, "on h0, h1, h2 and 29 more");
    CHECK_CONTAINS(job.report, "waiting in another call");
    CHECK(strlen(job.report) < 800, "%s", job.report);
    end();
}

/* However long after the others the last rank gets stuck. */
static void a_deadlock_is_reported_within_ten_seconds(void)
{
    for (int lag = 0; lag < 30; lag++) {
        begin(12, 60);
        call(0, 10, "a");
        run_until(lag);
        CHECK_REPORTS(0);
        call(11, 11, "b");
        run_until(55);
        CHECK_REPORTS(1);
        CHECK(job.reported_ns < (uint64_t)(lag + 12) * RONDEL_SECOND &&
                  job.reported_ns >= 10 * RONDEL_SECOND,
              "reported at %g s", (double)job.reported_ns / 1e9);
        CHECK_CONTAINS(job.report, "nothing matches");
        CHECK_CONTAINS(job.report, "ranks 0-10 are waiting in a\n"
                                   "    rank 11 is waiting in b");
        end();
    }
}

static void block(int first, int last, const char *name)
{
    call(first, last, name);
    for (int rank = first; rank <= last; rank++)
        job.ranks[rank].blocked = true;
}

static void a_deadlock_fails_five_stalls_after_the_last_rank_blocks(void)
{
    for (int lag = 0; lag < 200; lag += 13) {
        begin(12, 20);
        block(0, 10, "a");
        call(11, 11, "b");
        run_until(lag);
        block(11, 11, "b");
        run_until(lag + 99);
        CHECK(sentenced() == 0, "failed early: %s", job.report);
        run_until(lag + 105);
        CHECK(sentenced() == 12, "%d failed", sentenced());
        CHECK_CONTAINS(job.ranks[5].verdict.text, "every rank is blocked");
        CHECK(!job.ranks[5].verdict.peer_lost, "they could end in good order");
        end();
    }
}

static void freeze_and_wait(int size, int first, int last, const char *who)
{
    begin(size, 10);
    run_until(2);
    freeze(first, last);
    run_until(10);
    CHECK_REPORTS(0);
    run_until(20);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, who);
    run_until(51);
    CHECK(sentenced() == 0, "%s: failed early", who);
    run_until(70);
    CHECK(sentenced() == size - (last - first + 1), "%s: %d failed", who,
          sentenced());
    CHECK(job.reports <= 5, "%s: %d reports", who, job.reports);
    CHECK_CONTAINS(job.report, "gave up");
    CHECK_CONTAINS(job.ranks[(last + 1) % size].verdict.text, who);
    CHECK(job.ranks[(last + 1) % size].verdict.peer_lost, "they would wait on");
    end();
}

static void frozen_ranks_are_named_and_then_fail_the_job(void)
{
    for (int size = 2; size <= 8; size++) {
        for (int rank = 0; rank < size; rank++) {
            char who[64];

            snprintf(who, sizeof who, "rank %d on h0 (eth) has been", rank);
            freeze_and_wait(size, rank, rank, who);
        }
    }
    freeze_and_wait(300, 0, 7, "ranks 0-7 on h0 (eth) have been silent");
    freeze_and_wait(300, 8, 207, "ranks 8-207 on h1 (eth), h2 (eth), h3");
}

static void each_side_of_a_cut_names_the_other(void)
{
    begin(16, 10);
    for (int rank = 8; rank < 16; rank++)
        job.ranks[rank].side = 1;
    run_until(19);
    CHECK_REPORTS(2);
    run_until(70);
    CHECK(sentenced() == 16, "%d failed", sentenced());
    CHECK_CONTAINS(job.ranks[3].verdict.text, "ranks 8-15 on h1 (eth) have");
    CHECK_CONTAINS(job.ranks[9].verdict.text, "ranks 0-7 on h0 (eth) have");
    end();
}

static void a_rank_that_thaws_in_time_fails_nothing(void)
{
    begin(9, 10);
    freeze(4, 4);
    run_until(45);
    job.ranks[4].frozen = false;
    job.ranks[4].watch.last_heard_ns = job.now_ns; /* its clock stood still */
    job.reports = 0;
    run_until(150);
    CHECK_REPORTS(0);
    CHECK(sentenced() == 0, "%d failed", sentenced());
    end();
}

static void a_timeout_fails_the_group_even_without_reports(void)
{
    begin(40, 0);
    job.limit_ns = 30 * RONDEL_SECOND;
    call(1, 39, "grad");
    run_until(29.9);
    CHECK_REPORTS(0);
    run_until(100);
    CHECK_REPORTS(1);
    CHECK(sentenced() == 40, "%d failed", sentenced());
    CHECK_CONTAINS(job.ranks[0].verdict.text, "RONDEL_TIMEOUT_SECONDS");
    CHECK_CONTAINS(job.ranks[0].verdict.text, "for rank 0 on h0; ");
    CHECK(job.ranks[0].verdict.group == GROUP &&
              !job.ranks[0].verdict.peer_lost,
          "it fails more than it must");
    end();
}

/* Whenever it comes, a rank that is in time for the verdict prevents it. */
static void a_wait_that_ends_is_not_judged(void)
{
    for (int steps = 0; steps < 100; steps++) {
        int before;

        begin(6, 0);
        job.limit_ns = 2 * RONDEL_SECOND;
        call(1, 5, "grad");
        run_until(2 + steps / 100.0);
        before = job.reports;
        call(0, 5, "grad");
        run_until(3.9);
        CHECK_REPORTS(before);
        end();
    }
}

static void another_rank_takes_over_from_a_caller_that_freezes(void)
{
    begin(8, 0);
    job.limit_ns = 2 * RONDEL_SECOND;
    call(0, 6, "grad");
    while (!job.ranks[0].watch.querying)
        run_until((double)job.now_ns / 1e9 + 0.005);
    freeze(0, 0);
    run_until(20);
    CHECK_REPORTS(1);
    CHECK(sentenced() == 7, "%d failed", sentenced());
    end();
}

static void one_request_makes_each_rank_dump_once(void)
{
    begin(100, 60);
    for (int rank = 16; rank < 24; rank++)
        job.ranks[rank].watch.dump_wanted = true;
    run_until(10);
    CHECK_REPORTS(1);
    for (int rank = 0; rank < job.size; rank++)
        CHECK(job.ranks[rank].recorder >= 1 && job.ranks[rank].recorder <= 2,
              "rank %d dumped %d times", rank, job.ranks[rank].recorder);
    end();
}

static void part(void)
{
    run_until(5);
    for (int rank = 0; rank < job.size; rank++)
        rondel__detector_disconnect(&job.ranks[rank].watch);
    run_until(6);
}

static void nothing_is_on_its_way_after_parting(void)
{
    for (int size = 1; size <= 20; size++) {
        begin(size, 1);
        part();
        for (int rank = 0; rank < size; rank++)
            CHECK(rondel__detector_is_done(&job.ranks[rank].watch),
                  "rank %d of %d waits for a goodbye", rank, size);
        most_received();
        run_until(20);
        CHECK(most_received() == 0 && job.in_flight == 0, "signals were sent");
        CHECK_REPORTS(0);
        end();
    }
}

static void a_ward_that_has_said_goodbye_is_not_missed(void)
{
    begin(4, 1);
    run_until(1);
    rondel__detector_disconnect(&job.ranks[0].watch);
    rondel__detector_disconnect(&job.ranks[1].watch);
    run_until(20);
    CHECK_REPORTS(0);
    end();
}

/* Ranks 4 and up have gone, and post() requires that nothing is sent there. */
static void a_group_is_watched_after_the_world_has_ended(void)
{
    begin(20, 10);
    part();
    job.members = 4;
    freeze(3, 19);
    call(0, 2, "grad");
    run_until(25);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, "rank 3 on h0 (eth) has been silent");
    run_until(90);
    CHECK(sentenced() == 3, "%d failed", sentenced());
    end();
}

/* Rank 0 waits for rank 1, which waits for rank 2 in another group. */
static void so_is_a_chain_of_groups(void)
{
    begin(3, 10);
    part();
    freeze(2, 2);
    job.ranks[0].partner = 1;
    job.ranks[1].partner = 2;
    call(0, 0, "a");
    run_until(8);
    call(1, 1, "b");
    run_until(120);
    CHECK_CONTAINS(job.ranks[1].verdict.text, "rank 2 on h0 (eth) has been");
    end();
}

/* Rank 1 waits in a group of its own with rank 2, which is only late. */
static void after_parting_only_a_deadlock_within_one_group_fails(void)
{
    begin(3, 10);
    part();
    job.ranks[0].partner = 1;
    job.ranks[1].partner = 2;
    block(0, 0, "a");
    block(1, 1, "b");
    run_until(200);
    CHECK(sentenced() == 0, "%s", job.report);
    job.members = 2;
    job.ranks[0].partner = job.ranks[1].partner = 0;
    run_until(230);
    CHECK(sentenced() == 2, "%d failed", sentenced());
    end();
}

static void an_ending_waits_for_transfers_that_move(void)
{
    begin(3, 0);
    job.limit_ns = 2 * RONDEL_SECOND;
    call(0, 0, "end");
    job.ranks[2].busy = true;
    run_until(20);
    CHECK(sentenced() == 0, "%s", job.report);
    job.ranks[2].busy = false;
    run_until(30);
    CHECK(sentenced() == 3, "%d failed", sentenced());
    end();
}

/* A roll call of so many takes longer than the stall. */
static void a_large_job_with_a_short_stall_comes_to_a_verdict(void)
{
    begin(1024, 1);
    run_until(1);
    freeze(700, 700);
    call(0, 699, "grad");
    run_until(25);
    CHECK(sentenced() == 1023, "%d failed", sentenced());
    end();
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_healthy_rank_hears_from_one_other),
        TEST(late_ranks_are_reported_once_a_period),
        TEST(a_report_stays_short),
        TEST(a_deadlock_is_reported_within_ten_seconds),
        TEST(a_deadlock_fails_five_stalls_after_the_last_rank_blocks),
        TEST(frozen_ranks_are_named_and_then_fail_the_job),
        TEST(each_side_of_a_cut_names_the_other),
        TEST(a_rank_that_thaws_in_time_fails_nothing),
        TEST(a_timeout_fails_the_group_even_without_reports),
        TEST(a_wait_that_ends_is_not_judged),
        TEST(another_rank_takes_over_from_a_caller_that_freezes),
        TEST(one_request_makes_each_rank_dump_once),
        TEST(nothing_is_on_its_way_after_parting),
        TEST(a_ward_that_has_said_goodbye_is_not_missed),
        TEST(a_group_is_watched_after_the_world_has_ended),
        TEST(so_is_a_chain_of_groups),
        TEST(after_parting_only_a_deadlock_within_one_group_fails),
        TEST(an_ending_waits_for_transfers_that_move),
        TEST(a_large_job_with_a_short_stall_comes_to_a_verdict),
        {0}};

    return suite_run("watch", tests, argc, argv, false);
}
