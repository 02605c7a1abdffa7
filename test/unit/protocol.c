/* The negotiation protocol, on simulated ranks. */
#include "test/support/suite.h"
#include "test/unit/simulation.h"

#include <stdio.h>
#include <string.h>

static scenario training(int ranks, int nodes, uint32_t slots, uint64_t seed)
{
    return (scenario){.seed = seed,
                      .ranks = ranks,
                      .nodes = nodes,
                      .slots = slots,
                      .steps = 4,
                      .named = 12,
                      .unnamed = 6,
                      .reshaping = true};
}

static scenario on_shm_channel(scenario plan)
{
    plan.nodes = 1;
    plan.shm_channel = true;
    return plan;
}

static outcome run_to_the_end(scenario plan)
{
    outcome result = simulate(plan);
    int calls = plan.steps * (plan.named + plan.unnamed + plan.joining);

    CHECK(result.decided == calls, "%d of %d calls were decided (seed %llu)",
          result.decided, calls, (unsigned long long)plan.seed);
    return result;
}

static int now_and_then(int rank, int step, int call)
{
    if ((step + call) % 5 != 0 || rank != 1)
        return 0;
    return call % 2 ? 1 : -1;
}

static void a_thousand_ranks_agree(void)
{
    static const int nodes[] = {1, 128, 100000};

    for (uint64_t seed = 0; seed < 6; seed++) {
        scenario plan =
            training(1024, nodes[seed % 3], seed < 3 ? 4096 : 4, seed);
        outcome result;

        plan.deviation = now_and_then;
        result = run_to_the_end(plan);
        CHECK(result.mismatched == 14, "%d mismatches", result.mismatched);
        CHECK(result.batches < result.decided - result.mismatched,
              "nothing was fused");
    }
}

static void a_thousand_replicas_agree(void)
{
    scenario plan = on_shm_channel(training(1024, 1, 4, 7));

    plan.steps = 1;
    plan.named = 4;
    plan.unnamed = 1;
    plan.deviation = now_and_then;
    CHECK(run_to_the_end(plan).mismatched == 1, "the refusal went unnoticed");
}

static void small_jobs_agree_under_many_schedules(void)
{
    static const uint32_t slots[] = {1, 4, 4096};

    for (uint64_t seed = 0; seed < 600; seed++) {
        int ranks = 1 + (int)(seed % 13);
        scenario plan =
            training(ranks, 1 + (int)(seed % 5), slots[seed % 3], seed);

        plan.deviation = now_and_then;
        run_to_the_end(seed % 2 ? plan : on_shm_channel(plan));
    }
}

static void all_decide_the_same_when_a_rank_leaves_early(void)
{
    for (uint64_t seed = 0; seed < 400; seed++) {
        scenario plan =
            training(seed ? 2 + (int)(seed % 23) : 1024, 4, 4, seed);
        int decided;

        plan.leave_after = 1 + (int)(seed % 40);
        plan.leave_broken = seed % 4 >= 2;
        decided = simulate(seed % 2 ? on_shm_channel(plan) : plan).decided;
        CHECK(decided < 72 &&
                  (plan.leave_broken || decided >= plan.leave_after),
              "%d calls were decided", decided);
    }
}

static void calls_go_on_without_the_ranks_that_have_joined(void)
{
    for (uint64_t seed = 0; seed < 400; seed++) {
        scenario plan = training(seed ? 1 + (int)(seed % 29) : 1024,
                                 seed ? 1 + (int)(seed % 11) : 100,
                                 seed % 3 ? 4096 : 4, seed);

        plan.joining = true;
        run_to_the_end(seed % 2 ? on_shm_channel(plan) : plan);
    }
}

static void the_registry_is_bounded_by_its_slots(void)
{
    scenario plan = training(5, 1, 4, 1);
    size_t entries;

    plan.steps = 300;
    entries = run_to_the_end(plan).most_entries;
    /* Four children's dictionaries, and the root's own. */
    CHECK(entries > 0 && entries <= (size_t)5 * 4, "%zu entries", entries);
}

typedef struct traffic {
    uint64_t first_messages, first_bytes, messages, bytes;
} traffic;

