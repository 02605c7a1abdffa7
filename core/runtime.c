#include "core/runtime.h"

#include "core/guard.h"
#include "core/hints.h"
#include "core/job.h"
#include "core/launcher.h"
#include "core/lobby.h"
#include "core/status.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* The library's only mutable globals: MPI itself is one per process. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t starter;
static atomic_bool faulted;
static rondel_lobby lobby;
static rondel_finalizer last_finalizer;
static rondel_guard *exit_guard; /* NULL if the application finalizes */

void rondel__runtime_mark_fault(void)
{
    atomic_store(&faulted, true);
}

/* After a failure, leaving without MPI_Finalize is what makes the launcher end
 * the job. Finalizing would wait for peers that wait for this rank. */
static void finalize_at_exit(int exit_status, void *unused)
{
    rondel_guard guard;
    int finalized;

    (void)unused;
    if (exit_status != 0 || getpid() != starter || atomic_load(&faulted))
        return;
    MPI_Finalized(&finalized);
    if (finalized)
        return;
    rondel__guard_post(&guard, RONDEL_EXITING, "MPI_Finalize");
    exit_guard = &guard;
    MPI_Finalize();
    exit_guard = NULL;
    rondel__guard_dismiss(&guard);
}

#ifndef __GLIBC__
static void finalize_whatever_the_status(void)
{
    finalize_at_exit(0, NULL);
}
#endif

static void register_exit_handler(void)
{
    starter = getpid();
#ifdef __GLIBC__
    on_exit(finalize_at_exit, NULL);
#else
    atexit(finalize_whatever_the_status);
#endif
}

bool rondel__runtime_started_mpi(void)
{
    return starter != 0;
}

/* Finalizers run in reverse order, so all engines have said goodbye by now. */
static void wait_in_lobby(rondel_finalizer *unused)
{
    (void)unused;
    rondel__lobby_wait(&lobby, exit_guard);
}

rondel_status rondel__runtime_open_lobby(MPI_Comm world)
{
    return rondel__lobby_open(&lobby, world, last_finalizer.armed);
}

static rondel_status start_mpi(void)
{
    rondel_status status = rondel__launcher_check_early();
    rondel_hints hints;
    int level;
    int code;

    if (status != RONDEL_OK)
        return status;
    rondel__hints_give(&hints);
    code = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    rondel__hints_withdraw(&hints);
    if (code != MPI_SUCCESS)
        return rondel__fail(RONDEL_ERR_MPI,
                            "MPI_Init_thread failed with code %d", code);
    register_exit_handler();
    return rondel__finalizer_arm(&last_finalizer, wait_in_lobby);
}

static rondel_status check_thread_level(void)
{
    int level;

    MPI_Query_thread(&level);
    if (level >= MPI_THREAD_MULTIPLE)
        return RONDEL_OK;
    return rondel__fail(
        RONDEL_ERR_MPI,
        "MPI runs below MPI_THREAD_MULTIPLE, which Rondel's thread needs: "
        "start it with MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, "
        "&provided), or let rondel_init() start it");
}

rondel_status rondel__runtime_start(void)
{
    rondel_status status = RONDEL_OK;
    int initialized;
    int finalized;

    pthread_mutex_lock(&start_lock);
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (finalized)
        status = rondel__fail(RONDEL_ERR_STATE,
                              "MPI has been finalized and cannot start again");
    else if (!initialized)
        status = start_mpi();
    pthread_mutex_unlock(&start_lock);
    if (status == RONDEL_OK)
        status = rondel__launcher_check_world();
    return status == RONDEL_OK ? check_thread_level() : status;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
static int on_attribute_deleted(MPI_Comm comm, int key, void *value,
                                void *unused)
{
    rondel_finalizer *finalizer = value;

    (void)comm;
    (void)unused;
    MPI_Comm_free_keyval(&key);
    if (finalizer->armed) {
        finalizer->armed = false;
        finalizer->run(finalizer);
    }
    return MPI_SUCCESS;
}

rondel_status rondel__finalizer_arm(rondel_finalizer *finalizer,
                                    void (*run)(rondel_finalizer *))
{
    int code = MPI_Comm_create_keyval(
        MPI_COMM_NULL_COPY_FN, on_attribute_deleted, &finalizer->key, NULL);

    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Comm_create_keyval");
    finalizer->run = run;
    code = MPI_Comm_set_attr(MPI_COMM_SELF, finalizer->key, finalizer);
    finalizer->armed = code == MPI_SUCCESS;
    if (!finalizer->armed)
        MPI_Comm_free_keyval(&finalizer->key);
    return rondel__mpi_check(code, "MPI_Comm_set_attr");
}

void rondel__finalizer_disarm(rondel_finalizer *finalizer)
{
    if (!finalizer->armed)
        return;
    finalizer->armed = false;
    MPI_Comm_delete_attr(MPI_COMM_SELF, finalizer->key);
}
