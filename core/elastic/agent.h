/*
 * A worker's connection to the agent of its host, which passes lines to and
 * from the supervisor. It is made once, and lasts as long as the process.
 */
#ifndef RONDEL_CORE_ELASTIC_AGENT_H
#define RONDEL_CORE_ELASTIC_AGENT_H

#include "core/util/status.h"

/* The connection's thread calls these, one at a time. */
typedef struct rondel_agent_listener {
    void (*on_line)(const char *line);
    void (*on_tick)(void); /* four times a second */
    void (*on_closed)(const char *why);
} rondel_agent_listener;

/* Connect and say hello, unless that has been done. Only one thread may call
 * this at a time. The listener is borrowed for good. */
rondel_status rondel__agent_connect(const rondel_agent_listener *listener);

/* Send a line. If that fails, the connection closes. Any thread may call it. */
void rondel__agent_send(const char *format, ...) RONDEL_PRINTF(1, 2);

#endif
