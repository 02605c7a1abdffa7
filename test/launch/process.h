/* Child processes that go through a rendezvous, and report how it went. */
#ifndef RONDEL_TEST_LAUNCH_PROCESS_H
#define RONDEL_TEST_LAUNCH_PROCESS_H

#include "core/util/status.h"

#include <sys/types.h>

enum { PROCESS_ROUNDS = 3 };

/* A field that is zero has the default. */
typedef struct process_plan {
    int rank, size;
    const char *variables[4];   /* "NAME=value", beyond the parent's */
    int generations;            /* how often it meets: once */
    size_t bytes;               /* in each round: 3 */
    int soft_limit, hard_limit; /* on its file descriptors */
    int signal;                 /* which it raises before the first round */
    uid_t user;
} process_plan;

typedef struct process {
    pid_t pid;
    rondel_error *outcome; /* shared with the child */
} process;

/* What a rank passes in each of its allgathers. */
char process_byte(int rank, int round, size_t index);

process process_start(process_plan plan);

/* Wait for its end. It must have gathered the right data, or have failed. */
void process_succeeds(process child);
void process_fails(process child, rondel_status status, const char *cause);

void process_kill(process child);

#endif
