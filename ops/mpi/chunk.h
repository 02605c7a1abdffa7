/*
 * Collectives over MPI point-to-point, with or without a segment in each node.
 *
 * A batch is cut into chunks, which take turns on a few lanes. A lane is a
 * chain of stages: each posts messages, or waits for local ranks, and names the
 * stage to run after that. MPI sees only the lanes' buffers, never a caller's
 * tensor, because a matched receive cannot be cancelled.
 */
#ifndef RONDEL_OPS_MPI_CHUNK_H
#define RONDEL_OPS_MPI_CHUNK_H

#include "core/util/util.h"
#include "ops/backend.h"
#include "ops/cursor.h"

/* Enough to keep a link busy while some wait for MPI's handshake, which queues
 * behind the others' data. */
#define RONDEL_LANES 8

typedef struct rondel_lane rondel_lane;
typedef void rondel_stage(rondel_lane *lane);

/* Elements of a chunk. */
typedef struct rondel_part {
    size_t start, count;
} rondel_part;

/* Which part of a chunk a local rank has. */
typedef rondel_part rondel_division(const rondel_lane *lane, int local_rank);
typedef void rondel_unpacker(rondel_lane *lane, const char *wire);

/* How the ranks of a node reach each other. Nodes need not choose alike. Each
 * rank's work on a chunk ends with one of the last three. */
typedef struct rondel_local {
    /* Bring each shard of the packed chunk to its owner; then `next`. */
    void (*scatter)(rondel_lane *lane, rondel_stage *next);
    /* Where the owner then finds another local rank's shard. */
    const char *(*shard_from)(const rondel_lane *lane, int local_rank);
    /* Bring each rank's part of its `wire` into the carrier's; then `next`. */
    void (*collect)(rondel_lane *lane, rondel_division *parts,
                    rondel_stage *next);

    /* Unpack the chunk, of which each owner has its shard in `wire`. */
    rondel_stage *gather;
    /* Unpack the chunk that the carrier has in `wire`. */
    void (*spread)(rondel_lane *lane, rondel_unpacker *unpack);
    /* This rank needs nothing more of the chunk. */
    rondel_stage *leave;
} rondel_local;

extern const rondel_local rondel__local_messages;
extern const rondel_local rondel__local_segment;

/* What a rank has done with a lane's chunk, for local ranks to see. */
typedef enum rondel_mark {
    RONDEL_MARK_PACKED,
    RONDEL_MARK_REDUCED,
    RONDEL_MARK_COMPLETED, /* by the carrier */
    RONDEL_MARK_DRAINED,
    RONDEL_MARKS
} rondel_mark;

/* A lane's place in a rank's part of the segment. Only that rank writes it. */
typedef struct rondel_berth {
    struct {
        _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t turn;
    } marks[RONDEL_MARKS];
    char wire[];
} rondel_berth;

/* What the lanes share. */
typedef struct rondel_route {
    const rondel_backend_context *ctx;
    const rondel_placement *placement;
    const rondel_local *local;
    size_t buffer_bytes;
    int least_local, most_local; /* ranks on the smallest and largest node */
    const void **wires;          /* [local_size], scratch */
    int *rota; /* [size]: all ranks, with the nodes taking turns */

    /* The running batch. */
    const rondel_batch *batch;
    rondel_kernel kernel;
    bool one_way; /* as its schedule is */
    uint64_t chunks;
    size_t chunk_count;   /* elements in a full one */
    rondel_status status; /* the first failure; no message follows it */
} rondel_route;

struct rondel_lane {
    rondel_route *route;
    int index;
    rondel_comm_request *requests;
    int request_count;

    rondel_region berths; /* with a segment */
    uint64_t turn;        /* chunks that it has been loaded with */
    struct rondel_gate {
        rondel_mark mark;
        uint64_t turn;
        int from, to; /* the local ranks not yet seen to have reached it */
    } gate;

