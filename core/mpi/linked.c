#include "core/mpi/library.h"
#include "core/util/status.h"

#include <pthread.h>

static const rondel_mpi_abi *linked;

static void open_abi(void)
{
    linked = rondel__mpi_abi_open(rondel__set_error);
}

const rondel_mpi_abi *rondel__mpi_loaded(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_abi);
    return linked;
}

rondel_status rondel__mpi_load(const char *named, const rondel_mpi_abi **mpi)
{
    (void)named;
    *mpi = rondel__mpi_loaded();
    return RONDEL_OK;
}
