#include "core/ucx/worker.h"

#include "core/util/clock.h"
#include "core/util/overrides.h"
#include "core/util/status.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This is held while a worker starts or stops. No fork waits for it, since UCX
 * may then load CUDA's driver, which forks. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;

/* The workers that are started. A change takes both locks. A forked child has
 * their memory, but not the thread that UCX runs for them. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, rondel_ucx_worker) workers;
static _Atomic pid_t owner; /* 0 while there are none */

/* ---- Peers ---- */

void rondel__ucx_lose_peer(rondel_ucx_worker *self, int rank)
{
    self->peers[rank].lost = true;
    if (self->first_lost < 0)
        self->first_lost = rank;
}

/* UCX calls this while it makes progress, and so under the lock. */
static void on_error(void *arg, struct ucp_ep *endpoint, ucx_status status)
{
    rondel_ucx_peer *peer = arg;

    (void)endpoint;
    (void)status;
    rondel__ucx_lose_peer(peer->worker, (int)(peer - peer->worker->peers));
}

rondel_status rondel__ucx_connect_peer(rondel_ucx_worker *self, int rank)
{
    rondel_ucx_peer *peer = &self->peers[rank];
    ucx_endpoint_params params = {
        UCX_FIELD_ADDRESS | UCX_FIELD_ERROR_MODE | UCX_FIELD_ERROR_HANDLER,
        (const void *)(self->addresses + (size_t)rank * self->address_bytes),
        UCX_REPORT_PEER_ERRORS, on_error, peer};
    rondel_status status;

    if (peer->endpoint || peer->lost)
        return RONDEL_OK;
    peer->worker = self;
    status = rondel__ucx_check(
        self->ucx->ucp_ep_create(self->handle, &params, &peer->endpoint),
        "ucp_ep_create");
    if (status == RONDEL_OK)
        return RONDEL_OK;
    peer->endpoint = NULL;
    return rondel__fail(status, "cannot connect to rank %d with %s: %s", rank,
                        self->description, rondel_last_error());
}

void rondel__ucx_drain(rondel_ucx_worker *self)
{
    enum { MOST_ROUNDS = 1000 }; /* since peers may go on sending */

    for (int i = 0; i < MOST_ROUNDS; i++)
        if (self->ucx->ucp_worker_progress(self->handle) == 0)
            return;
}

/* ---- Forks, whose children must not keep a dead rank's connections ---- */

static rondel_descriptors sockets; /* of all workers, during a fork */

/* The locks also keep the child from seeing UCX in the middle of a call. */
static void before_fork(void)
{
    rondel_ucx_worker *at;

    pthread_mutex_lock(&list_lock);
    LIST_FOREACH (at, &workers, link) {
        pthread_mutex_lock(&at->lock);
        if (owner == getpid())
            rondel__descriptors_add_sockets(&sockets, at->descriptors);
    }
}

static void after_fork(void)
{
    rondel_ucx_worker *at;

    free(sockets.at);
    sockets = (rondel_descriptors){0};
    LIST_FOREACH (at, &workers, link)
        pthread_mutex_unlock(&at->lock);
    pthread_mutex_unlock(&list_lock);
}

