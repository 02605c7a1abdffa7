#include "ops/cuda/paths/self_test.h"

#include "ops/cuda/driver/state.h"

CUdeviceptr rondel__self_test_source(const rondel_cuda *cuda,
                                     CUdeviceptr memory)
{
    return memory + cuda->buffers.buffer_bytes;
}

void rondel__self_test_begin(rondel_cuda *cuda, uint32_t expected)
{
    cuda->buffers.expected = expected;
    rondel__queue_set(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                      cuda->buffers.memory, ~expected, RONDEL_WORD_BYTES);
}

void rondel__self_test_sum(rondel_cuda *cuda, const CUdeviceptr *memories,
                           int count)
{
    rondel_reduce_args args = {.prescale = 1,
                               .postscale = 1,
                               .op = RONDEL_SUM,
                               .ranks = (uint32_t)count,
                               .words = 1,
                               .to = cuda->buffers.memory};

    for (int i = 0; i < count; i++)
        args.from[i] = rondel__self_test_source(cuda, memories[i]);
    rondel__queue_reduce(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                         RONDEL_UINT32, &args);
}

bool rondel__self_test_fetch(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;

    rondel__queue_download(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                           buffers->probe.data, buffers->memory,
                           sizeof buffers->expected);
    return true;
}

bool rondel__self_test_judge(rondel_cuda *cuda)
{
    const rondel_buffers *buffers = &cuda->buffers;
    const uint32_t *found = (const void *)buffers->probe.data;

    if (!rondel__queue_reached(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                               NULL))
        return false;
    if (*found != buffers->expected)
        cuda->status = rondel__fail(
            RONDEL_ERR_CUDA, "the self-test gave %#x instead of %#x",
            (unsigned)*found, (unsigned)buffers->expected);
    return true;
}
