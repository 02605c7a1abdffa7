/* One end of a connection between rank 0 and another process. */
#ifndef RONDEL_CORE_RENDEZVOUS_CONNECTION_H
#define RONDEL_CORE_RENDEZVOUS_CONNECTION_H

#include "core/rendezvous/wire.h"
#include "core/util/util.h"

#include <stdbool.h>

/* No call here waits for longer, so that its caller can check the deadline. */
#define RONDEL_TICK_NS (100 * RONDEL_MS)

typedef struct rondel_connection {
    int fd;                  /* non-blocking; -1 if closed */
    rondel_wire_bytes input; /* the part of a message that has arrived */
} rondel_connection;

/* Wait for poll() events. Returns whether any has happened. */
bool rondel__connection_await(const rondel_connection *self, short events);

/* These two move as much as they can without waiting, and add that to `*done`.
 * They return RONDEL_PENDING if there is more, and RONDEL_ERR_SHUTDOWN if the
 * connection has ended. */
rondel_status rondel__connection_write(rondel_connection *self,
                                       const void *data, size_t bytes,
                                       size_t *done);
rondel_status rondel__connection_read(rondel_connection *self, void *data,
                                      size_t bytes, size_t *done);

/* Likewise. For RONDEL_ERR_PROTOCOL, this thread's message says what came. */
rondel_status rondel__connection_receive(rondel_connection *self,
                                         rondel_wire_message *message);

/* Send without waiting, which suits a peer that has read what it was sent
 * before. If the message does not fit, the connection ends. Either end learns
 * of that when it next reads. */
void rondel__connection_send(rondel_connection *self,
                             const rondel_wire_message *message);

/* May be repeated. */
void rondel__connection_close(rondel_connection *self);

#endif
