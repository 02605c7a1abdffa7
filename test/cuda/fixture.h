/* Gives each rank of a test an engine and a GPU. All ranks make the same
 * calls. */
#ifndef RONDEL_TEST_CUDA_FIXTURE_H
#define RONDEL_TEST_CUDA_FIXTURE_H

#include "test/cuda/device.h"

typedef struct fixture {
    rondel_engine *engine;
    rondel_group *world;
    int rank, size;
    const char *path; /* the expected path; fixture_path() at first */
    int live_objects; /* in the stand-in, before the engine started */
    bool may_strand;  /* NCCL may wait for ever to connect, and keep objects */
} fixture;

/* Starts an engine, with one variable set unless its name is NULL. */
void fixture_start(fixture *f, const char *variable, const char *value);
/* Checks that the engine took the expected path, if it took any. On the
 * stand-in, it also checks that nothing has leaked. */
void fixture_stop(fixture *f);
void fixture_check_leaks(const fixture *f); /* after a shutdown */

/* This barrier uses MPI, so it works whatever the state of the engine. */
void fixture_barrier(void);
int fixture_rank(void);

/* Returns the GPU whose context is current on the main thread. */
int fixture_gpu(void);

/* Returns the path that RONDEL_GPU asks for, or "ipc" if it is not set. */
const char *fixture_path(void);
bool fixture_path_is(const char *name);

rondel_options fixture_options(CUstream stream);

/* A device tensor of TENSOR_WORDS int32, for tests that are not about values.
 */
enum { TENSOR_WORDS = 3000, TENSOR_BYTES = TENSOR_WORDS * 4 };
rondel_tensor fixture_tensor(CUdeviceptr input, CUdeviceptr output);
CUdeviceptr fixture_filled(uint32_t word);
/* Checks that every word of such a tensor is `word`. */
#define CHECK_FILLED(address, word)                                            \
    fixture_check_filled((address), (word), __FILE__, __LINE__)
void fixture_check_filled(CUdeviceptr address, uint32_t word, const char *file,
                          unsigned line);

/* Returns the sum of rank + 1 over all ranks. */
uint32_t fixture_sum(const fixture *f);
/* Checks that an allreduce of device memory works. */
void fixture_check_usable(const fixture *f);

/* Checks that the request stays pending until the engine has found this rank's
 * GPU stalled: in its normal work, or while it aborts a failed batch. */
void fixture_check_stalls(rondel_request *request);
void fixture_check_abort_stalls(rondel_request *request);

/* These two use the stand-in's counters, and do nothing on a real driver. */
void fixture_reset_counts(void);
#define CHECK_COUNT(counter, expected)                                         \
    fixture_check_count((counter), (expected), __FILE__, __LINE__)
void fixture_check_count(const char *counter, uint64_t expected,
                         const char *file, unsigned line);

/* Makes this rank's GPU current and prepares for the path. MPI must be up. */
void fixture_enter(void);

/* Calls suite_run(), with MPI started and a context current. */
int fixture_main(const char *name, const suite_test *tests, int argc,
                 char **argv);

#endif
