/* When the watchdog's failure detector reports, and when it aborts. */
#include "test/support/suite.h"
#include "test/unit/detector_simulation.h"

#include <string.h>

#define CHECK_REPORTS(count)                                                   \
    CHECK(job.reports == (count), "%d reports; the last: %s", job.reports,     \
          job.report)

static void a_healthy_rank_hears_from_one_other(void)
{
    simulation_begin(1024, 16);
    run_until(1);
    CHECK(most_received() <= 20,
          "first heartbeats from more than the neighbours");
    run_until(21);
    CHECK(most_received() == 10, "not one heartbeat in two seconds");
    CHECK_REPORTS(0);
    simulation_end();
}

static void late_ranks_are_reported_once_a_period(void)
{
    simulation_begin(1024, 20);
    submit(1, 511, "grad");
    submit(520, 1023, "grad");
    run_until(19);
    CHECK_REPORTS(0);
    most_received();
    run_until(30);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, " s for ranks 0, 512-519 on h0, h64\n"
                               "    ranks 0, 512-519 are waiting for nothing\n"
                               "    ranks 1-511, 520-1023 are waiting in grad");
    CHECK(most_received() < 2 * job.size, "too many ranks started a query");
    run_until(70);
    CHECK_REPORTS(3);
    CHECK(count_aborted() == 0, "lateness is no failure");
    simulation_end();
}

static void a_report_stays_short(void)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g", "h"};

    simulation_begin(256, 60);
    for (int rank = 0; rank < job.size; rank++)
        submit(rank, rank, names[rank % 8]);
    run_until(15);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, "on h0, h1, h2 and 29 more");
    CHECK_CONTAINS(job.report, "waiting in another call");
    CHECK(strlen(job.report) < 800, "%s", job.report);
    simulation_end();
}

/* This holds however long after the others the last rank gets stuck. */
static void a_deadlock_is_reported_within_ten_seconds(void)
{
    for (int lag = 0; lag < 30; lag++) {
        simulation_begin(12, 60);
        submit(0, 10, "a");
        run_until(lag);
        CHECK_REPORTS(0);
        submit(11, 11, "b");
        run_until(55);
        CHECK_REPORTS(1);
        CHECK(job.reported_ns < (uint64_t)(lag + 12) * RONDEL_SECOND &&
                  job.reported_ns >= 10 * RONDEL_SECOND,
              "reported at %g s", (double)job.reported_ns / 1e9);
        CHECK_CONTAINS(job.report, "nothing matches");
        CHECK_CONTAINS(job.report, "ranks 0-10 are waiting in a\n"
                                   "    rank 11 is waiting in b");
        simulation_end();
    }
}

static void block(int first, int last, const char *name)
{
    submit(first, last, name);
    for (int rank = first; rank <= last; rank++)
        job.ranks[rank].blocked = true;
}

static void a_deadlock_fails_five_stalls_after_the_last_rank_blocks(void)
{
    for (int lag = 0; lag < 200; lag += 13) {
        simulation_begin(12, 20);
        block(0, 10, "a");
        submit(11, 11, "b");
        run_until(lag);
        block(11, 11, "b");
        run_until(lag + 99);
        CHECK(count_aborted() == 0, "failed early: %s", job.report);
        run_until(lag + 105);
        CHECK(count_aborted() == 12, "%d failed", count_aborted());
        CHECK_CONTAINS(job.ranks[5].order.text, "every rank is blocked");
        CHECK(!job.ranks[5].order.peer_lost, "they could end in good order");
        simulation_end();
    }
}

