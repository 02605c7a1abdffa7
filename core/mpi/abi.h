/*
 * All that the engine needs of MPI, as a table that names no type of MPI's.
 *
 * abi.c fills it in, and is the only file that includes mpi.h. It uses nothing
 * else of the engine, so it can also be built as a plug-in, once for each ABI.
 */
#ifndef RONDEL_CORE_MPI_ABI_H
#define RONDEL_CORE_MPI_ABI_H

#include "core/transport/transport.h"

typedef enum rondel_mpi_state {
    RONDEL_MPI_NOT_STARTED,
    RONDEL_MPI_RUNNING,
    RONDEL_MPI_FINALIZED
} rondel_mpi_state;

typedef struct rondel_mpi_abi {
    bool is_open_mpi;

    /* These two may be called at any time. */
    rondel_mpi_state (*state)(void);
    void (*library_name)(char *text, size_t capacity);

    rondel_status (*init)(void);
    bool (*is_thread_multiple)(void);
    /* Have one function run at the beginning of MPI_Finalize. */
    rondel_status (*before_finalize)(void (*run)(void));
    void (*finalize)(void);

    /* These two borrow a communicator, so it must not be closed. */
    rondel_comm (*world)(void);
    bool (*from_fortran)(int64_t handle, rondel_comm *comm);

    /* These are collective, and all but the barrier block. Its request must not
     * be abandoned or cancelled. */
    rondel_status (*create)(const int *ranks, size_t count, rondel_comm *comm);
    rondel_status (*all_of)(const rondel_comm *comm, bool *value);
    rondel_status (*allgather)(const rondel_comm *comm, const void *mine,
                               void *all, size_t bytes);
    rondel_status (*barrier)(rondel_comm *comm, rondel_comm_request *request);
} rondel_mpi_abi;

/* A plug-in exports only this. The argument is rondel__set_error(). */
typedef const rondel_mpi_abi *
rondel_mpi_abi_entry(void (*set_error)(const char *format, ...));

#ifdef RONDEL_MPI_PLUGIN
RONDEL_API
#endif
rondel_mpi_abi_entry rondel__mpi_abi_open;

#endif
