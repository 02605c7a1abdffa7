/*
 * Rondel: negotiated, fused collectives for data-parallel training.
 *
 * Each rank submits named tensors, from any thread and in any order. The
 * engine agrees with its peers on which are ready everywhere, checks that all
 * ranks asked for the same thing, and runs them in fused batches.
 *
 * Every function is thread-safe unless it says otherwise. One that fails
 * returns a status and leaves the full message in rondel_last_error().
 */
#ifndef RONDEL_H
#define RONDEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RONDEL_API __attribute__((visibility("default")))

#define RONDEL_VERSION_MAJOR 0
#define RONDEL_VERSION_MINOR 1
#define RONDEL_VERSION_PATCH 0

/** The version of the library that is loaded, such as "0.1.0". */
RONDEL_API const char *rondel_version(void);

/* ---- Status ------------------------------------------------------------- */

#define RONDEL_STATUS_LIST(X)                                                  \
    X(RONDEL_OK, 0, "success")                                                 \
    X(RONDEL_PENDING, 1, "the request has not completed yet")                  \
    X(RONDEL_ERR_INVALID, -1, "invalid argument")                              \
    X(RONDEL_ERR_MISMATCH, -2, "ranks disagree on a call")                     \
    X(RONDEL_ERR_BUSY, -3, "the name is already in flight")                    \
    X(RONDEL_ERR_NOMEM, -4, "out of memory")                                   \
    X(RONDEL_ERR_SETTING, -5, "bad setting")                                   \
    X(RONDEL_ERR_STATE, -6, "the call is not allowed here")                    \
    X(RONDEL_ERR_UNSUPPORTED, -7, "not supported")                             \
    X(RONDEL_ERR_SHUTDOWN, -8, "a rank has shut down")                         \
    X(RONDEL_ERR_ABORTED, -9, "a rank has aborted")                            \
    X(RONDEL_ERR_TIMEOUT, -10, "a peer did not answer in time")                \
    X(RONDEL_ERR_MPI, -11, "MPI failed")                                       \
    X(RONDEL_ERR_CUDA, -12, "CUDA failed")                                     \
    X(RONDEL_ERR_SYSTEM, -13, "the operating system refused")                  \
    X(RONDEL_ERR_PROTOCOL, -14, "a control message is corrupt")                \
    X(RONDEL_ERR_TRANSPORT, -15, "the ranks could not be connected")           \
    X(RONDEL_ERR_GENERATION, -16, "the elastic job has lost a rank")           \
    X(RONDEL_ERR_DISMISSED, -17, "this worker is to leave the elastic job")

/** Errors are negative. Later versions may add more. */
typedef enum rondel_status {
#define RONDEL_STATUS_ENUM(name, value, text) name = (value),
    RONDEL_STATUS_LIST(RONDEL_STATUS_ENUM)
#undef RONDEL_STATUS_ENUM
} rondel_status;

/** A few words on a status. Never NULL. */
RONDEL_API const char *rondel_status_string(rondel_status status);

/**
 * The message of the call that has just failed on this thread. Never NULL;
 * valid until this thread calls Rondel again.
 */
RONDEL_API const char *rondel_last_error(void);

/* ---- Engine ------------------------------------------------------------- */

typedef struct rondel_engine rondel_engine;
typedef struct rondel_group rondel_group;
typedef struct rondel_request rondel_request;

/**
 * Start an engine on all ranks of the job. Without a launcher the job has one
 * rank. Settings are read from the environment; a bad one on any rank fails the
 * call on all.
 *
 * Under MPI's launchers it starts MPI unless the application has, in which case
 * that must have asked for MPI_THREAD_MULTIPLE. It is then a collective on
 * MPI_COMM_WORLD, so no other thread may run one there at the same time. Under
 * other launchers the ranks meet at Rondel's rendezvous, and use UCX.
 *
 * The first call sets environment variables, which is not safe while another
 * thread reads them. In a rank's child process it gives RONDEL_ERR_STATE.
 *
 * If a rank has not come after RONDEL_START_SECONDS, it gives
 * RONDEL_ERR_TIMEOUT or, where MPI cannot be interrupted, ends the process.
 *
 * @param[out] engine  Set to NULL on failure.
 */
RONDEL_API rondel_status rondel_init(rondel_engine **engine);

/** Zero this, and then set its size and whatever else is wanted. */
typedef struct rondel_init_options {
    size_t size; /**< sizeof(rondel_init_options) */
    /** This process's rank, and how many there are. If `ranks` is 0, both come
     * from the launcher. Otherwise the engine does not use MPI. */
    int rank, ranks;
    /**
     * How ranks without MPI exchange their addresses, or NULL for Rondel's
     * rendezvous. Every rank passes as many bytes, at most 64 KiB, and gets
     * those of all in the order of the ranks. It is called a few times, on the
     * calling thread, and should give up if a peer does not come.
     *
     * @return NULL, or why it has failed. The text is copied at once.
     */
    const char *(*allgather)(void *context, const void *mine, void *all,
                             size_t bytes);
    void *context;
    /** NULL, or a list such as {"RONDEL_LOG=info", NULL}. These settings
     * override the environment's. */
    const char *const *settings;
} rondel_init_options;

/** As rondel_init(), with options, which are not used after it returns. */
RONDEL_API rondel_status rondel_init_with(const rondel_init_options *options,
                                          rondel_engine **engine);

/** How this process was started. */
typedef struct rondel_launch_info {
    size_t size;          /**< Set this to sizeof(rondel_launch_info). */
    const char *launcher; /**< Its name, for people; "" if there is none. */
    int rank, ranks;
    int uses_mpi; /**< Whether rondel_init() would connect through MPI. */
    int mpi_is_running;
    int is_elastic; /**< If so, it has no rank until rondel_init() returns. */
} rondel_launch_info;

