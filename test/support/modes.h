/* Floating-point modes that a framework may leave on a thread. */
#ifndef RONDEL_TEST_MODES_H
#define RONDEL_TEST_MODES_H

#include <fenv.h>
#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

typedef enum mode {
    MODE_DEFAULT,
    MODE_UPWARD,
    MODE_DOWNWARD,
    MODE_TOWARD_ZERO,
#if defined(__x86_64__) || defined(__aarch64__)
    MODE_FLUSH, /* denormals are zero, coming in and going out */
#endif
    MODE_COUNT
} mode;

static inline void mode_flush_denormals(void)
{
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040); /* FTZ and DAZ */
#elif defined(__aarch64__)
    uint64_t fpcr;

    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    __asm__ volatile("msr fpcr, %0" : : "r"(fpcr | 1 << 24)); /* FZ */
#endif
}

static inline void mode_set(mode m)
{
    static const int rounding[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD,
                                   FE_TOWARDZERO};

    fesetenv(FE_DFL_ENV);
    if (m <= MODE_TOWARD_ZERO)
        fesetround(rounding[m]);
    else
        mode_flush_denormals();
}

/* The mode that this thread's arithmetic shows. */
static inline mode mode_observe(void)
{
    volatile float least = FLT_MIN, one = 1, most_of_a_step = 0x3p-25F;
    volatile float denormal = least / 2;
    volatile float above = one + most_of_a_step, below = -one - most_of_a_step;

    if (denormal == 0)
        return (mode)(MODE_TOWARD_ZERO + 1);
    if (above > 1)
        return below < -1 ? MODE_DEFAULT : MODE_UPWARD;
    return below < -1 ? MODE_DOWNWARD : MODE_TOWARD_ZERO;
}

#endif
