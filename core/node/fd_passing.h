/* Passing a file descriptor to the other ranks of a node. */
#ifndef RONDEL_CORE_NODE_FD_PASSING_H
#define RONDEL_CORE_NODE_FD_PASSING_H

#include "core/net/bootstrap.h"
#include "core/os/os.h"

/* Collective; all ranks succeed or all fail. The others get a copy of the
 * leader's descriptor in *fd, which is theirs to close even after a failure. */
rondel_status rondel__fd_broadcast(const rondel_os *os,
                                   const rondel_bootstrap *local, int *fd);

#endif
