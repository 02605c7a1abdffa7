/*
 * Runs the chunks of a collective over point-to-point messages.
 *
 * A batch is cut into chunks, which a few tasks take in turn. A task is a chain
 * of steps: each posts messages, or waits for local ranks, and names the next
 * step. The transport sees only the tasks' buffers, never a caller's tensor,
 * because a matched receive cannot be cancelled.
 */
#ifndef RONDEL_OPS_MPI_CHUNK_H
#define RONDEL_OPS_MPI_CHUNK_H

#include "core/util/util.h"
#include "ops/backend.h"
#include "ops/cursor.h"
#include "ops/shares.h"

/* This many keep a link busy while some wait for MPI's handshake, which queues
 * behind the others' data. */
#define RONDEL_TASKS 8

typedef struct rondel_schedule rondel_schedule;
typedef struct rondel_task rondel_task;
typedef void rondel_task_step(rondel_task *task);

/* A range of a chunk's elements. */
typedef struct rondel_range {
    size_t start, count;
} rondel_range;

/* The blocks that a chunk has of one owner's shares. */
typedef struct rondel_share_window {
    rondel_share_cursor cursor;
    size_t blocks;
} rondel_share_window;

/* Returns the range of a chunk that a local rank has. */
typedef rondel_range rondel_partition(const rondel_task *task, int local_rank);
typedef void rondel_unpacker(rondel_task *task, const char *wire);

/* The steps within a node, by messages or through the segment. Nodes need not
 * choose alike. A rank's work on a chunk ends with one of the last three. */
typedef struct rondel_local_steps {
    /* Brings each shard of the packed chunk to its owner, then runs `next`. */
    void (*scatter)(rondel_task *task, rondel_task_step *next);
    /* Returns where the owner then finds another local rank's shard. */
    const char *(*shard_from)(const rondel_task *task, int local_rank);
    /* Brings each rank's range of `wire` to the leader, then runs `next`. */
    void (*gather)(rondel_task *task, rondel_partition *range_of,
                   rondel_task_step *next);

    /* Unpacks the chunk, of which each owner has its shard in `wire`. */
    rondel_task_step *allgather;
    /* Unpacks the chunk that the leader has in `wire`. */
    void (*broadcast)(rondel_task *task, rondel_unpacker *unpack);
    /* Declares that this rank needs nothing more of the chunk. */
    rondel_task_step *release;
} rondel_local_steps;

extern const rondel_local_steps rondel__local_messages;
extern const rondel_local_steps rondel__local_segment;

/* These flags show local ranks what a rank has done with a task's chunk. */
typedef enum rondel_task_flag {
    RONDEL_FLAG_PACKED,
    RONDEL_FLAG_REDUCED,
    RONDEL_FLAG_COMPLETED, /* by the leader */
    RONDEL_FLAG_RELEASED,
    RONDEL_FLAGS
} rondel_task_flag;

/* A task's slot in a rank's part of the segment. Only that rank writes it. */
typedef struct rondel_task_slot {
    struct {
        _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t sequence;
    } flags[RONDEL_FLAGS];
    char wire[];
} rondel_task_slot;

/* The state that all tasks share. */
typedef struct rondel_mpi_state {
    const rondel_backend_context *ctx;
    const rondel_placement *placement;
    const rondel_local_steps *local;
    size_t buffer_bytes;
    int least_local, most_local; /* ranks on the smallest and largest node */
    const void **wires;          /* [local_size], scratch */
    int *order; /* [size]: all ranks, alternating between the nodes */

    /* These describe the running batch. */
    const rondel_batch *batch;
    rondel_kernel kernel;
    const rondel_schedule *schedule;
    uint64_t chunks;
    size_t chunk_count;          /* elements in a full chunk */
    rondel_status status;        /* No message follows a failure. */
    rondel_share_cursor *shares; /* by owner: where the next chunk starts */
} rondel_mpi_state;

struct rondel_task {
    rondel_mpi_state *mpi;
    int index;
    rondel_comm_request *requests;
    int request_count;

    rondel_region slots; /* if the node has a segment */
    uint64_t sequence;   /* how many chunks it has loaded */
    struct rondel_flag_wait {
        rondel_task_flag flag;
        uint64_t sequence;
        int from, to; /* local ranks that have yet to set the flag */
    } wait;

    rondel_task_step *next; /* NULL once the chunk needs nothing more */
    bool yielded;           /* The next step waits for the next poll. */
    uint64_t chunk;         /* its number in the batch */
    rondel_cursor cursor;
    size_t count; /* elements in the chunk */
    int root, root_node;
    int leader;       /* the local rank that holds the node's chunk */
    int distance;     /* to the partner */
    uint32_t *starts; /* [size + 1]: of an allgather's pieces, by position */
    rondel_share_window *windows; /* by owner, in a quantized allreduce */

