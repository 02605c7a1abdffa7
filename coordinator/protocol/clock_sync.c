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

/* Each broadcast gives a lower bound, and the quickest gives the best. */
rondel_status rondel__stamps_align(rondel_stamps *stamps, const rondel_job *job)
{
    int code = MPI_SUCCESS;

    if (job->placement.node_count == 1)
        return RONDEL_OK;
    if (job->placement.node != 0)
        stamps->offset_ns = 0 - rondel_clock_ns();
    for (int i = 0; i < ALIGNMENTS && code == MPI_SUCCESS; i++) {
        uint64_t stamp;

        code = MPI_Barrier(job->control);
        stamp = rondel_clock_ns();
        if (code == MPI_SUCCESS)
            code = MPI_Bcast(&stamp, 1, MPI_UINT64_T, 0, job->control);
        advance(stamps, stamp);
    }
    if (code == MPI_SUCCESS)
        code = MPI_Bcast(&stamps->offset_ns, 1, MPI_UINT64_T, 0, job->local);
    return rondel__mpi_check(code, "aligning the clocks");
}
