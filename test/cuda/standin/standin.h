/* The stand-in's internal interface. One lock guards all its state. */
#ifndef RONDEL_TEST_STANDIN_H
#define RONDEL_TEST_STANDIN_H

#pragma GCC visibility push(default)
#include "test/cuda/standin/control.h"
#pragma GCC visibility pop

#include "test/cuda/standin/kernels.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_GPUS = 8 };

/* The point after a stream's first `count` tasks. The stream may be NULL. */
typedef struct position {
    CUstream stream;
    uint64_t count;
} position;

struct CUctx_st {
    int ordinal;
    int references;
    CUresult fault; /* sticky */
    CUstream legacy;
    CUstream follower; /* waits for the others, for cuCtxRecordEvent */
    position nccl_end; /* after its latest NCCL kernel */
};

typedef enum standin_needs {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_CONTEXT,   /* The thread needs a current context without a fault. */
    NEEDS_NO_CAPTURE /* Nor may a capture forbid the thread's unsafe calls. */
} standin_needs;

/* These are in the order of their names in counters.c. */
typedef enum standin_counter {
    HOST_WAITS,
    MOVE_LAUNCHES,
    MOVE_BYTES,
    REDUCE_LAUNCHES,
    REDUCE_BYTES,
    BYTES_TO_DEVICE,
    BYTES_TO_HOST,
    BYTES_ON_DEVICE,
    GRAPH_LAUNCHES,
    NCCL_LAUNCHES,
    NCCL_CALLS,
    NCCL_WINDOW_CALLS,
    NCCL_BYTES_BETWEEN_HOSTS,
    COUNTERS
} standin_counter;

extern pthread_mutex_t standin_lock;
extern int standin_live;
extern _Atomic unsigned standin_stream_stalls;

/* Takes the lock, or returns false if the call must return *result at once. */
bool standin_enter(const char *call, standin_needs needs, CUresult *result);
CUresult standin_leave(CUresult result);

/* The body of a driver call: `work` runs under the lock, if it runs at all. */
#define STANDIN_CALL(needs, work)                                              \
    __extension__({                                                            \
        CUresult early_;                                                       \
        standin_enter(__func__, needs, &early_) ? standin_leave(work)          \
                                                : early_;                      \
    })

_Noreturn void standin_abort(const char *why);
void *standin_allocate(size_t bytes);
unsigned long standin_setting(const char *name, unsigned long preset);

/* Another process opens a file in memory by this. */
typedef struct standin_file {
    int pid, fd;
    uint64_t serial; /* tells it from a later file with that descriptor */
} standin_file;

/* The file is filled with zeros. */
standin_file standin_create_file(size_t bytes);

/* Returns NULL if the file's creator has closed it. */
void *standin_map_file(standin_file file, size_t bytes);

/* Sleeps while a word of shared memory has that value, for at most 0.1 s. */
void standin_sleep_on(atomic_uint *word, unsigned value);
void standin_wake(atomic_uint *word);

/* The rest needs the lock. */
CUcontext standin_current(void);
CUresult standin_push(CUcontext context);
CUresult standin_pop(CUcontext *context);

void standin_add(standin_counter counter, uint64_t amount);

/* Counts work that has just been queued on a stream, or captured from it. */
void standin_add_queued(CUstream stream, standin_counter counter,
                        uint64_t amount);

/* Memory that NCCL maps with the virtual memory calls. */
CUresult standin_allocate_virtual(CUdeviceptr *address, size_t bytes);
CUresult standin_free_virtual(CUdeviceptr address);
bool standin_is_virtual(CUdeviceptr address);

/* Counts a call. If it is the one to fail, sets *result and returns true. */
bool standin_should_fail(const char *call, CUresult *result);

/* Runs on a stream's thread, without the lock. An error is a device fault. */
typedef CUresult (*standin_work)(CUcontext context, const void *arguments);

/* Work calls this while it waits for the test to release it. */
void standin_set_stalled(bool stalled);

/* Enqueues work, with a copy of its arguments. */
CUresult standin_queue(CUstream stream, standin_work work,
                       const void *arguments, size_t bytes);

/* Appends a task that runs after a position, and returns the position after the
 * task. The work may be NULL. The stream is not a default stream's handle. */
position standin_append(CUstream stream, position after, standin_work work,
                        const void *arguments, size_t bytes);
bool standin_is_reached(position at);

/* Runs under the lock, and may append to the stream. */
typedef void (*standin_submit)(CUstream stream, const void *arguments);

/* Calls `submit` at once or, under capture, at each launch of the graph. */
CUresult standin_defer(CUstream stream, standin_submit submit,
                       const void *arguments, size_t bytes);

/* Has `waiter` wait for the work that `other` has, as an event would. */
CUresult standin_follow(CUstream waiter, CUstream other);

bool standin_is_captured(CUstream stream);

/* Has the graph that a stream is captured into call `release`, without the
 * lock, once that graph and its executable graphs have been destroyed. */
void standin_release_with_graph(CUstream stream, CUhostFn release, void *arg);

/* Invalidates the captures that forbid this thread an unsafe call. */
CUresult standin_check_unsafe_call(void);

CUresult standin_await_stream(CUstream stream);
CUresult standin_await_context(CUcontext context);
/* Ends the default streams of a context that has no references left. */
void standin_retire_context(CUcontext context);

#endif
