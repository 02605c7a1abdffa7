/* Chooses the transport, and makes the first communicator of an engine. */
#ifndef RONDEL_CORE_NET_CONNECT_H
#define RONDEL_CORE_NET_CONNECT_H

#include "core/mpi/connect.h"

/* Collective. The settings are the deadline's. */
rondel_status rondel__connect(rondel_scope scope,
                              const rondel_init_options *options,
                              rondel_deadline *deadline, rondel_comm *comm);

#endif
