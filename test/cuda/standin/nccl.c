/* The stand-in NCCL's communicators, and the memory registered with them. */
#include "test/cuda/standin/nccl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CONFIG_MAGIC 0xcafebeef

enum { OPEN_IDS = 64, SYMMETRIC = 1, WINDOW_ALIGNMENT = 4096 };

static nccl_comm comms;
static standin_file open_ids[OPEN_IDS]; /* that ranks may yet connect with */
static _Thread_local char this_thread;

bool standin_nccl_enter(const char *call, unsigned *result)
{
    CUresult injected;

    pthread_mutex_lock(&standin_lock);
    if (!standin_should_fail(call, &injected))
        return true;
    pthread_mutex_unlock(&standin_lock);
    *result = injected == CUDA_SUCCESS ? NCCL_SUCCESS : NCCL_SYSTEM_ERROR;
    return false;
}

unsigned standin_nccl_leave(unsigned result)
{
    pthread_mutex_unlock(&standin_lock);
    return result;
}

/* The body of a call that releases something even if it is made to fail. */
#define NCCL_RELEASE(work)                                                     \
    __extension__({                                                            \
        unsigned done_;                                                        \
        pthread_mutex_lock(&standin_lock);                                     \
        done_ = standin_nccl_leave(work);                                      \
        NCCL_CALL(done_);                                                      \
    })

const char *ncclGetErrorString(unsigned result)
{
    static const char *const texts[] = {
        "no error",       "unhandled cuda error", "unhandled system error",
        "internal error", "invalid argument",     "invalid usage",
        "remote error",   "in progress"};

    return result <= NCCL_IN_PROGRESS ? texts[result] : "unknown result";
}

const char *ncclGetLastError(nccl_comm comm)
{
    (void)comm;
    return "";
}

static int own_version(void)
{
    return (int)standin_setting("STANDIN_NCCL_VERSION", 22809);
}

static unsigned give_version(int *version)
{
    *version = own_version();
    return NCCL_SUCCESS;
}

unsigned ncclGetVersion(int *version)
{
    return NCCL_CALL(give_version(version));
}

/* ---- Using a communicator ------------------------------------------------ */

static void check_alive(nccl_comm comm)
{
    if (!comm || !comm->shared)
        standin_abort("an NCCL communicator is used that has ended, or NULL");
}

unsigned standin_nccl_check(nccl_comm comm)
{
    check_alive(comm);
    if (!comm->connected)
        standin_abort("an NCCL communicator is used before it has connected");
    if (comm->caller && comm->caller != &this_thread)
        standin_abort("two threads use an NCCL communicator at once");
    return comm->aborted ? NCCL_INVALID_USAGE : NCCL_SUCCESS;
}

void standin_nccl_occupy(nccl_comm comm, bool occupy)
{
    comm->caller = occupy ? &this_thread : NULL;
}

void standin_nccl_notify(nccl_comm comm)
{
    for (int rank = 0; rank < comm->size; rank++) {
        comm->shared->peers[rank].changes++;
        standin_wake(&comm->shared->peers[rank].changes);
    }
}

unsigned standin_nccl_block(nccl_comm comm,
                            bool (*is_ready)(nccl_comm, const void *),
                            const void *arg)
{
    atomic_uint *changes = &comm->shared->peers[comm->rank].changes;
    const void *caller = comm->caller;

    comm->caller = &this_thread;
    for (unsigned seen = *changes; !comm->aborted && !is_ready(comm, arg);
         seen = *changes) {
        pthread_mutex_unlock(&standin_lock);
        standin_sleep_on(changes, seen);
        pthread_mutex_lock(&standin_lock);
    }
    comm->caller = caller;
    return comm->aborted ? NCCL_INTERNAL_ERROR : NCCL_SUCCESS;
}

void standin_nccl_set_busy(nccl_comm comm, bool busy)
{
    pthread_mutex_lock(&standin_lock);
    for (nccl_comm other = comms; other; other = other->next)
        if (other != comm && other->shared && other->context == comm->context)
            other->shared->peers[other->rank].busy_elsewhere = busy;
    pthread_mutex_unlock(&standin_lock);
}

