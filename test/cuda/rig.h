/* An engine and a GPU on each rank of a test. All ranks make the same calls. */
#ifndef RONDEL_TEST_RIG_H
#define RONDEL_TEST_RIG_H

#include "test/cuda/device.h"

typedef struct rig {
    rondel_engine *engine;
    rondel_group *world;
    int rank, size;
    const char *path; /* that is expected; at first rig_path() */
    int live_objects; /* the stand-in's, before the engine started */
} rig;

/* Start an engine, with one variable set unless its name is NULL. */
void rig_start(rig *r, const char *variable, const char *value);
/* Checks the path, unless it is NULL or there is none. On the stand-in, also
 * checks that nothing has leaked. */
void rig_stop(rig *r);

/* Through MPI, so whatever the state of the engine. */
void rig_barrier(void);
int rig_rank(void);

/* The GPU whose context is current on the main thread. */
int rig_gpu(void);

/* The path that RONDEL_GPU asks for, which is "ipc" unless it is set. */
const char *rig_path(void);
bool rig_path_is(const char *name);

rondel_options rig_options(CUstream stream);

/* A device tensor of RIG_WORDS int32, for tests that are not about values. */
enum { RIG_WORDS = 3000, RIG_BYTES = RIG_WORDS * 4 };
rondel_tensor rig_tensor(CUdeviceptr input, CUdeviceptr output);
CUdeviceptr rig_filled(uint32_t word);
/* Checks that every word of such a tensor is `word`. */
#define CHECK_FILLED(address, word)                                            \
    rig_check_filled((address), (word), __FILE__, __LINE__)
void rig_check_filled(CUdeviceptr address, uint32_t word, const char *file,
                      unsigned line);

/* The sum of rank + 1 over all ranks. */
uint32_t rig_sum(const rig *r);
/* Checks that an allreduce of device memory works. */
void rig_check_usable(const rig *r);

/* Once MPI is up: make this rank's GPU current, and prepare for the path. */
void rig_enter(void);

/* As suite_run(), with MPI started and a context current. */
int rig_main(const char *name, const suite_test *tests, int argc, char **argv);

#endif
