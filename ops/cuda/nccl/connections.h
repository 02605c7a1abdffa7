/*
 * Remembers which NCCL calls a communicator has run, to tell whether another
 * might have to connect first.
 *
 * NCCL connects the peers of an algorithm when it first uses that algorithm,
 * and picks it by the call's kind, type, op and size, and by whether it uses a
 * window. A size counts as connected if it lies between two that have run and
 * have its power of two.
 */
#ifndef RONDEL_OPS_CUDA_NCCL_CONNECTIONS_H
#define RONDEL_OPS_CUDA_NCCL_CONNECTIONS_H

#include "ops/cuda/nccl/launch.h"

typedef struct rondel_connections rondel_connections;

/* Returns NULL if memory is short. Free it with free(). */
rondel_connections *rondel__connections_create(int ranks);

bool rondel__connections_cover(rondel_connections *self,
                               const rondel_nccl_launch *launch);
void rondel__connections_add(rondel_connections *self,
                             const rondel_nccl_launch *launch);

#endif
