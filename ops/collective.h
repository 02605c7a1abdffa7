/* Lists the kinds of call, and the traits that tell them apart. */
#ifndef RONDEL_OPS_COLLECTIVE_H
#define RONDEL_OPS_COLLECTIVE_H

#include "core/rondel.h"

#include <stdbool.h>

/* These numbers are sent between ranks. */
typedef enum rondel_collective {
    RONDEL_ALLREDUCE = 1,
    RONDEL_BROADCAST,
    RONDEL_BARRIER,
    RONDEL_REDUCE,
    RONDEL_REDUCE_SCATTER,
    RONDEL_ALLGATHER,
    RONDEL_GATHER,
    RONDEL_SCATTER,
    RONDEL_ALLTOALL,
    RONDEL_RAGGED_ALLGATHER,
    RONDEL_RAGGED_GATHER,
    RONDEL_RAGGED_ALLTOALL,
    RONDEL_JOIN,
    RONDEL_TRANSFER, /* a send, or the receive that matches it */
    RONDEL_COLLECTIVES
} rondel_collective;

typedef struct rondel_traits {
    const char *name;
    bool reduces;
    bool from_root, to_root; /* Only the root's input, or output, is used. */
    bool divides;            /* The input's rows go to different ranks. */
    bool stacks;             /* The output's rows come from different ranks. */
    /* In a *ragged* call the number of rows differs by rank, and is not in the
     * signature. These link the two forms, and are 0 if there is no other. */
    rondel_collective ragged_form, even_form;
} rondel_traits;

extern const rondel_traits rondel__all_traits[RONDEL_COLLECTIVES];

/* Accepts any number, because one that came from a peer may be invalid. */
static inline const rondel_traits *rondel__traits(unsigned collective)
{
    return &rondel__all_traits[collective < RONDEL_COLLECTIVES ? collective
                                                               : 0];
}

static inline bool rondel__is_ragged(const rondel_traits *traits)
{
    return traits->even_form != 0;
}

static inline bool rondel__has_flows(const rondel_traits *traits)
{
    return traits->divides || traits->stacks;
}

/* An allreduce, a reduce-scatter or an allgather: NCCL's symmetric kernels. */
static inline bool rondel__is_symmetric(const rondel_traits *traits)
{
    return !traits->from_root && !traits->to_root &&
           !rondel__is_ragged(traits) &&
           (traits->reduces || (traits->stacks && !traits->divides));
}

static inline bool rondel__is_rooted(const rondel_traits *traits)
{
    return traits->from_root || traits->to_root;
}

/* Returns the first row of a rank's share. Low ranks get the remainder. */
static inline uint64_t rondel__share_start(uint64_t rows, int rank, int size)
{
    uint64_t longer = rows % (uint64_t)size;

    return rows / (uint64_t)size * (uint64_t)rank +
           ((uint64_t)rank < longer ? (uint64_t)rank : longer);
}

static inline uint64_t rondel__share_rows(uint64_t rows, int rank, int size)
{
    return rows / (uint64_t)size + ((uint64_t)rank < rows % (uint64_t)size);
}

#endif
