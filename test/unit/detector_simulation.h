/* Runs many failure detectors in one process, on a clock that the test moves.
 */
#ifndef RONDEL_TEST_UNIT_DETECTOR_SIMULATION_H
#define RONDEL_TEST_UNIT_DETECTOR_SIMULATION_H

#include "coordinator/watchdog/detector.h"

#include <sys/queue.h>

enum { PER_HOST = 8, GROUP = 5 };

typedef struct queued_message {
    STAILQ_ENTRY(queued_message) link;
    int from;
    rondel_watchdog_message message;
} queued_message;

typedef struct simulated_rank {
    rondel_detector detector;
    rondel_placement placement;
    STAILQ_HEAD(, queued_message) inbox;
    int phase;
    bool frozen, draining, blocked;
    int side;         /* Messages between different sides are lost. */
    const char *call; /* What it waits in. "end" closes the group. */
    int partner;      /* unless 0, the call is in a group with that rank */
    uint64_t since_ns;
    int received, dumps, aborts;
    rondel_abort_order order;
} simulated_rank;

typedef struct simulated_job {
    int size;
    simulated_rank *ranks;
    rondel_host *hosts;
    rondel_placement placement;
    uint64_t now_ns, limit_ns;
    int members; /* the first so many ranks are the group */
    int reports, in_flight;
    uint64_t reported_ns;
    char report[RONDEL_MESSAGE_BYTES];
} simulated_job;

extern simulated_job job;

/* A stall limit of 0 turns reports off. */
void simulation_begin(int size, uint64_t stall_seconds);
void simulation_end(void);

/* Tick every rank that is not frozen, as the watchdog's thread would. */
void run_until(double seconds);

/* These act on the ranks from `first` to `last`. */
void submit(int first, int last, const char *name);
void freeze(int first, int last);

int count_aborted(void);

/* The most messages that one rank has received since the last call. */
int most_received(void);

#endif
