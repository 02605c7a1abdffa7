/*
 * Writes a rank's flight record: its pending and its latest calls, as JSON.
 * flight_recorder.c decides when and where, and flight_json.c has the format.
 */
#ifndef RONDEL_COORDINATOR_REQUEST_FLIGHT_RECORDER_H
#define RONDEL_COORDINATOR_REQUEST_FLIGHT_RECORDER_H

#include "coordinator/request/context.h"

/* Choose the folder, but create nothing. It is collective. */
rondel_status rondel__dump_open(rondel_context *context);

/* Call this under the lock, before pending calls are failed. It writes only for
 * the first shutdown that strands a call, and for the first fault. */
void rondel__dump_on_failure(rondel_context *context, const rondel_notice *why);

/* Write to `path`, or to the rank's own file if that is NULL. It takes the
 * lock. */
rondel_status rondel__dump_now(rondel_context *context, const char *path);

/* The watchdog calls these without the lock. The first says whether a user has
 * touched the file that asks for a record, and the second writes that record.
 */
bool rondel__dump_is_requested(rondel_context *context, uint64_t now_ns);
void rondel__dump_on_request(rondel_context *context);

/* Log where the records are. */
void rondel__dump_announce(const rondel_context *context);

/* Needs the lock. The caller destroys the buffer, even after a failure. */
rondel_status rondel__flight_json(const rondel_context *context,
                                  const char *reason, rondel_buffer *out);

#endif