/** Find the launcher. It starts nothing, and involves no other rank. */
RONDEL_API rondel_status rondel_launch_read(rondel_launch_info *info);

/**
 * As rondel_init(), on one communicator in place of MPI_COMM_WORLD.
 *
 * @param comm  MPI_Comm_c2f() of an intracommunicator. It is duplicated.
 */
RONDEL_API rondel_status rondel_init_comm(int64_t comm, rondel_engine **engine);

/**
 * As rondel_init(), on some ranks of MPI_COMM_WORLD, which alone call this.
 * They compare their lists by messages on MPI_COMM_WORLD, with the tags 32766
 * and 32767. A member that starts with other ranks counts as one that has not
 * come.
 *
 * @param ranks  Distinct, with this one, and in the engine's order.
 * @retval RONDEL_ERR_MISMATCH  Two members passed different lists.
 */
RONDEL_API rondel_status rondel_init_ranks(const int *ranks, size_t count,
                                           rondel_engine **engine);

/**
 * Stop the engine, and wait until its peers have done with this rank.
 *
 * Every group that has this rank ends: batches that are already agreed finish,
 * and all other requests, and every later call, fail on all its members with
 * RONDEL_ERR_SHUTDOWN. Groups without this rank go on. All callbacks run. Peers
 * need not stop at the same time.
 *
 * Handles stay valid, so other threads may be in any call meanwhile. It may be
 * repeated.
 *
 * @retval RONDEL_ERR_TIMEOUT  A peer was silent; the engine has stopped anyway.
 *                             An elastic job does not report that.
 * @retval RONDEL_ERR_STATE    Called from a callback; nothing was done.
 */
RONDEL_API rondel_status rondel_stop(rondel_engine *engine);

/**
 * rondel_stop(), and then free the engine and its groups, unless that gave
 * RONDEL_ERR_STATE. MPI stays up, so an engine can start again.
 *
 * No other thread may be in a call that was passed the engine or a group: to
 * get them out, use rondel_stop() first. Requests stay valid until released,
 * and may be waited for meanwhile.
 */
RONDEL_API rondel_status rondel_shutdown(rondel_engine *engine);

/**
 * Give up: every group that has this rank ends as in rondel_stop(), but with
 * RONDEL_ERR_ABORTED and a message that has this rank's number and the reason.
 * Does not wait. rondel_shutdown() is still needed.
 */
RONDEL_API rondel_status rondel_abort(rondel_engine *engine,
                                      const char *reason);

/**
 * Say that the process has begun to exit with this status, unless it is 0.
 *
 * Ranks that fail wait for each other's exit handlers, and the one that left
 * the engine first exits first. exit() sees to that by itself. This call is for
 * a language whose own handlers run before exit() is called.
 */
RONDEL_API void rondel_announce_exit(int status);

/**
 * Do what exit() would do for Rondel, in a process that will call _exit().
 *
 * With status 0, this stops the engines, so that their peers do not take the
 * rank for killed. Otherwise it waits for this rank's turn to exit.
 */
RONDEL_API void rondel_prepare_exit(int status);

/**
 * One line for people on how the engine runs: data path, vector width, chunk
 * size, transport and fabric. The engine owns it. Its wording may change.
 */
RONDEL_API const char *rondel_describe(const rondel_engine *engine);

/** "mpi" or "ucx". It is "" for a NULL engine. */
RONDEL_API const char *rondel_transport_name(const rondel_engine *engine);

/* ---- Elastic jobs ------------------------------------------------------- */

/*
 * "rondel run --min-np" starts an elastic job, whose ranks may change. Each
 * engine is one generation of it. When a rank is lost, all calls fail on the
 * others. They then call rondel_shutdown(), and rondel_init() for the next
 * generation, in which their ranks may differ.
 *
 * There, rondel_init() waits until the supervisor has a place for this worker.
 * It gives RONDEL_ERR_DISMISSED if the worker is to exit, with status 0. Unless
 * the program handles SIGTERM, that signal makes it leave at the next commit.
 */

typedef struct rondel_generation {
    size_t size;     /**< Set this to sizeof(rondel_generation). */
    uint64_t number; /**< From 1, and rising; 0 in an ordinary job. */
    /** Whether a fault or another rank has ended it. If so, the next generation
     * can go on. Otherwise a call that failed was the program's mistake. */
    int has_failed;
} rondel_generation;

RONDEL_API rondel_status rondel_generation_read(rondel_engine *engine,
                                                rondel_generation *generation);

/**
 * Say that this worker has a copy of the job's state, from which it could go
 * on. All ranks call this at the same points, the first of which is when they
 * have all got the state. In an ordinary job it does nothing.
 *
 * @param is_on_disk        Whether new workers could go on from a file.
 * @param[out] is_changing  The same on all ranks: whether a worker is to join
 *                          or leave. If so, go on to the next generation.
 */
RONDEL_API rondel_status rondel_commit(rondel_engine *engine, int is_on_disk,
                                       int *is_changing);

/** Only ask, between commits, which alone count as the job's progress. If a
 * worker is to join or leave, commit before going on to the next generation. */
RONDEL_API rondel_status rondel_check_change(rondel_engine *engine,
                                             int *is_changing);

/* ---- Groups ------------------------------------------------------------- */

/*
 * A group has names, an order of calls and data paths of its own, and never
 * waits for another. Its members are numbered from 0, in the order of their
 * ranks in the world. Arguments and results use those numbers; error messages
 * and the timeline use the world's.
 */

/** The group of all the engine's ranks. The engine owns it. */
RONDEL_API rondel_group *rondel_world(rondel_engine *engine);

