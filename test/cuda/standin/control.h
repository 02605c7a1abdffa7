/*
 * A stand-in for libcuda.so.1 that runs on the CPU, for tests.
 *
 * It models what the driver's documentation promises, as strictly as it can,
 * and says nothing about a GPU's memory model or speed. Where the documentation
 * says "undefined", it aborts.
 *
 * STANDIN_SEED seeds its delays. STANDIN_GPUS is how many GPUs it pretends to
 * have: 2 unless set. With STANDIN_PEER_ACCESS=0 they cannot map each other's
 * memory. Under the name libnccl.so.2 it stands in for NCCL too.
 *
 * The calls below exist only in the stand-in.
 */
#ifndef RONDEL_TEST_STANDIN_CONTROL_H
#define RONDEL_TEST_STANDIN_CONTROL_H

#include <cuda.h>
#include <stdbool.h>

/*
 * Makes the nth call from now of a function, named without its _v2, do nothing
 * and return `result`. An `nth` of 0 means every call. With CUDA_SUCCESS, the
 * call is silently skipped. This replaces any earlier injection, and a NULL
 * `call` removes it.
 *
 * A call that releases or awaits something still does so, as it does when it
 * reports the fault of earlier work. NCCL's calls return a system error.
 */
void standin_inject(const char *call, unsigned nth, CUresult result);

/* Tells whether that nth call has been made. */
bool standin_has_struck(void);

/* Counts allocations, imports, events, streams, modules, context references and
 * communicators. */
int standin_live_objects(void);

/* Returns the host address of a byte of device memory, or NULL. Through it a
 * host function can do the work of a framework's kernel. */
void *standin_host_address(CUdeviceptr address);

/* Returns how often a kernel has been launched. */
unsigned standin_launches(const char *kernel);

/* Returns the largest grid that a kernel has had since the last such call. */
unsigned standin_take_most_blocks(const char *kernel);

/* While a kernel is held, a stream that reaches it stalls. */
void standin_hold(const char *kernel, bool hold);

/* These count the queries of events, and of streams, that found the work
 * stalled behind a held kernel or a running host function. An NCCL abort that
 * waits for its kernels counts as querying a stream. */
unsigned standin_stalled_event_queries(void);
unsigned standin_stalled_stream_queries(void);

#endif
