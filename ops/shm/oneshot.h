/* The one-shot reduction for small batches: every rank publishes all its
 * elements and reduces everyone's. Packing changes no tensor, so it may happen
 * before the call is agreed, and the data can then go with the negotiation. */
#ifndef RONDEL_OPS_SHM_ONESHOT_H
#define RONDEL_OPS_SHM_ONESHOT_H

#include "ops/batch.h"

/* The most bytes from one rank, and from all ranks together. The total is
 * limited because every rank reads every rank's elements. */
#define RONDEL_ONESHOT_BYTES 16384
#define RONDEL_ONESHOT_TOTAL_BYTES 32768

/* Prepares the kernel, or returns false if the batch is not suitable. */
bool rondel__oneshot_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                             const rondel_batch *batch, int ranks);

void rondel__oneshot_pack(const rondel_kernel *kernel,
                          const rondel_batch *batch, char *wire);

/* `wires` points to what each rank packed. The pointers are overwritten. */
void rondel__oneshot_reduce(const rondel_kernel *kernel,
                            const rondel_batch *batch, const void **wires,
                            int rank);

#endif
