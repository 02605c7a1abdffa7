/*
 * A reduction so small that every rank publishes all its elements and reduces
 * everyone's. Packing changes no tensor, so it may even come before the call is
 * agreed, and the elements then ride with the negotiation.
 */
#ifndef RONDEL_OPS_SHM_ONESHOT_H
#define RONDEL_OPS_SHM_ONESHOT_H

#include "ops/cpu/kernel.h"

/* The most from one rank, and from all. Every rank reads every rank's elements,
 * so this suits few ranks best. */
#define RONDEL_ONESHOT_BYTES 16384
#define RONDEL_ONESHOT_TOTAL_BYTES 32768

/* Ready the kernel for a batch. False if the batch cannot go this way. */
bool rondel__oneshot_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                             const rondel_batch *batch, int ranks);

void rondel__oneshot_pack(const rondel_kernel *kernel,
                          const rondel_batch *batch, char *wire);

/* Uses up `wires`, which has what each rank packed. */
void rondel__oneshot_reduce(const rondel_kernel *kernel,
                            const rondel_batch *batch, const void **wires,
                            int rank);

#endif