/**
 * Make a group. Only its members call this, and it waits for them. Calls match
 * by their set of ranks, and several for the same set match in order.
 *
 * Once any rank has shut down, a member that is RONDEL_SHUTDOWN_SECONDS late is
 * taken to have done so too. Peers are not told of the three errors below.
 *
 * @param ranks       Distinct ranks of the world, in any order, with this one.
 * @param[out] group  Set to NULL on failure.
 * @retval RONDEL_ERR_INVALID  A bad argument.
 * @retval RONDEL_ERR_BUSY     Another thread is making a group of these ranks.
 * @retval RONDEL_ERR_STATE    Called from a callback.
 */
RONDEL_API rondel_status rondel_group_create(rondel_engine *engine,
                                             const int *ranks, size_t count,
                                             rondel_group **group);

/**
 * End a group and give up its handle, without waiting. As in rondel_stop(),
 * what is agreed finishes and all else fails on every member. Each member frees
 * its own handle, or leaves that to rondel_shutdown(). Requests stay valid.
 *
 * @retval RONDEL_ERR_INVALID  It is the world. NULL is ignored.
 */
RONDEL_API rondel_status rondel_group_free(rondel_group *group);

/* Each of these gives -1 for a NULL group. "Local" means on this host. */
RONDEL_API int rondel_rank(const rondel_group *group);
RONDEL_API int rondel_size(const rondel_group *group);
RONDEL_API int rondel_local_rank(const rondel_group *group);
RONDEL_API int rondel_local_size(const rondel_group *group);
RONDEL_API int rondel_host_index(const rondel_group *group);
RONDEL_API int rondel_host_count(const rondel_group *group);

/* Each of these gives -1 unless `rank` is a member's number. */
RONDEL_API int rondel_world_rank(const rondel_group *group, int rank);
RONDEL_API int rondel_host_of(const rondel_group *group, int rank);

/* ---- GPUs --------------------------------------------------------------- */

/**
 * Suggest a GPU for this rank, by CUDA's numbering. A host's ranks get theirs
 * evenly, and each near its processors as far as that goes, provided that they
 * all see the same GPUs. It loads the driver, but binds the rank to nothing.
 *
 * @retval RONDEL_ERR_UNSUPPORTED  There is no GPU, driver or CUDA build.
 */
RONDEL_API rondel_status rondel_suggest_gpu(rondel_engine *engine,
                                            int *ordinal);

/**
 * The path that the group's device tensors take: "nccl", "ipc" or "staged".
 * NULL until its first collective on them has chosen one.
 */
RONDEL_API const char *rondel_gpu_path(const rondel_group *group);

/**
 * Get device memory that any stream may use at once, for a rondel_allocator
 * that cannot call its framework. It needs no engine, and waits for no kernel
 * unless memory is short. The GPU's primary context must last until it is
 * freed.
 *
 * @param[out] memory  Set to NULL on failure, and for 0 bytes.
 */
RONDEL_API rondel_status rondel_scratch_alloc(int ordinal, size_t bytes,
                                              void **memory);

/**
 * Free such memory after the work that is on a stream, which must not be
 * capturing. It waits for that work only if the GPU has no memory pools. NULL
 * memory is ignored.
 */
RONDEL_API rondel_status rondel_scratch_free(int ordinal, void *memory,
                                             void *stream);

/**
 * A window is device memory that the group's peers can reach directly. NCCL
 * then has faster kernels for an allreduce, a reduce-scatter or an allgather on
 * it. Such a call fails unless all ranks pass the same windows and offsets. In
 * any other call, all ranks must pass a window, or none.
 */
typedef struct rondel_window rondel_window;

/**
 * Make a window on the group's GPU, without waiting for a peer. All members
 * make theirs in one order and with the same sizes. A call that fails counts
 * too.
 *
 * @param[out] window  Set to NULL on failure.
 * @retval RONDEL_ERR_UNSUPPORTED  The group has not taken the nccl path, or not
 *                                 yet, or its NCCL has no windows.
 */
RONDEL_API rondel_status rondel_window_create(rondel_group *group, size_t bytes,
                                              rondel_window **window);

/** The window's address. It stays valid until freed, even without the engine.
 */
RONDEL_API void *rondel_window_memory(const rondel_window *window);

/**
 * Give up a window, which no call may still need to launch on. Like cudaFree(),
 * this waits for the GPU, and must not happen during a capture. If a call has
 * used the window, its memory is returned once all members have freed theirs
 * and another is first used, or with the group. NULL is ignored.
 */
RONDEL_API void rondel_window_free(rondel_window *window);

/* ---- Shared tensors ----------------------------------------------------- */

/**
 * Get host memory that the engine's other ranks on this host can reach. A
 * collective among them then works on it where it lies, with no copy.
 *
 * It involves no peer. Any part of the memory may be a tensor, and ranks may
 * mix such tensors with ordinary ones: the results are the same. Where memory
 * cannot be shared, this gives ordinary memory.
 *
 * A forked child may read, write and free it without affecting its parent. But
 * until the child writes to a page, it sees what the parent does to that page.
 *
 * @param[out] memory  Aligned to 128 bytes, and not initialized. It is set to
 *                     NULL on failure, and only then.
 */
RONDEL_API rondel_status rondel_alloc(rondel_engine *engine, size_t bytes,
                                      void **memory);

/**
 * Free what rondel_alloc() gave, once no request borrows it. Until then it
 * stays valid, even without the engine. NULL is ignored.
 */
RONDEL_API void rondel_free(void *memory);

/* ---- Tensors ------------------------------------------------------------ */

#define RONDEL_MAX_NAME_BYTES 1024
#define RONDEL_MAX_DIMS 64
#define RONDEL_MAX_TENSORS 65536 /* in one list */
/* The requests that an engine can hold, pending or not yet released. A further
 * call fails at once with RONDEL_ERR_STATE, and fails on its peers too. */
#define RONDEL_MAX_REQUESTS 1048576

/*
 * Structs that start with their size may gain fields at the end, for which zero
 * is the default. Every earlier size stays valid, and so is a later one whose
 * unknown fields are zero. In a list, the first tensor's size is the stride.
 */

