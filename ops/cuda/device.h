/* The GPU back end's interface to the coordinator. A build without CUDA has it
 * too, and refuses device tensors. */
#ifndef RONDEL_OPS_CUDA_DEVICE_H
#define RONDEL_OPS_CUDA_DEVICE_H

#include "ops/cuda/round/params.h"

size_t rondel__cuda_shared_bytes(void);
rondel_status rondel__cuda_open(const rondel_cuda_params *params,
                                rondel_cuda **out);

/* These two never wait, so repeat each until it returns true. The first closes
 * what the rank has open of its peers, after the last batch. Unless the group
 * has failed, all ranks do that before any releases its own GPU resources. */
bool rondel__cuda_detach(rondel_cuda *cuda);
bool rondel__cuda_release(rondel_cuda *cuda);

/* Does whatever is left of those two, for which it may wait for the GPU. */
void rondel__cuda_close(rondel_cuda *cuda);

/* ---- Any thread may call these, even while another polls ---- */

/* A range of device memory that a call reads or writes. It is never empty. */
typedef struct rondel_extent {
    const void *address;
    uint64_t bytes;
    size_t alignment;
    bool written;
} rondel_extent;

/* Checks that the extents are device memory that this rank can use, and records
 * a `ready` event on the stream. If a graph is capturing the stream, that is an
 * error unless `capturing` is given, and the event stays unrecorded. The first
 * call loads the CUDA driver. */
rondel_status rondel__cuda_record_ready(rondel_cuda *cuda,
                                        const rondel_extent *extents,
                                        size_t count, void *stream,
                                        bool *capturing, void **ready);

/* Destroys a ready event, to which nothing may refer any more. */
void rondel__cuda_release_ready(rondel_cuda *cuda, void *ready);

/* Makes later work on the stream wait for the fence. */
rondel_status rondel__cuda_order_stream(rondel_cuda *cuda, void *fence,
                                        void *stream);

/* Returns a hash of where the extents lie in windows, or 0 if none does. */
uint64_t rondel__cuda_hash_windows(rondel_cuda *cuda,
                                   const rondel_extent *extents, size_t count);

rondel_status rondel__cuda_create_window(rondel_cuda *cuda, size_t bytes,
                                         rondel_window **window);

/* Tells whether an even batch can be launched ahead of the negotiation, without
 * waiting for a peer. Once true, that stays so. */
bool rondel__cuda_can_launch(rondel_cuda *cuda, const rondel_batch *batch);

/* Launches such a batch on the stream, and records its fence there unless it is
 * captured. All of the group's earlier batches must be fenced, and no later one
 * may start meanwhile. */
rondel_status rondel__cuda_launch(rondel_cuda *cuda, const rondel_batch *batch,
                                  void *stream);

/* Tells whether a peer may have launched in that way. It errs towards true. */
bool rondel__cuda_may_launch(const rondel_cuda *cuda);

/* Returns NULL until the ranks have agreed on a path. */
const char *rondel__cuda_path_name(const rondel_cuda *cuda);

rondel_status rondel__cuda_suggest_gpu(rondel_cuda *cuda, int *ordinal);

/* ---- Only the progress owner calls these ---- */

/* Returns RONDEL_PENDING until the GPU has reached the ready event. */
rondel_status rondel__cuda_test_ready(rondel_cuda *cuda, void *ready);

/* Checks an output of the next batch that was allocated after the call, and
 * makes the batch wait for the stream, which may still be using that memory.
 * `stream` is NULL if the output was ready at the call. */
rondel_status rondel__cuda_add_output(rondel_cuda *cuda,
                                      const rondel_extent *extent,
                                      void *const *stream);

/* A batch is taken, fenced and then finished. Batches do each in order. */
typedef struct rondel_gpu_batch_status {
    bool taken;    /* It is no longer borrowed, and the next may start. */
    void *fence;   /* follows its last kernel; valid until it finishes */
    bool finished; /* Its tensors are no longer touched. */
} rondel_gpu_batch_status;

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch);

/* Works like a back end's poll, but never returns DONE. REFUSED applies to the
 * batch that is not yet taken. After BROKEN, the caller must abort. */
rondel_progress rondel__cuda_poll(rondel_cuda *cuda,
                                  rondel_gpu_batch_status *batch_status,
                                  rondel_status *status);

/* Abandons all batches. An enqueued kernel cannot be cancelled, so this returns
 * false, or waits, until no kernel can touch their tensors. */
bool rondel__cuda_abort(rondel_cuda *cuda, bool wait);

#endif
