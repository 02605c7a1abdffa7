/* The public calls that start and stop an engine. */
#include "coordinator/api/engine.h"

#include "core/exit/exit_order.h"
#include "core/launch/launcher.h"
#include "core/net/connect.h"
#include "core/transport/transport.h"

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
    STAILQ_INIT(&engine->context.wake.queued_callbacks);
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
    bool finished =
        engine->context.pool.closed && engine->context.pool.in_use == 0;

    rondel__unlock(&engine->context);
    if (finished)
        destroy(engine);
}

/* Leave all groups, and wait until the peers no longer need this rank. */
static void stop(rondel_engine *engine, const char *how)
{
    rondel__lock(&engine->context);
    rondel__generation_report(engine);
    if (rondel__membership_check() != RONDEL_OK)
        rondel__groups_leave(&engine->groups, RONDEL_ERR_GENERATION, "%s",
                             rondel_last_error());
    rondel__groups_leave(&engine->groups, RONDEL_ERR_SHUTDOWN, "rank %d %s",
                         engine->context.log.rank, how);
    rondel__unlock(&engine->context);
    /* A callback that calls exit() runs on the progress thread, and must not
     * wait for a thread that is joining it. */
    if (rondel__progress_in_callback(&engine->progress)) {
        rondel__progress_take_over(&engine->progress);
        return;
    }
    pthread_mutex_lock(&engine->stop_lock);
    rondel__progress_stop(&engine->progress);
    rondel__watchdog_stop(&engine->watchdog);
    pthread_mutex_unlock(&engine->stop_lock);
}

/* The process is exiting, or the application has called MPI_Finalize. MPI
 * would wait for ever if a peer is lost, so the process then exits at once. The
 * loss has already been reported. */
static void on_finalize(rondel_finalizer *finalizer, bool before_mpi)
{
    rondel_engine *engine =
        RONDEL_CONTAINER_OF(finalizer, rondel_engine, finalizer);

    stop(engine, "has exited");
    if (before_mpi && engine->context.peer_lost.status != RONDEL_OK) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
    rondel__engine_disconnect(engine);
}

/* A peer may have left the world already. */
static void open_exit_order(rondel_engine *engine, const rondel_comm *comm)
{
    rondel__lock(&engine->context);
    rondel__exit_order_open(&engine->context, comm, &engine->context.settings);
    if (engine->groups.world.queue.end.status != RONDEL_OK)
        rondel__exit_order_set_leader(&engine->context,
                                      engine->groups.world.queue.end.rank);
    rondel__unlock(&engine->context);
}

/* The peers learn of the failure in the first agreement of their set-up. */
static rondel_status fail_without_engine(const rondel_comm *comm)
{
    rondel_job job;
    rondel_status status = rondel__job_open(&job, comm);

    if (status == RONDEL_OK)
        status = rondel__bootstrap_agree(&job.startup,
                                         rondel__no_memory("the engine"));
    rondel__job_close(&job);
    return status;
}

static rondel_status start_on(const rondel_comm *comm,
                              const rondel_membership *membership,
                              const char *const *settings,
                              rondel_deadline *deadline, rondel_engine **out)
{
    rondel_engine *engine = create();
    rondel_status status;

    if (!engine)
        return fail_without_engine(comm);
    engine->context.membership = *membership;
    status = rondel__engine_set_up(engine, comm, settings, deadline);
    if (status != RONDEL_OK) {
        rondel__engine_tear_down(engine);
        destroy(engine);
        return status;
    }
    rondel__finalizer_arm(&engine->finalizer, on_finalize);
    *out = engine;
    return RONDEL_OK;
}

static rondel_status start_ordinary(rondel_scope scope,
                                    const rondel_init_options *options,
                                    const rondel_settings *settings,
                                    rondel_engine **engine)
{
    rondel_deadline deadline;
    rondel_comm comm = {0};
    rondel_status status;

    rondel__deadline_start(&deadline, RONDEL_STARTING, settings);
    status = rondel__connect(scope, options, &deadline, &comm);
    if (status == RONDEL_OK) {
        status = start_on(&comm, &(rondel_membership){0}, options->settings,
                          &deadline, engine);
        if (*engine)
            open_exit_order(*engine, &comm); /* which takes the communicator */
        else
            rondel__comm_close(&comm);
    }
    rondel__deadline_stop(&deadline);
    /* A rank that left an earlier engine did not cause this failure. */
    if (status != RONDEL_OK)
        rondel__exit_order_close();
    return status;
}