    /* A step that serves several collectives continues with these. */
    rondel_task_step *between_nodes, *finish;
    rondel_partition *range_of;
    rondel_unpacker *unpack;

    /* Each has buffer_bytes. */
    char *wire;    /* the chunk: this rank's contribution, then the result */
    char *inbox;   /* the shard from each local rank, or from a partner */
    char *partial; /* the shard, reduced over some nodes */
};

/* Runs the steps that are ready, and returns false if there were none. */
bool rondel__task_advance(rondel_task *task);

/* Both ends skip an empty message. */
void rondel__task_send(rondel_task *task, int rank, const char *data,
                       size_t bytes);
void rondel__task_receive(rondel_task *task, int rank, char *data,
                          size_t bytes);

void rondel__task_send_wire(rondel_task *task, int rank, rondel_range range);
void rondel__task_receive_wire(rondel_task *task, int rank, rondel_range range);

/* A chunk has as many shards as the smallest node has ranks, and local rank s
 * of every node owns shard s. It is empty for a rank that owns none. */
static inline rondel_range rondel__task_shard(const rondel_task *task,
                                              int local_rank)
{
    size_t each =
        rondel__divide_up(task->count, (size_t)task->mpi->least_local);
    size_t start = rondel__min(task->count, each * (size_t)local_rank);

    return (rondel_range){start, rondel__min(each, task->count - start)};
}

static inline rondel_range rondel__task_own_shard(const rondel_task *task)
{
    return rondel__task_shard(task, task->mpi->placement->local_rank);
}

static inline size_t rondel__task_bytes(const rondel_task *task, size_t count)
{
    return count * task->mpi->kernel.wire_bytes;
}

static inline char *rondel__task_wire(const rondel_task *task,
                                      rondel_range range)
{
    return task->wire + rondel__task_bytes(task, range.start);
}

/* Returns the size of piece `number`, when `total` is cut into `each`. */
static inline size_t rondel__piece_count(uint64_t total, uint64_t each,
                                         uint64_t number)
{
    return rondel__min(each, total - rondel__min(total, each * number));
}

/* Makes a piece of a flow the task's chunk. Returns false if it is empty. */
bool rondel__task_take(rondel_task *task, rondel_flow flow, uint64_t number);

/* The leader is then the root on its own node, and local rank 0 elsewhere. */
void rondel__task_set_root(rondel_task *task, int root);

/* Loads a task's chunk of a batch that has no flows. */
bool rondel__task_load_whole(rondel_task *task);

/* A schedule is the algorithm for one collective. */
struct rondel_schedule {
    /* Changes `chunks` and `chunk_count`, which are preset for a batch without
     * flows. It may be NULL. */
    void (*plan)(rondel_mpi_state *mpi);
    /* Prepares a task for its `chunk`. All ranks return false to skip it. */
    bool (*load)(rondel_task *task);
    rondel_task_step *first;
    /* The local `allgather` calls this for each owner in turn. */
    void (*unpack_shard)(rondel_task *task, int local_rank, const char *wire);
    bool one_way;       /* A rank may send and never receive. */
    bool no_local_step; /* It does not use `wire` or the local steps. */
};

extern const rondel_schedule rondel__mpi_allreduce;
extern const rondel_schedule rondel__mpi_allreduce_partials;
extern const rondel_schedule rondel__mpi_quantized;
extern const rondel_schedule rondel__mpi_reduce;
extern const rondel_schedule rondel__mpi_reduce_scatter;
extern const rondel_schedule rondel__mpi_broadcast;
extern const rondel_schedule rondel__mpi_allgather;
extern const rondel_schedule rondel__mpi_pairwise;

/* ---- A binomial tree over `size` members, with any root ---- */

#define RONDEL_BINOMIAL_CHILDREN 31

typedef struct rondel_binomial {
    int parent; /* -1 at the root */
    int child_count;
    int children[RONDEL_BINOMIAL_CHILDREN]; /* largest subtree first */
} rondel_binomial;

/* Counted from the root, a member's children add a bit below its lowest one. */
static inline rondel_binomial rondel__binomial(int member, int root, int size)
{
    int64_t index = member < root ? member - root + size : member - root;
    rondel_binomial tree = {
        .parent = index ? (int)(((index & (index - 1)) + root) % size) : -1};

    for (int64_t step = index ? (index & -index) / 2 : 1 << 30; step; step /= 2)
        if (index + step < size)
            tree.children[tree.child_count++] =
                (int)((index + step + root) % size);
    return tree;
}

#endif
