/* The state that the stand-in's NCCL calls and its NCCL kernel share. */
#ifndef RONDEL_TEST_STANDIN_NCCL_H
#define RONDEL_TEST_STANDIN_NCCL_H

#include "test/cuda/standin/standin.h"

#include <stdatomic.h>

enum { NCCL_MAX_RANKS = 8, MAILBOX_BYTES = 1 << 16 };

/* What both ends of a message must agree on. */
typedef struct envelope {
    char call[16];
    uint64_t number; /* among the communicator's collectives, or 0 */
    uint64_t bytes;
    int type, root;
} envelope;

/* A mailbox carries data from one rank to another. */
typedef struct mailbox {
    atomic_bool full;
    envelope about;
    char data[MAILBOX_BYTES];
} mailbox;

/* All ranks of a communicator map this. */
typedef struct clique {
    struct peer_info {
        atomic_bool present;
        int ordinal;
        char host[64];
    } peers[NCCL_MAX_RANKS];
    mailbox mailboxes[NCCL_MAX_RANKS][NCCL_MAX_RANKS];
} clique;

typedef struct message {
    envelope about;
    int peer;
    bool outgoing;
    char *data;
    size_t done;
} message;

/* The messages of one launch. */
typedef struct operation {
    struct ncclComm *comm;
    CUstream stream;
    message messages[2 * NCCL_MAX_RANKS];
    int count;
    /* Unless NULL, the incoming messages are summed to there. */
    char *sum;
} operation;

struct ncclComm {
    clique *shared;
    CUcontext context;
    pthread_t thread;
    int rank, size;
    uint64_t random;
    uint64_t collectives;
    bool connected;
    unsigned fault;
    int polls;          /* until `deferred` is launched */
    operation deferred; /* while `polls` is not 0 */
    atomic_bool aborted;
    atomic_int launched; /* and not yet done */
};

/* Like NCCL's kernels, this blocks its stream until the peers take part. */
CUresult standin_nccl_run(CUcontext context, const void *arguments);

#endif
