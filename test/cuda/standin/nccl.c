/* A stand-in for NCCL with non-blocking communicators. It delays a launch for a
 * few polls, and aborts if another call is made before then. */
#include "test/cuda/standin/nccl.h"

#include "ops/cuda/driver/nccl_library.h"
#include "test/support/random.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#define DECLARE(call, result, parameters) result call parameters;
RONDEL_NCCL_CALLS(DECLARE)
#pragma GCC visibility pop

enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };

static int bootstrap_fd = -1; /* of the latest id */

static _Thread_local bool grouping;
static _Thread_local operation group;

static bool enter(const char *call, unsigned *result)
{
    CUresult injected;

    pthread_mutex_lock(&standin_lock);
    if (!standin_should_fail(call, &injected))
        return true;
    pthread_mutex_unlock(&standin_lock);
    *result = injected == CUDA_SUCCESS ? RONDEL_NCCL_SUCCESS : SYSTEM_ERROR;
    return false;
}

static unsigned leave(unsigned result)
{
    pthread_mutex_unlock(&standin_lock);
    return result;
}

#define NCCL_CALL(work)                                                        \
    __extension__({                                                            \
        unsigned early_;                                                       \
        enter(__func__, &early_) ? leave(work) : early_;                       \
    })

const char *ncclGetErrorString(unsigned result)
{
    return result == SYSTEM_ERROR ? "unhandled system error" : "invalid usage";
}

const char *ncclGetLastError(rondel_nccl_comm comm)
{
    (void)comm;
    return "";
}

static unsigned give_version(int *version)
{
    *version = (int)standin_setting("STANDIN_NCCL_VERSION", 22809);
    return RONDEL_NCCL_SUCCESS;
}

unsigned ncclGetVersion(int *version)
{
    return NCCL_CALL(give_version(version));
}

/* ---- Communicators ---- */

static unsigned make_id(rondel_nccl_id *id)
{
    if (bootstrap_fd >= 0)
        close(bootstrap_fd);
    bootstrap_fd = memfd_create("standin", MFD_CLOEXEC);
    if (bootstrap_fd < 0 || ftruncate(bootstrap_fd, sizeof(clique)) != 0)
        standin_abort("cannot create a memfd");
    snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", (int)getpid(),
             bootstrap_fd);
    return RONDEL_NCCL_SUCCESS;
}

unsigned ncclGetUniqueId(rondel_nccl_id *id)
{
    return NCCL_CALL(make_id(id));
}