    rondel_stage *next; /* NULL once the chunk needs nothing more */
    bool resting;       /* the next stage can wait for the next poll */
    uint64_t chunk;     /* its number in the batch */
    rondel_cursor cursor;
    size_t count; /* elements in the chunk */
    int root, root_node;
    int carrier;      /* the local rank that has the chunk for the node */
    int distance;     /* to the partner */
    uint32_t *starts; /* [size + 1]: of an allgather's pieces, by position */

    /* What a stage that serves several collectives goes on with. */
    rondel_stage *between_nodes, *finish;
    rondel_division *parts;
    rondel_unpacker *unpack;

    /* Each has buffer_bytes. */
    char *wire;    /* the chunk: this rank's contribution, then the result */
    char *inbox;   /* the shard as each local rank sent it, or a partner's */
    char *partial; /* the shard, reduced over some nodes */
};

/* Run the stages that are due; false if there were none. */
bool rondel__lane_advance(rondel_lane *lane);

/* Both ends skip an empty message. */
void rondel__lane_send(rondel_lane *lane, int rank, const char *data,
                       size_t bytes);
void rondel__lane_receive(rondel_lane *lane, int rank, char *data,
                          size_t bytes);

void rondel__lane_send_wire(rondel_lane *lane, int rank, rondel_part part);
void rondel__lane_receive_wire(rondel_lane *lane, int rank, rondel_part part);

/* A chunk has as many shards as the smallest node has ranks, and local rank s
 * of every node owns shard s. It is empty for a rank that owns none. */
static inline rondel_part rondel__lane_shard(const rondel_lane *lane,
                                             int local_rank)
{
    size_t each =
        rondel__divide_up(lane->count, (size_t)lane->route->least_local);
    size_t start = rondel__min(lane->count, each * (size_t)local_rank);

    return (rondel_part){start, rondel__min(each, lane->count - start)};
}

static inline rondel_part rondel__lane_own_shard(const rondel_lane *lane)
{
    return rondel__lane_shard(lane, lane->route->placement->local_rank);
}

static inline size_t rondel__lane_bytes(const rondel_lane *lane, size_t count)
{
    return count * lane->route->kernel.wire_bytes;
}

static inline char *rondel__lane_wire(const rondel_lane *lane, rondel_part part)
{
    return lane->wire + rondel__lane_bytes(lane, part.start);
}

/* The elements in piece `number` of `total`, which is cut every `each`. */
static inline size_t rondel__piece_count(uint64_t total, uint64_t each,
                                         uint64_t number)
{
    return rondel__min(each, total - rondel__min(total, each * number));
}

/* Make a piece of a flow the lane's chunk. False if that is empty. */
bool rondel__lane_take(rondel_lane *lane, rondel_flow flow, uint64_t number);

/* The carrier is then the root on its own node, and local rank 0 elsewhere. */
void rondel__lane_set_root(rondel_lane *lane, int root);

/* Load a lane of a batch that has no flows. */
bool rondel__lane_load_whole(rondel_lane *lane);

/* How a collective goes. */
typedef struct rondel_schedule {
    /* Set the route's `chunks` and `chunk_count`. */
    void (*plan)(rondel_route *route);
    /* Ready the lane for its `chunk`. False, on all ranks, to pass it over. */
    bool (*load)(rondel_lane *lane);
    rondel_stage *first;
    bool one_way; /* a rank may send and never receive */
    bool aloof;   /* it leaves `wire` and the local ranks alone */
} rondel_schedule;

extern const rondel_schedule rondel__mpi_allreduce;
extern const rondel_schedule rondel__mpi_allreduce_partials;
extern const rondel_schedule rondel__mpi_reduce;
extern const rondel_schedule rondel__mpi_reduce_scatter;
extern const rondel_schedule rondel__mpi_broadcast;
extern const rondel_schedule rondel__mpi_allgather;
extern const rondel_schedule rondel__mpi_pairwise;

#endif