static void after_fork_in_child(void)
{
    for (size_t i = 0; i < sockets.count; i++)
        close(sockets.at[i]);
    after_fork();
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

/* ---- Starting ---- */

/* Handlers that are added later run earlier, and so may stop a worker. */
rondel_ucx_worker *rondel__ucx_worker_create(int size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    rondel_ucx_worker *self =
        calloc(1, sizeof *self + (size_t)size * sizeof *self->peers);

    pthread_once(&once, watch_forks);
    if (self)
        *self = (rondel_ucx_worker){.size = size,
                                    .description = "no transport",
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .users = 1,
                                    .first_lost = -1};
    return self;
}

/* The names of these settings have changed in UCX's calls, but not in its
 * environment. There it is also plain which the user has set. */
static void configure(rondel_overrides *env, const rondel_ucx_network *network)
{
    void (*choose)(rondel_overrides *, const char *, const char *) =
        network->is_fixed ? rondel__override : rondel__override_if_unset;
    static const char *const variables[][2] = {
        {"UCX_TCP_BRIDGE_ENABLE", "y"},
        /* A host that does not answer must not block the engine. */
        {"UCX_TCP_CONN_NB", "y"},
        {"UCX_TCP_MAX_NUM_EPS", "inf"},
        /* Half a chunk then takes one call to the kernel, and not five. */
        {"UCX_TCP_RX_SEG_SIZE", "272K"},
    };

    choose(env, "UCX_TLS", network->transports);
    choose(env, "UCX_NET_DEVICES", network->devices);
    choose(env, "UCX_TCP_AF_PRIO", network->families);
    for (size_t i = 0; i < RONDEL_COUNT_OF(variables); i++)
        rondel__override_if_unset(env, variables[i][0], variables[i][1]);
    /* The watchdog must get a message whole, even if its sender then freezes.
     */
    rondel__override(env, "UCX_RNDV_THRESH", "64K");
}

static rondel_status create_handles(rondel_ucx_worker *self)
{
    const rondel_ucx *ucx = self->ucx;
    ucx_context_params context = {UCX_FIELD_FEATURES | UCX_FIELD_SENDER_MASK,
                                  UCX_FEATURE_TAG,
                                  .tag_sender_mask = RONDEL_UCX_SENDER_MASK};
    ucx_worker_params worker = {UCX_FIELD_THREAD_MODE, UCX_THREADS_SERIALIZED};
    struct ucp_config *config;
    rondel_status status = rondel__ucx_check(
        ucx->ucp_config_read(NULL, NULL, &config), "ucp_config_read");

    if (status != RONDEL_OK)
        return status;
    status = rondel__ucx_check(
        ucx->ucp_init_version(RONDEL_UCX_MAJOR, RONDEL_UCX_OLDEST_MINOR,
                              &context, config, &self->context),
        "ucp_init");
    ucx->ucp_config_release(config);
    if (status != RONDEL_OK)
        return status;
    return rondel__ucx_check(
        ucx->ucp_worker_create(self->context, &worker, &self->handle),
        "ucp_worker_create");
}

/* UCX lists its resources on lines that end in, for example, "tcp/eth0". */
static void describe(rondel_ucx_worker *self)
{
    char info[8192] = "", *rest;
    FILE *stream = fmemopen(info, sizeof info - 1, "w");

    snprintf(self->description, sizeof self->description, "UCX %s",
             self->ucx->ucp_get_version_string());
    if (!stream)
        return;
    self->ucx->ucp_context_print_info(self->context, stream);
    fclose(stream);
    for (char *line = strtok_r(info, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest)) {
        size_t length = strlen(self->description);
        size_t room = sizeof self->description - length;

        if (strstr(line, " resource ") && strlen(strrchr(line, ' ')) + 1 < room)
            snprintf(self->description + length, room, ",%s",
                     strrchr(line, ' '));
    }
}

rondel_status rondel__ucx_worker_start(rondel_ucx_worker *self,
                                       const rondel_ucx_network *network)
{
    rondel_overrides env = {0};
    rondel_descriptors before;
    const rondel_ucx *ucx;
    rondel_status status;

    if (owner != 0 && owner != getpid())
        return rondel__fail(RONDEL_ERR_STATE,
                            "this process was forked from a rank, whose "
                            "connections UCX cannot share: start it with "
                            "\"spawn\" or exec");
    status = rondel__ucx_load(&ucx);
    if (status != RONDEL_OK)
        return status;
    pthread_mutex_lock(&start_lock);
    self->ucx = ucx;
    owner = getpid();
    rondel__ucx_lock(self);
    configure(&env, network);
    before = rondel__descriptors_list((rondel_descriptors){0});
    status = create_handles(self);
    self->descriptors = rondel__descriptors_list(before);
    free(before.at);
    rondel__overrides_undo(&env);
    if (status == RONDEL_OK)
        describe(self);
    rondel__ucx_unlock(self);
    pthread_mutex_lock(&list_lock);
    LIST_INSERT_HEAD(&workers, self, link);
    pthread_mutex_unlock(&list_lock);
    pthread_mutex_unlock(&start_lock);
    return status;
}

/* ---- Stopping ---- */

typedef struct rondel_ucx_buffers {
    SLIST_ENTRY(rondel_ucx_buffers) link;
    void (*release)(void *);
    void *buffers;
} rondel_ucx_buffers;

void rondel__ucx_release_later(rondel_ucx_worker *self, void (*release)(void *),
                               void *buffers)
{
    rondel_ucx_buffers *entry = malloc(sizeof *entry);

    if (!entry)
        return;
    *entry = (rondel_ucx_buffers){.release = release, .buffers = buffers};
    pthread_mutex_lock(&self->lock);
    SLIST_INSERT_HEAD(&self->abandoned, entry, link);
    pthread_mutex_unlock(&self->lock);
}

static void release_abandoned(rondel_ucx_worker *self)
{
    for (rondel_ucx_buffers *at = SLIST_FIRST(&self->abandoned), *next; at;
         at = next) {
        next = SLIST_NEXT(at, link);
        at->release(at->buffers);
        free(at);
    }
}

/* Closing by force waits for no peer, but takes some progress. */
static void close_endpoint(rondel_ucx_worker *self, struct ucp_ep *endpoint)
{
    const rondel_ucx *ucx = self->ucx;
    uint64_t deadline_ns = rondel__deadline_in(RONDEL_SECOND);
    void *request = ucx->ucp_ep_close_nbx(
        endpoint,
        &(ucx_request_params){UCX_FIELD_FLAGS, .flags = UCX_CLOSE_BY_FORCE});

    if (ucx_status_of(request) != UCX_IN_PROGRESS)
        return;
    while (ucx->ucp_request_check_status(request) == UCX_IN_PROGRESS &&
           rondel_clock_ns() < deadline_ns)
        ucx->ucp_worker_progress(self->handle);
    ucx->ucp_request_free(request);
}

static void stop(rondel_ucx_worker *self)
{
    pthread_mutex_lock(&start_lock);
    pthread_mutex_lock(&list_lock);
    LIST_REMOVE(self, link);
    pthread_mutex_unlock(&list_lock);
    rondel__ucx_lock(self);
    for (int rank = 0; rank < self->size; rank++)
        if (self->peers[rank].endpoint)
            close_endpoint(self, self->peers[rank].endpoint);
    if (self->handle) {
        /* Closed endpoints leave work behind, which UCX 1.22 may free twice. */
        rondel__ucx_drain(self);
        self->ucx->ucp_worker_destroy(self->handle);
    }
    if (self->context)
        self->ucx->ucp_cleanup(self->context);
    rondel__ucx_unlock(self);
    if (LIST_EMPTY(&workers))
        owner = 0;
    pthread_mutex_unlock(&start_lock);
}

void rondel__ucx_worker_release(rondel_ucx_worker *self)
{
    bool is_last;

    pthread_mutex_lock(&self->lock);
    is_last = --self->users == 0;
    pthread_mutex_unlock(&self->lock);
    if (!is_last)
        return;
    if (self->ucx)
        stop(self);
    release_abandoned(self);
    pthread_mutex_destroy(&self->lock);
    free(self->descriptors.at);
    free(self->addresses);
    free(self);
}

/* A process that fails exits with its engine's threads running. They must not
 * call UCX once its destructors have run, which follow this one. So the locks
 * are taken for good, unless exit() has interrupted their holder. */
__attribute__((destructor(101))) static void before_ucx_is_destroyed(void)
{
    struct timespec limit =
        rondel__timespec(rondel__read_clock(CLOCK_REALTIME) + RONDEL_SECOND);
    rondel_ucx_worker *at;

    rondel__ucx_capture_log();
    if (owner != getpid() || pthread_mutex_timedlock(&start_lock, &limit) != 0)
        return;
    LIST_FOREACH (at, &workers, link)
        pthread_mutex_timedlock(&at->lock, &limit);
}
