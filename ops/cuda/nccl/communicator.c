#include "ops/cuda/nccl/communicator.h"

#include "core/os/thread.h"
#include "core/util/clock.h"
#include "ops/cuda/nccl/connections.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* NCCL asks that no call be under way during an abort. A call that lasts longer
 * than this is waiting for a peer, and then only the abort can end it. */
#define LONGEST_CALL_NS RONDEL_SECOND

typedef rondel_status job_function(rondel_communicator *self);

typedef struct registration {
    rondel_window *window; /* NULL if the entry is unused */
    rondel_nccl_window handle;
} registration;

/* Its threads may outlive its owner, so it borrows nothing. */
struct rondel_communicator {
    rondel_cuda_driver driver;
    rondel_gpu gpu;
    rondel_nccl nccl;
    rondel_nccl_id id;
    int rank, size;
    bool probe;
    atomic_int references; /* the owner's, and one for each thread */

    /* The lock guards these. It is never held during a call of NCCL. */
    pthread_mutex_t lock;
    rondel_nccl_comm comm; /* NULL until it is connected */
    rondel_connections *connections;
    int callers; /* threads that are inside NCCL */
    bool closing, idle;
    atomic_bool captured;

    /* A job's thread owns these until it sets `job_done`. */
    job_function *job;
    atomic_bool job_done;
    rondel_status result;
    char message[RONDEL_MESSAGE_BYTES];
    rondel_nccl_launch launch;
    CUstream stream;
    registration *registration;
    registration registrations[RONDEL_MOST_WINDOWS];

    /* Only the owner uses these. */
    pthread_t job_thread, abort_thread;
    bool has_job, has_abort_thread;
    bool was_connected; /* when the abort began */
    atomic_bool aborted;
};

static void release_window(registration *entry)
{
    if (!entry->window)
        return;
    rondel__window_release_memory(entry->window);
    rondel__window_release(entry->window);
    entry->window = NULL;
}

static void release(rondel_communicator *self)
{
    if (atomic_fetch_sub(&self->references, 1) > 1)
        return;
    for (size_t i = 0; i < RONDEL_MOST_WINDOWS; i++)
        release_window(&self->registrations[i]);
    self->driver.cuDevicePrimaryCtxRelease(self->gpu.device);
    rondel__buffer_destroy(&self->launch.calls);
    pthread_mutex_destroy(&self->lock);
    free(self->connections);
    free(self);
}

static rondel_status start_thread(rondel_communicator *self, pthread_t *thread,
                                  void *(*run)(void *))
{
    rondel_status status;

    self->references++;
    status = rondel__thread_start(thread, "rondel-nccl", run, self);
    self->references -= status != RONDEL_OK;
    return status;
}

static rondel_status closed(void)
{
    return rondel__fail(RONDEL_ERR_ABORTED, "NCCL's communicator was aborted");
}

/* Every use of `comm` lies between these two, so that an abort can wait. */
static rondel_status begin_call(rondel_communicator *self)
{
    bool open;

    pthread_mutex_lock(&self->lock);
    open = !self->closing;
    self->callers += open;
    pthread_mutex_unlock(&self->lock);
    return open ? RONDEL_OK : closed();
}

