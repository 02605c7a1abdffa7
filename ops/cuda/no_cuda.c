/* A build without CUDA links this file, so that callers need no #ifdef. It
 * refuses every device tensor, so most of these functions are never called. */
#include "ops/cuda/p2p_pair.h"
#include "ops/cuda/p2p_staging.h"

/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static rondel_status refuse(void)
{
    return rondel__fail(
        RONDEL_ERR_UNSUPPORTED,
        "this librondel was built without CUDA: build it again, "
        "without configure's --without-cuda or pip's NVCC=no");
}

rondel_status rondel_scratch_alloc(int ordinal, size_t bytes, void **memory)
{
    if (memory)
        *memory = NULL;
    return refuse();
}

rondel_status rondel_scratch_free(int ordinal, void *memory, void *stream)
{
    return memory ? refuse() : RONDEL_OK;
}

size_t rondel__cuda_shared_bytes(void)
{
    return 0;
}

rondel_status rondel__cuda_open(const rondel_cuda_params *params,
                                rondel_cuda **out)
{
    *out = NULL;
    return RONDEL_OK;
}

bool rondel__cuda_detach(rondel_cuda *cuda)
{
    return true;
}

bool rondel__cuda_release(rondel_cuda *cuda)
{
    return true;
}

void rondel__cuda_close(rondel_cuda *cuda)
{
}

rondel_status rondel__cuda_record_ready(rondel_cuda *cuda,
                                        const rondel_extent *extents,
                                        size_t count, void *stream,
                                        bool *capturing, void **ready)
{
    *ready = NULL;
    return refuse();
}

void rondel__cuda_release_ready(rondel_cuda *cuda, void *ready)
{
}

rondel_status rondel__cuda_order_stream(rondel_cuda *cuda, void *fence,
                                        void *stream)
{
    return refuse();
}

uint64_t rondel__cuda_hash_windows(rondel_cuda *cuda,
                                   const rondel_extent *extents, size_t count)
{
    return 0;
}

rondel_status rondel__cuda_create_window(rondel_cuda *cuda, size_t bytes,
                                         rondel_window **window)
{
    return refuse();
}

void *rondel_window_memory(const rondel_window *window)
{
    return NULL;
}

void rondel_window_free(rondel_window *window)
{
}

bool rondel__cuda_can_launch(rondel_cuda *cuda, const rondel_batch *batch)
{
    return false;
}

rondel_status rondel__cuda_launch(rondel_cuda *cuda, const rondel_batch *batch,
                                  void *stream)
{
    return refuse();
}

bool rondel__cuda_may_launch(const rondel_cuda *cuda)
{
    return false;
}

const char *rondel__cuda_path_name(const rondel_cuda *cuda)
{
    return NULL;
}

rondel_status rondel__cuda_suggest_gpu(rondel_cuda *cuda, int *ordinal)
{
    return refuse();
}

rondel_status rondel__cuda_test_ready(rondel_cuda *cuda, void *ready)
{
    return refuse();
}

rondel_status rondel__cuda_add_output(rondel_cuda *cuda,
                                      const rondel_extent *extent,
                                      void *const *stream)
{
    return refuse();
}

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch)
{
}

/* A rank that has joined gets here if its peers were built with CUDA. */
rondel_progress rondel__cuda_poll(rondel_cuda *cuda,
                                  rondel_gpu_batch_status *batch_status,
                                  rondel_status *status)
{
    *status = refuse();
    return RONDEL_BROKEN;
}

bool rondel__cuda_abort(rondel_cuda *cuda, bool wait)
{
    return true;
}

rondel_status rondel__pair_open(rondel_cuda *cuda, int peer, rondel_pair **out)
{
    return refuse();
}

bool rondel__pair_abort(rondel_pair *pair, bool wait)
{
    return true;
}

bool rondel__pair_close(rondel_pair *pair, bool wait)
{
    return true;
}

rondel_pair_state rondel__pair_state(const rondel_pair *pair)
{
    return RONDEL_PAIR_STAGED;
}

bool rondel__pair_connect(rondel_pair *pair)
{
    return false;
}

size_t rondel__pair_outgoing(const rondel_pair *pair, const void **message)
{
    return 0;
}

void rondel__pair_mark_sent(rondel_pair *pair)
{
}

bool rondel__pair_deliver(rondel_pair *pair, const void *message, size_t bytes)
{
    return false;
}

void rondel__pair_propose(rondel_pair *pair, rondel_turn *turn, int sender,
                          uint64_t number)
{
}

void rondel__pair_agree(rondel_pair *pair, rondel_turn *turn,
                        rondel_launch_stamp peers_stamp)
{
}

void rondel__pair_cancel(rondel_turn *turn)
{
}

rondel_status rondel__pair_launch(rondel_pair *pair, rondel_turn *turn,
                                  rondel_span span)
{
    return refuse();
}

rondel_status rondel__pair_copy(rondel_pair *pair, rondel_span from,
                                rondel_span to)
{
    return refuse();
}

rondel_status rondel__pair_test(rondel_pair *pair, void *fence)
{
    return refuse();
}

rondel_status rondel__p2p_staging_open(rondel_cuda *cuda,
                                       rondel_p2p_staging **out)
{
    return refuse();
}

void rondel__p2p_staging_close(rondel_p2p_staging *staging)
{
}

rondel_status rondel__p2p_staging_read(rondel_p2p_staging *staging,
                                       const char *from, uint64_t left,
                                       const char **data, size_t *bytes)
{
    return refuse();
}

void rondel__p2p_staging_end_read(rondel_p2p_staging *staging)
{
}

rondel_status rondel__p2p_staging_write(rondel_p2p_staging *staging, char *to,
                                        const void *data, size_t bytes,
                                        bool last)
{
    return refuse();
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
