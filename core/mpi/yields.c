#include "core/mpi/yields.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* MPI's tools interface can only read this parameter. Open MPI 4 and 5 export a
 * function that sets it and returns the old value. This is NULL unless it was
 * on. */
static bool (*set_yields)(bool);

static atomic_int suspensions; /* a process may have several engines */

static void find_setter(void)
{
    void *symbol = dlsym(RTLD_DEFAULT, "opal_progress_set_yield_when_idle");

    memcpy(&set_yields, &symbol, sizeof symbol);
    if (set_yields && set_yields(false))
        set_yields(true);
    else
        set_yields = NULL;
}

bool rondel__mpi_yields(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_setter);
    return set_yields;
}

void rondel__mpi_suspend_yields(void)
{
    if (rondel__mpi_yields() && suspensions++ == 0)
        set_yields(false);
}

void rondel__mpi_resume_yields(void)
{
    if (rondel__mpi_yields() && --suspensions == 0)
        set_yields(true);
}
