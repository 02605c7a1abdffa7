/*
 * The input of the control target is a job's shape, and then actions up to its
 * end. An action is a byte that says who acts, a byte for a length, and that
 * many bytes of control messages.
 */
#ifndef RONDEL_TEST_FUZZ_SCRIPT_H
#define RONDEL_TEST_FUZZ_SCRIPT_H

#include "coordinator/protocol/negotiator.h"
#include "test/fuzz/target.h"

enum { MOST_RANKS = 12, SAMPLE_CALLS = 64 };

/* Lower numbers are branches. The rank's own actions have no bytes. */
enum {
    ACTION_PARENT = MOST_RANKS,
    ACTION_REPORT, /* the sample call that the length numbers */
    ACTION_CUT,
    ACTION_LEAVE,
    ACTION_FINISH,
    ACTION_COUNT
};

typedef struct job_shape {
    uint8_t ranks, rank, hosts, slots, replicated;
} job_shape;

/* One rank of a job, without its negotiator. It must not be moved. */
typedef struct test_rank {
    rondel_placement placement;
    rondel_tree tree;
    rondel_registry registry;
    uint32_t slots;
} test_rank;

/* Any bytes are a valid shape. */
void test_rank_open(test_rank *self, job_shape shape);
void test_rank_close(test_rank *self);

/* A new reference to a call that a rank could make, or to a refusal. */
rondel_entry *sample_call(test_rank *self, unsigned number);

#endif
