/*
 * Timestamps on a clock that all ranks share, for telling which rank came last.
 *
 * The ranks of one host share a clock anyway. Other hosts take rank 0's time at
 * start-up. A call cannot be decided before it was made, so a rank that later
 * hears of a timestamp in its own future puts its clock forward.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_CLOCK_SYNC_H
#define RONDEL_COORDINATOR_PROTOCOL_CLOCK_SYNC_H

#include "core/net/job.h"

/* Under the engine's lock. */
typedef struct rondel_stamps {
    uint64_t offset_ns;        /* from rondel_clock_ns(), modulo 2^64 */
    uint64_t rough_ns, period; /* the last reading, and when it was taken */
} rondel_stamps;

/* Collective. */
rondel_status rondel__stamps_align(rondel_stamps *stamps,
                                   const rondel_job *job);

/* Convert a time on this rank's own clock. */
static inline uint64_t rondel__stamp_of(const rondel_stamps *stamps,
                                        uint64_t ns)
{
    return ns + stamps->offset_ns;
}

/* A number that changes about every 100 us. Reading the clock would add a tenth
 * to the time of a small call, and reading the cycle counter does not. */
static inline uint64_t rondel__stamp_period(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc() >> 18;
#else
    return rondel_clock_ns() >> 17;
#endif
}

/* The timestamp of now, or of up to one period ago. */
static inline uint64_t rondel__stamp_roughly(rondel_stamps *stamps)
{
    uint64_t period = rondel__stamp_period();

    if (period != stamps->period) {
        stamps->period = period;
        stamps->rough_ns = rondel_clock_ns();
    }
    return rondel__stamp_of(stamps, stamps->rough_ns);
}

/* Call this when a call with this timestamp has been decided. */
void rondel__stamps_catch_up(rondel_stamps *stamps, uint64_t stamp);

#endif
