/*
 * Many ranks of the production protocol in one process. A seed decides which
 * rank acts next, in what order it makes its calls, and where the bytes
 * between ranks are delayed and cut.
 */
#ifndef RONDEL_TEST_SIMULATION_H
#define RONDEL_TEST_SIMULATION_H

#include "core/util/status.h"

#include <stdbool.h>

typedef struct scenario {
    uint64_t seed;
    int ranks;
    /* No delays and no timeline, and the ranks fill the nodes in turn. */
    bool deterministic;
    int nodes;        /* ranks are dealt to them at random */
    bool shm_channel; /* replicas over shared memory, in place of the tree */
    uint32_t slots;
    int steps;
    int named, unnamed; /* calls in each step */
    bool joining; /* ranks skip some of those, and end each step with a join */
    bool reshaping; /* shapes change from step to step */

    /* What a rank adds to its shape, or a negative number to refuse. */
    int (*deviation)(int rank, int step, int call);

    /* If not 0, a rank ends the group after this many decisions. */
    int leave_after;
    bool leave_broken;
} scenario;

typedef struct outcome {
    int decided;    /* calls, on each rank */
    int mismatched; /* of those */
    int batches;
    /* Sent and received by the busiest rank of the tree. */
    uint64_t busiest_bytes, busiest_messages;
    size_t most_entries;        /* in one rank's registry, at the end */
    rondel_status last_failure; /* of a mismatched call */
    char message[RONDEL_MESSAGE_BYTES];
} outcome;

/* Checks that no call is decided early or wrongly, that all ranks get the same
 * decisions and form the same batches, and that the group closes cleanly. */
outcome simulate(scenario plan);

#endif