/* The first step's figures include the ending. */
static traffic traffic_of(int ranks)
{
    scenario plan = {.ranks = ranks,
                     .nodes = ranks / 8,
                     .deterministic = true,
                     .slots = 4096,
                     .steps = 1,
                     .named = 32};
    outcome one = run_to_the_end(plan);
    outcome two;
    traffic seen;

    plan.steps = 2;
    two = run_to_the_end(plan);
    seen = (traffic){one.busiest_messages, one.busiest_bytes,
                     two.busiest_messages - one.busiest_messages,
                     two.busiest_bytes - one.busiest_bytes};
    printf("\n    %d ranks: first step %d messages, %d bytes; later %d, %d ",
           ranks, (int)seen.first_messages, (int)seen.first_bytes,
           (int)seen.messages, (int)seen.bytes);
    CHECK(seen.bytes > 0 && seen.bytes < seen.first_bytes / 4,
          "known calls still travel in full");
    return seen;
}

static void traffic_grows_no_faster_than_the_logarithm(void)
{
    traffic base = traffic_of(1 << 6);

    for (uint64_t bits = 10; bits <= 13; bits += 3) {
        traffic large = traffic_of(1 << bits);

        CHECK(6 * large.first_messages <= bits * base.first_messages &&
                  6 * large.first_bytes <= bits * base.first_bytes &&
                  6 * large.messages <= bits * base.messages &&
                  6 * large.bytes <= bits * base.bytes,
              "traffic has grown too much at %d ranks", 1 << bits);
    }
}

static int one_differs(int rank, int step, int call)
{
    return rank == 700 && step == 3 && call == 4;
}

static int all_differ(int rank, int step, int call)
{
    return step == 0 && call == 4 ? rank : 0;
}

static int all_differ_and_one_refuses(int rank, int step, int call)
{
    return rank == 1000 ? -all_differ(1, step, call)
                        : all_differ(rank, step, call);
}

static int every_other_differs(int rank, int step, int call)
{
    return step == 0 && call == 4 && rank % 2;
}

static outcome mismatch(int (*deviation)(int, int, int), int nodes)
{
    scenario plan = training(1024, nodes, 4096, 3);

    plan.reshaping = false;
    plan.deviation = deviation;
    return run_to_the_end(plan);
}

static void a_mismatch_names_the_rank_that_differs(void)
{
    static const char expected[] =
        "ranks disagree on the shape: ranks 0-699, 701-1023 passed "
        "allreduce(sum) of float32[14]; rank 700 passed allreduce(sum) of "
        "float32[15]";

    for (int nodes = 1; nodes <= 100; nodes *= 100) {
        outcome result = mismatch(one_differs, nodes);

        CHECK_STATUS(result.last_failure, RONDEL_ERR_MISMATCH);
        CHECK(strcmp(result.message, expected) == 0, "%s", result.message);
    }
}

static void a_wide_mismatch_stays_short(void)
{
    outcome result = mismatch(all_differ, 1);

    CHECK_CONTAINS(result.message, "rank 5 passed allreduce(sum) of "
                                   "float32[19]; 1018 more not listed");
    result = mismatch(every_other_differs, 1);
    CHECK_CONTAINS(result.message,
                   "ranks 1, 3, 5, 7, 9, 11, 13, 15 and 504 more passed");
    result = mismatch(all_differ_and_one_refuses, 30);
    CHECK_STATUS(result.last_failure, RONDEL_ERR_NOMEM);
    CHECK_CONTAINS(result.message, "rank 1000 refused the call: no room");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_thousand_ranks_agree),
        TEST(a_thousand_replicas_agree),
        TEST(small_jobs_agree_under_many_schedules),
        TEST(all_decide_the_same_when_a_rank_leaves_early),
        TEST(calls_go_on_without_the_ranks_that_have_joined),
        TEST(the_registry_is_bounded_by_its_slots),
        TEST(traffic_grows_no_faster_than_the_logarithm),
        TEST(a_mismatch_names_the_rank_that_differs),
        TEST(a_wide_mismatch_stays_short),
        {0}};

    return suite_run("protocol", tests, argc, argv, false);
}
