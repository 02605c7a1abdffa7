/* What a build without CUDA links, so that callers need no #ifdef. */
#include "ops/backend.h"
#include "ops/cuda/device.h"

static rondel_status refuse(void)
{
    return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                        "this librondel was built without CUDA: install the "
                        "CUDA Toolkit, and build again after "
                        "./configure --with-cuda");
}

static rondel_status no_cuda_open(const rondel_site *site, void **self)
{
    (void)site;
    *self = NULL;
    return RONDEL_OK;
}

static void no_cuda_start(void *self, const rondel_batch *batch)
{
    (void)self;
    (void)batch;
}

/* No rank agrees to a batch whose tensors this one has not admitted. */
static rondel_progress no_cuda_poll(void *self, rondel_status *status)
{
    (void)self;
    *status = refuse();
    return RONDEL_BROKEN;
}

static void no_cuda_close(void *self)
{
    (void)self;
}

const rondel_backend rondel__backend_cuda = {
    .name = "cuda",
    .open = no_cuda_open,
    .start = no_cuda_start,
    .poll = no_cuda_poll,
    .close = no_cuda_close,
};

rondel_status rondel__cuda_admit(void *self, const rondel_extent *extents,
                                 size_t count, void *stream, void **ready)
{
    (void)self;
    (void)extents;
    (void)count;
    (void)stream;
    *ready = NULL;
    return refuse();
}

void rondel__cuda_dismiss(void *self, void *ready)
{
    (void)self;
    (void)ready;
}

rondel_status rondel__cuda_order_stream(void *self, void *fence, void *stream)
{
    (void)self;
    (void)fence;
    (void)stream;
    return refuse();
}
