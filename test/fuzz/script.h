/*
 * The input of the control target: a scene, and then acts to its end. An act is
 * a byte for who acts, a byte for a length, and that many bytes of a stream.
 */
#ifndef RONDEL_TEST_FUZZ_SCRIPT_H
#define RONDEL_TEST_FUZZ_SCRIPT_H

#include "coordinator/protocol/negotiator.h"
#include "test/fuzz/target.h"

enum { MOST_RANKS = 12, SAMPLE_CALLS = 64 };

/* After the branches' numbers. The rank's own acts have no bytes. */
enum {
    ACT_PARENT = MOST_RANKS,
    ACT_REPORT, /* the sample call that the length numbers */
    ACT_CUT,
    ACT_LEAVE,
    ACT_FINISH,
    ACTS
};

typedef struct scene {
    uint8_t ranks, rank, hosts, slots, replicated;
} scene;

/* One rank of a job, but for its negotiator. It must not move. */
typedef struct stage {
    rondel_placement placement;
    rondel_tree tree;
    rondel_registry registry;
    uint32_t slots;
} stage;

/* Any bytes make a scene. */
void stage_open(stage *self, scene plan);
void stage_close(stage *self);

/* A new reference to a call that a rank could make, or to a refusal. */
rondel_entry *stage_call(stage *self, unsigned number);

#endif
