/* The stand-in's NCCL: its interface, with the values of nccl.h, and the state
 * that its files share. */
#ifndef RONDEL_TEST_STANDIN_NCCL_H
#define RONDEL_TEST_STANDIN_NCCL_H

#include "test/cuda/standin/standin.h"

enum nccl_result {
    NCCL_SUCCESS,
    NCCL_CUDA_ERROR,
    NCCL_SYSTEM_ERROR,
    NCCL_INTERNAL_ERROR,
    NCCL_INVALID_ARGUMENT,
    NCCL_INVALID_USAGE,
    NCCL_REMOTE_ERROR,
    NCCL_IN_PROGRESS
};

enum nccl_op {
    NCCL_SUM,
    NCCL_PROD,
    NCCL_MAX,
    NCCL_MIN,
    NCCL_AVG,
    NCCL_PREMUL_SUM
};

enum nccl_type {
    NCCL_INT8,
    NCCL_UINT8,
    NCCL_INT32,
    NCCL_UINT32,
    NCCL_INT64,
    NCCL_UINT64,
    NCCL_FLOAT16,
    NCCL_FLOAT32,
    NCCL_FLOAT64,
    NCCL_BFLOAT16,
    NCCL_FLOAT8_E4M3,
    NCCL_FLOAT8_E5M2,
    NCCL_TYPES
};

typedef struct ncclComm *nccl_comm;
typedef struct nccl_window nccl_window;

typedef struct nccl_id {
    char internal[128];
} nccl_id;

/* This is how ncclConfig_t begins. */
typedef struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
} nccl_config;

#pragma GCC visibility push(default)
const char *ncclGetErrorString(unsigned result);
const char *ncclGetLastError(nccl_comm comm);
unsigned ncclGetVersion(int *version);
unsigned ncclGetUniqueId(nccl_id *id);
unsigned ncclCommInitRank(nccl_comm *comm, int size, nccl_id id, int rank);
unsigned ncclCommInitRankConfig(nccl_comm *comm, int size, nccl_id id, int rank,
                                nccl_config *config);
unsigned ncclCommGetAsyncError(nccl_comm comm, unsigned *state);
unsigned ncclCommAbort(nccl_comm comm);
unsigned ncclCommUserRank(nccl_comm comm, int *rank);
unsigned ncclCommCount(nccl_comm comm, int *size);
unsigned ncclCommDestroy(nccl_comm comm);
unsigned ncclMemAlloc(void **address, size_t bytes);
unsigned ncclMemFree(void *address);
unsigned ncclCommRegister(nccl_comm comm, void *address, size_t bytes,
                          void **handle);
unsigned ncclCommDeregister(nccl_comm comm, void *handle);
unsigned ncclCommWindowRegister(nccl_comm comm, void *address, size_t bytes,
                                nccl_window **window, int flags);
unsigned ncclCommWindowDeregister(nccl_comm comm, nccl_window *window);
unsigned ncclRedOpCreatePreMulSum(unsigned *op, void *scalar, unsigned type,
                                  unsigned residence, nccl_comm comm);
unsigned ncclRedOpDestroy(unsigned op, nccl_comm comm);
unsigned ncclGroupStart(void);
unsigned ncclGroupEnd(void);
unsigned ncclAllReduce(const void *input, void *output, size_t count,
                       unsigned type, unsigned op, nccl_comm comm,
                       CUstream stream);
unsigned ncclReduce(const void *input, void *output, size_t count,
                    unsigned type, unsigned op, int root, nccl_comm comm,
                    CUstream stream);
unsigned ncclReduceScatter(const void *input, void *output, size_t count,
                           unsigned type, unsigned op, nccl_comm comm,
                           CUstream stream);
unsigned ncclAllGather(const void *input, void *output, size_t count,
                       unsigned type, nccl_comm comm, CUstream stream);
unsigned ncclBcast(void *data, size_t count, unsigned type, int root,
                   nccl_comm comm, CUstream stream);
unsigned ncclBroadcast(const void *input, void *output, size_t count,
                       unsigned type, int root, nccl_comm comm,
                       CUstream stream);
unsigned ncclSend(const void *input, size_t count, unsigned type, int peer,
                  nccl_comm comm, CUstream stream);
unsigned ncclRecv(void *output, size_t count, unsigned type, int peer,
                  nccl_comm comm, CUstream stream);
#pragma GCC visibility pop

enum { NCCL_MAX_RANKS = 16, NCCL_USER_OPS = 256, MAILBOX_BYTES = 1 << 17 };

typedef enum nccl_kind {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    BROADCAST,
    SEND,
    RECEIVE
} nccl_kind;

/* What the ranks of a call must agree on. It has no padding. */
typedef struct envelope {
    uint64_t bytes; /* of one rank's part */
    unsigned kind, type, op;
    int root;
    uint64_t grouped; /* how many collectives the launch has */
} envelope;

