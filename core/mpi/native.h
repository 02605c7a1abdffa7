/* The MPI side of the message layer. Only this folder may include it. */
#ifndef RONDEL_CORE_MPI_NATIVE_H
#define RONDEL_CORE_MPI_NATIVE_H

#include "core/mpi/comm.h"

#include <mpi.h>

/* MPI_Init_thread(), in an environment that suits Rondel. Returns its code. */
int rondel__mpi_init(void);

/* Convert between the two kinds of communicator, without copying either. */
rondel_comm rondel__mpi_wrap(MPI_Comm native);
MPI_Comm rondel__mpi_handle(const rondel_comm *comm);

/* Turn an MPI return code into a status, naming the call if it failed. */
rondel_status rondel__mpi_check(int code, const char *call);

/* Start a barrier, whose request must not be abandoned or cancelled. */
rondel_status rondel__mpi_barrier(rondel_comm *comm,
                                  rondel_comm_request *request);

/* Test a request, with growing sleeps, until the deadline. Returns
 * RONDEL_PENDING if it is still active then. */
rondel_status rondel__mpi_wait(rondel_comm_request *request,
                               uint64_t deadline_ns);

#endif
