#include "ops/cuda/mesh.h"

#include "core/clock.h"

/* The driver carves small allocations from blocks of this size, and exporting
 * one would share its neighbours too. */
#define EXPORT_UNIT_BYTES (2 * RONDEL_MIB)

/* How long the ranks of a broken group get to unmap this rank's buffers. */
#define UNMAP_PATIENCE_NS RONDEL_SECOND

static size_t memory_bytes(const rondel_mesh *mesh)
{
    return rondel__round_up((size_t)RONDEL_MESH_BUFFERS * mesh->buffer_bytes,
                            EXPORT_UNIT_BYTES);
}

/* What a rank fills its buffers with for the self-test. */
static uint32_t mark_of(int rank)
{
    return UINT32_C(0x9e3779b9) * (uint32_t)((rank + 1) * (rank + 1));
}

/* ---- This rank's own steps. Each may run again after a refusal. ---------- */

static rondel_status create_event(const rondel_mesh *mesh, CUevent *event)
{
    CUevent fresh;
    rondel_status status;

    if (*event)
        return RONDEL_OK;
    status = RONDEL_CU(mesh->gpu->driver, cuEventCreate, &fresh,
                       CU_EVENT_DISABLE_TIMING);
    if (status == RONDEL_OK)
        *event = fresh;
    return status;
}

static rondel_status create_events(rondel_mesh *mesh)
{
    rondel_status status = RONDEL_OK;

    for (int stage = 0; stage < RONDEL_STAGE_COUNT; stage++)
        for (int i = 0; i < RONDEL_MESH_BUFFERS && status == RONDEL_OK; i++)
            status = create_event(mesh, &mesh->events[stage][i]);
    return status;
}

static rondel_status allocate_probe(rondel_mesh *mesh)
{
    void *probe;
    rondel_status status;

    if (mesh->probe)
        return RONDEL_OK;
    status = RONDEL_CU(mesh->gpu->driver, cuMemAllocHost, &probe,
                       sizeof *mesh->probe);
    if (status == RONDEL_OK)
        mesh->probe = probe;
    return status;
}

static rondel_status allocate_buffers(rondel_mesh *mesh)
{
    CUdeviceptr memory;
    rondel_status status;

    if (mesh->memory[mesh->bulletin->rank])
        return RONDEL_OK;
    status =
        RONDEL_CU(mesh->gpu->driver, cuMemAlloc, &memory, memory_bytes(mesh));
    if (status != RONDEL_OK)
        return rondel__fail(status,
                            "no %zu bytes for two fusion buffers of "
                            "RONDEL_GPU_BUFFER_BYTES: %s",
                            memory_bytes(mesh), rondel_last_error());
    mesh->memory[mesh->bulletin->rank] = memory;
    return RONDEL_OK;
}

/* This also gives a value to the padding between tensors, which is reduced. */
static rondel_status mark_buffers(rondel_mesh *mesh)
{
    int rank = mesh->bulletin->rank;

    return RONDEL_CU(mesh->gpu->driver, cuMemsetD32Async, mesh->memory[rank],
                     mark_of(rank), memory_bytes(mesh) / sizeof(uint32_t),
                     mesh->gpu->stream);
}

static rondel_status export_buffers(rondel_mesh *mesh)
{
    int rank = mesh->bulletin->rank;

    if (mesh->bulletin->ranks == 1)
        return RONDEL_OK;
    return RONDEL_CU(mesh->gpu->driver, cuIpcGetMemHandle,
                     rondel__bulletin_handle(mesh->bulletin, rank),
                     mesh->memory[rank]);
}