typedef enum rondel_dtype {
    RONDEL_FLOAT32 = 1,
    RONDEL_FLOAT64 = 2,
    RONDEL_FLOAT16 = 3,
    RONDEL_BFLOAT16 = 4,
    RONDEL_INT8 = 5,
    RONDEL_INT16 = 6,
    RONDEL_INT32 = 7,
    RONDEL_INT64 = 8,
    RONDEL_UINT8 = 9,
    RONDEL_UINT16 = 10,
    RONDEL_UINT32 = 11,
    RONDEL_UINT64 = 12,
    RONDEL_OPAQUE = 13, /* element_bytes each; can be moved, not reduced */
    /* One byte, 0 or 1. Sum and max are "or"; product and min are "and". */
    RONDEL_BOOL = 14,
    /* Pairs of float32 and of float64. They can be summed and averaged. */
    RONDEL_COMPLEX64 = 15,
    RONDEL_COMPLEX128 = 16
} rondel_dtype;

/** Bytes in one element; 0 for RONDEL_OPAQUE and for unknown values. */
RONDEL_API size_t rondel_dtype_bytes(rondel_dtype dtype);

/** "float32" and so on; NULL for unknown values. */
RONDEL_API const char *rondel_dtype_name(rondel_dtype dtype);

typedef enum rondel_op {
    RONDEL_SUM = 1,
    RONDEL_AVERAGE = 2,
    RONDEL_MIN = 3,
    RONDEL_MAX = 4,
    RONDEL_PRODUCT = 5,
    RONDEL_AVERAGE_ACTIVE = 6, /* does not count the ranks that have joined */
    /* Adds orthogonal tensors and averages equal ones: see docs/numerics.md. It
     * is for an allreduce of floats, without 8-bit compression. */
    RONDEL_ADASUM = 7
} rondel_op;

/** "sum" and so on; NULL for unknown values. */
RONDEL_API const char *rondel_op_name(rondel_op op);

/**
 * A dense tensor. The struct and its shape are copied by the call. The data is
 * borrowed until the request completes, and never touched afterwards.
 *
 * The shape is the input's. Its first extent counts *rows*.
 *
 * Input and output do not overlap, unless the call is *in place*: they are the
 * same address, or where one is this rank's rows of the other, it lies at just
 * that place. An output must not overlap another tensor in flight; within a
 * list that is checked. Host memory may have any alignment; device memory must
 * be aligned to its element.
 */
typedef struct rondel_tensor {
    size_t size; /* sizeof(rondel_tensor) */
    const void *input;
    void *output;
    const int64_t *shape; /* ndim extents, each 0 or more */
    int ndim;             /* 0 for a scalar */
    rondel_dtype dtype;
    size_t element_bytes; /* read for RONDEL_OPAQUE only */
    /* For RONDEL_COMPRESS_INT8, or NULL: as many float32 as the input has, zero
     * at first. The call adds what it finds there to the sum, and leaves what
     * it has rounded away. It is borrowed like an output. */
    void *residual;
} rondel_tensor;

/** Describe a tensor. Pass one address twice to work in place. */
static inline rondel_tensor rondel_tensor_of(const void *input, void *output,
                                             rondel_dtype dtype, int ndim,
                                             const int64_t *shape)
{
    rondel_tensor tensor = {sizeof tensor, input, output, shape,
                            ndim,          dtype, 0,      NULL};

    return tensor;
}

typedef enum rondel_memory { RONDEL_HOST = 0, RONDEL_CUDA = 1 } rondel_memory;

/** How float32 tensors travel. Other types always travel as they are. */
typedef enum rondel_compression {
    RONDEL_COMPRESS_NONE = 0,
    RONDEL_COMPRESS_FLOAT16 = 1,
    RONDEL_COMPRESS_BFLOAT16 = 2,
    /* An allreduce sends its sum or average between hosts in 8 bits. Other
     * calls, and all calls in a group on one host, are exact. */
    RONDEL_COMPRESS_INT8 = 3
} rondel_compression;

/** An output whose size has just become known. It may gain fields. */
typedef struct rondel_output {
    size_t size;  /* sizeof(rondel_output) */
    size_t index; /* of the tensor in the call's list */
    size_t bytes; /* may be 0 */
    const int64_t *shape;
    int ndim;
    rondel_dtype dtype;
    const int64_t *splits; /* the rows that come from each rank of the group */
} rondel_output;

/**
 * Provide the memory for an output. It stays the caller's, whatever happens.
 *
 * Called at most once for each tensor, and just once if the call succeeds. It
 * runs before the request completes, on the engine's thread or on any that is
 * waiting for a request. Of Rondel it may call only rondel_alloc() and
 * rondel_scratch_alloc().
 * `output` lasts until it returns. An error fails the call on all ranks, and
 * leaves what was allocated for the list's other tensors undefined.
 *
 * Device memory may come from a stream-ordered allocator: it is written only
 * after the work that is on the call's stream when this returns. So that stream
 * must last until then, and cudaStreamPerThread means that of this thread.
 *
 * @param[out] memory  May be left NULL for 0 bytes. It must not overlap the
 *                     input, unless a gather is in place; that is checked.
 */
typedef rondel_status (*rondel_allocator)(const rondel_output *output,
                                          void **memory, void *arg);

