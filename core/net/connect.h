/* Chooses the transport, and makes the first communicator of an engine. */
#ifndef RONDEL_CORE_NET_CONNECT_H
#define RONDEL_CORE_NET_CONNECT_H

#include "core/elastic/membership.h"
#include "core/mpi/connect.h"

/* Collective. The settings are the deadline's. */
rondel_status rondel__connect(rondel_scope scope,
                              const rondel_init_options *options,
                              rondel_deadline *deadline, rondel_comm *comm);

/* The same for a generation of an elastic job. */
rondel_status rondel__connect_generation(const rondel_membership *membership,
                                         const rondel_settings *settings,
                                         rondel_comm *comm);

#endif
