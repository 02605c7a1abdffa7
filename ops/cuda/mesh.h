/* Every rank's two fusion buffers, mapped into every other by CUDA IPC. */
#ifndef RONDEL_OPS_CUDA_MESH_H
#define RONDEL_OPS_CUDA_MESH_H

#include "ops/cuda/bulletin.h"
#include "ops/cuda/gpu.h"

enum { RONDEL_MESH_BUFFERS = 2 };

typedef struct rondel_mesh {
    const rondel_gpu *gpu;
    const rondel_bulletin *bulletin;
    uint32_t buffer_bytes; /* a whole number of words */

    CUdeviceptr memory[RONDEL_CUDA_MAX_RANKS]; /* by rank; 0 until mapped */
    CUevent events[RONDEL_STAGE_COUNT][RONDEL_MESH_BUFFERS];
    uint32_t *probe; /* pinned, for the self-test's result */

    size_t step; /* of the set-up */
} rondel_mesh;

void rondel__mesh_init(rondel_mesh *mesh, const rondel_gpu *gpu,
                       const rondel_bulletin *bulletin, uint64_t buffer_bytes);

bool rondel__mesh_connected(const rondel_mesh *mesh);

/* Take a step of the set-up, as all ranks must, until the mesh is connected.
 * After RONDEL_REFUSED the next call starts over, keeping what it has. */
rondel_progress rondel__mesh_connect(rondel_mesh *mesh, rondel_status *status);

/* These two need the GPU's context. */
void rondel__mesh_detach(rondel_mesh *mesh);
/* False if the buffers had to stay, because a peer still has them mapped. */
bool rondel__mesh_destroy(rondel_mesh *mesh);

/* The buffer that a rank uses for a round. */
static inline CUdeviceptr rondel__mesh_buffer(const rondel_mesh *mesh, int rank,
                                              uint64_t round)
{
    return mesh->memory[rank] +
           round % RONDEL_MESH_BUFFERS * mesh->buffer_bytes;
}

#endif
