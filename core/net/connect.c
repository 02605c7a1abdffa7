#include "core/net/connect.h"

#include "core/exit/exit.h"
#include "core/launch/claim.h"
#include "core/mpi/library.h"
#include "core/rendezvous/rendezvous.h"
#include "core/ucx/ucx.h"

#include <string.h>

static bool mpi_is_running(void)
{
    const rondel_mpi_abi *mpi = rondel__mpi_loaded();

    return mpi && mpi->state() == RONDEL_MPI_RUNNING;
}

/* An MPI that has made this process a world of one says nothing of its job. */
static bool mpi_has_peers(void)
{
    return mpi_is_running() && rondel__mpi_loaded()->world().size > 1;
}

static bool connects_by_mpi(const rondel_launch *launch, uint64_t transport)
{
    if (launch->kind == RONDEL_LAUNCH_ELASTIC)
        return false;
    if (transport == RONDEL_TRANSPORT_MPI ||
        launch->kind == RONDEL_LAUNCH_MPI || mpi_has_peers())
        return true;
    return launch->kind == RONDEL_LAUNCH_ALONE &&
           transport == RONDEL_TRANSPORT_AUTO && rondel__mpi_loaded();
}

rondel_status rondel_launch_read(rondel_launch_info *info)
{
    rondel_launch launch = rondel__launch_find();
    rondel_settings settings;

    if (!info || info->size < sizeof *info)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "rondel_launch_info.size must be "
                            "sizeof(rondel_launch_info)");
    rondel__settings_read(&settings, NULL); /* rondel_init() reports errors */
    info->launcher = launch.name;
    info->rank = launch.rank;
    info->ranks = launch.size;
    info->uses_mpi = connects_by_mpi(&launch, settings.transport);
    info->mpi_is_running = mpi_is_running();
    info->is_elastic = launch.kind == RONDEL_LAUNCH_ELASTIC;
    if (info->uses_mpi && info->mpi_is_running) {
        rondel_comm world = rondel__mpi_loaded()->world();

        info->rank = world.rank;
        info->ranks = world.size;
    }
    return RONDEL_OK;
}

/* ---- The three ways to exchange addresses ---- */

static rondel_status allgather_by_mpi(void *comm, const void *mine, void *all,
                                      size_t bytes)
{
    return rondel__mpi_loaded()->allgather(comm, mine, all, bytes);
}

static rondel_status allgather_by_callback(void *options, const void *mine,
                                           void *all, size_t bytes)
{
    const rondel_init_options *given = options;
    const char *failure = given->allgather(given->context, mine, all, bytes);

    return failure ? rondel__fail(RONDEL_ERR_TRANSPORT, "%s", failure)
                   : RONDEL_OK;
}

static rondel_status allgather_by_rendezvous(void *rendezvous, const void *mine,
                                             void *all, size_t bytes)
{
    return rondel__rendezvous_allgather(rendezvous, mine, all, bytes);
}

/* ---- Connecting ---- */

/* Ranks that differ in the setting all keep MPI, and are told so later. */
static rondel_status
connect_by_mpi(rondel_scope scope, rondel_deadline *deadline, rondel_comm *comm)
{
    bool wants_ucx = deadline->settings.transport == RONDEL_TRANSPORT_UCX;
    rondel_comm first;
    rondel_status status = rondel__mpi_connect(scope, deadline, &first);

    if (status != RONDEL_OK)
        return status;
    status = rondel__mpi_loaded()->all_of(&first, &wants_ucx);
    if (status == RONDEL_OK && !wants_ucx) {
        *comm = first;
        return RONDEL_OK;
    }
    if (status == RONDEL_OK)
        status =
            rondel__ucx_connect(&(rondel_exchange){first.rank, first.size,
                                                   allgather_by_mpi, &first},
                                &deadline->settings, comm);
    comm->launcher_rank = first.launcher_rank;
    rondel__comm_close(&first);
    return status;
}

static rondel_status connect_without_mpi(const rondel_launch *launch,
                                         rondel_init_options options,
                                         rondel_deadline *deadline,
                                         rondel_comm *comm)
{
    rondel_exchange exchange = {launch->rank, launch->size,
                                allgather_by_callback, &options};
    rondel_rendezvous *rendezvous = NULL;
    rondel_status status = RONDEL_OK;

    deadline->log_rank = launch->rank;
    if (launch->size > 1 && launch->launcher != RONDEL_LAUNCHER_NONE)
        status = rondel__claim_rank(launch);
    if (status == RONDEL_OK && launch->size > 1 && !options.allgather) {
        status = rondel__rendezvous_open(launch, &deadline->settings, deadline,
                                         &rendezvous);
        exchange.allgather = allgather_by_rendezvous;
        exchange.context = rendezvous;
    }
    if (status == RONDEL_OK)
        status = rondel__ucx_connect(&exchange, &deadline->settings, comm);
    rondel__rendezvous_close(rendezvous);
    if (status == RONDEL_OK)
        rondel__exit_watch_without_mpi();
    return status;
}

static bool lists_all(rondel_scope scope, int size)
{
    for (size_t i = 0; i < scope.count; i++)
        if (scope.ranks[i] != (int)i)
            return false;
    return scope.count == (size_t)size;
}

rondel_status rondel__connect(rondel_scope scope,
                              const rondel_init_options *options,
                              rondel_deadline *deadline, rondel_comm *comm)
{
    rondel_launch launch = rondel__launch_find();
    uint64_t transport = deadline->settings.transport;

    if (options->ranks > 0) {
        if (transport == RONDEL_TRANSPORT_MPI)
            return rondel__fail(RONDEL_ERR_SETTING,
                                "RONDEL_TRANSPORT is mpi, but MPI cannot "
                                "connect ranks that the program numbers");
        launch = rondel__launch_renumber(launch, options->rank, options->ranks);
    } else if (*launch.fault && !mpi_has_peers()) {
        return rondel__launch_refuse(&launch);
    } else if (scope.handle || connects_by_mpi(&launch, transport)) {
        return connect_by_mpi(scope, deadline, comm);
    }
    if (scope.ranks && !lists_all(scope, launch.size))
        return rondel__fail(
            RONDEL_ERR_UNSUPPORTED,
            "only a job under MPI can start on a list of its ranks, and this "
            "one has %d rank%s without MPI: start on all, and make a group",
            launch.size, launch.size == 1 ? "" : "s");
    return connect_without_mpi(&launch, *options, deadline, comm);
}

rondel_status rondel__connect_generation(const rondel_membership *membership,
                                         const rondel_settings *settings,
                                         rondel_comm *comm)
{
    rondel_exchange exchange = {membership->rank, membership->size,
                                rondel__membership_allgather, NULL};
    rondel_status status = rondel__ucx_connect(&exchange, settings, comm);

    if (status == RONDEL_OK)
        rondel__exit_watch_without_mpi();
    return status;
}
