/* The stand-in's internal interface. One lock guards all its state. */
#ifndef RONDEL_TEST_STANDIN_H
#define RONDEL_TEST_STANDIN_H

#pragma GCC visibility push(default)
#include "test/cuda/standin/control.h"
#pragma GCC visibility pop

#include "test/cuda/standin/kernels.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct CUctx_st {
    int ordinal;
    int references;
    CUresult fault; /* sticky */
    CUstream legacy;
};

typedef enum standin_needs {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_CONTEXT /* The thread needs a current context without a fault. */
} standin_needs;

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

/* The rest needs the lock. */
CUcontext standin_current(void);

/* Counts a call. If it is the one to fail, sets *result and returns true. */
bool standin_should_fail(const char *call, CUresult *result);

/* Runs on a stream's thread, without the lock. An error is a device fault. */
typedef CUresult (*standin_work)(CUcontext context, const void *arguments);

/* Work calls this while it waits for the test to release it. */
void standin_set_stalled(bool stalled);

/* Enqueues work, with a copy of its arguments. */
CUresult standin_queue(CUstream stream, standin_work work,
                       const void *arguments, size_t bytes);
CUresult standin_await_stream(CUstream stream);
CUresult standin_await_context(CUcontext context);
/* Ends the legacy stream of a context that has no references left. */
void standin_retire_context(CUcontext context);

#endif
