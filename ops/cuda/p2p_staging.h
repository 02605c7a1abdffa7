/*
 * Copies the frames of sends and receives between device and host memory,
 * through two pinned chunks in each direction. One thread at a time uses it.
 *
 * Its copies wait for no other GPU work, so the tensors must be ready. After
 * RONDEL_PENDING, repeat a read or a write with the same arguments.
 */
#ifndef RONDEL_OPS_CUDA_P2P_STAGING_H
#define RONDEL_OPS_CUDA_P2P_STAGING_H

#include "ops/cuda/device.h"

typedef struct rondel_p2p_staging rondel_p2p_staging;

/* Does nothing if *out is set. */
rondel_status rondel__p2p_staging_open(rondel_cuda *cuda,
                                       rondel_p2p_staging **out);

/* Waits for the copies in flight. Does nothing if `staging` is NULL. */
void rondel__p2p_staging_close(rondel_p2p_staging *staging);

/* Gives the next bytes of a tensor, which are valid until the next call. Read a
 * tensor in order and to its end, and end the read before the next tensor. */
rondel_status rondel__p2p_staging_read(rondel_p2p_staging *staging,
                                       const char *from, uint64_t left,
                                       const char **data, size_t *bytes);
void rondel__p2p_staging_end_read(rondel_p2p_staging *staging);

/* After a tensor's last frame, RONDEL_OK means that all of it has arrived. */
rondel_status rondel__p2p_staging_write(rondel_p2p_staging *staging, char *to,
                                        const void *data, size_t bytes,
                                        bool last);

#endif
