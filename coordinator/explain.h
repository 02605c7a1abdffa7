/* Tells people why a call failed. */
#ifndef RONDEL_COORDINATOR_EXPLAIN_H
#define RONDEL_COORDINATOR_EXPLAIN_H

#include "coordinator/registry.h"
#include "core/placement.h"

/* Fail with the status and message for an agreed refusal or dispute. They are
 * the same on every rank. */
rondel_status rondel__explain(const rondel_entry *verdict,
                              const rondel_placement *placement);

#endif