/* Workers exit independently, so they need no exit order. */
static rondel_status start_generation(const rondel_membership *membership,
                                      const char *const *given_settings,
                                      const rondel_settings *settings,
                                      rondel_engine **engine)
{
    rondel_deadline deadline;
    rondel_comm comm;
    rondel_status status =
        rondel__connect_generation(membership, settings, &comm);

    if (status != RONDEL_OK)
        return status;
    rondel__deadline_start(&deadline, RONDEL_STARTING, settings);
    deadline.log_rank = membership->rank;
    status = start_on(&comm, membership, given_settings, &deadline, engine);
    rondel__deadline_stop(&deadline);
    rondel__comm_close(&comm);
    if (*engine)
        rondel__membership_watch(&(*engine)->context.timer);
    else if (status == RONDEL_ERR_TRANSPORT || status == RONDEL_ERR_TIMEOUT)
        rondel__membership_fail(-1);
    return status;
}

/* All ranks fail with one rank's error. A worker that has had an engine before
 * is probably not that rank, and may hold the job's state, so it stays. */
static rondel_status start_elastic(const char *const *given_settings,
                                   const rondel_settings *settings,
                                   rondel_engine **engine)
{
    rondel_membership membership;
    rondel_status status;
    bool tries_again = true;

    while (tries_again &&
           (status = rondel__membership_begin(&membership)) == RONDEL_OK &&
           (status = start_generation(&membership, given_settings, settings,
                                      engine)) != RONDEL_OK) {
        if (!membership.is_newcomer)
            rondel__membership_fail(-1);
        tries_again =
            (!membership.is_newcomer || status != RONDEL_ERR_SETTING) &&
            rondel__membership_check() != RONDEL_OK;
        rondel__membership_end();
    }
    return status;
}

static rondel_status start(rondel_scope scope,
                           const rondel_init_options *options,
                           rondel_engine **engine)
{
    rondel_settings settings;

    if (!engine)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the engine is NULL");
    *engine = NULL;
    /* A bad setting has its default until all ranks can be told of it. */
    rondel__settings_read(&settings, options->settings);
    if (rondel__launch_find().kind != RONDEL_LAUNCH_ELASTIC)
        return start_ordinary(scope, options, &settings, engine);
    if (scope.handle || scope.ranks || options->ranks > 0)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "in an elastic job the supervisor numbers the "
                            "ranks: start without a rank or a communicator");
    return start_elastic(options->settings, &settings, engine);
}

static const rondel_init_options no_options;

rondel_status rondel_init(rondel_engine **engine)
{
    return start((rondel_scope){0}, &no_options, engine);
}

static rondel_status check_options(const rondel_init_options *options)
{
    if (!options || options->size != sizeof *options)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the options are NULL, or their size is not "
                            "sizeof(rondel_init_options)");
    if (options->ranks < 0 || options->rank < 0 ||
        options->rank >= (options->ranks ? options->ranks : 1))
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the rank is %d, but must be from 0 to below the "
                            "number of ranks, which is %d",
                            options->rank, options->ranks);
    return RONDEL_OK;
}

rondel_status rondel_init_with(const rondel_init_options *options,
                               rondel_engine **engine)
{
    rondel_status status = check_options(options);

    if (engine)
        *engine = NULL;
    return status == RONDEL_OK ? start((rondel_scope){0}, options, engine)
                               : status;
}

rondel_status rondel_init_comm(int64_t comm, rondel_engine **engine)
{
    return start((rondel_scope){.handle = &comm}, &no_options, engine);
}

rondel_status rondel_init_ranks(const int *ranks, size_t count,
                                rondel_engine **engine)
{
    if (!engine || (ranks && count > 0))
        return start((rondel_scope){NULL, ranks, count}, &no_options, engine);
    *engine = NULL;
    return rondel__fail(RONDEL_ERR_INVALID, "the list of ranks is %s",
                        ranks ? "empty" : "NULL");
}

rondel_status rondel_stop(rondel_engine *engine)
{
    if (!engine)
        return rondel__no_engine();
    if (rondel__progress_in_callback(&engine->progress))
        return rondel__fail(RONDEL_ERR_STATE,
                            "a callback cannot shut its engine down");
    stop(engine, "has shut down");
    return rondel__notice_raise(&engine->context.peer_lost);
}

rondel_status rondel_shutdown(rondel_engine *engine)
{
    rondel_status status = rondel_stop(engine);

    if (!engine || rondel__progress_in_callback(&engine->progress))
        return status;
    rondel__finalizer_disarm(&engine->finalizer);
    rondel__engine_tear_down(engine);
    if (rondel__is_elastic(&engine->context))
        rondel__membership_end();
    /* Tearing down may have replaced the message. */
    status = rondel__notice_raise(&engine->context.peer_lost);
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

const char *rondel_transport_name(const rondel_engine *engine)
{
    return engine ? engine->context.job.control.transport->name : "";
}