static void freeze_and_wait(int size, int first, int last, const char *who)
{
    simulation_begin(size, 10);
    run_until(2);
    freeze(first, last);
    run_until(10);
    CHECK_REPORTS(0);
    run_until(20);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, who);
    run_until(51);
    CHECK(count_aborted() == 0, "%s: failed early", who);
    run_until(70);
    CHECK(count_aborted() == size - (last - first + 1), "%s: %d failed", who,
          count_aborted());
    CHECK(job.reports <= 5, "%s: %d reports", who, job.reports);
    CHECK_CONTAINS(job.report, "gave up");
    CHECK_CONTAINS(job.ranks[(last + 1) % size].order.text, who);
    CHECK(job.ranks[(last + 1) % size].order.peer_lost, "they would wait on");
    simulation_end();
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
    simulation_begin(16, 10);
    for (int rank = 8; rank < 16; rank++)
        job.ranks[rank].side = 1;
    run_until(19);
    CHECK_REPORTS(2);
    run_until(70);
    CHECK(count_aborted() == 16, "%d failed", count_aborted());
    CHECK_CONTAINS(job.ranks[3].order.text, "ranks 8-15 on h1 (eth) have");
    CHECK_CONTAINS(job.ranks[9].order.text, "ranks 0-7 on h0 (eth) have");
    simulation_end();
}

static void a_rank_that_resumes_in_time_fails_nothing(void)
{
    simulation_begin(9, 10);
    freeze(4, 4);
    run_until(45);
    job.ranks[4].frozen = false;
    job.ranks[4].detector.last_heard_ns =
        job.now_ns; /* its clock stood still */
    job.reports = 0;
    run_until(150);
    CHECK_REPORTS(0);
    CHECK(count_aborted() == 0, "%d failed", count_aborted());
    simulation_end();
}

static void a_timeout_fails_the_group_even_without_reports(void)
{
    simulation_begin(40, 0);
    job.limit_ns = 30 * RONDEL_SECOND;
    submit(1, 39, "grad");
    run_until(29.9);
    CHECK_REPORTS(0);
    run_until(100);
    CHECK_REPORTS(1);
    CHECK(count_aborted() == 40, "%d failed", count_aborted());
    CHECK_CONTAINS(job.ranks[0].order.text, "RONDEL_TIMEOUT_SECONDS");
    CHECK_CONTAINS(job.ranks[0].order.text, "for rank 0 on h0; ");
    CHECK(job.ranks[0].order.group == GROUP && !job.ranks[0].order.peer_lost,
          "it fails more than it must");
    simulation_end();
}

/* A late rank that submits before the query closes prevents the abort. */
static void a_wait_that_ends_is_not_aborted(void)
{
    for (int steps = 0; steps < 100; steps++) {
        int before;

        simulation_begin(6, 0);
        job.limit_ns = 2 * RONDEL_SECOND;
        submit(1, 5, "grad");
        run_until(2 + steps / 100.0);
        before = job.reports;
        submit(0, 5, "grad");
        run_until(3.9);
        CHECK_REPORTS(before);
        simulation_end();
    }
}

static void another_rank_takes_over_from_an_origin_that_freezes(void)
{
    simulation_begin(8, 0);
    job.limit_ns = 2 * RONDEL_SECOND;
    submit(0, 6, "grad");
    while (!job.ranks[0].detector.querying)
        run_until((double)job.now_ns / 1e9 + 0.005);
    freeze(0, 0);
    run_until(20);
    CHECK_REPORTS(1);
    CHECK(count_aborted() == 7, "%d failed", count_aborted());
    simulation_end();
}

static void one_request_makes_each_rank_dump_once(void)
{
    simulation_begin(100, 60);
    for (int rank = 16; rank < 24; rank++)
        job.ranks[rank].detector.dump_wanted = true;
    run_until(10);
    CHECK_REPORTS(1);
    for (int rank = 0; rank < job.size; rank++)
        CHECK(job.ranks[rank].dumps >= 1 && job.ranks[rank].dumps <= 2,
              "rank %d dumped %d times", rank, job.ranks[rank].dumps);
    simulation_end();
}

static void disconnect_all(void)
{
    run_until(5);
    for (int rank = 0; rank < job.size; rank++)
        rondel__detector_disconnect(&job.ranks[rank].detector);
    run_until(6);
}

static void nothing_is_in_flight_after_disconnecting(void)
{
    for (int size = 1; size <= 20; size++) {
        simulation_begin(size, 1);
        disconnect_all();
        for (int rank = 0; rank < size; rank++)
            CHECK(rondel__detector_is_done(&job.ranks[rank].detector),
                  "rank %d of %d waits for a disconnect", rank, size);
        most_received();
        run_until(20);
        CHECK(most_received() == 0 && job.in_flight == 0, "messages were sent");
        CHECK_REPORTS(0);
        simulation_end();
    }
}

