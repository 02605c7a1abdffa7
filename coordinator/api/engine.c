/* An engine's life, as the application sees it. */
#include "coordinator/api/engine.h"

#include "core/mpi/deadline.h"
#include "core/mpi/exit_order.h"
#include "core/mpi/rank_list.h"
#include "core/util/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static rondel_engine *create(void)
{
    rondel_engine *engine = calloc(1, sizeof *engine);

    if (!engine)
        return NULL;
    engine->context.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->context.tracing_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->stop_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->context.wake.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    STAILQ_INIT(&engine->context.wake.callbacks);
    engine->context.queues = &engine->groups.world.queue;
    engine->groups.context = &engine->context;
    engine->progress.context = engine->watchdog.context = &engine->context;
    engine->progress.groups = engine->watchdog.groups = &engine->groups;
    return engine;
}

static void destroy(rondel_engine *engine)
{
    pthread_cond_destroy(&engine->context.wake.changed);
    pthread_mutex_destroy(&engine->context.tracing_lock);
    pthread_mutex_destroy(&engine->stop_lock);
    pthread_mutex_destroy(&engine->context.lock);
    free(engine);
}

void rondel__engine_unlock_and_release(rondel_engine *engine)
{
    bool finished = rondel__pool_is_finished(&engine->context.pool);

    rondel__unlock(&engine->context);
    if (finished)
        destroy(engine);
}

/* Say goodbye, and wait until the peers have done with this rank. */
static void stop(rondel_engine *engine, const char *how)
{
    rondel__lock(&engine->context);
    rondel__groups_leave(&engine->groups, RONDEL_ERR_SHUTDOWN, "rank %d %s",
                         engine->context.log.rank, how);
    rondel__unlock(&engine->context);
    /* A callback that calls exit() must not wait for whoever is joining it. */
    if (rondel__progress_in_callback(&engine->progress)) {
        rondel__progress_take_over(&engine->progress);
        return;
    }
    pthread_mutex_lock(&engine->stop_lock);
    rondel__progress_stop(&engine->progress);
    rondel__watchdog_stop(&engine->watchdog);
    pthread_mutex_unlock(&engine->stop_lock);
}

/* The process is exiting, or the application has called MPI_Finalize. If a peer
 * is silent now, as has been reported, MPI_Finalize would wait for ever. */
static void on_finalize(rondel_finalizer *finalizer)
{
    rondel_engine *engine =
        RONDEL_CONTAINER_OF(finalizer, rondel_engine, finalizer);

    stop(engine, "has exited");
    if (engine->context.peer_lost.status != RONDEL_OK) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
    rondel__engine_disconnect(engine);
}

/* A peer may have left the world already. */
static void hand_over(rondel_engine *engine, MPI_Comm comm)
{
    rondel__lock(&engine->context);
    rondel__exit_order_open(engine, comm, &engine->context.settings);
    if (engine->groups.world.queue.end.status != RONDEL_OK)
        rondel__exit_order_set_leader(engine,
                                      engine->groups.world.queue.end.rank);
    rondel__unlock(&engine->context);
}

/* It takes the communicator over. */
static rondel_status start_on(MPI_Comm comm, rondel_engine **out)
{
    rondel_engine *engine = create();
    rondel_status status = rondel__job_agree(
        comm, engine ? RONDEL_OK : rondel__no_memory("the engine"));

    if (status == RONDEL_OK && engine) {
        status = rondel__engine_set_up(engine, comm);
        if (status == RONDEL_OK) {
            rondel__finalizer_arm(&engine->finalizer, on_finalize);
            hand_over(engine, comm);
            *out = engine;
            return RONDEL_OK;
        }
        rondel__engine_tear_down(engine);
    }
    if (engine)
        destroy(engine);
    MPI_Comm_free(&comm);
    return status;
}

/* A late rank is waited for here, where the wait can end with an error. */
static rondel_status await_all(MPI_Comm comm, rondel_deadline *guard)
{
    MPI_Request request;
    rondel_status status =
        rondel__mpi_check(MPI_Ibarrier(comm, &request), "MPI_Ibarrier");

    while (status == RONDEL_OK && request != MPI_REQUEST_NULL) {
        status = rondel__mpi_wait(&request, MPI_STATUS_IGNORE,
                                  rondel__deadline_in(RONDEL_SECOND / 4));
        if (status == RONDEL_ERR_TIMEOUT)
            status = rondel__deadline_check(guard);
    }
    if (status != RONDEL_OK)
        rondel__runtime_mark_fault();
    return status;
}