/** The bits of rondel_options.flags. Calls on host memory ignore them. */
enum {
    /**
     * All ranks make their ordered calls in one order, as NCCL requires. Such a
     * call matches by that order, like an unnamed one, and its name is only
     * compared. It may be launched on the call's stream before it returns, and
     * be compared afterwards. A mismatch then spoils the outputs and ends the
     * group. On the nccl path, a CUDA graph can capture it.
     *
     * To keep one order with other communicators, call rondel_wait_queued()
     * before launching on those.
     */
    RONDEL_ORDERED = 1,
    /** The allocator returns memory that was already free for use when the call
     * was made, so the call does not wait for later work on its stream. */
    RONDEL_OUTPUTS_READY = 2,
    /** If the call fails after rondel_wait_stream() has succeeded, end the
     * process with status 1, rather than let the stream go on with undefined
     * values. This is for a binding whose user does not look at the request
     * again. */
    RONDEL_EXIT_ON_LATE_ERROR = 4
};

#define RONDEL_NORM_DIGITS 9
#define RONDEL_NORM_COLUMNS 128

/**
 * A sum of squares in device memory. It is kept in integers, so that it does
 * not depend on the order of the additions. Zero it to start a sum.
 *
 * Add up each row. The sum of squares is then the sum over all rows d of
 * row d's total times 2^(32 d - 150). It is 2^128 or more, and so infinite as a
 * float, if any value was infinite or NaN, or if the squares overflowed.
 */
typedef struct rondel_norm {
    int64_t digits[RONDEL_NORM_DIGITS][RONDEL_NORM_COLUMNS];
} rondel_norm;

/**
 * Start from RONDEL_OPTIONS_INIT, or from {.size = sizeof options}. A NULL
 * pointer asks for the same defaults.
 */
typedef struct rondel_options {
    size_t size;      /* sizeof(rondel_options) */
    double prescale;  /* reductions: multiplies each rank's input */
    double postscale; /* reductions: multiplies the result */
    rondel_compression compression; /* reductions */
    rondel_memory memory;           /* where all tensors of the call are */
    /* RONDEL_CUDA: a CUstream or cudaStream_t. The call is ordered after the
     * work already queued there. NULL is the legacy default stream. */
    void *stream;
    /* Allgather, gather and all-to-all: lets the rows differ by rank, and takes
     * the place of the tensors' outputs. All ranks pass one, or none does. */
    rondel_allocator allocator;
    void *allocator_arg;
    /* For a binding that has found a fault of its own: the call counts, and
     * fails on all ranks with RONDEL_ERR_INVALID and this text. */
    const char *refusal;
    /* If this is 0, a scale of 0 has been left unset, and counts as 1. */
    uint64_t scales_are_set;
    uint64_t flags;
    /* Allreduce of float32, float16 or bfloat16 in RONDEL_CUDA, if not ordered:
     * the call adds the squares of its results here, as it writes them. Several
     * calls may share one. It is borrowed like an output. */
    rondel_norm *norm;
} rondel_options;

#define RONDEL_OPTIONS_INIT                                                    \
    {                                                                          \
        sizeof(rondel_options), 1.0, 1.0, RONDEL_COMPRESS_NONE, RONDEL_HOST,   \
            NULL, NULL, NULL, NULL, 1, 0, NULL                                 \
    }

/* ---- Collectives -------------------------------------------------------- */

/*
 * What all collectives share:
 *
 * Ranks match calls by name, in any order. The name is copied, and may be used
 * again, with any arguments, once its request has completed. Calls whose name
 * is NULL or empty match in the order in which each rank makes them. Names that
 * begin with "rondel." are the engine's own.
 *
 * `tensors` is a list of `tensor_count` tensors that complete together.
 *
 * If ranks pass different arguments, or any rank passes a bad one, the call
 * fails on every rank with a message that says who passed what. No buffer
 * changes, and the engine stays usable.
 *
 * The _async form never waits for a peer. It returns RONDEL_OK and a request,
 * which reports the outcome, bad arguments included. It fails at once, and sets
 * *request to NULL, only in these cases:
 *  - a NULL group or the name "rondel.join" (RONDEL_ERR_INVALID), a name still
 *    in flight on this rank (RONDEL_ERR_BUSY), or a group that has ended. The
 *    call does not count.
 *  - a NULL `request` (RONDEL_ERR_INVALID). The call counts: it fails on the
 *    peers too, and its name is in flight until they have made it. The same
 *    goes for a blocking call in a callback, and for a call beyond
 *    RONDEL_MAX_REQUESTS (both RONDEL_ERR_STATE).
 *  - no memory even to tell the peers (RONDEL_ERR_NOMEM). The group ends.
 */

/** Reduce each tensor across the group. All ranks get the same bits. */
RONDEL_API rondel_status rondel_allreduce(rondel_group *group, const char *name,
                                          const rondel_tensor *tensors,
                                          size_t tensor_count, rondel_op op,
                                          const rondel_options *options);
RONDEL_API rondel_status rondel_allreduce_async(
    rondel_group *group, const char *name, const rondel_tensor *tensors,
    size_t tensor_count, rondel_op op, const rondel_options *options,
    rondel_request **request);

/** As rondel_allreduce(), to the bit, but only the root's output is used. */
RONDEL_API rondel_status rondel_reduce(rondel_group *group, const char *name,
                                       const rondel_tensor *tensors,
                                       size_t tensor_count, rondel_op op,
                                       int root, const rondel_options *options);
RONDEL_API rondel_status rondel_reduce_async(
    rondel_group *group, const char *name, const rondel_tensor *tensors,
    size_t tensor_count, rondel_op op, int root, const rondel_options *options,
    rondel_request **request);

/**
 * The rows that a rank gets when they are shared out: runs in rank order, of
 * which the first `rows % size` are one longer. -1 for a bad argument.
 */
RONDEL_API int64_t rondel_share(const rondel_group *group, int rank,
                                int64_t rows);

/** As rondel_allreduce(), to the bit, but each output is a rank's share. */
RONDEL_API rondel_status rondel_reduce_scatter(
    rondel_group *group, const char *name, const rondel_tensor *tensors,
    size_t tensor_count, rondel_op op, const rondel_options *options);