/* ---- Connecting ---------------------------------------------------------- */

static void close_id(standin_file *id)
{
    if (id->pid != 0)
        close(id->fd);
    *id = (standin_file){0};
}

/* An id that is never used is closed when its entry is needed again. */
static unsigned make_id(nccl_id *id)
{
    static unsigned made;
    standin_file *file = &open_ids[made++ % OPEN_IDS];

    close_id(file);
    *file = standin_create_file(sizeof(clique));
    *id = (nccl_id){0};
    memcpy(id->internal, file, sizeof *file);
    return NCCL_SUCCESS;
}

unsigned ncclGetUniqueId(nccl_id *id)
{
    return NCCL_CALL(make_id(id));
}

static const char *text_setting(const char *name, const char *preset)
{
    const char *text = getenv(name);

    return text ? text : preset;
}

static on_mismatch mismatch_setting(void)
{
    static const char *const names[] = {"abort", "hang", "finish"};

    for (on_mismatch i = MISMATCH_ABORTS; i <= MISMATCH_FINISHES; i++)
        if (!strcmp(text_setting("STANDIN_NCCL_MISMATCH", "abort"), names[i]))
            return i;
    standin_abort("STANDIN_NCCL_MISMATCH is not abort, hang or finish");
}

static void introduce(nccl_comm comm)
{
    peer_info *own = &comm->shared->peers[comm->rank];

    if (own->size != 0)
        standin_abort("an NCCL id is used twice for one rank");
    own->size = comm->size;
    own->ordinal = comm->context->ordinal;
    snprintf(own->nccl_host, sizeof own->nccl_host, "%s",
             text_setting("NCCL_HOSTID", ""));
    snprintf(own->host, sizeof own->host, "%s",
             text_setting("NCCL_HOSTID", text_setting("RONDEL_HOST_ID", "")));
    own->present = !standin_setting("STANDIN_NCCL_SILENT", 0);
    standin_nccl_notify(comm);
}

static bool all_have_come(nccl_comm comm, const void *unused)
{
    const peer_info *peers = comm->shared->peers, *own = &peers[comm->rank];

    (void)unused;
    for (int rank = 0; rank < comm->size; rank++) {
        if (!peers[rank].present)
            return false;
        if (peers[rank].size != comm->size)
            standin_abort("ranks give an NCCL communicator different sizes");
        if (rank != comm->rank && peers[rank].ordinal == own->ordinal &&
            strcmp(peers[rank].nccl_host, own->nccl_host) == 0)
            standin_abort("NCCL is given two ranks on one GPU");
    }
    return true;
}

/* Nothing can end a blocking call whose peers never come. So meanwhile neither
 * its communicator nor the context reference that it needs counts as a leak. */
static unsigned connect_ranks(nccl_comm comm, standin_file id)
{
    unsigned result = NCCL_IN_PROGRESS;

    introduce(comm);
    if (comm->blocking) {
        standin_live--;
        result = standin_nccl_block(comm, all_have_come, NULL);
        standin_live++;
    }
    comm->connected = result == NCCL_SUCCESS;
    comm->counted = comm->connected || !comm->blocking;
    standin_live += comm->counted;
    for (int i = 0; i < OPEN_IDS && comm->connected; i++)
        if (memcmp(&open_ids[i], &id, sizeof id) == 0)
            close_id(&open_ids[i]);
    return result;
}

static unsigned create(nccl_comm *out, int size, const nccl_id *id, int rank,
                       const nccl_config *config)
{
    standin_file file;
    clique *shared;
    nccl_comm comm;

    *out = NULL;
    if ((config && config->magic != CONFIG_MAGIC) || !standin_current() ||
        rank < 0 || rank >= size || size > NCCL_MAX_RANKS)
        return NCCL_INVALID_ARGUMENT;
    memcpy(&file, id->internal, sizeof file);
    shared = standin_map_file(file, sizeof *shared);
    if (!shared)
        return NCCL_SYSTEM_ERROR;
    comm = standin_allocate(sizeof *comm);
    comm->shared = shared;
    comm->context = standin_current();
    comm->rank = rank;
    comm->size = size;
    comm->blocking = !config || config->blocking != 0;
    comm->serial = standin_setting("STANDIN_NCCL_SERIAL", 0);
    comm->mismatch = mismatch_setting();
    comm->next = comms;
    *out = comms = comm;
    return connect_ranks(comm, file);
}

