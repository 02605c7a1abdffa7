#include "core/mpi/runtime.h"

#include "core/exit/exit.h"
#include "core/exit/exit_order.h"
#include "core/launch/claim.h"
#include "core/mpi/exit_barrier.h"
#include "core/mpi/library.h"
#include "core/mpi/mpi_env.h"
#include "core/util/status.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* A process has one MPI, so this state is shared by all its engines. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t starter;
static bool attached;
static atomic_bool faulted;
static rondel_exit_barrier world_barrier;
static rondel_exit_barrier part_barrier; /* of the first engine on a subset */
static atomic_bool part_barrier_taken;
static atomic_bool finalizing;

void rondel__runtime_mark_fault(void)
{
    atomic_store(&faulted, true);
}

bool rondel__runtime_started_mpi(void)
{
    return starter != 0;
}

/* ---- Finalizing ---- */

rondel_status rondel__runtime_open_exit_barrier(const rondel_comm *comm)
{
    rondel_status status;
    bool available;

    if (comm->size == rondel__mpi_loaded()->world().size)
        return world_barrier.comm.size > 0
                   ? RONDEL_OK
                   : rondel__exit_barrier_open(&world_barrier, comm, true);
    available = !atomic_exchange(&part_barrier_taken, true);
    status = rondel__exit_barrier_open(&part_barrier, comm, available);
    if (available)
        part_barrier_taken = part_barrier.comm.size > 0;
    return status;
}

/* Stop all of Rondel's threads that call MPI, and wait for the other ranks.
 * Then call `finalize`, unless it is NULL. */
static void prepare_to_finalize(void (*finalize)(void))
{
    rondel_settings settings;
    rondel_deadline deadline;

    if (atomic_exchange(&finalizing, true))
        return;
    rondel__settings_read(&settings, NULL);
    rondel__deadline_start(&deadline, RONDEL_EXITING, &settings);
    rondel__finalizers_run(true);
    rondel__exit_barrier_wait(&world_barrier, &deadline);
    rondel__exit_barrier_wait(&part_barrier, &deadline);
    rondel__exit_order_close();
    if (finalize)
        finalize();
    rondel__deadline_stop(&deadline);
}

static void on_finalize(void)
{
    prepare_to_finalize(NULL);
}

/* After a failure, leaving without MPI_Finalize is what makes the launcher end
 * the job. Finalizing would wait for peers that wait for this rank. */
static void at_exit(int exit_status)
{
    if (!starter)
        rondel__exit_order_wait();
    else if (exit_status == 0 && getpid() == starter && !atomic_load(&faulted))
        prepare_to_finalize(rondel__mpi_loaded()->finalize);
}

/* ---- Starting ---- */

static rondel_status refuse(const rondel_mpi_abi *mpi,
                            const rondel_launch *launch)
{
    char library[128];

    mpi->library_name(library, sizeof library);
    return rondel__fail(
        RONDEL_ERR_MPI,
        "this process is one of %d started by %s (%s=%d), which Rondel's "
        "MPI library (%s) cannot connect, so each would train alone: start "
        "the job with \"rondel run -n %d COMMAND\" or that library's mpirun%s",
        launch->size, launch->name, launch->size_variable, launch->size,
        library, launch->size,
        launch->kind == RONDEL_LAUNCH_OTHER
            ? ", or let it use UCX: unset RONDEL_TRANSPORT, and pass no "
              "communicator"
            : "");
}

static rondel_status claim_rank(const rondel_mpi_abi *mpi)
{
    return rondel__mpi_is_singleton(mpi) ? RONDEL_OK : rondel__claim_mpi_rank();
}

static rondel_status start_mpi(const rondel_mpi_abi *mpi, const char *interface)
{
    rondel_launch launch = rondel__launch_find();
    rondel_status status;

    /* Another launcher's processes, below MPI's, all inherit one MPI rank. */
    if (launch.kind == RONDEL_LAUNCH_OTHER &&
        (rondel__getenv("PMIX_RANK") || rondel__getenv("PMI_RANK")))
        return refuse(mpi, &launch);
    status = claim_rank(mpi);
    if (status == RONDEL_OK)
        status = rondel__mpi_init(mpi, interface);
    if (status == RONDEL_OK)
        starter = getpid();
    return status;
}

/* Hook into the exit and MPI_Finalize, whoever has started MPI. */
static rondel_status attach(const rondel_mpi_abi *mpi)
{
    rondel_status status = mpi->before_finalize(on_finalize);

    if (status != RONDEL_OK)
        return status;
    if (!starter)
        claim_rank(mpi); /* so that its children are refused */
    rondel__exit_watch(at_exit);
    attached = true;
    return RONDEL_OK;
}

static rondel_status check_running(const rondel_mpi_abi *mpi)
{
    rondel_launch launch = rondel__launch_find();

    if (mpi->world().size == 1 && launch.size > 1)
        return refuse(mpi, &launch);
    if (mpi->is_thread_multiple())
        return RONDEL_OK;
    return rondel__fail(
        RONDEL_ERR_MPI,
        "MPI runs below MPI_THREAD_MULTIPLE, which Rondel's thread needs: "
        "start it with MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, "
        "&provided), or let rondel_init() start it");
}

rondel_status rondel__runtime_start(const rondel_settings *settings,
                                    const rondel_mpi_abi **mpi)
{
    rondel_status status = rondel__mpi_load(settings->mpi_library, mpi);
    rondel_mpi_state state;

    if (status != RONDEL_OK)
        return status;
    pthread_mutex_lock(&lock);
    state = (*mpi)->state();
    if (state == RONDEL_MPI_FINALIZED || finalizing)
        status = rondel__fail(RONDEL_ERR_STATE,
                              "MPI has been finalized and cannot start again");
    else if (state == RONDEL_MPI_NOT_STARTED)
        status = start_mpi(*mpi, settings->interface);
    if (status == RONDEL_OK && !attached)
        status = attach(*mpi);
    pthread_mutex_unlock(&lock);
    return status == RONDEL_OK ? check_running(*mpi) : status;
}