static clique *map_clique(const rondel_nccl_id *id)
{
    int fd = open(id->internal, O_RDWR | O_CLOEXEC);
    void *shared =
        mmap(NULL, sizeof(clique), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (shared == MAP_FAILED)
        standin_abort("the NCCL id is not rank 0's");
    close(fd);
    return shared;
}

/* With STANDIN_NCCL_SILENT the peers never see this rank, as on a wrong
 * network. */
static unsigned create(rondel_nccl_comm *out, int size,
                       const rondel_nccl_id *id, int rank,
                       const rondel_nccl_config *config)
{
    const char *host = getenv("NCCL_HOSTID");
    rondel_nccl_comm comm;
    struct peer_info *peer_info;

    if (config->magic != RONDEL_NCCL_MAGIC || config->blocking ||
        !standin_current() || size > NCCL_MAX_RANKS)
        return INVALID_ARGUMENT;
    *out = comm = standin_allocate(sizeof *comm);
    comm->shared = map_clique(id);
    comm->context = standin_current();
    comm->thread = pthread_self();
    comm->rank = rank;
    comm->size = size;
    comm->random = standin_setting("STANDIN_SEED", 1);
    standin_live++;
    peer_info = &comm->shared->peers[rank];
    peer_info->ordinal = comm->context->ordinal;
    snprintf(peer_info->host, sizeof peer_info->host, "%s", host ? host : "");
    atomic_store(&peer_info->present,
                 !standin_setting("STANDIN_NCCL_SILENT", 0));
    return RONDEL_NCCL_IN_PROGRESS;
}

unsigned ncclCommInitRankConfig(rondel_nccl_comm *comm, int size,
                                rondel_nccl_id id, int rank,
                                rondel_nccl_config *config)
{
    return NCCL_CALL(create(comm, size, &id, rank, config));
}

static unsigned connect_ranks(rondel_nccl_comm comm)
{
    const struct peer_info *peers = comm->shared->peers,
                           *own = &peers[comm->rank];

    for (int rank = 0; rank < comm->size; rank++) {
        if (!atomic_load(&peers[rank].present))
            return RONDEL_NCCL_IN_PROGRESS;
        if (rank != comm->rank && peers[rank].ordinal == own->ordinal &&
            strcmp(peers[rank].host, own->host) == 0)
            standin_abort("NCCL is given two ranks on one GPU");
    }
    comm->connected = true;
    return RONDEL_NCCL_SUCCESS;
}

static unsigned launch(rondel_nccl_comm comm)
{
    atomic_fetch_add(&comm->launched, 1);
    if (standin_queue(comm->deferred.stream, standin_nccl_run, &comm->deferred,
                      sizeof comm->deferred) != CUDA_SUCCESS)
        standin_abort("NCCL is given a stream of another context");
    return RONDEL_NCCL_SUCCESS;
}

static unsigned poll_state(rondel_nccl_comm comm, unsigned *state)
{
    *state = RONDEL_NCCL_SUCCESS;
    if (!comm->connected)
        *state = connect_ranks(comm);
    else if (comm->polls > 0)
        *state = --comm->polls > 0 ? RONDEL_NCCL_IN_PROGRESS : launch(comm);
    return RONDEL_NCCL_SUCCESS;
}

/* A fault can also be injected as "ncclKernel", which this then reports. */
unsigned ncclCommGetAsyncError(rondel_nccl_comm comm, unsigned *state)
{
    unsigned result = NCCL_CALL(poll_state(comm, state));

    if (enter("ncclKernel", &comm->fault))
        leave(RONDEL_NCCL_SUCCESS);
    if (comm->fault)
        *state = comm->fault;
    return result;
}

unsigned ncclCommAbort(rondel_nccl_comm comm)
{
    atomic_store(&comm->aborted, true);
    while (atomic_load(&comm->launched) > 0) {
        standin_stream_stalls++;
        usleep(100);
    }
    munmap(comm->shared, sizeof(clique));
    free(comm);
    pthread_mutex_lock(&standin_lock);
    standin_live--;
    pthread_mutex_unlock(&standin_lock);
    return NCCL_CALL(RONDEL_NCCL_SUCCESS);
}

/* ---- Operations ---- */

static unsigned submit(const operation *job)
{
    rondel_nccl_comm comm = job->comm;

    if (!comm->connected || comm->polls > 0)
        standin_abort("an NCCL call comes before the last one has settled");
    if (!pthread_equal(comm->thread, pthread_self()))
        standin_abort("NCCL is called from several threads");
    comm->deferred = *job;
    comm->polls = (int)random_below(&comm->random, 4);
    return comm->polls > 0 ? RONDEL_NCCL_IN_PROGRESS : launch(comm);
}

static envelope envelope_of(const char *call, size_t count, unsigned type,
                            int root)
{
    size_t each = type == RONDEL_NCCL_UINT8     ? 1
                  : type == RONDEL_NCCL_FLOAT64 ? 8
                                                : 4;
    envelope made = {.bytes = count * each, .type = (int)type, .root = root};

    snprintf(made.call, sizeof made.call, "%s", call);
    return made;
}

static char *translate(const operation *job, const void *address, size_t bytes)
{
    char *data =
        standin_translate(job->comm->context, (uintptr_t)address, bytes);

    if (!data || bytes == 0)
        standin_abort("NCCL is given memory that is not the GPU's");
    return data;
}

static void add(operation *job, envelope about, int peer, bool outgoing,
                const void *address)
{
    if (job->count == 2 * job->comm->size)
        standin_abort("too many messages in one NCCL group");
    job->messages[job->count++] = (message){
        about, peer, outgoing, translate(job, address, about.bytes), 0};
}

/* Every rank's input goes to `root`, or with -1 to all. */
static unsigned reduce(const void *input, void *output, envelope about,
                       unsigned op, rondel_nccl_comm comm, CUstream stream)
{
    operation job = {.comm = comm, .stream = stream};
    bool receives = about.root < 0 || about.root == comm->rank;

    if (op != RONDEL_NCCL_SUM || about.type == RONDEL_NCCL_UINT8)
        return INVALID_ARGUMENT;
    about.number = ++comm->collectives;
    for (int peer = 0; peer < comm->size; peer++) {
        if (about.root < 0 || about.root == peer)
            add(&job, about, peer, true, input);
        if (receives)
            add(&job, about, peer, false, output);
    }
    job.sum = receives ? translate(&job, output, about.bytes) : NULL;
    return submit(&job);
}

unsigned ncclAllReduce(const void *input, void *output, size_t count,
                       unsigned type, unsigned op, rondel_nccl_comm comm,
                       CUstream stream)
{
    return NCCL_CALL(reduce(input, output,
                            envelope_of(__func__, count, type, -1), op, comm,
                            stream));
}

unsigned ncclReduce(const void *input, void *output, size_t count,
                    unsigned type, unsigned op, int root, rondel_nccl_comm comm,
                    CUstream stream)
{
    return NCCL_CALL(reduce(input, output,
                            envelope_of(__func__, count, type, root), op, comm,
                            stream));
}

/* The root's input, or with -1 every rank's, goes to all. */
static unsigned spread(const void *input, char *output, envelope about,
                       rondel_nccl_comm comm, CUstream stream)
{
    operation job = {.comm = comm, .stream = stream};

    about.number = ++comm->collectives;
    for (int peer = 0; peer < comm->size; peer++) {
        if (about.root < 0 || about.root == comm->rank)
            add(&job, about, peer, true, input);
        if (about.root < 0 || about.root == peer)
            add(&job, about, peer, false,
                output + (about.root < 0 ? (size_t)peer * about.bytes : 0));
    }
    return submit(&job);
}

unsigned ncclBroadcast(const void *input, void *output, size_t count,
                       unsigned type, int root, rondel_nccl_comm comm,
                       CUstream stream)
{
    return NCCL_CALL(spread(
        input, output, envelope_of(__func__, count, type, root), comm, stream));
}

unsigned ncclAllGather(const void *input, void *output, size_t count,
                       unsigned type, rondel_nccl_comm comm, CUstream stream)
{
    return NCCL_CALL(spread(
        input, output, envelope_of(__func__, count, type, -1), comm, stream));
}

/* ---- Groups ---- */

static unsigned start_group(void)
{
    if (grouping)
        standin_abort("an NCCL group was never ended");
    grouping = true;
    group = (operation){0};
    return RONDEL_NCCL_SUCCESS;
}

unsigned ncclGroupStart(void)
{
    return NCCL_CALL(start_group());
}

unsigned ncclGroupEnd(void)
{
    if (!grouping)
        return INVALID_USAGE;
    grouping = false;
    return NCCL_CALL(group.count > 0 ? submit(&group) : RONDEL_NCCL_SUCCESS);
}

static unsigned add_to_group(const void *address, size_t count, unsigned type,
                             int peer, bool outgoing, rondel_nccl_comm comm,
                             CUstream stream)
{
    if (!grouping)
        standin_abort("a send or receive outside a group could deadlock");
    group.comm = comm;
    group.stream = stream;
    add(&group, envelope_of("ncclSend", count, type, 0), peer, outgoing,
        address);
    return RONDEL_NCCL_SUCCESS;
}

unsigned ncclSend(const void *input, size_t count, unsigned type, int peer,
                  rondel_nccl_comm comm, CUstream stream)
{
    return NCCL_CALL(
        add_to_group(input, count, type, peer, true, comm, stream));
}

unsigned ncclRecv(void *output, size_t count, unsigned type, int peer,
                  rondel_nccl_comm comm, CUstream stream)
{
    return NCCL_CALL(
        add_to_group(output, count, type, peer, false, comm, stream));
}