unsigned ncclCommInitRank(nccl_comm *comm, int size, nccl_id id, int rank)
{
    return NCCL_CALL(create(comm, size, &id, rank, NULL));
}

unsigned ncclCommInitRankConfig(nccl_comm *comm, int size, nccl_id id, int rank,
                                nccl_config *config)
{
    return NCCL_CALL(create(comm, size, &id, rank, config));
}

static unsigned describe(nccl_comm comm, int *rank, int *size)
{
    check_alive(comm);
    *rank = comm->rank;
    *size = comm->size;
    return NCCL_SUCCESS;
}

unsigned ncclCommUserRank(nccl_comm comm, int *rank)
{
    return NCCL_CALL(describe(comm, rank, &(int){0}));
}

unsigned ncclCommCount(nccl_comm comm, int *size)
{
    return NCCL_CALL(describe(comm, &(int){0}, size));
}

static unsigned poll_state(nccl_comm comm, unsigned *state)
{
    CUresult injected;

    check_alive(comm);
    if (!comm->blocking && !comm->connected)
        comm->connected = all_have_come(comm, NULL);
    if (standin_should_fail("ncclKernel", &injected) && injected)
        comm->fault = NCCL_SYSTEM_ERROR;
    *state = comm->fault || comm->connected ? comm->fault : NCCL_IN_PROGRESS;
    return NCCL_SUCCESS;
}

unsigned ncclCommGetAsyncError(nccl_comm comm, unsigned *state)
{
    return NCCL_CALL(poll_state(comm, state));
}

/* ---- Ending -------------------------------------------------------------- */

static void await_users(nccl_comm comm)
{
    for (unsigned naps = 1;
         comm->caller || comm->graphs > 0 || !standin_is_reached(comm->end);
         naps++) {
        if (naps == 10000 && comm->graphs > 0)
            fputs("stand-in CUDA driver: an NCCL communicator cannot end until "
                  "the graphs that captured it are destroyed\n",
                  stderr);
        standin_stream_stalls++;
        pthread_mutex_unlock(&standin_lock);
        usleep(200);
        pthread_mutex_lock(&standin_lock);
    }
}

static unsigned end(nccl_comm comm, bool abort)
{
    if (!comm)
        return NCCL_SUCCESS;
    check_alive(comm);
    if (comm->aborted || comm->caller == &this_thread)
        standin_abort("an NCCL communicator is ended twice, or within a group");
    comm->aborted = abort;
    standin_nccl_notify(comm);
    await_users(comm);
    munmap(comm->shared, sizeof(clique));
    comm->shared = NULL;
    standin_live -= comm->counted;
    return NCCL_SUCCESS;
}

unsigned ncclCommAbort(nccl_comm comm)
{
    return NCCL_RELEASE(end(comm, true));
}

unsigned ncclCommDestroy(nccl_comm comm)
{
    return NCCL_RELEASE(end(comm, false));
}

/* ---- Memory -------------------------------------------------------------- */

static unsigned allocate(void **address, size_t bytes)
{
    CUdeviceptr fresh;

    if (!standin_current() ||
        standin_allocate_virtual(&fresh, bytes) != CUDA_SUCCESS)
        return NCCL_CUDA_ERROR;
    *address = (void *)(uintptr_t)fresh;
    return NCCL_SUCCESS;
}

unsigned ncclMemAlloc(void **address, size_t bytes)
{
    return NCCL_CALL(allocate(address, bytes));
}

static bool holds(const nccl_window *window, CUdeviceptr address)
{
    return !window->deregistered && address - window->start < window->bytes;
}

static unsigned deallocate(CUdeviceptr address)
{
    for (nccl_comm comm = comms; comm; comm = comm->next)
        for (const nccl_window *at = comm->windows; at; at = at->next)
            if (comm->shared && holds(at, address))
                standin_abort("ncclMemFree of memory that is still registered");
    return !address || standin_free_virtual(address) == CUDA_SUCCESS
               ? NCCL_SUCCESS
               : NCCL_CUDA_ERROR;
}

