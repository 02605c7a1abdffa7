#include "core/mpi/runtime.h"

#include "core/mpi/exit_barrier.h"
#include "core/mpi/exit_order.h"
#include "core/mpi/launcher.h"
#include "core/mpi/native.h"
#include "core/util/status.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A process has one MPI, so this state is shared by all its engines. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t starter;
static bool attached;
static atomic_bool faulted;
static LIST_HEAD(, rondel_finalizer) finalizers;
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

void rondel__finalizer_arm(rondel_finalizer *finalizer,
                           void (*run)(rondel_finalizer *))
{
    pthread_mutex_lock(&lock);
    finalizer->run = run;
    LIST_INSERT_HEAD(&finalizers, finalizer, link);
    pthread_mutex_unlock(&lock);
}

void rondel__finalizer_disarm(rondel_finalizer *finalizer)
{
    pthread_mutex_lock(&lock);
    if (finalizer->run)
        LIST_REMOVE(finalizer, link);
    finalizer->run = NULL;
    pthread_mutex_unlock(&lock);
}

static void run_finalizers(void)
{
    rondel_finalizer *first;

    pthread_mutex_lock(&lock);
    while ((first = LIST_FIRST(&finalizers))) {
        void (*run)(rondel_finalizer *) = first->run;

        LIST_REMOVE(first, link);
        first->run = NULL;
        pthread_mutex_unlock(&lock);
        run(first);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}

rondel_status rondel__runtime_open_exit_barrier(const rondel_comm *comm)
{
    rondel_status status;
    bool available;
    int likeness;

    MPI_Comm_compare(rondel__mpi_handle(comm), MPI_COMM_WORLD, &likeness);
    if (likeness != MPI_UNEQUAL)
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
static void prepare_to_finalize(int (*finalize)(void))
{
    rondel_deadline deadline;

    if (atomic_exchange(&finalizing, true))
        return;
    rondel__deadline_start(&deadline, RONDEL_EXITING);
    run_finalizers();
    rondel__exit_barrier_wait(&world_barrier, &deadline);
    rondel__exit_barrier_wait(&part_barrier, &deadline);
    rondel__exit_order_close();
    if (finalize)
        finalize();
    rondel__deadline_stop(&deadline);
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
static int on_attribute_deleted(MPI_Comm comm, int key, void *value,
                                void *unused)
{
    (void)comm;
    (void)value;
    (void)unused;
    MPI_Comm_free_keyval(&key);
    prepare_to_finalize(NULL);
    return MPI_SUCCESS;
}

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40300000
/* These versions may switch their locks off before they delete attributes, so
 * the application's call is caught through the profiling interface. */
RONDEL_API int MPI_Finalize(void)
{
    void *symbol = dlsym(RTLD_NEXT, "MPI_Finalize");
    int (*next)(void) = PMPI_Finalize;

    if (symbol)
        memcpy(&next, &symbol, sizeof next);
    prepare_to_finalize(NULL);
    return next();
}
#endif

/* ---- Exiting ---- */

/* After a failure, leaving without MPI_Finalize is what makes the launcher end
 * the job. Finalizing would wait for peers that wait for this rank. */
static void at_exit(int exit_status, void *unused)
{
    (void)unused;
    rondel__exit_order_begin(exit_status);
    if (!starter)
        rondel__exit_order_wait();
    else if (exit_status == 0 && getpid() == starter && !atomic_load(&faulted))
        prepare_to_finalize(MPI_Finalize);
}

/* This runs after all exit handlers, and before the destructors of libraries
 * that were loaded later. So it is the better place to wait, but only if MPI
 * has loaded its components after this library. */
__attribute__((destructor)) static void after_exit_handlers(void)
{
    rondel__exit_order_wait();
}

void rondel_announce_exit(int status)
{
    rondel__exit_order_begin(status);
}

#ifdef __GLIBC__
extern void *__dso_handle;
int __cxa_thread_atexit_impl(void (*run)(void *), void *arg, void *library);

static void before_exit_handlers(int exit_status, void *unused)
{
    (void)unused;
    rondel__exit_order_begin(exit_status);
}

/* exit() runs its thread's destructors first, and then the exit handlers from
 * the newest on. So one that is added here learns the status before all others.
 */
static void at_thread_exit(void *unused)
{
    on_exit(before_exit_handlers, unused);
}

static void watch_exit(void)
{
    on_exit(at_exit, NULL);
    __cxa_thread_atexit_impl(at_thread_exit, NULL, &__dso_handle);
}
#else
static void at_exit_whatever_the_status(void)
{
    at_exit(0, NULL);
}

static void watch_exit(void)
{
    atexit(at_exit_whatever_the_status);
}
#endif

/* ---- Starting ---- */

static rondel_status start_mpi(void)
{
    rondel_status status = rondel__launcher_check_early();
    int code;

    if (status == RONDEL_OK)
        status = rondel__launcher_claim_rank();
    if (status != RONDEL_OK)
        return status;
    code = rondel__mpi_init();
    if (code != MPI_SUCCESS)
        return rondel__fail(RONDEL_ERR_MPI,
                            "MPI_Init_thread failed with code %d", code);
    starter = getpid();
    return RONDEL_OK;
}

/* Hook into the exit and MPI_Finalize, whoever has started MPI. */
static rondel_status attach(void)
{
    int key;
    int code = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN,
                                      on_attribute_deleted, &key, NULL);

    if (code == MPI_SUCCESS)
        code = MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Comm_set_attr");
    if (!starter)
        rondel__launcher_claim_rank(); /* so that its children are refused */
    watch_exit();
    attached = true;
    return RONDEL_OK;
}

rondel_status rondel__runtime_start(void)
{
    rondel_status status = RONDEL_OK;
    int initialized;
    int finalized;
    int level;

    pthread_mutex_lock(&lock);
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (finalized || finalizing)
        status = rondel__fail(RONDEL_ERR_STATE,
                              "MPI has been finalized and cannot start again");
    else if (!initialized)
        status = start_mpi();
    if (status == RONDEL_OK && !attached)
        status = attach();
    pthread_mutex_unlock(&lock);
    if (status == RONDEL_OK)
        status = rondel__launcher_check_world();
    if (status != RONDEL_OK)
        return status;
    MPI_Query_thread(&level);
    if (level >= MPI_THREAD_MULTIPLE)
        return RONDEL_OK;
    return rondel__fail(
        RONDEL_ERR_MPI,
        "MPI runs below MPI_THREAD_MULTIPLE, which Rondel's thread needs: "
        "start it with MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, "
        "&provided), or let rondel_init() start it");
}
