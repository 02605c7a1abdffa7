/* An engine's life, as the application sees it. */
#include "coordinator/engine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static rondel_engine *create(void)
{
    rondel_engine *engine = calloc(1, sizeof *engine);

    if (!engine)
        return NULL;
    engine->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->tracing_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->stop_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->progress.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    STAILQ_INIT(&engine->progress.callbacks);
    return engine;
}

static void destroy(rondel_engine *engine)
{
    pthread_cond_destroy(&engine->progress.changed);
    pthread_mutex_destroy(&engine->tracing_lock);
    pthread_mutex_destroy(&engine->stop_lock);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

void rondel__engine_let_go(rondel_engine *engine)
{
    bool finished = rondel__pool_is_finished(&engine->pool);

    rondel__engine_unlock(engine);
    if (finished)
        destroy(engine);
}

void rondel__engine_unlock_and_wake(rondel_engine *engine)
{
    rondel_progress_state *progress = &engine->progress;
    unsigned sleepers = progress->to_wake;

    progress->to_wake = 0;
    progress->rings++; /* a shutdown keeps the bells until this is undone */
    pthread_mutex_unlock(&engine->lock);
    if (sleepers & 1U << RONDEL_SLEEPER_CALLER)
        rondel__node_wake(engine->node, RONDEL_SLEEPER_CALLER);
    if (sleepers & 1U << RONDEL_SLEEPER_THREAD)
        rondel__node_wake(engine->node, RONDEL_SLEEPER_THREAD);
    progress->rings--;
}

/* Say goodbye, and wait until the peers have done with this rank. */
static void stop(rondel_engine *engine, const char *how)
{
    rondel__engine_lock(engine);
    rondel__roster_leave(engine, RONDEL_ERR_SHUTDOWN, "rank %d %s",
                         engine->log.rank, how);
    rondel__engine_unlock(engine);
    /* A callback that calls exit() must not wait for whoever is joining it. */
    if (rondel__progress_in_callback(engine)) {
        rondel__progress_take_over(engine);
        return;
    }
    pthread_mutex_lock(&engine->stop_lock);
    rondel__progress_stop(engine);
    pthread_mutex_unlock(&engine->stop_lock);
}

/* The process is exiting, or the application has called MPI_Finalize. If a peer
 * is silent now, MPI_Finalize would wait for it for ever. */
static void on_finalize(rondel_finalizer *finalizer)
{
    rondel_engine *engine =
        RONDEL_CONTAINER_OF(finalizer, rondel_engine, finalizer);

    stop(engine, "has exited");
    if (engine->roster.abandoned.status != RONDEL_OK) {
        rondel__log(&engine->log, RONDEL_LOG_ERROR, "%s",
                    engine->roster.abandoned.text);
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
    rondel__engine_disconnect(engine);
}

static rondel_status start_on(MPI_Comm comm, rondel_engine **out)
{
    rondel_engine *engine = create();
    rondel_status status = rondel__job_agree(
        comm, engine ? rondel__finalizer_arm(&engine->finalizer, on_finalize)
                     : rondel__no_memory("the engine"));

    if (!engine)
        return status;
    if (status == RONDEL_OK) {
        status = rondel__engine_set_up(engine, comm);
        if (status == RONDEL_OK) {
            *out = engine;
            return RONDEL_OK;
        }
        rondel__engine_tear_down(engine);
    }
    rondel__finalizer_disarm(&engine->finalizer);
    destroy(engine);
    return status;
}

/* The ranks agree on a copy, where a failure returns rather than aborts. */
static rondel_status start(MPI_Comm comm, rondel_engine **engine)
{
    MPI_Comm copy;
    rondel_status status = rondel__mpi_duplicate(comm, &copy);

    if (status != RONDEL_OK)
        return status;
    status = start_on(copy, engine);
    MPI_Comm_free(&copy);
    return status;
}

static rondel_status start_mpi(rondel_engine **engine)
{
    if (!engine)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the engine is NULL");
    *engine = NULL;
    return rondel__runtime_start();
}

rondel_status rondel_init(rondel_engine **engine)
{
    rondel_status status = start_mpi(engine);

    return status == RONDEL_OK ? start(MPI_COMM_WORLD, engine) : status;
}

rondel_status rondel_init_comm(int64_t comm, rondel_engine **engine)
{
    rondel_status status = start_mpi(engine);
    MPI_Comm handle;
    int inter = 0;

    if (status != RONDEL_OK)
        return status;
    handle = MPI_Comm_f2c((MPI_Fint)comm);
    if ((MPI_Fint)comm != comm || !handle || handle == MPI_COMM_NULL ||
        MPI_Comm_test_inter(handle, &inter) != MPI_SUCCESS || inter)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "%" PRId64 " is not the Fortran handle of an "
                            "intracommunicator: pass MPI_Comm_c2f(comm)",
                            comm);
    return start(handle, engine);
}

static rondel_status no_engine(void)
{
    return rondel__fail(RONDEL_ERR_INVALID, "the engine is NULL");
}

rondel_status rondel_stop(rondel_engine *engine)
{
    if (!engine)
        return no_engine();
    if (rondel__progress_in_callback(engine))
        return rondel__fail(RONDEL_ERR_STATE,
                            "a callback cannot shut its engine down");
    stop(engine, "has shut down");
    if (engine->roster.abandoned.status != RONDEL_OK)
        return rondel__fail(RONDEL_ERR_TIMEOUT, "%s",
                            engine->roster.abandoned.text);
    return RONDEL_OK;
}

rondel_status rondel_shutdown(rondel_engine *engine)
{
    rondel_status status = rondel_stop(engine);

    if (!engine || rondel__progress_in_callback(engine))
        return status;
    rondel__finalizer_disarm(&engine->finalizer);
    rondel__engine_tear_down(engine);
    rondel__engine_lock(engine);
    rondel__pool_close(&engine->pool);
    rondel__engine_let_go(engine);
    return status;
}

rondel_status rondel_abort(rondel_engine *engine, const char *reason)
{
    if (!engine)
        return no_engine();
    rondel__engine_lock(engine);
    rondel__roster_leave(engine, RONDEL_ERR_ABORTED, "rank %d aborted: %s",
                         engine->log.rank, reason ? reason : "no reason given");
    rondel__engine_unlock(engine);
    return RONDEL_OK;
}

const char *rondel_describe(const rondel_engine *engine)
{
    return engine ? engine->description : "";
}
