/* The parts of a self-test that all paths share. */
#include "ops/cuda/paths/paths.h"

CUdeviceptr rondel__self_test_source(const rondel_cuda *cuda,
                                     CUdeviceptr memory)
{
    return memory + cuda->buffers.buffer_bytes;
}

void rondel__self_test_begin(rondel_cuda *cuda, uint32_t expected)
{
    cuda->buffers.expected = expected;
    rondel__stream_memset(rondel__exchange_stream(cuda), cuda->buffers.memory,
                          ~expected, RONDEL_WORD_BYTES);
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
    rondel__stream_reduce(rondel__exchange_stream(cuda), RONDEL_UINT32, &args);
}

/* Filling the buffers also initialises the padding between tensors. */
rondel_status rondel__self_test_kernel(rondel_cuda *cuda)
{
    const rondel_buffers *buffers = &cuda->buffers;
    uint32_t pattern = rondel__self_test_pattern(cuda->rank);

    rondel__stream_memset(rondel__exchange_stream(cuda), buffers->memory,
                          pattern, RONDEL_GPU_DEPTH * buffers->buffer_bytes);
    rondel__self_test_begin(cuda, pattern);
    rondel__self_test_sum(cuda, &buffers->memory, 1);
    return RONDEL_OK;
}

rondel_status rondel__self_test_fetch(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;

    rondel__stream_download(rondel__exchange_stream(cuda),
                            buffers->test_result.data, buffers->memory,
                            sizeof buffers->expected);
    return RONDEL_OK;
}

rondel_status rondel__self_test_verify(rondel_cuda *cuda)
{
    const rondel_buffers *buffers = &cuda->buffers;
    const uint32_t *found = (const void *)buffers->test_result.data;

    if (!rondel__stream_query(rondel__exchange_stream(cuda), NULL))
        return RONDEL_PENDING;
    if (*found != buffers->expected)
        return rondel__fail(RONDEL_ERR_CUDA,
                            "the self-test gave %#x instead of %#x",
                            (unsigned)*found, (unsigned)buffers->expected);
    return RONDEL_OK;
}