unsigned ncclMemFree(void *address)
{
    return NCCL_RELEASE(deallocate((uintptr_t)address));
}

/* ---- Registration -------------------------------------------------------- */

const nccl_window *standin_nccl_window_of(nccl_comm comm, CUdeviceptr address)
{
    for (const nccl_window *at = comm->windows; at; at = at->next)
        if (at->number != 0 && holds(at, address))
            return at;
    return NULL;
}

static unsigned add_range(nccl_comm comm, CUdeviceptr start, size_t bytes,
                          nccl_window **out)
{
    unsigned result = standin_nccl_check(comm);

    if (result != NCCL_SUCCESS)
        return result;
    if (bytes == 0 || !standin_translate(comm->context, start, bytes))
        return NCCL_INVALID_ARGUMENT;
    *out = standin_allocate(sizeof **out);
    **out =
        (nccl_window){.next = comm->windows, .start = start, .bytes = bytes};
    comm->windows = *out;
    return NCCL_SUCCESS;
}

static unsigned remove_range(nccl_comm comm, const nccl_window *range)
{
    standin_nccl_check(comm);
    for (nccl_window *at = comm->windows; at; at = at->next)
        if (at == range && !atomic_exchange(&at->deregistered, true))
            return NCCL_SUCCESS;
    return range ? NCCL_INVALID_USAGE : NCCL_SUCCESS;
}

unsigned ncclCommRegister(nccl_comm comm, void *address, size_t bytes,
                          void **handle)
{
    return NCCL_CALL(
        add_range(comm, (uintptr_t)address, bytes, (nccl_window **)handle));
}

unsigned ncclCommDeregister(nccl_comm comm, void *handle)
{
    return NCCL_RELEASE(remove_range(comm, handle));
}

static bool all_register(nccl_comm comm, const void *number)
{
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->shared->peers[rank].windows < *(const unsigned *)number)
            return false;
    return true;
}

static unsigned add_window(nccl_comm comm, CUdeviceptr start, size_t bytes,
                           nccl_window **out, int flags)
{
    unsigned number, result;
    nccl_window *window;

    *out = NULL;
    if (!standin_setting("NCCL_WIN_ENABLE", 1))
        return standin_nccl_check(comm);
    if (!standin_is_virtual(start) || start % WINDOW_ALIGNMENT != 0)
        return NCCL_INVALID_ARGUMENT;
    result = add_range(comm, start, bytes, &window);
    if (result != NCCL_SUCCESS)
        return result;
    number = ++comm->shared->peers[comm->rank].windows;
    window->number = flags & SYMMETRIC ? number : 0;
    standin_nccl_notify(comm);
    result = standin_nccl_block(comm, all_register, &number);
    if (result == NCCL_SUCCESS)
        *out = window;
    return result;
}

/* The window calls are indirect functions, so that dlsym can find them to be
 * NULL, as in an NCCL that lacks them. */
static unsigned ncclCommWindowRegister_(nccl_comm comm, void *address,
                                        size_t bytes, nccl_window **window,
                                        int flags)
{
    return NCCL_CALL(
        add_window(comm, (uintptr_t)address, bytes, window, flags));
}

static unsigned ncclCommWindowDeregister_(nccl_comm comm, nccl_window *window)
{
    return NCCL_RELEASE(remove_range(comm, window));
}

static bool has_windows(void)
{
    return own_version() >= 22700 && standin_setting("STANDIN_NCCL_WINDOWS", 1);
}

static __typeof__(ncclCommWindowRegister) *find_register(void)
{
    return has_windows() ? ncclCommWindowRegister_ : NULL;
}

static __typeof__(ncclCommWindowDeregister) *find_deregister(void)
{
    return has_windows() ? ncclCommWindowDeregister_ : NULL;
}

__typeof__(ncclCommWindowRegister) ncclCommWindowRegister
    __attribute__((ifunc("find_register")));
__typeof__(ncclCommWindowDeregister) ncclCommWindowDeregister
    __attribute__((ifunc("find_deregister")));
