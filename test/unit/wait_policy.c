/* How the progress owner waits, on a made-up clock. */
#include "coordinator/progress/wait_policy.h"
#include "core/util/util.h"
#include "test/support/suite.h"

#define TIME_SLICE_NS (3 * RONDEL_MS)

/* A thread, of which `wait.now_ns` is the clock. */
typedef struct waiter {
    rondel_wait_policy policy;
    rondel_idle_wait wait;
} waiter;

static waiter caller(unsigned ranks_per_core)
{
    return (waiter){.wait = {.now_ns = 100 * RONDEL_SECOND,
                             .ranks_per_core = ranks_per_core,
                             .by_caller = true,
                             .notified = true}};
}

static rondel_pause pause_after(waiter *self, uint64_t waited_us)
{
    self->wait.since_ns = self->wait.now_ns - waited_us * RONDEL_US;
    return rondel__policy_pause(&self->policy, &self->wait);
}

static bool yields(waiter *self)
{
    return pause_after(self, 100) == RONDEL_PAUSE_YIELD;
}

static void work_and_yield(waiter *self, uint64_t work_ns, uint64_t away_ns)
{
    self->wait.now_ns += work_ns;
    rondel__policy_note_yield(&self->policy, &self->wait,
                              self->wait.now_ns + away_ns);
    self->wait.now_ns += away_ns;
}

/* Returns how many time slices it has given away, up to 100. */
static int yield_to_busy_process(waiter *self, uint64_t work_ns)
{
    int slices = 0;

    for (; slices < 100 && yields(self); slices++)
        work_and_yield(self, work_ns, TIME_SLICE_NS);
    return slices;
}

static int ms_until_it_yields(waiter *self)
{
    int ms = 0;

    for (; ms < 10000 && !yields(self); ms++)
        self->wait.now_ns += RONDEL_MS;
    return ms;
}

static void a_caller_spins_then_yields_then_sleeps(void)
{
    waiter self = caller(1);

    CU_ASSERT_EQUAL(pause_after(&self, 19), RONDEL_PAUSE_SPIN);
    CU_ASSERT_EQUAL(pause_after(&self, 21), RONDEL_PAUSE_YIELD);
    CU_ASSERT_EQUAL(pause_after(&self, 201), RONDEL_PAUSE_SLEEP);
}

static void a_rank_that_shares_its_core_yields_at_once(void)
{
    waiter self = caller(2);

    CU_ASSERT_EQUAL(pause_after(&self, 0), RONDEL_PAUSE_YIELD);
}

static void a_transfer_without_a_doorbell_is_polled_for_longer(void)
{
    waiter self = caller(1);

    self.wait.moves_data = true;
    CU_ASSERT_EQUAL(pause_after(&self, 201), RONDEL_PAUSE_SLEEP);
    self.wait.notified = false;
    CU_ASSERT_EQUAL(pause_after(&self, 999), RONDEL_PAUSE_YIELD);
    CU_ASSERT_EQUAL(pause_after(&self, 1001), RONDEL_PAUSE_SLEEP);
}

static void the_progress_thread_hardly_spins_for_a_late_peer(void)
{
    waiter self = caller(1);

    self.wait.by_caller = false;
    CU_ASSERT_EQUAL(pause_after(&self, 6), RONDEL_PAUSE_SLEEP);
}

static void a_throttled_rank_sleeps(void)
{
    waiter self = caller(2);

    self.wait.throttled = self.wait.moves_data = true;
    CU_ASSERT_EQUAL(pause_after(&self, 0), RONDEL_PAUSE_SPIN);
    CU_ASSERT_EQUAL(pause_after(&self, 6), RONDEL_PAUSE_SLEEP);
}

