/* Adasum of host tensors, as a back end that moves its data with another. */
#ifndef RONDEL_OPS_ADASUM_HOST_H
#define RONDEL_OPS_ADASUM_HOST_H

#include "ops/backend.h"

/* It borrows both arguments, and gets its buffers at its first batch. */
rondel_status rondel__adasum_open(const rondel_backend_context *ctx,
                                  const rondel_backend_instance *mover,
                                  rondel_backend_instance *out);

#endif
