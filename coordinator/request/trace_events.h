/* Records batches in the timeline, and stops it when the engine ends. */
#ifndef RONDEL_COORDINATOR_REQUEST_TRACE_EVENTS_H
#define RONDEL_COORDINATOR_REQUEST_TRACE_EVENTS_H

#include "coordinator/request/queue.h"

/* Stop the timeline if it was started. The progress thread calls this once the
 * world has closed in good order. */
void rondel__tracing_close(rondel_context *context);

/* Record an event that ends now, filling in its group and its requests. */
void rondel__tracing_batch(const rondel_queue *queue,
                           const rondel_batch_event *event,
                           rondel_item *const *items, size_t count);

#endif
