/*
 * Takes the frames of sends and receives from and to device memory, through two
 * pinned chunks each way. For one thread at a time.
 *
 * Its copies follow nothing on the GPU, so the tensors must be ready. Both ways
 * give RONDEL_PENDING to be called again with the same arguments.
 */
#ifndef RONDEL_OPS_CUDA_P2P_STAGING_H
#define RONDEL_OPS_CUDA_P2P_STAGING_H

#include "ops/cuda/device.h"

typedef struct rondel_p2p_staging rondel_p2p_staging;

/* Does nothing if *out is set. */
rondel_status rondel__p2p_staging_open(rondel_cuda *cuda,
                                       rondel_p2p_staging **out);

/* Waits for its copies. NULL is ignored. */
void rondel__p2p_staging_close(rondel_p2p_staging *staging);

/* The next bytes of a tensor, which are valid until the next call. A tensor is
 * read in order and to its end, and then forgotten before the next. */
rondel_status rondel__p2p_staging_read(rondel_p2p_staging *staging,
                                       const char *from, uint64_t left,
                                       const char **data, size_t *bytes);
void rondel__p2p_staging_end_read(rondel_p2p_staging *staging);

/* After a tensor's last frame, RONDEL_OK means that all of it has arrived. */
rondel_status rondel__p2p_staging_write(rondel_p2p_staging *staging, char *to,
                                        const void *data, size_t bytes,
                                        bool last);

#endif