/* Where a collective's memory lies in symmetric windows. They are numbered from
 * 1, in the order of their registration. */
typedef struct placement {
    unsigned input_window, output_window;
    uint64_t input_offset, output_offset;
} placement;

/* A mailbox carries data from one rank to another. */
typedef struct mailbox {
    atomic_bool full;
    envelope about;
    char data[MAILBOX_BYTES];
} mailbox;

/* What a rank shows the others. */
typedef struct peer_info {
    atomic_uint changes; /* The rank sleeps on this, and anyone adds to it. */
    atomic_bool present;
    int ordinal, size;
    char nccl_host[64], host[64];
    atomic_uint kinds, sends_to,
        receives_from;   /* bits: what it has connected */
    atomic_uint windows; /* that it has come to register */
    atomic_bool
        busy_elsewhere; /* Its GPU runs another communicator's kernel. */
    /* No rank is two collectives ahead of another, so two entries suffice. */
    atomic_uint collectives;
    envelope about[2];
    placement placed[2];
} peer_info;

/* All ranks of a communicator map this. */
typedef struct clique {
    peer_info peers[NCCL_MAX_RANKS];
    mailbox for_collectives[NCCL_MAX_RANKS][NCCL_MAX_RANKS];
    mailbox for_sends[NCCL_MAX_RANKS][NCCL_MAX_RANKS];
} clique;

/* A registered range. It lasts as long as its communicator. */
struct nccl_window {
    nccl_window *next;
    CUdeviceptr start;
    size_t bytes;
    unsigned number; /* 0 unless it is a symmetric window */
    atomic_bool deregistered;
};

typedef enum on_mismatch {
    MISMATCH_ABORTS,
    MISMATCH_HANGS,
    MISMATCH_FINISHES
} on_mismatch;

/* A communicator is never freed, so that a call after its end is noticed. */
struct ncclComm {
    nccl_comm next;
    clique *shared; /* NULL after its end */
    CUcontext context;
    int rank, size;
    bool blocking, connected, counted, serial;
    on_mismatch mismatch;
    unsigned fault;
    const void *caller; /* identifies a thread that is in a call or a group */
    position end;       /* after its latest kernel */
    atomic_int graphs;  /* that have captured one of its kernels */
    atomic_bool aborted;
    nccl_window *windows;
    struct user_op {
        bool exists;
        unsigned type;
        uint64_t scalar;
    } ops[NCCL_USER_OPS];
};

typedef struct nccl_call {
    envelope about;
    placement placed;
    const nccl_window *windows[2];
    int peer;        /* of a send or receive */
    uint64_t scalar; /* of NCCL_PREMUL_SUM, as the type's bits */
    CUdeviceptr input, output;
    size_t input_bytes, output_bytes; /* 0 for what this rank does not use */
    nccl_comm comm;
    CUstream stream;
} nccl_call;

/* The calls of one kernel. */
typedef struct nccl_launch {
    nccl_comm comm;
    size_t count;
    nccl_call calls[];
} nccl_launch;

/* Takes the lock, or returns false if the call must return *result at once. */
bool standin_nccl_enter(const char *call, unsigned *result);
unsigned standin_nccl_leave(unsigned result);

/* The body of a call: `work` runs under the lock, if it runs at all. */
#define NCCL_CALL(work)                                                        \
    __extension__({                                                            \
        unsigned early_;                                                       \
        standin_nccl_enter(__func__, &early_) ? standin_nccl_leave(work)       \
                                              : early_;                        \
    })

/* Checks that this thread may use a communicator. */
unsigned standin_nccl_check(nccl_comm comm);

/* Marks a communicator as used by this thread, or as free for any. */
void standin_nccl_occupy(nccl_comm comm, bool occupy);

/* Wakes all ranks, after a change to what they share. */
void standin_nccl_notify(nccl_comm comm);

/* Releases the lock until `is_ready` says so, or the communicator is aborted.
 */
unsigned standin_nccl_block(nccl_comm comm,
                            bool (*is_ready)(nccl_comm, const void *),
                            const void *arg);

/* Returns the symmetric window that holds an address, or NULL. */
const nccl_window *standin_nccl_window_of(nccl_comm comm, CUdeviceptr address);

/* The rest runs without the lock. */

/* Tells the peers in a GPU's other communicators whether this one's kernel is
 * running. */
void standin_nccl_set_busy(nccl_comm comm, bool busy);

/* Runs an nccl_launch. Like NCCL's kernels, it blocks its stream until the
 * peers take part. */
CUresult standin_nccl_run(CUcontext context, const void *arguments);

size_t standin_nccl_size_of(unsigned type);

/* The three steps of a reduction: on each rank's input, between two ranks'
 * terms, and on the result. Each rounds to the call's type. */
void standin_nccl_prepare(const nccl_call *call, void *input, size_t bytes);
void standin_nccl_combine(const nccl_call *call, void *result,
                          const void *term);
void standin_nccl_finish(const nccl_call *call, void *result);

#endif
