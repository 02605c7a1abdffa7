/*
 * A thread that takes steps on the driver's behalf, while the driver waits.
 *
 * NCCL keeps the state of a call that is in progress in the calling thread. On
 * an application's thread that would outlive the call, and clash with its own.
 */
#ifndef RONDEL_OPS_CUDA_PORTER_H
#define RONDEL_OPS_CUDA_PORTER_H

#include "ops/cuda/path.h"

typedef struct rondel_porter rondel_porter;

rondel_status rondel__porter_open(rondel_cuda *cuda, rondel_porter **out);
void rondel__porter_close(rondel_porter *porter);

/* As calling the step here, its failure and message included. */
rondel_progress rondel__porter_take(rondel_porter *porter,
                                    rondel_round_step *step,
                                    rondel_round *round);

#endif