static rondel_status import_buffers(rondel_mesh *mesh)
{
    for (int rank = 0; rank < mesh->bulletin->ranks; rank++) {
        CUdeviceptr memory;
        rondel_status status;

        if (mesh->memory[rank])
            continue;
        rondel__bulletin_set_importing(mesh->bulletin, true);
        status = RONDEL_CU(mesh->gpu->driver, cuIpcOpenMemHandle, &memory,
                           *rondel__bulletin_handle(mesh->bulletin, rank),
                           CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        if (status != RONDEL_OK)
            return rondel__fail(status,
                                "cannot map the buffers of rank %d, which "
                                "takes one GPU or two with peer access: %s",
                                rank, rondel_last_error());
        mesh->memory[rank] = memory;
    }
    return RONDEL_OK;
}

/* Sum the last word of every rank's memory into the first word of this one's,
 * and fetch that. */
static rondel_status start_self_test(rondel_mesh *mesh)
{
    rondel_reduce_args args = {.prescale = 1,
                               .postscale = 1,
                               .op = RONDEL_SUM,
                               .ranks = (uint32_t)mesh->bulletin->ranks,
                               .words = 1,
                               .to = mesh->memory[mesh->bulletin->rank]};
    rondel_status status;

    for (int rank = 0; rank < mesh->bulletin->ranks; rank++)
        args.from[rank] =
            mesh->memory[rank] + memory_bytes(mesh) - RONDEL_WORD_BYTES;
    status = rondel__gpu_launch(mesh->gpu, RONDEL_GPU_reduce_uint32, 1, &args);
    if (status != RONDEL_OK)
        return status;
    return RONDEL_CU(mesh->gpu->driver, cuMemcpyDtoHAsync, mesh->probe, args.to,
                     sizeof *mesh->probe, mesh->gpu->stream);
}

static rondel_status await_stream(rondel_mesh *mesh)
{
    return RONDEL_CU(mesh->gpu->driver, cuStreamQuery, mesh->gpu->stream);
}

static rondel_status judge_self_test(rondel_mesh *mesh)
{
    uint32_t expected = 0;

    for (int rank = 0; rank < mesh->bulletin->ranks; rank++)
        expected += mark_of(rank);
    if (*mesh->probe != expected)
        return rondel__fail(RONDEL_ERR_CUDA,
                            "the self-test summed the ranks' buffers to %#x "
                            "instead of %#x",
                            (unsigned)*mesh->probe, (unsigned)expected);
    return RONDEL_OK;
}

/* ---- The set-up ---------------------------------------------------------- */

/* A step gives RONDEL_PENDING to be run again. NULL is a vote on the steps
 * before it. */
static rondel_status (*const steps[])(rondel_mesh *mesh) = {
    create_events,
    allocate_probe,
    allocate_buffers,
    export_buffers,
    mark_buffers,
    await_stream,
    NULL, /* all handles and marks are in place */
    import_buffers,
    start_self_test,
    await_stream,
    judge_self_test,
    NULL, /* nobody reads the marks any more */
};

static rondel_progress take_step(rondel_mesh *mesh)
{
    rondel_status status = rondel__gpu_enter(mesh->gpu);

    if (status == RONDEL_OK) {
        status = steps[mesh->step](mesh);
        rondel__gpu_leave(mesh->gpu);
    }
    if (status == RONDEL_PENDING)
        return RONDEL_POLLING;
    do
        mesh->step++;
    while (status != RONDEL_OK && steps[mesh->step]);
    if (!steps[mesh->step])
        rondel__bulletin_vote(mesh->bulletin, status);
    return RONDEL_MOVED;
}

rondel_progress rondel__mesh_connect(rondel_mesh *mesh, rondel_status *status)
{
    rondel_status verdict;

    if (steps[mesh->step])
        return take_step(mesh);
    verdict = rondel__bulletin_tally(mesh->bulletin);
    if (verdict == RONDEL_PENDING)
        return RONDEL_BLOCKED;
    if (verdict == RONDEL_OK) {
        mesh->step++;
        return RONDEL_MOVED;
    }
    mesh->step = 0;
    *status = verdict;
    return RONDEL_REFUSED;
}

bool rondel__mesh_connected(const rondel_mesh *mesh)
{
    return mesh->step == RONDEL_COUNT_OF(steps);
}

void rondel__mesh_init(rondel_mesh *mesh, const rondel_gpu *gpu,
                       const rondel_bulletin *bulletin, uint64_t buffer_bytes)
{
    *mesh = (rondel_mesh){
        .gpu = gpu,
        .bulletin = bulletin,
        .buffer_bytes =
            (uint32_t)(buffer_bytes - buffer_bytes % RONDEL_WORD_BYTES)};
}

/* ---- Teardown ------------------------------------------------------------ */

void rondel__mesh_detach(rondel_mesh *mesh)
{
    const rondel_cuda_driver *driver = mesh->gpu->driver;

    driver->cuStreamSynchronize(mesh->gpu->stream);
    for (int rank = 0; rank < mesh->bulletin->ranks; rank++) {
        if (rank != mesh->bulletin->rank && mesh->memory[rank]) {
            driver->cuIpcCloseMemHandle(mesh->memory[rank]);
            mesh->memory[rank] = 0;
        }
    }
    rondel__bulletin_set_importing(mesh->bulletin, false);
}

static bool await_unmapping(const rondel_mesh *mesh)
{
    uint64_t deadline_ns = rondel__deadline_in(UNMAP_PATIENCE_NS);

    while (rondel__bulletin_any_importing(mesh->bulletin)) {
        if (rondel_clock_ns() >= deadline_ns)
            return false;
        rondel__sleep(RONDEL_MS);
    }
    return true;
}

bool rondel__mesh_destroy(rondel_mesh *mesh)
{
    const rondel_cuda_driver *driver = mesh->gpu->driver;
    CUdeviceptr memory = mesh->memory[mesh->bulletin->rank];

    rondel__mesh_detach(mesh);
    for (int stage = 0; stage < RONDEL_STAGE_COUNT; stage++)
        for (int i = 0; i < RONDEL_MESH_BUFFERS; i++)
            if (mesh->events[stage][i])
                driver->cuEventDestroy(mesh->events[stage][i]);
    if (mesh->probe)
        driver->cuMemFreeHost(mesh->probe);
    if (!memory)
        return true;
    /* To free memory that a peer has mapped is undefined. */
    if (!await_unmapping(mesh))
        return false;
    driver->cuMemFree(memory);
    return true;
}
