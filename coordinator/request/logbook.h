/* A rank's flight record as JSON, in the format of docs/faults.md. */
#ifndef RONDEL_COORDINATOR_REQUEST_LOGBOOK_H
#define RONDEL_COORDINATOR_REQUEST_LOGBOOK_H

#include "core/containers/buffer.h"
#include "core/rondel.h"

/* Under the lock. The buffer is the caller's to destroy, whatever happens. */
rondel_status rondel__logbook_write(const rondel_engine *engine,
                                    const char *reason, rondel_buffer *out);

#endif
