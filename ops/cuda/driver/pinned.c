#include "ops/cuda/driver/pinned.h"

#include "ops/cuda/driver/state.h"

rondel_status rondel__pinned_open(rondel_pinned *pinned,
                                  const rondel_cuda *cuda, size_t bytes)
{
    const rondel_topology *topology = cuda->params.topology;
    char *data;
    rondel_status status;

    if (pinned->data)
        return RONDEL_OK;
    data = rondel__gpu_affinity_allocate(topology, cuda->near, bytes);
    if (!data)
        return rondel__no_memory("staging device tensors");
    status = RONDEL_CU(&cuda->driver, cuMemHostRegister, data, bytes, 0);
    if (status == RONDEL_OK)
        *pinned = (rondel_pinned){data, bytes};
    else
        hwloc_free(topology->machine, data, bytes);
    return status;
}

void rondel__pinned_close(rondel_pinned *pinned, const rondel_cuda *cuda)
{
    if (!pinned->data)
        return;
    cuda->driver.cuMemHostUnregister(pinned->data);
    hwloc_free(cuda->params.topology->machine, pinned->data, pinned->bytes);
    pinned->data = NULL;
}