static rondel_status end_call(rondel_communicator *self, rondel_status status)
{
    pthread_mutex_lock(&self->lock);
    self->callers--;
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* ---- Jobs ---- */

static void *run_job(void *arg)
{
    rondel_communicator *self = arg;

    self->result = rondel__gpu_try_enter(&self->gpu)
                       ? RONDEL_OK
                       : rondel__gpu_enter(&self->gpu);
    if (self->result == RONDEL_OK) {
        self->result = self->job(self);
        rondel__gpu_leave(&self->gpu);
    }
    snprintf(self->message, sizeof self->message, "%s", rondel_last_error());
    self->job_done = true;
    release(self);
    return NULL;
}

static rondel_status start_job(rondel_communicator *self, job_function *job)
{
    rondel_status status;

    self->job = job;
    self->job_done = false;
    status = start_thread(self, &self->job_thread, run_job);
    self->has_job = status == RONDEL_OK;
    return self->has_job ? RONDEL_PENDING : status;
}

rondel_status rondel__communicator_poll(rondel_communicator *self)
{
    if (!self->has_job)
        return RONDEL_OK;
    if (!self->job_done)
        return RONDEL_PENDING;
    pthread_join(self->job_thread, NULL);
    self->has_job = false;
    return self->result == RONDEL_OK
               ? RONDEL_OK
               : rondel__fail(self->result, "%s", self->message);
}

/* ---- Connecting ---- */

static bool is_closing(rondel_communicator *self)
{
    bool closing;

    pthread_mutex_lock(&self->lock);
    closing = self->closing;
    pthread_mutex_unlock(&self->lock);
    return closing;
}

/* If the owner has aborted meanwhile, it has left this thread to clean up. */
static rondel_status connect_ranks(rondel_communicator *self)
{
    rondel_nccl_config config = {sizeof config, RONDEL_NCCL_MAGIC,
                                 RONDEL_NCCL_OLDEST, .blocking = !self->probe};
    rondel_nccl_comm comm = NULL;
    rondel_status status =
        RONDEL_NCCL(&self->nccl, ncclCommInitRankConfig, &comm, self->size,
                    self->id, self->rank, &config);
    bool wanted;

    /* A non-blocking call may also succeed before it has finished. */
    while (status >= RONDEL_OK && !is_closing(self) &&
           (status = rondel__nccl_state(&self->nccl, comm)) == RONDEL_PENDING)
        rondel__sleep(RONDEL_MS);
    pthread_mutex_lock(&self->lock);
    wanted = status == RONDEL_OK && !self->closing;
    self->comm = wanted ? comm : NULL;
    pthread_mutex_unlock(&self->lock);
    if (comm && !wanted)
        self->nccl.ncclCommAbort(comm);
    return status;
}

rondel_status rondel__communicator_open(const rondel_gpu *gpu,
                                        const rondel_nccl *nccl,
                                        const rondel_nccl_id *id, int rank,
                                        int size, bool probe,
                                        rondel_communicator **out)
{
    rondel_communicator *self = malloc(sizeof *self);
    CUcontext context;
    rondel_status status =
        self ? RONDEL_CU(gpu->driver, cuDevicePrimaryCtxRetain, &context,
                         gpu->device)
             : rondel__no_memory("NCCL's communicator");

    *out = NULL;
    if (status != RONDEL_OK) {
        free(self);
        return status;
    }
    *self = (rondel_communicator){*gpu->driver,
                                  *gpu,
                                  *nccl,
                                  *id,
                                  rank,
                                  size,
                                  probe,
                                  .references = 1,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    self->gpu.driver = &self->driver;
    self->connections = rondel__connections_create(size);
    status = self->connections ? start_job(self, connect_ranks)
                               : rondel__no_memory("NCCL's communicator");
    if (status != RONDEL_PENDING) {
        release(self);
        return status;
    }
    *out = self;
    return RONDEL_OK;
}

/* ---- Launches ---- */

static bool is_connected(rondel_communicator *self,
                         const rondel_nccl_launch *launch)
{
    bool connected;

    pthread_mutex_lock(&self->lock);
    connected = rondel__connections_cover(self->connections, launch);
    pthread_mutex_unlock(&self->lock);
    return connected;
}

bool rondel__communicator_is_connected(rondel_communicator *self,
                                       rondel_nccl_launch *launch)
{
    bool connected = is_connected(self, launch);

    rondel__buffer_destroy(&launch->calls);
    return connected;
}

static rondel_status run_launch(rondel_communicator *self,
                                const rondel_nccl_launch *launch,
                                CUstream stream)
{
    rondel_status status = begin_call(self);

    if (status != RONDEL_OK)
        return status;
    return end_call(
        self, rondel__nccl_launch_run(launch, &self->nccl, self->comm, stream));
}

static rondel_status connect_and_launch(rondel_communicator *self)
{
    rondel_status status = run_launch(self, &self->launch, self->stream);

    pthread_mutex_lock(&self->lock);
    if (status == RONDEL_OK)
        rondel__connections_add(self->connections, &self->launch);
    pthread_mutex_unlock(&self->lock);
    return status;
}

rondel_status rondel__communicator_launch(rondel_communicator *self,
                                          rondel_nccl_launch *launch,
                                          CUstream stream)
{
    rondel_status status;

    if (!launch->lacks_memory &&
        (launch->needs_job || !is_connected(self, launch))) {
        rondel__buffer_destroy(&self->launch.calls);
        self->launch = *launch;
        self->stream = stream;
        return start_job(self, connect_and_launch);
    }
    if (launch->captured) {
        pthread_mutex_lock(&self->lock);
        self->captured = self->captured || !self->closing;
        pthread_mutex_unlock(&self->lock);
    }
    status = run_launch(self, launch, stream);
    rondel__buffer_destroy(&launch->calls);
    return status;
}

rondel_status rondel__communicator_check(rondel_communicator *self)
{
    rondel_status status = begin_call(self);

    if (status == RONDEL_OK)
        status = end_call(self, rondel__nccl_state(&self->nccl, self->comm));
    return status == RONDEL_PENDING ? RONDEL_OK : status;
}

/* ---- Windows ---- */

static registration *registration_of(rondel_communicator *self,
                                     const rondel_window *window)
{
    registration *at = self->registrations;

    while (at->window != window)
        at++;
    return at;
}

static rondel_status register_window(rondel_communicator *self)
{
    registration *entry = self->registration;
    rondel_status status = begin_call(self);

    if (status != RONDEL_OK)
        return status;
    status = RONDEL_NCCL(&self->nccl, ncclCommWindowRegister, self->comm,
                         (void *)(uintptr_t)entry->window->memory,
                         entry->window->bytes, &entry->handle,
                         RONDEL_NCCL_SYMMETRIC);
    return end_call(self, rondel__nccl_await(&self->nccl, self->comm, status));
}

/* Where NCCL cannot make symmetric windows, it has given no handle. */
static rondel_status deregister(rondel_communicator *self, registration *entry)
{
    rondel_nccl_window handle = entry->handle;

    entry->handle = NULL;
    return handle ? RONDEL_NCCL(&self->nccl, ncclCommWindowDeregister,
                                self->comm, handle)
                  : RONDEL_OK;
}

static rondel_status deregister_window(rondel_communicator *self)
{
    rondel_status status = begin_call(self);

    if (status == RONDEL_OK)
        status = end_call(self, deregister(self, self->registration));
    if (status == RONDEL_OK)
        release_window(self->registration);
    return status;
}

rondel_status rondel__communicator_register(rondel_communicator *self,
                                            rondel_window *window)
{
    self->registration = registration_of(self, NULL);
    self->registration->window = window;
    window->references++;
    window->memory_users++;
    return start_job(self, register_window);
}

rondel_status rondel__communicator_deregister(rondel_communicator *self,
                                              rondel_window *window)
{
    self->registration = registration_of(self, window);
    return start_job(self, deregister_window);
}

/* ---- Closing ---- */

static void await_callers(rondel_communicator *self, uint64_t deadline_ns)
{
    pthread_mutex_lock(&self->lock);
    while (self->callers > 0 && rondel_clock_ns() < deadline_ns) {
        pthread_mutex_unlock(&self->lock);
        rondel__sleep(RONDEL_MS);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

/* An abort needs no peer, unlike an orderly end. Once all ranks have finished
 * it interrupts nothing, so it also serves as the normal end. */
static void abort_comm(rondel_communicator *self)
{
    bool entered = rondel__gpu_try_enter(&self->gpu);

    await_callers(self, rondel__deadline_in(LONGEST_CALL_NS));
    /* Replays of a graph may be queued on any stream. */
    if (self->idle && self->captured)
        self->driver.cuCtxSynchronize();
    for (size_t i = 0; self->idle && i < RONDEL_MOST_WINDOWS; i++)
        deregister(self, &self->registrations[i]);
    self->nccl.ncclCommAbort(self->comm);
    await_callers(self, RONDEL_NEVER);
    if (entered)
        rondel__gpu_leave(&self->gpu);
    self->aborted = true;
}

static void *run_abort(void *arg)
{
    abort_comm(arg);
    release(arg);
    return NULL;
}

static void begin_abort(rondel_communicator *self, bool idle)
{
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    self->idle = idle;
    self->was_connected = self->comm != NULL;
    pthread_mutex_unlock(&self->lock);
    if (!self->was_connected)
        self->aborted = true;
    else if (start_thread(self, &self->abort_thread, run_abort) == RONDEL_OK)
        self->has_abort_thread = true;
    else
        abort_comm(self);
}

static void end_thread(pthread_t thread, bool join)
{
    if (join)
        pthread_join(thread, NULL);
    else
        pthread_detach(thread);
}

/* Two threads may never return, and are left running. One is still connecting a
 * blocking communicator. The other aborts a communicator that a graph uses,
 * which NCCL finishes only once the application has destroyed that graph. */
bool rondel__communicator_abort(rondel_communicator *self, bool idle, bool wait)
{
    if (!self->closing)
        begin_abort(self, idle);
    if (!wait && !self->captured && !self->aborted)
        return false;
    if (self->has_abort_thread)
        end_thread(self->abort_thread, !self->captured);
    self->has_abort_thread = false;
    await_callers(self, RONDEL_NEVER);
    if (self->has_job)
        end_thread(self->job_thread,
                   self->was_connected || self->probe || self->job_done);
    self->has_job = false;
    return true;
}

void rondel__communicator_close(rondel_communicator *self)
{
    if (!self)
        return;
    rondel__communicator_abort(self, false, true);
    release(self);
}
