/* The engine's view of MPI: its communicators and its ranks. */
#ifndef RONDEL_CORE_MPI_COMMS_H
#define RONDEL_CORE_MPI_COMMS_H

#include "core/mpi/placement.h"
#include "core/rondel.h"

#include <mpi.h>
#include <stdbool.h>

/* A rank receives each group's messages under a range of tags that it chose
 * itself. These are places in that range; the world's starts at 0. */
enum {
    RONDEL_TAG_NEGOTIATION, /* on the control communicator */
    RONDEL_TAG_TIMELINE,
    RONDEL_TAG_MEETING,
    RONDEL_TAG_WATCH,

    RONDEL_TAG_P2P = 0, /* on the data communicator */
    RONDEL_TAG_FIRST_LANE,

    RONDEL_GROUP_TAGS = 16,
    RONDEL_MOST_GROUPS = 32768 / RONDEL_GROUP_TAGS /* any MPI has such tags */
};

/* Calls on these communicators return their errors. */
typedef struct rondel_job {
    MPI_Comm control;
    MPI_Comm data;
    MPI_Comm local; /* this node's ranks; for start-up only */
    rondel_placement placement;
} rondel_job;

/* Collective. Ranks share a node if MPI says so and `host` is the same. */
rondel_status rondel__job_open(rondel_job *job, MPI_Comm comm,
                               const char *host);

/* Free the communicators. The placement is left for its users to destroy. */
void rondel__job_close(rondel_job *job);

/* Collective and blocking, for start-up. If any rank's status is an error, all
 * fail with the status and message of the lowest such rank. */
rondel_status rondel__job_agree(MPI_Comm comm, rondel_status status);

/* Collective. Calls on the copy return their errors. */
rondel_status rondel__mpi_duplicate(MPI_Comm comm, MPI_Comm *copy);

/* Turn an MPI return code into a status, naming the call if it failed. */
rondel_status rondel__mpi_check(int code, const char *call);

/* Poll a request, with growing sleeps, until it completes or the deadline
 * passes. After RONDEL_ERR_TIMEOUT the request is still active. */
rondel_status rondel__mpi_wait(MPI_Request *request, MPI_Status *status,
                               uint64_t deadline_ns);

/* Be rid of some requests, cancelling them if they are receives. False if MPI
 * may still use the buffer of any. */
bool rondel__mpi_withdraw(MPI_Request *requests, int count, bool receives);

#endif
