/*
 * Collectives over MPI point-to-point.
 *
 * A batch is cut into chunks, which take turns on a few lanes. A lane is a
 * chain of stages: each posts messages and names the stage to run once they
 * have completed. MPI sees only the lanes' buffers, never a caller's tensor,
 * because a matched receive cannot be cancelled.
 */
#ifndef RONDEL_OPS_MPI_LANE_H
#define RONDEL_OPS_MPI_LANE_H

#include "ops/backend.h"
#include "ops/cursor.h"

/* What the lanes share. */
typedef struct rondel_route {
    const rondel_placement *placement;
    MPI_Comm comm;
    size_t buffer_bytes;
    int least_local, most_local; /* ranks on the smallest and largest node */
    const void **wires;          /* [local_size], scratch */

    /* The running batch. */
    const rondel_batch *batch;
    rondel_kernel kernel;
    rondel_status status; /* the first failure; no message follows it */
} rondel_route;

typedef struct rondel_lane rondel_lane;
typedef void rondel_stage(rondel_lane *lane);

struct rondel_lane {
    rondel_route *route;
    int tag;
    MPI_Request *requests;
    int request_count;

    rondel_stage *next; /* NULL once the chunk needs nothing more */
    rondel_cursor cursor;
    size_t count; /* elements in the chunk */
    int distance; /* to the partner in the tree of nodes */

    /* Each has buffer_bytes. */
    char *wire;    /* the chunk: this rank's contribution, then the result */
    char *inbox;   /* the shard as each local rank sent it, or a partner's */
    char *partial; /* the shard, reduced over some nodes */
};

/* Both ends skip an empty message. */
void rondel__lane_send(rondel_lane *lane, int rank, const char *data,
                       size_t bytes);
void rondel__lane_receive(rondel_lane *lane, int rank, char *data,
                          size_t bytes);

/* The elements in a full chunk of the running allreduce. */
size_t rondel__mpi_allreduce_chunk(const rondel_route *route);

/* First stages. */
rondel_stage rondel__mpi_allreduce;
rondel_stage rondel__mpi_broadcast;

#endif