RONDEL_API rondel_status rondel_reduce_scatter_async(
    rondel_group *group, const char *name, const rondel_tensor *tensors,
    size_t tensor_count, rondel_op op, const rondel_options *options,
    rondel_request **request);

/** Copy the root's input to every rank's output. Other inputs are not read. */
RONDEL_API rondel_status rondel_broadcast(rondel_group *group, const char *name,
                                          const rondel_tensor *tensors,
                                          size_t tensor_count, int root,
                                          const rondel_options *options);
RONDEL_API rondel_status rondel_broadcast_async(rondel_group *group,
                                                const char *name,
                                                const rondel_tensor *tensors,
                                                size_t tensor_count, int root,
                                                const rondel_options *options,
                                                rondel_request **request);

/**
 * Put all ranks' rows, in rank order, in every rank's output. A scalar is one
 * row. The rows may differ by rank only if there is an allocator.
 */
RONDEL_API rondel_status rondel_allgather(rondel_group *group, const char *name,
                                          const rondel_tensor *tensors,
                                          size_t tensor_count,
                                          const rondel_options *options);
RONDEL_API rondel_status rondel_allgather_async(rondel_group *group,
                                                const char *name,
                                                const rondel_tensor *tensors,
                                                size_t tensor_count,
                                                const rondel_options *options,
                                                rondel_request **request);

/** As rondel_allgather(), but only the root's output or allocator is used. */
RONDEL_API rondel_status rondel_gather(rondel_group *group, const char *name,
                                       const rondel_tensor *tensors,
                                       size_t tensor_count, int root,
                                       const rondel_options *options);
RONDEL_API rondel_status rondel_gather_async(rondel_group *group,
                                             const char *name,
                                             const rondel_tensor *tensors,
                                             size_t tensor_count, int root,
                                             const rondel_options *options,
                                             rondel_request **request);

/**
 * Give each rank its share of the root's rows. All ranks pass the shape of the
 * root's input. Other inputs are not read.
 */
RONDEL_API rondel_status rondel_scatter(rondel_group *group, const char *name,
                                        const rondel_tensor *tensors,
                                        size_t tensor_count, int root,
                                        const rondel_options *options);
RONDEL_API rondel_status rondel_scatter_async(rondel_group *group,
                                              const char *name,
                                              const rondel_tensor *tensors,
                                              size_t tensor_count, int root,
                                              const rondel_options *options,
                                              rondel_request **request);

/**
 * Send a run of rows to each rank, and put those received in rank order. It
 * cannot work in place.
 *
 * @param splits  For each tensor in turn, the rows for each rank. It is copied,
 *                and needs an allocator, which is told the splits received.
 *                With NULL, the rows must divide evenly.
 */
RONDEL_API rondel_status rondel_alltoall(rondel_group *group, const char *name,
                                         const rondel_tensor *tensors,
                                         size_t tensor_count,
                                         const int64_t *splits,
                                         const rondel_options *options);
RONDEL_API rondel_status rondel_alltoall_async(
    rondel_group *group, const char *name, const rondel_tensor *tensors,
    size_t tensor_count, const int64_t *splits, const rondel_options *options,
    rondel_request **request);

/** Complete once every rank has called it. It does not wait for requests. */
RONDEL_API rondel_status rondel_barrier(rondel_group *group, const char *name);
RONDEL_API rondel_status rondel_barrier_async(rondel_group *group,
                                              const char *name,
                                              rondel_request **request);

/**
 * Say that this rank has no more calls to make. Completes once all have joined.
 *
 * Until then the others' calls go on without this rank. It adds the identity to
 * reductions and no rows to gathers, passes barriers, and discards results.
 * These fail with RONDEL_ERR_STATE on the ranks that make them: a call whose
 * root has joined, a scatter, an all-to-all, a gather or allgather without an
 * allocator, and a product with a prescale.
 *
 * This rank's earlier calls count as usual, and its later ones wait for the
 * join to complete. Sends and receives take no notice of it.
 *
 * @param[out] last_rank  On completion, the rank that joined last; the same on
 *                        all. It is borrowed until then, and may be NULL.
 * @retval RONDEL_ERR_BUSY  This rank's last join has not completed.
 */
RONDEL_API rondel_status rondel_join(rondel_group *group, int *last_rank);
RONDEL_API rondel_status rondel_join_async(rondel_group *group, int *last_rank,
                                           rondel_request **request);

/* ---- Plans -------------------------------------------------------------- */

/**
 * A plan is a set of calls that is described and checked once, and then started
 * many times, like MPI's persistent collectives.
 *
 * Each start counts as one call, under the plan's name and with one request. So
 * it fails on every rank if any rank's plan differs. A plan of one call matches
 * that call made without a plan.
 *
 * The calls run together, so no output may overlap another tensor of the plan.
 * One thread at a time may use a plan.
 */
typedef struct rondel_plan rondel_plan;

typedef enum rondel_plan_kind {
    RONDEL_PLAN_ALLREDUCE = 1,
    RONDEL_PLAN_REDUCE = 2,
    RONDEL_PLAN_REDUCE_SCATTER = 3,
    RONDEL_PLAN_BROADCAST = 4,
    RONDEL_PLAN_ALLGATHER = 5,
    RONDEL_PLAN_GATHER = 6,
    RONDEL_PLAN_SCATTER = 7,
    RONDEL_PLAN_ALLTOALL = 8
} rondel_plan_kind;

/** The arguments of the function of that name. Others are not read. */
typedef struct rondel_plan_call {
    size_t size; /* sizeof(rondel_plan_call) */
    rondel_plan_kind kind;
    const rondel_tensor *tensors;
    size_t tensor_count;
    rondel_op op;
    int root;
    /* All calls of a plan have one kind of memory and one stream. None has an
     * allocator, or is ordered. */
    const rondel_options *options;
} rondel_plan_call;

