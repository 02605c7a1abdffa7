/* The UCX transport, for ranks that MPI does not connect. */
#ifndef RONDEL_CORE_UCX_UCX_H
#define RONDEL_CORE_UCX_UCX_H

#include "core/transport/transport.h"
#include "core/util/settings.h"

/* Collective: all ranks succeed or all fail, unless the exchange does. A job of
 * one rank uses neither the exchange nor UCX. */
rondel_status rondel__ucx_connect(const rondel_exchange *exchange,
                                  const rondel_settings *settings,
                                  rondel_comm *comm);

#endif