static rondel_status find_communicator(int64_t handle, MPI_Comm *comm)
{
    int inter = 0;

    *comm = MPI_Comm_f2c((MPI_Fint)handle);
    if ((MPI_Fint)handle != handle || !*comm || *comm == MPI_COMM_NULL ||
        MPI_Comm_test_inter(*comm, &inter) != MPI_SUCCESS || inter)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "%" PRId64 " is not the Fortran handle of an "
                            "intracommunicator: pass MPI_Comm_c2f(comm)",
                            handle);
    return RONDEL_OK;
}

/* The ranks agree on a copy, where a failure returns rather than aborts. */
static rondel_status start_on_copy(MPI_Comm comm, rondel_deadline *guard,
                                   rondel_engine **engine)
{
    rondel_status status = await_all(comm, guard);
    MPI_Comm copy;

    if (status == RONDEL_OK)
        status = rondel__mpi_duplicate(comm, &copy);
    if (status != RONDEL_OK)
        return status;
    status = rondel__runtime_open_lobby(copy);
    if (status == RONDEL_OK)
        return start_on(copy, engine);
    MPI_Comm_free(&copy);
    return status;
}

/* The ranks of an engine: the world's, unless there is a handle or a list. */
typedef struct scope {
    const int64_t *handle;
    bool is_list;
    const int *ranks;
    size_t count;
} scope;

static rondel_status start_guarded(scope on, rondel_deadline *guard,
                                   rondel_engine **engine)
{
    MPI_Comm comm = MPI_COMM_WORLD;
    rondel_status status = rondel__runtime_start();

    guard->stage = "start-up";
    if (status == RONDEL_OK && on.handle)
        status = find_communicator(*on.handle, &comm);
    if (status == RONDEL_OK && on.is_list)
        status = rondel__rank_list_connect(on.ranks, on.count, guard, &comm);
    if (status != RONDEL_OK)
        return status;
    status = start_on_copy(comm, guard, engine);
    if (on.is_list)
        MPI_Comm_free(&comm);
    return status;
}

static rondel_status start(scope on, rondel_engine **engine)
{
    rondel_status status;
    rondel_deadline guard;

    if (!engine)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the engine is NULL");
    *engine = NULL;
    if (on.is_list && (!on.ranks || on.count == 0))
        return rondel__fail(RONDEL_ERR_INVALID, "the list of ranks is %s",
                            on.ranks ? "empty" : "NULL");
    rondel__deadline_start(&guard, RONDEL_STARTING, "MPI_Init");
    status = start_guarded(on, &guard, engine);
    rondel__deadline_stop(&guard);
    /* This failure is not owed to whoever left an earlier engine. */
    if (status != RONDEL_OK)
        rondel__exit_order_close();
    return status;
}

rondel_status rondel_init(rondel_engine **engine)
{
    return start((scope){0}, engine);
}

rondel_status rondel_init_comm(int64_t comm, rondel_engine **engine)
{
    return start((scope){.handle = &comm}, engine);
}

rondel_status rondel_init_ranks(const int *ranks, size_t count,
                                rondel_engine **engine)
{
    return start((scope){NULL, true, ranks, count}, engine);
}

static rondel_status outcome_of_stop(const rondel_engine *engine)
{
    const rondel_notice *abandoned = &engine->context.peer_lost;

    return abandoned->status == RONDEL_OK
               ? RONDEL_OK
               : rondel__fail(RONDEL_ERR_TIMEOUT, "%s", abandoned->text);
}

rondel_status rondel_stop(rondel_engine *engine)
{
    if (!engine)
        return rondel__no_engine();
    if (rondel__progress_in_callback(&engine->progress))
        return rondel__fail(RONDEL_ERR_STATE,
                            "a callback cannot shut its engine down");
    stop(engine, "has shut down");
    return outcome_of_stop(engine);
}

rondel_status rondel_shutdown(rondel_engine *engine)
{
    rondel_status status = rondel_stop(engine);

    if (!engine || rondel__progress_in_callback(&engine->progress))
        return status;
    rondel__finalizer_disarm(&engine->finalizer);
    rondel__engine_tear_down(engine);
    status = outcome_of_stop(engine); /* tearing down may have set a message */
    rondel__lock(&engine->context);
    rondel__pool_close(&engine->context.pool);
    rondel__engine_unlock_and_release(engine);
    return status;
}

rondel_status rondel_abort(rondel_engine *engine, const char *reason)
{
    if (!engine)
        return rondel__no_engine();
    rondel__lock(&engine->context);
    rondel__groups_leave(&engine->groups, RONDEL_ERR_ABORTED,
                         "rank %d aborted: %s", engine->context.log.rank,
                         reason ? reason : "no reason given");
    rondel__unlock(&engine->context);
    return RONDEL_OK;
}

const char *rondel_describe(const rondel_engine *engine)
{
    return engine ? engine->description : "";
}
