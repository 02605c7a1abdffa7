/* What a build without CUDA links, so that callers need no #ifdef. It admits no
 * tensor, so the calls that follow from one are there for the linker alone. */
#include "ops/cuda/p2p_staging.h"

/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static rondel_status refuse(void)
{
    return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                        "this librondel was built without CUDA: install the "
                        "CUDA Toolkit, and build again after "
                        "./configure --with-cuda");
}

size_t rondel__cuda_shared_bytes(void)
{
    return 0;
}

rondel_status rondel__cuda_open(const rondel_cuda_links *links,
                                rondel_cuda **out)
{
    *out = NULL;
    return RONDEL_OK;
}

void rondel__cuda_detach(rondel_cuda *cuda)
{
}

void rondel__cuda_close(rondel_cuda *cuda)
{
}

rondel_status rondel__cuda_admit(rondel_cuda *cuda,
                                 const rondel_extent *extents, size_t count,
                                 void *stream, void **ready)
{
    *ready = NULL;
    return refuse();
}

void rondel__cuda_dismiss(rondel_cuda *cuda, void *ready)
{
}

rondel_status rondel__cuda_order_stream(rondel_cuda *cuda, void *fence,
                                        void *stream)
{
    return refuse();
}

const char *rondel__cuda_path(const rondel_cuda *cuda)
{
    return NULL;
}

rondel_status rondel__cuda_suggest(rondel_cuda *cuda, int *ordinal)
{
    return refuse();
}

rondel_status rondel__cuda_test(rondel_cuda *cuda, void *ready)
{
    return refuse();
}

rondel_status rondel__cuda_admit_late(rondel_cuda *cuda,
                                      const rondel_extent *extent, void *stream)
{
    return refuse();
}

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch)
{
}

/* This rank has joined, and its peers have another build. */
rondel_progress rondel__cuda_poll(rondel_cuda *cuda, rondel_gpu_news *news,
                                  rondel_status *status)
{
    *status = refuse();
    return RONDEL_BROKEN;
}

bool rondel__cuda_halt(rondel_cuda *cuda, bool wait)
{
    return true;
}

rondel_status rondel__ferry_open(rondel_cuda *cuda, rondel_ferry **out)
{
    return refuse();
}

void rondel__ferry_close(rondel_ferry *ferry)
{
}

rondel_status rondel__ferry_fetch(rondel_ferry *ferry, const char *from,
                                  uint64_t left, const char **data,
                                  size_t *bytes)
{
    return refuse();
}

void rondel__ferry_forget(rondel_ferry *ferry)
{
}

rondel_status rondel__ferry_deliver(rondel_ferry *ferry, char *to,
                                    const void *data, size_t bytes, bool last)
{
    return refuse();
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
