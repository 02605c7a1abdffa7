/* What the stand-in's streams, events and graphs know of each other. All of it
 * needs the lock. */
#ifndef RONDEL_TEST_STANDIN_STREAM_H
#define RONDEL_TEST_STANDIN_STREAM_H

#include "test/cuda/standin/standin.h"

/* The point after a step of a capture. The graph may be NULL. */
typedef struct capture_point {
    CUgraph graph;
    int step;
} capture_point;

/* A stream is never freed, since positions may outlive it. */
struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool blocking, per_thread, destroyed;
    _Atomic bool stalled; /* Its first task waits for the test. */
    struct task *first, *last;
    uint64_t queued, done;
    uint64_t random;
    pthread_cond_t has_work;
    capture_point captured; /* its latest step, while it is being captured */
};

extern CUstream standin_streams;

/* Returns NULL if the handle is not a stream. */
CUstream standin_resolve(CUstream handle);

CUstream standin_start_stream(CUcontext context, bool blocking);
void standin_end_stream(CUstream stream);
position standin_end_of(CUstream stream);
void standin_await(position at);

/* Answers a query, and counts it if the work waits for a stalled stream. */
CUresult standin_query(position at, _Atomic unsigned *stalls);

/* Comes before anything is put on a stream. The legacy stream and the blocking
 * streams wait for each other, and a capture may forbid that. */
CUresult standin_prepare(CUstream stream);

/* Adds a step to a stream's capture. It has work, a `submit`, or neither. */
CUresult standin_capture(CUstream stream, standin_work work,
                         standin_submit submit, const void *arguments,
                         size_t bytes);

/* Has a stream wait for a point, which draws it into that capture. */
CUresult standin_capture_wait(CUstream stream, capture_point point);

/* Invalidates a capture and returns `cause`. If the capture has ended, what
 * was recorded in it is an invalid value. */
CUresult standin_invalidate(CUgraph graph, CUresult cause);

/* Invalidates the captures of a context's streams, or of its blocking ones. */
CUresult standin_forbid_captures(CUcontext context, bool only_blocking);

#endif