static void a_peer_that_has_disconnected_is_not_missed(void)
{
    simulation_begin(4, 1);
    run_until(1);
    rondel__detector_disconnect(&job.ranks[0].detector);
    rondel__detector_disconnect(&job.ranks[1].detector);
    run_until(20);
    CHECK_REPORTS(0);
    simulation_end();
}

/* Ranks 4 and up have gone, and send_message() requires that nothing is sent
 * there. */
static void a_group_is_watched_after_the_world_has_ended(void)
{
    simulation_begin(20, 10);
    disconnect_all();
    job.members = 4;
    freeze(3, 19);
    submit(0, 2, "grad");
    run_until(25);
    CHECK_REPORTS(1);
    CHECK_CONTAINS(job.report, "rank 3 on h0 (eth) has been silent");
    run_until(90);
    CHECK(count_aborted() == 3, "%d failed", count_aborted());
    simulation_end();
}

/* Rank 0 waits for rank 1, which waits for rank 2 in another group. */
static void a_chain_of_groups_is_watched_too(void)
{
    simulation_begin(3, 10);
    disconnect_all();
    freeze(2, 2);
    job.ranks[0].partner = 1;
    job.ranks[1].partner = 2;
    submit(0, 0, "a");
    run_until(8);
    submit(1, 1, "b");
    run_until(120);
    CHECK_CONTAINS(job.ranks[1].order.text, "rank 2 on h0 (eth) has been");
    simulation_end();
}

/* Rank 1 waits in a group of its own with rank 2, which is only late. */
static void after_disconnecting_only_a_deadlock_in_one_group_fails(void)
{
    simulation_begin(3, 10);
    disconnect_all();
    job.ranks[0].partner = 1;
    job.ranks[1].partner = 2;
    block(0, 0, "a");
    block(1, 1, "b");
    run_until(200);
    CHECK(count_aborted() == 0, "%s", job.report);
    job.members = 2;
    job.ranks[0].partner = job.ranks[1].partner = 0;
    run_until(230);
    CHECK(count_aborted() == 2, "%d failed", count_aborted());
    simulation_end();
}

static void a_shutdown_waits_for_transfers_that_move(void)
{
    simulation_begin(3, 0);
    job.limit_ns = 2 * RONDEL_SECOND;
    submit(0, 0, "end");
    job.ranks[2].draining = true;
    run_until(20);
    CHECK(count_aborted() == 0, "%s", job.report);
    job.ranks[2].draining = false;
    run_until(30);
    CHECK(count_aborted() == 3, "%d failed", count_aborted());
    simulation_end();
}

/* A query of so many ranks takes longer than the stall limit. */
static void a_large_job_with_a_short_stall_is_aborted(void)
{
    simulation_begin(1024, 1);
    run_until(1);
    freeze(700, 700);
    submit(0, 699, "grad");
    run_until(25);
    CHECK(count_aborted() == 1023, "%d failed", count_aborted());
    simulation_end();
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
        TEST(a_rank_that_resumes_in_time_fails_nothing),
        TEST(a_timeout_fails_the_group_even_without_reports),
        TEST(a_wait_that_ends_is_not_aborted),
        TEST(another_rank_takes_over_from_an_origin_that_freezes),
        TEST(one_request_makes_each_rank_dump_once),
        TEST(nothing_is_in_flight_after_disconnecting),
        TEST(a_peer_that_has_disconnected_is_not_missed),
        TEST(a_group_is_watched_after_the_world_has_ended),
        TEST(a_chain_of_groups_is_watched_too),
        TEST(after_disconnecting_only_a_deadlock_in_one_group_fails),
        TEST(a_shutdown_waits_for_transfers_that_move),
        TEST(a_large_job_with_a_short_stall_is_aborted),
        {0}};

    return suite_run("detector", tests, argc, argv, false);
}
