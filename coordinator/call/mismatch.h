/*
 * Writes the error message for a call on which ranks disagree, or that a rank
 * refused. Messages name ranks by their numbers in the world.
 */
#ifndef RONDEL_COORDINATOR_CALL_MISMATCH_H
#define RONDEL_COORDINATOR_CALL_MISMATCH_H

#include "coordinator/call/signature.h"
#include "core/net/placement.h"
#include "core/util/text.h"

/* Return the status of a refusal or a mismatch, and set this thread's error
 * message. `absent` is the number of ranks that had joined. */
rondel_status rondel__explain(const rondel_entry *outcome, int absent,
                              const rondel_placement *placement);
rondel_status rondel__explain_mismatch(const rondel_mismatch *mismatch,
                                       int absent,
                                       const rondel_placement *placement);

/* Describe a call, as in "allreduce(sum) of float32[2]". */
void rondel__explain_call(rondel_bytes signature, rondel_text *out);

/* Describe a group's members, as in "ranks 0, 2-3". */
void rondel__explain_members(const rondel_placement *placement, char *room,
                             size_t size);

#endif