/**
 * Make a plan, without waiting for a peer. Everything is copied but the data,
 * which is borrowed only from a start until its request completes.
 *
 * If a call has a bad argument, the plan is still made, and each start fails on
 * all ranks. A plan has at most RONDEL_MAX_TENSORS calls, and as many tensors.
 *
 * @param[out] plan  Set to NULL on failure.
 * @retval RONDEL_ERR_INVALID  `group` or `plan` is NULL.
 */
RONDEL_API rondel_status rondel_plan_create(rondel_group *group,
                                            const char *name,
                                            const rondel_plan_call *calls,
                                            size_t call_count,
                                            rondel_plan **plan);

/**
 * Give a tensor other addresses for later starts, which check them.
 *
 * @param index  Counts the tensors of all calls, in order.
 * @retval RONDEL_ERR_INVALID  There is no such tensor.
 */
RONDEL_API rondel_status rondel_plan_bind(rondel_plan *plan, size_t index,
                                          const void *input, void *output);

/** Order later starts of a plan in device memory after another stream. */
RONDEL_API void rondel_plan_bind_stream(rondel_plan *plan, void *stream);

/** Run a plan, or only start it. They fail as other collectives do. */
RONDEL_API rondel_status rondel_plan_run(rondel_plan *plan);
RONDEL_API rondel_status rondel_plan_start(rondel_plan *plan,
                                           rondel_request **request);

/** Its requests go on, and its group may have gone. NULL is ignored. */
RONDEL_API void rondel_plan_free(rondel_plan *plan);

/* ---- Calls that a rank may skip ----------------------------------------- */

/*
 * A rank often cannot know which calls its peers will make, as in a backward
 * pass that reaches other parameters on each. So it starts the named calls that
 * it has data for, and at the end all ranks *reconcile* their lists of optional
 * calls. Each then makes those that it has skipped and others wait for, and a
 * call that no rank has made does not run.
 */

/** One call of a list. This struct never gains fields. */
typedef struct rondel_optional_call {
    const char *name;
    /* Any number that stands for what the call means, such as a layout. */
    uint64_t variant;
    /* Whether this rank has made the call, by itself or by starting a plan. */
    int is_made;
    /* Output: whether any rank has made it. */
    int is_needed;
    /* Output: whether all ranks list it, with the same variant. */
    int is_common;
} rondel_optional_call;

typedef struct rondel_reconciliation rondel_reconciliation;

/**
 * Start to reconcile this rank's list with the others', without waiting.
 *
 * Afterwards, a call that is needed and common must be made by each rank that
 * has skipped it. One that is needed but not common is refused for those ranks,
 * so its requests complete, and their outcome means nothing. Ranks that have
 * joined do not count.
 *
 * It takes one small exchange if all ranks have made the same calls of the same
 * list. That travels together with calls that were made just before.
 *
 * @param name   Matches it as a collective's name does. It must not be empty.
 * @param calls  Have distinct names, in any order. They and their names are
 *               borrowed until a wait has finished, or it is freed.
 * @param[out] reconciliation  Set to NULL in the cases in which an _async call
 *                             fails at once. Other errors come from the wait.
 */
RONDEL_API rondel_status rondel_reconcile_start(
    rondel_group *group, const char *name, rondel_optional_call *calls,
    size_t call_count, rondel_reconciliation **reconciliation);

/**
 * Carry a reconciliation out, and fill in its calls' outputs. Every rank must
 * do so. Only one thread may wait at a time, and the group must still exist.
 *
 * @retval RONDEL_PENDING  One of its exchanges has taken this long. Wait again.
 */
RONDEL_API rondel_status rondel_reconcile_wait(
    rondel_reconciliation *reconciliation, uint64_t timeout_ns);

/** Free it. If it is unfinished, peers may go on waiting. NULL is ignored. */
RONDEL_API void rondel_reconcile_free(rondel_reconciliation *reconciliation);

/* ---- Send and receive --------------------------------------------------- */

#define RONDEL_ANY_RANK (-1)

/*
 * A send matches the first pending receive that has its group, tag and sender,
 * and one rank's sends are matched in the order in which it makes them. A send
 * completes only after it is matched. A rank may send to itself.
 *
 * If the two differ in dtype or shape, or either has a bad argument, both fail
 * and no buffer changes. A peer that is no member fails at once, here alone.
 */

/** Send the tensor's input. Its output is not used. */
RONDEL_API rondel_status rondel_send(rondel_group *group,
                                     const rondel_tensor *tensor, int peer,
                                     int64_t tag,
                                     const rondel_options *options);
RONDEL_API rondel_status rondel_send_async(rondel_group *group,
                                           const rondel_tensor *tensor,
                                           int peer, int64_t tag,
                                           const rondel_options *options,
                                           rondel_request **request);

/**
 * Fill the tensor's output. Its input is not used.
 *
 * @param peer         May be RONDEL_ANY_RANK.
 * @param[out] sender  Set once it is matched. It is borrowed until the request
 *                     completes, and may be NULL.
 */
RONDEL_API rondel_status rondel_receive(rondel_group *group,
                                        const rondel_tensor *tensor, int peer,
                                        int64_t tag, int *sender,
                                        const rondel_options *options);
RONDEL_API rondel_status rondel_receive_async(
    rondel_group *group, const rondel_tensor *tensor, int peer, int64_t tag,
    int *sender, const rondel_options *options, rondel_request **request);

/* ---- Requests ----------------------------------------------------------- */

/**
 * Wait for a request and give its status. The caller does the engine's work
 * meanwhile. A request can be waited for many times and by several threads.
 *
 * @retval RONDEL_ERR_STATE  Called from a callback, on a pending request.
 */
RONDEL_API rondel_status rondel_wait(rondel_request *request);

/** As rondel_wait(), but gives RONDEL_PENDING once the time has passed. */
RONDEL_API rondel_status rondel_wait_for(rondel_request *request,
                                         uint64_t timeout_ns);

