/* Sets the default floating-point mode around kernels. They run on callers'
 * threads, whose frameworks may flush denormals, round another way or trap. */
#ifndef RONDEL_OPS_CPU_FPMODE_H
#define RONDEL_OPS_CPU_FPMODE_H

#if defined(__x86_64__)

#include <xmmintrin.h>

typedef unsigned rondel_fpmode;

enum { RONDEL_MXCSR_DEFAULT = 0x1f80, RONDEL_MXCSR_FLAGS = 0x3f };

/* Writing the register is slow, so it is skipped in the usual case. */
static inline void rondel__fpmode_enter(rondel_fpmode *saved)
{
    *saved = _mm_getcsr();
    if ((*saved & ~(unsigned)RONDEL_MXCSR_FLAGS) != RONDEL_MXCSR_DEFAULT)
        _mm_setcsr(RONDEL_MXCSR_DEFAULT);
}

static inline void rondel__fpmode_leave(const rondel_fpmode *saved)
{
    if ((*saved & ~(unsigned)RONDEL_MXCSR_FLAGS) != RONDEL_MXCSR_DEFAULT)
        _mm_setcsr(*saved);
}

#else

#include <fenv.h>

typedef fenv_t rondel_fpmode;

static inline void rondel__fpmode_enter(rondel_fpmode *saved)
{
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

static inline void rondel__fpmode_leave(const rondel_fpmode *saved)
{
    fesetenv(saved);
}

#endif

#endif
