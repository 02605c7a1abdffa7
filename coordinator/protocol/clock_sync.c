#include "coordinator/protocol/clock_sync.h"

enum { ALIGNMENTS = 8 };

static void advance(rondel_stamps *stamps, uint64_t stamp)
{
    uint64_t now = rondel__stamp_of(stamps, rondel_clock_ns());

    if (stamp > now)
        stamps->offset_ns += stamp - now;
}

void rondel__stamps_catch_up(rondel_stamps *stamps, uint64_t stamp)
{
    if (stamp > rondel__stamp_roughly(stamps))
        advance(stamps, stamp);
}

/* Each broadcast gives a lower bound on rank 0's time, and the best is kept. */
rondel_status rondel__stamps_align(rondel_stamps *stamps, const rondel_job *job)
{
    rondel_bootstrap all = job->startup;
    rondel_status status = RONDEL_OK;

    if (job->placement.node_count == 1)
        return RONDEL_OK;
    all.never_sleeps = true; /* each sleep on the way would add to the error */
    if (job->placement.node != 0)
        stamps->offset_ns = 0 - rondel_clock_ns();
    for (int i = 0; i < ALIGNMENTS && status == RONDEL_OK; i++) {
        uint64_t stamp;

        status = rondel__bootstrap_agree(&all, RONDEL_OK);
        stamp = rondel_clock_ns();
        if (status == RONDEL_OK)
            status = rondel__bootstrap_broadcast(&all, &stamp, sizeof stamp);
        advance(stamps, stamp);
    }
    if (status != RONDEL_OK)
        return status;
    return rondel__bootstrap_broadcast(&job->local, &stamps->offset_ns,
                                       sizeof stamps->offset_ns);
}
