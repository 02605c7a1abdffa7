/*
 * A thread that takes steps on the driver's behalf, while the driver waits.
 *
 * NCCL keeps the state of a call that is in progress in the calling thread. On
 * an application's thread that would outlive the call, and clash with its own.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_NCCL_THREAD_H
#define RONDEL_OPS_CUDA_ROUND_NCCL_THREAD_H

#include "ops/cuda/driver/path.h"

typedef struct rondel_porter rondel_porter;

rondel_status rondel__porter_open(rondel_cuda *cuda, rondel_porter **out);

/* As calling the step here, its failure and message included. */
rondel_progress rondel__porter_take(rondel_porter *porter,
                                    rondel_round_step *step,
                                    rondel_round *round);

/* Have it undo the set-up and end, with nobody waiting. It takes no more steps.
 * Gives true once it has done so, and may be repeated until then. */
bool rondel__porter_dismiss(rondel_porter *porter,
                            void (*undo)(rondel_cuda *cuda));

/* Wait for a dismissed porter, and free it. */
void rondel__porter_close(rondel_porter *porter);

#endif
