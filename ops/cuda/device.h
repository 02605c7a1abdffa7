/* All that the coordinator sees of the GPU path. A build without CUDA has it
 * too, and refuses device tensors. */
#ifndef RONDEL_OPS_CUDA_DEVICE_H
#define RONDEL_OPS_CUDA_DEVICE_H

#include "ops/backend.h"
#include "timeline/timeline.h"

#include <pthread.h>

/* The most batches that have been taken and have not finished. */
enum { RONDEL_GPU_DEPTH = 3 };

/* A group's GPU path. It does nothing until the first device call. */
typedef struct rondel_cuda rondel_cuda;

/* What it borrows for its lifetime. */
typedef struct rondel_cuda_params {
    const rondel_backend_context *ctx;
    const rondel_backend_instance
        *host; /* idle while there are device batches */
    const rondel_topology *topology;
    const pthread_t *thread; /* the engine's */
    rondel_timeline *timeline;
    rondel_cuda *world; /* NULL if this is the world's */
} rondel_cuda_params;

size_t rondel__cuda_shared_bytes(void);
rondel_status rondel__cuda_open(const rondel_cuda_params *params,
                                rondel_cuda **out);

/* No batch will follow: let go of the peers' resources. Unless the group broke,
 * every rank does so before any closes. */
void rondel__cuda_detach(rondel_cuda *cuda);
void rondel__cuda_close(rondel_cuda *cuda);

/* ---- For any thread, also while another polls ---- */

/* Device memory that a call reads or writes. Never empty. */
typedef struct rondel_extent {
    const void *address;
    uint64_t bytes;
    size_t alignment;
    bool written;
} rondel_extent;

/* Check that the extents are device memory that this rank can use, and mark
 * the stream's present position. The first call loads the driver. */
rondel_status rondel__cuda_record_ready(rondel_cuda *cuda,
                                        const rondel_extent *extents,
                                        size_t count, void *stream,
                                        void **ready);

/* Give back what rondel__cuda_record_ready() gave, once nothing refers to it.
 */
void rondel__cuda_release_ready(rondel_cuda *cuda, void *ready);

rondel_status rondel__cuda_order_stream(rondel_cuda *cuda, void *fence,
                                        void *stream);

/* NULL until the ranks have agreed on one. */
const char *rondel__cuda_path_name(const rondel_cuda *cuda);

rondel_status rondel__cuda_suggest_gpu(rondel_cuda *cuda, int *ordinal);

/* ---- For the driver ---- */

/* RONDEL_PENDING until the GPU has come to what rondel__cuda_record_ready()
 * marked. */
rondel_status rondel__cuda_test_ready(rondel_cuda *cuda, void *ready);

/* Admit an output that the next batch writes, now that it has been allocated.
 * Work that is on the stream by now may still be using that memory. */
rondel_status rondel__cuda_add_output(rondel_cuda *cuda,
                                      const rondel_extent *extent,
                                      void *stream);

/* A batch is taken, fenced and finished, and batches do each in order. */
typedef struct rondel_gpu_batch_status {
    bool taken;    /* it is no longer borrowed, and the next may start */
    void *fence;   /* its last kernel is queued; valid until it finishes */
    bool finished; /* its tensors are no longer touched */
} rondel_gpu_batch_status;

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch);

/* As a back end's poll, but never DONE. REFUSED is about the batch that has
 * yet to be taken. After BROKEN, only halting is left. */
rondel_progress rondel__cuda_poll(rondel_cuda *cuda,
                                  rondel_gpu_batch_status *batch_status,
                                  rondel_status *status);

/* Give all batches up. A queued kernel cannot be taken back, so this gives
 * false, or waits, until none can touch their tensors. */
bool rondel__cuda_abort(rondel_cuda *cuda, bool wait);

#endif
