/* A supervisor that a test drives step by step, and its forked workers. It
 * speaks the protocol of core/elastic/membership.h, and decides nothing. */
#ifndef RONDEL_TEST_ELASTIC_SUPERVISOR_H
#define RONDEL_TEST_ELASTIC_SUPERVISOR_H

#include "test/support/suite.h"

#include <stdio.h>
#include <sys/types.h>

typedef struct worker {
    pid_t pid;
    FILE *lines; /* from the worker */
    char *line;  /* the last that was read */
    size_t capacity;
} worker;

/* Fork a worker with this RONDEL_HOST_ID, and wait for its hello. Its body
 * returns the exit status, which becomes 1 if a check has failed. */
void worker_start(worker *self, const char *host, int (*body)(void));

/* Skip lines until one begins so, and return the rest of that. */
const char *worker_expect(worker *self, const char *start);

void worker_tell(worker *self, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Wait for its end. Returns its exit status, or minus the signal. */
int worker_wait(worker *self);

/* Start a generation on workers that are ready, and serve this many of its
 * three allgathers. */
void generation_start(worker *workers, int size, int number, int allgathers);

#endif
