/* Puts a failed negotiation into words, with ranks as the world numbers them.
 */
#ifndef RONDEL_COORDINATOR_CALL_MISMATCH_H
#define RONDEL_COORDINATOR_CALL_MISMATCH_H

#include "coordinator/call/signature.h"
#include "core/net/placement.h"
#include "core/util/text.h"

/* Give the status of a refusal or a dispute, and set the thread's message.
 * `absent` ranks had joined. */
rondel_status rondel__explain(const rondel_entry *verdict, int absent,
                              const rondel_placement *placement);
rondel_status rondel__explain_mismatch(const rondel_mismatch *mismatch,
                                       int absent,
                                       const rondel_placement *placement);

/* As in "allreduce(sum) of float32[2]". */
void rondel__explain_call(rondel_bytes signature, rondel_text *out);

/* As in "ranks 0, 2-3". */
void rondel__explain_members(const rondel_placement *placement, char *room,
                             size_t size);

#endif