static void a_throttled_rank_outwaits_a_round_trip_on_its_own_core(void)
{
    waiter self = caller(1);

    self.wait.throttled = true;
    CU_ASSERT_EQUAL(pause_after(&self, 6), RONDEL_PAUSE_SLEEP);
    self.wait.notified = false;
    CU_ASSERT_EQUAL(pause_after(&self, 49), RONDEL_PAUSE_SPIN);
    CU_ASSERT_EQUAL(pause_after(&self, 51), RONDEL_PAUSE_SLEEP);
    self.wait.ranks_per_core = 2;
    CU_ASSERT_EQUAL(pause_after(&self, 6), RONDEL_PAUSE_SLEEP);
}

static void a_few_lost_time_slices_end_the_yields(void)
{
    for (unsigned ranks_per_core = 1; ranks_per_core <= 4; ranks_per_core++) {
        waiter self = caller(ranks_per_core);

        CU_ASSERT_EQUAL(yield_to_busy_process(&self, 50 * RONDEL_US), 3);
        CU_ASSERT_EQUAL(pause_after(&self, 0), RONDEL_PAUSE_SPIN);
        CU_ASSERT_EQUAL(pause_after(&self, 6), RONDEL_PAUSE_SLEEP);
    }
}

static void fast_yields_go_on(void)
{
    waiter self = caller(1);

    for (int i = 0; i < 1000; i++) {
        work_and_yield(&self, RONDEL_US, 500 * RONDEL_US);
        CU_ASSERT_TRUE(yields(&self));
    }
}

static void rare_slow_yields_go_on(void)
{
    waiter self = caller(1);

    CU_ASSERT_EQUAL(yield_to_busy_process(&self, 50 * RONDEL_MS), 100);
}

static void a_peer_on_the_same_core_may_take_its_share(void)
{
    waiter alone = caller(1), with_peer = caller(2);

    CU_ASSERT_TRUE(yield_to_busy_process(&alone, TIME_SLICE_NS) < 10);
    CU_ASSERT_EQUAL(yield_to_busy_process(&with_peer, TIME_SLICE_NS), 100);
}

static void lasting_contention_is_tested_ever_more_rarely(void)
{
    static const int periods_ms[] = {16, 64, 256, 1000, 1000};
    waiter self = caller(1);

    for (size_t i = 0; i < COUNT_OF(periods_ms); i++) {
        yield_to_busy_process(&self, 0);
        CU_ASSERT_EQUAL(ms_until_it_yields(&self), periods_ms[i]);
    }
    self.wait.now_ns += 2 * RONDEL_SECOND;
    yield_to_busy_process(&self, 0);
    CU_ASSERT_EQUAL(ms_until_it_yields(&self), periods_ms[0]);
}

static void sleeps_are_short_beside_the_wait(void)
{
    for (uint64_t waited_ns = 0; waited_ns < 3600 * RONDEL_SECOND;
         waited_ns = 2 * waited_ns + 1) {
        uint64_t sleep_ns = rondel__policy_sleep_ns(waited_ns);

        CU_ASSERT_TRUE(sleep_ns > 0); /* 0 tells the owner to stop waiting. */
        CU_ASSERT_TRUE(sleep_ns <= waited_ns / 8 + 1);
        CU_ASSERT_TRUE(sleep_ns <= 2 * RONDEL_MS);
    }
    CU_ASSERT_EQUAL(rondel__policy_sleep_ns(RONDEL_SECOND), 2 * RONDEL_MS);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_caller_spins_then_yields_then_sleeps),
        TEST(a_rank_that_shares_its_core_yields_at_once),
        TEST(a_transfer_without_a_doorbell_is_polled_for_longer),
        TEST(the_progress_thread_hardly_spins_for_a_late_peer),
        TEST(a_throttled_rank_sleeps),
        TEST(a_throttled_rank_outwaits_a_round_trip_on_its_own_core),
        TEST(a_few_lost_time_slices_end_the_yields),
        TEST(fast_yields_go_on),
        TEST(rare_slow_yields_go_on),
        TEST(a_peer_on_the_same_core_may_take_its_share),
        TEST(lasting_contention_is_tested_ever_more_rarely),
        TEST(sleeps_are_short_beside_the_wait),
        {0}};

    return suite_run("wait_policy", tests, argc, argv, false);
}