/** The request's status, or RONDEL_PENDING. Never waits for a peer. */
RONDEL_API rondel_status rondel_test(rondel_request *request);

/**
 * Wait until the request's last kernel is queued, or the request has completed.
 *
 * That may take until every rank has made the call. It waits for the GPU only
 * where the data goes through host memory. The request may then still be
 * pending, but its name is free for the next call.
 *
 * @retval RONDEL_PENDING  The time has passed.
 */
RONDEL_API rondel_status rondel_wait_queued(rondel_request *request,
                                            uint64_t timeout_ns);

/**
 * rondel_wait_queued(), and then order a CUDA stream after the request: work
 * queued there afterwards sees the result.
 *
 * A call that a graph has captured is on its own stream, and this does nothing.
 */
RONDEL_API rondel_status rondel_wait_stream(rondel_request *request,
                                            void *stream);

/**
 * Why the request failed; "" while it is pending or if it succeeded. Valid
 * until the request is released.
 */
RONDEL_API const char *rondel_request_error(const rondel_request *request);

/** @param request  Valid until the callback returns, even if released. */
typedef void (*rondel_callback)(rondel_request *request, rondel_status status,
                                void *arg);

/**
 * Have a function called when the request has completed, or soon if it has.
 *
 * It runs exactly once, on the engine's thread and under no lock. It may
 * submit, test and release, but not wait, and should be brief.
 *
 * Stop the engine before the process exits. Otherwise callbacks run from an
 * exit handler, after any registered since rondel_init(), or if the exit status
 * is not 0, never.
 *
 * @retval RONDEL_ERR_STATE  The request has a callback already, or its engine
 *                           has stopped. The function will not be called.
 */
RONDEL_API rondel_status rondel_on_done(rondel_request *request,
                                        rondel_callback callback, void *arg);

/**
 * As rondel_on_done(), for the moment when rondel_wait_queued() would return,
 * and with its status. The callback may call rondel_wait_stream(), which then
 * does not block.
 *
 * A request can have one callback of each kind. If both are due, this one runs
 * first.
 */
RONDEL_API rondel_status rondel_on_queued(rondel_request *request,
                                          rondel_callback callback, void *arg);

/**
 * Have the request's failure, past or to come, logged as a warning. This is for
 * a binding whose user has dropped a handle without seeing its outcome.
 */
RONDEL_API void rondel_log_failure(rondel_request *request);

/**
 * Give up the handle; each request needs this once. A pending request goes on,
 * and its data stays borrowed until it completes. NULL is ignored.
 *
 * A failure that no wait, test or callback has delivered is logged.
 */
RONDEL_API void rondel_release(rondel_request *request);

/* ---- Counters and flight records ---------------------------------------- */

/** This rank's totals over all its groups, since the engine started. */
typedef struct rondel_counters {
    size_t size;    /* sizeof(rondel_counters) */
    uint64_t calls; /* that have completed, well or badly */
    uint64_t failed_calls;
    uint64_t batches; /* a send or a receive is one */
    uint64_t bytes;   /* of the tensors in those batches */
    /* The time in waits that have returned, summed over threads. A call that is
     * over in its first microsecond is not timed. */
    uint64_t blocked_ns;
    uint64_t zero_copy_bytes; /* of `bytes`: see rondel_alloc() */
} rondel_counters;

/**
 * The calls for which one rank came last, and 0.25 ms or more after the first.
 * A rank that holds a call up by joining late counts too.
 */
typedef struct rondel_lateness {
    size_t size; /* sizeof(rondel_lateness) */
    uint64_t calls;
    uint64_t total_ns, worst_ns; /* of the time from the first rank to it */
} rondel_lateness;

/** Set `size` first. Neither call waits for a peer. */
RONDEL_API rondel_status rondel_counters_read(rondel_engine *engine,
                                              rondel_counters *counters);

/**
 * How a rank of the world has fared in the groups that it shares with this one.
 * All members of a group count the same. Joins themselves, sends and receives
 * are left out.
 */
RONDEL_API rondel_status rondel_lateness_read(rondel_engine *engine, int rank,
                                              rondel_lateness *lateness);

/** Write this rank's counters, pending calls and last calls to a JSON file. */
RONDEL_API rondel_status rondel_dump(rondel_engine *engine, const char *path);

/**
 * Find the members that have not made the group's oldest unmatched collective
 * with no name. Their engines answer, whatever their programs are doing, and
 * one that is silent counts as missing. It takes from 0.2 s up to 10 s.
 *
 * @param[out] ranks  Room for rondel_size() members.
 * @param[out] count  It is 0 if there is no such call, or it matches meanwhile.
 * @retval RONDEL_ERR_TIMEOUT  Too many other ranks were asking.
 */
RONDEL_API rondel_status rondel_find_missing(rondel_group *group, int *ranks,
                                             int *count);

/* ---- Timeline ----------------------------------------------------------- */

/**
 * Start recording a Chrome trace, as RONDEL_TIMELINE does at start-up. Every
 * rank must call it; it fails on all if any cannot write.
 */
RONDEL_API rondel_status rondel_timeline_start(rondel_engine *engine,
                                               const char *path);

/** Stop, and leave one file for the job on rank 0. Every rank must call it. */
RONDEL_API rondel_status rondel_timeline_stop(rondel_engine *engine);

/** The timeline's clock. */
RONDEL_API uint64_t rondel_clock_ns(void);

/** Record a span from begin_ns until now. Does nothing unless recording. */
RONDEL_API void rondel_timeline_span(rondel_engine *engine, const char *name,
                                     uint64_t begin_ns);

/** Mark the start of a training step. Does nothing unless recording. */
RONDEL_API void rondel_timeline_step(rondel_engine *engine, uint64_t step);

#ifdef __cplusplus
}
#endif

#endif
