/* Tests that kernels get the default floating-point mode. */
#include "ops/cpu/fpmode.h"
#include "test/support/modes.h"
#include "test/support/suite.h"

#include <math.h>
#include <stdio.h>

static void every_mode_is_set_aside_and_restored(void)
{
    for (mode m = MODE_DEFAULT; m < MODE_COUNT; m++) {
        rondel_fpmode saved;
        mode inside, after;

        mode_set(m);
        rondel__fpmode_enter(&saved);
        inside = mode_observe();
        rondel__fpmode_leave(&saved);
        after = mode_observe();
        mode_set(MODE_DEFAULT);
        CHECK(inside == MODE_DEFAULT, "mode %d was %d inside", m, inside);
        CHECK(after == m, "mode %d was %d afterwards", m, after);
    }
}

static void traps_are_held_back(void)
{
#if defined(__x86_64__)
    const unsigned trapping = _mm_getcsr() & ~(unsigned)_MM_MASK_INVALID;
    volatile float infinity = INFINITY, nan;
    rondel_fpmode saved;
    unsigned after;

    _mm_setcsr(trapping);
    rondel__fpmode_enter(&saved);
    nan = infinity * 0;
    rondel__fpmode_leave(&saved);
    after = _mm_getcsr();
    mode_set(MODE_DEFAULT);
    CHECK(isnan(nan), "infinity times zero is %g", nan);
    CHECK(after == trapping, "MXCSR is %#x, not %#x", after, trapping);
#else
    printf("skipped: only x86-64 is known to trap ");
#endif
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_mode_is_set_aside_and_restored),
        TEST(traps_are_held_back),
        {0},
    };

    return suite_run("fpmode", tests, argc, argv, false);
}
