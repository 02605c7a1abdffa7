/*
 * A stand-in for libcuda.so.1 that runs on the CPU, for tests. Under the name
 * libnccl.so.2 it stands in for NCCL too.
 *
 * It models what the documentation promises, as strictly as it can, and says
 * nothing about a GPU's memory model or speed. Where the documentation says
 * "undefined", it aborts.
 *
 * It reads these variables, NCCL's when a communicator is made:
 *
 * STANDIN_SEED           seeds its delays.
 * STANDIN_GPUS           is how many GPUs it pretends to have: 2 unless set.
 * STANDIN_PEER_ACCESS    With 0, the GPUs cannot map each other's memory.
 * STANDIN_NCCL_VERSION   is what ncclGetVersion gives: 22809 unless set.
 * STANDIN_NCCL_WINDOWS   With 0, or a version before 22700, dlsym does not find
 *                        the window calls. With NCCL's own NCCL_WIN_ENABLE=0
 *                        they succeed, and give a NULL window.
 * STANDIN_NCCL_SILENT    With 1, nobody sees this rank, as on a wrong network,
 *                        so no rank of the communicator ever connects.
 * STANDIN_NCCL_MISMATCH  says what kernels do if ranks make different calls:
 *                        "abort" the process (unless set), "hang" until
 *                        ncclCommAbort, or "finish" without a result.
 * STANDIN_NCCL_SERIAL    With 1, a GPU runs one NCCL kernel at a time, in the
 *                        order of the launches. A kernel aborts the process if
 *                        it has waited 20 seconds for a rank that is running
 *                        another communicator's kernel.
 *
 * As in NCCL, a communicator's first collective of each kind, and its first
 * send to or receive from a peer, block the calling thread until the peers make
 * theirs. ncclCommAbort waits for the communicator's queued kernels, and until
 * every graph that captured one has been destroyed.
 *
 * The calls below exist only in the stand-in. Python calls them with ctypes.
 */
#ifndef RONDEL_TEST_STANDIN_CONTROL_H
#define RONDEL_TEST_STANDIN_CONTROL_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Makes the nth call from now of a function, named without its _v2, do nothing
 * and return `result`. An `nth` of 0 means every call. With CUDA_SUCCESS, the
 * call is silently skipped. This replaces any earlier injection, and a NULL
 * `call` removes it.
 *
 * A call that releases or awaits something still does so, as it does when it
 * reports the fault of earlier work. NCCL's calls return a system error. The
 * call "ncclKernel" is a fault that ncclCommGetAsyncError reports from then on.
 */
void standin_inject(const char *call, unsigned nth, CUresult result);

/* Tells whether that nth call has been made. */
bool standin_has_struck(void);

/* Counts allocations, imports, events, streams, modules, executable graphs,
 * context references, and NCCL's communicators. */
int standin_live_objects(void);

/*
 * Returns a counter of this process. Work counts when it is queued, and
 * captured work each time that its graph is launched.
 *
 * host_waits       calls that block until the GPU has done earlier work, even
 *                  if it has none: synchronising, freeing, and copies that are
 *                  synchronous or use pageable memory. Polling is not counted,
 *                  so only a gate proves that nothing waits.
 * move_launches    Rondel's kernels that pack, unpack, convert or fill
 * move_bytes       the bytes that they move, as they are in the fusion buffer
 * reduce_launches  Rondel's kernels that reduce
 * reduce_bytes     the bytes that they write
 * bytes_to_device  copied from the host
 * bytes_to_host    copied from the device
 * bytes_on_device  copied from device to device
 * graph_launches
 * nccl_launches    A group of calls on one communicator is one launch.
 * nccl_calls       collectives, sends and receives
 * nccl_window_calls
 *                  collectives whose input and output are in symmetric windows
 * nccl_bytes_between_hosts
 *                  what this rank would send to other hosts, with collectives
 *                  on one ring that visits each host once. NCCL_HOSTID, or else
 *                  RONDEL_HOST_ID, names the host.
 */
uint64_t standin_count(const char *counter);

/* Sets all those counters to 0. */
void standin_reset_counts(void);

/* Returns the host address of a byte of device memory, or NULL. Through it a
 * host function can do the work of a framework's kernel. */
void *standin_host_address(CUdeviceptr address);

/* Returns how often a kernel has been launched. */
unsigned standin_launches(const char *kernel);

/* Returns the largest grid that a kernel has had since the last such call. */
unsigned standin_take_most_blocks(const char *kernel);

/* While a kernel is held, a stream that reaches it stalls. */
void standin_hold(const char *kernel, bool hold);

/* Stalls what is queued on a stream from here on, until the returned gate is
 * opened. A default stream is that of the thread's current context. */
int standin_close_gate(CUstream stream);
void standin_open_gate(int gate);

/* These count the queries of events, and of streams, that found the work
 * stalled behind a held kernel, a gate, a running host function or another
 * process's event. An NCCL abort that waits counts as querying a stream. */
unsigned standin_stalled_event_queries(void);
unsigned standin_stalled_stream_queries(void);

#endif
