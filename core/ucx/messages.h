/* The message layer's calls, on a worker's tagged messages. */
#ifndef RONDEL_CORE_UCX_MESSAGES_H
#define RONDEL_CORE_UCX_MESSAGES_H

#include "core/transport/transport.h"

/* A communicator's state is its worker, and its handle is its number there. */
extern const rondel_transport rondel__ucx_transport;

#endif
