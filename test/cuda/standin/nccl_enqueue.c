/* The stand-in NCCL's calls that move data: checking, grouping and launching.
 */
#include "test/cuda/standin/nccl.h"

#include <stdlib.h>
#include <string.h>

enum { HOST_IMMEDIATE = 1 };

/* A call outside ncclGroupStart and ncclGroupEnd is a group of its own. */
static _Thread_local struct {
    int depth;
    unsigned error; /* After one, nothing of the group is launched. */
    nccl_call *calls;
    size_t count;
} group;

static bool is_collective(const nccl_call *call)
{
    return call->about.kind < SEND;
}

/* ---- Bytes between hosts ------------------------------------------------- */

static bool share_host(nccl_comm comm, int a, int b)
{
    return strcmp(comm->shared->peers[a].host, comm->shared->peers[b].host) ==
           0;
}

static bool is_first_of_host(nccl_comm comm, int rank)
{
    for (int earlier = 0; earlier < rank; earlier++)
        if (share_host(comm, earlier, rank))
            return false;
    return true;
}

/* The ring passes through all ranks of a host, and then goes to the next. */
static int next_in_ring(nccl_comm comm)
{
    int first = 0;

    for (int rank = comm->rank + 1; rank < comm->size; rank++)
        if (share_host(comm, rank, comm->rank))
            return rank;
    while (!share_host(comm, first, comm->rank))
        first++;
    for (int rank = first + 1; rank < comm->size; rank++)
        if (is_first_of_host(comm, rank))
            return rank;
    return 0;
}

static uint64_t bytes_between_hosts(const nccl_call *call)
{
    nccl_comm comm = call->comm;
    int next = is_collective(call) ? next_in_ring(comm) : call->peer;
    uint64_t bytes = call->about.bytes, size = (uint64_t)comm->size;

    if (share_host(comm, comm->rank, next))
        return 0;
    switch (call->about.kind) {
    case ALL_REDUCE:
        return 2 * (size - 1) * bytes / size;
    case REDUCE_SCATTER:
    case ALL_GATHER:
        return (size - 1) * bytes;
    case REDUCE:
        return comm->rank == call->about.root ? 0 : bytes;
    case BROADCAST:
        return next == call->about.root ? 0 : bytes;
    default:
        return call->input_bytes;
    }
}

/* ---- Late connections ---------------------------------------------------- */

static void offer_connection(const nccl_call *call)
{
    peer_info *own = &call->comm->shared->peers[call->comm->rank];
    atomic_uint *bits = is_collective(call)        ? &own->kinds
                        : call->about.kind == SEND ? &own->sends_to
                                                   : &own->receives_from;
    unsigned bit =
        1U << (is_collective(call) ? call->about.kind : (unsigned)call->peer);

    if (!(atomic_fetch_or(bits, bit) & bit))
        standin_nccl_notify(call->comm);
}

static bool is_connected(nccl_comm comm, const void *arg)
{
    const peer_info *peers = comm->shared->peers;
    const nccl_call *call = arg;

    if (call->about.kind == SEND)
        return peers[call->peer].receives_from & 1U << comm->rank;
    if (call->about.kind == RECEIVE)
        return peers[call->peer].sends_to & 1U << comm->rank;
    for (int rank = 0; rank < comm->size; rank++)
        if (!(peers[rank].kinds & 1U << call->about.kind))
            return false;
    return true;
}

static unsigned connect_group(void)
{
    unsigned result = NCCL_SUCCESS;

    for (size_t i = 0; i < group.count; i++)
        offer_connection(&group.calls[i]);
    for (size_t i = 0; i < group.count && result == NCCL_SUCCESS; i++)
        if (group.calls[i].comm->blocking)
            result = standin_nccl_block(group.calls[i].comm, is_connected,
                                        &group.calls[i]);
    return result;
}

/* ---- Launching ----------------------------------------------------------- */

static size_t bytes_of_launch(size_t calls)
{
    return sizeof(nccl_launch) + calls * sizeof(nccl_call);
}

/* A communicator's kernels run one after the other, whatever their streams. */
static void submit(CUstream stream, const void *arguments)
{
    const nccl_launch *launch = arguments;
    nccl_comm comm = launch->comm;

    if (comm->serial)
        standin_append(stream, comm->context->nccl_end, NULL, NULL, 0);
    comm->end = standin_append(stream, comm->end, standin_nccl_run, launch,
                               bytes_of_launch(launch->count));
    comm->context->nccl_end = comm->end;
    standin_add(NCCL_LAUNCHES, 1);
    standin_add(NCCL_CALLS, launch->count);
    for (size_t i = 0; i < launch->count; i++) {
        const nccl_call *call = &launch->calls[i];

        standin_add(NCCL_WINDOW_CALLS, call->windows[0] && call->windows[1]);
        standin_add(NCCL_BYTES_BETWEEN_HOSTS, bytes_between_hosts(call));
    }
}

static void forget_graph(void *comm)
{
    ((nccl_comm)comm)->graphs--;
}

/* The kernel runs on the first call's stream, and joins those of the others. */
static CUresult queue(const nccl_launch *launch)
{
    CUstream first = launch->calls[0].stream;
    CUresult result = launch->comm->context->fault;

    for (size_t i = 1; i < launch->count && result == CUDA_SUCCESS; i++)
        if (launch->calls[i].stream != first)
            result = standin_follow(first, launch->calls[i].stream);
    if (result == CUDA_SUCCESS)
        result = standin_defer(first, submit, launch,
                               bytes_of_launch(launch->count));
    if (result == CUDA_SUCCESS && standin_is_captured(first)) {
        launch->comm->graphs++;
        standin_release_with_graph(first, forget_graph, launch->comm);
    }
    for (size_t i = 1; i < launch->count && result == CUDA_SUCCESS; i++)
        if (launch->calls[i].stream != first)
            result = standin_follow(launch->calls[i].stream, first);
    return result;
}

/* Launches the group's calls on one communicator. */
static unsigned launch_on(nccl_comm comm)
{
    nccl_launch *launch = standin_allocate(bytes_of_launch(group.count));
    uint64_t collectives = 0;
    CUresult result;

    launch->comm = comm;
    for (size_t i = 0; i < group.count; i++) {
        if (group.calls[i].comm == comm) {
            launch->calls[launch->count++] = group.calls[i];
            collectives += is_collective(&group.calls[i]);
        }
    }
    for (size_t i = 0; i < launch->count; i++)
        if (is_collective(&launch->calls[i]))
            launch->calls[i].about.grouped = collectives;
    standin_push(comm->context);
    result = queue(launch);
    standin_pop(NULL);
    free(launch);
    if (result == CUDA_ERROR_INVALID_HANDLE)
        standin_abort("NCCL is given a stream of another context");
    return result == CUDA_SUCCESS ? NCCL_SUCCESS : NCCL_CUDA_ERROR;
}

/* ---- Groups -------------------------------------------------------------- */

static bool is_first_on_its_comm(size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (group.calls[i].comm == group.calls[index].comm)
            return false;
    return true;
}

static unsigned run_group(void)
{
    unsigned result = group.error ? group.error : connect_group();

    for (size_t i = 0; i < group.count && result == NCCL_SUCCESS; i++)
        if (is_first_on_its_comm(i))
            result = launch_on(group.calls[i].comm);
    for (size_t i = 0; i < group.count; i++)
        standin_nccl_occupy(group.calls[i].comm, false);
    free(group.calls);
    memset(&group, 0, sizeof group);
    return result;
}

static unsigned start_group(void)
{
    group.depth++;
    return NCCL_SUCCESS;
}

unsigned ncclGroupStart(void)
{
    return NCCL_CALL(start_group());
}

/* Notes a call's result, which may spoil the group that the call is in. */
static unsigned note(unsigned result)
{
    if (group.depth > 0 && !group.error)
        group.error = result;
    return result;
}

unsigned ncclGroupEnd(void)
{
    unsigned result;

    if (group.depth == 0)
        return NCCL_INVALID_USAGE;
    result = note(NCCL_CALL(NCCL_SUCCESS));
    if (--group.depth > 0)
        return result;
    pthread_mutex_lock(&standin_lock);
    return standin_nccl_leave(run_group());
}

/* ---- Reduction operators ------------------------------------------------- */

static unsigned create_op(unsigned *op, const void *scalar, unsigned type,
                          unsigned residence, nccl_comm comm)
{
    unsigned result = standin_nccl_check(comm), index = 0;

    if (result != NCCL_SUCCESS)
        return result;
    if (type >= NCCL_TYPES || residence != HOST_IMMEDIATE)
        return NCCL_INVALID_ARGUMENT;
    while (comm->ops[index].exists)
        if (++index == NCCL_USER_OPS)
            standin_abort("NCCL operators are created and never destroyed");
    comm->ops[index] = (struct user_op){true, type, 0};
    memcpy(&comm->ops[index].scalar, scalar, standin_nccl_size_of(type));
    *op = NCCL_PREMUL_SUM + index;
    return NCCL_SUCCESS;
}

unsigned ncclRedOpCreatePreMulSum(unsigned *op, void *scalar, unsigned type,
                                  unsigned residence, nccl_comm comm)
{
    return NCCL_CALL(create_op(op, scalar, type, residence, comm));
}

static struct user_op *find_op(nccl_comm comm, unsigned op)
{
    unsigned index = op - NCCL_PREMUL_SUM;

    return index < NCCL_USER_OPS && comm->ops[index].exists ? &comm->ops[index]
                                                            : NULL;
}

static unsigned destroy_op(unsigned op, nccl_comm comm)
{
    standin_nccl_check(comm);
    if (!find_op(comm, op))
        return NCCL_INVALID_ARGUMENT;
    find_op(comm, op)->exists = false;
    return NCCL_SUCCESS;
}

unsigned ncclRedOpDestroy(unsigned op, nccl_comm comm)
{
    return NCCL_CALL(destroy_op(op, comm));
}

/* ---- Checking a call ----------------------------------------------------- */

static bool resolve_op(nccl_call *call)
{
    const struct user_op *own = find_op(call->comm, call->about.op);

    if (!own)
        return call->about.op < NCCL_PREMUL_SUM;
    call->about.op = NCCL_PREMUL_SUM;
    call->scalar = own->scalar;
    return own->type == call->about.type;
}

static void measure(nccl_call *call, size_t count)
{
    size_t part = count * standin_nccl_size_of(call->about.type);
    size_t all = part * (size_t)call->comm->size;
    size_t at_root = call->about.root == call->comm->rank ? part : 0;
    const size_t sizes[][2] = {
        [ALL_REDUCE] = {part, part},    [REDUCE] = {part, at_root},
        [REDUCE_SCATTER] = {all, part}, [ALL_GATHER] = {part, all},
        [BROADCAST] = {at_root, part},  [SEND] = {part, 0},
        [RECEIVE] = {0, part}};

    call->about.bytes = part;
    call->input_bytes = sizes[call->about.kind][0];
    call->output_bytes = sizes[call->about.kind][1];
}

static void check_range(const nccl_call *call, CUdeviceptr start, size_t bytes)
{
    if (bytes == 0)
        return;
    if (!standin_translate(call->comm->context, start, bytes))
        standin_abort("NCCL is given memory that is not the GPU's");
    if (start % standin_nccl_size_of(call->about.type) != 0)
        standin_abort("NCCL is given memory that is not aligned for its type");
}

/* Returns how far a rank's own part is from the start of all parts. */
static size_t own_offset(const nccl_call *call, nccl_kind kind)
{
    return call->about.kind == kind
               ? call->about.bytes * (size_t)call->comm->rank
               : 0;
}

static bool is_in_place(const nccl_call *call)
{
    return call->input + own_offset(call, REDUCE_SCATTER) ==
           call->output + own_offset(call, ALL_GATHER);
}

static void check_memory(const nccl_call *call)
{
    check_range(call, call->input, call->input_bytes);
    check_range(call, call->output, call->output_bytes);
    if (call->input_bytes > 0 && call->output_bytes > 0 && !is_in_place(call) &&
        call->input < call->output + call->output_bytes &&
        call->output < call->input + call->input_bytes)
        standin_abort("an NCCL call's input and output overlap, not in place");
}

/* Only memory that all ranks use can be compared. In place, a rank's own part
 * has an offset of its own. */
static void place(nccl_call *call)
{
    bool in_place = is_in_place(call);
    const nccl_window *in = NULL, *out = NULL;

    if (call->about.kind != BROADCAST)
        in = call->windows[0] = standin_nccl_window_of(call->comm, call->input);
    if (call->about.kind != REDUCE)
        out = call->windows[1] =
            standin_nccl_window_of(call->comm, call->output);
    if (in) {
        call->placed.input_window = in->number;
        call->placed.input_offset =
            call->input - in->start -
            (in_place ? own_offset(call, ALL_GATHER) : 0);
    }
    if (out) {
        call->placed.output_window = out->number;
        call->placed.output_offset =
            call->output - out->start -
            (in_place ? own_offset(call, REDUCE_SCATTER) : 0);
    }
}

static bool is_rank(nccl_comm comm, int rank)
{
    return rank >= 0 && rank < comm->size;
}

static unsigned enqueue(nccl_call *call, size_t count)
{
    nccl_comm comm = call->comm;
    unsigned result = standin_nccl_check(comm);

    if (result != NCCL_SUCCESS)
        return result;
    if (call->about.type >= NCCL_TYPES || !resolve_op(call) ||
        !is_rank(comm, call->about.root) || !is_rank(comm, call->peer))
        return NCCL_INVALID_ARGUMENT;
    if (count == 0 && is_collective(call))
        return NCCL_SUCCESS;
    measure(call, count);
    check_memory(call);
    if (is_collective(call))
        place(call);
    group.calls = realloc(group.calls, (group.count + 1) * sizeof *call);
    if (!group.calls)
        standin_abort("out of host memory");
    group.calls[group.count++] = *call;
    standin_nccl_occupy(comm, true);
    return group.depth > 0 ? NCCL_SUCCESS : run_group();
}

/* The body of a call that has `count`, `type`, `comm` and `stream`. */
#define ENQUEUE(what, from, to, ...)                                           \
    note(NCCL_CALL(enqueue(&(nccl_call){.about.kind = (what),                  \
                                        .about.type = type,                    \
                                        .input = (uintptr_t)(from),            \
                                        .output = (uintptr_t)(to),             \
                                        .comm = comm,                          \
                                        .stream = stream,                      \
                                        __VA_ARGS__},                          \
                           count)))

unsigned ncclAllReduce(const void *input, void *output, size_t count,
                       unsigned type, unsigned op, nccl_comm comm,
                       CUstream stream)
{
    return ENQUEUE(ALL_REDUCE, input, output, .about.op = op);
}

unsigned ncclReduce(const void *input, void *output, size_t count,
                    unsigned type, unsigned op, int root, nccl_comm comm,
                    CUstream stream)
{
    return ENQUEUE(REDUCE, input, output, .about.op = op, .about.root = root);
}

unsigned ncclReduceScatter(const void *input, void *output, size_t count,
                           unsigned type, unsigned op, nccl_comm comm,
                           CUstream stream)
{
    return ENQUEUE(REDUCE_SCATTER, input, output, .about.op = op);
}

unsigned ncclAllGather(const void *input, void *output, size_t count,
                       unsigned type, nccl_comm comm, CUstream stream)
{
    return ENQUEUE(ALL_GATHER, input, output, .about.root = 0);
}

unsigned ncclBroadcast(const void *input, void *output, size_t count,
                       unsigned type, int root, nccl_comm comm, CUstream stream)
{
    return ENQUEUE(BROADCAST, input, output, .about.root = root);
}

unsigned ncclSend(const void *input, size_t count, unsigned type, int peer,
                  nccl_comm comm, CUstream stream)
{
    return ENQUEUE(SEND, input, NULL, .peer = peer);
}

unsigned ncclRecv(void *output, size_t count, unsigned type, int peer,
                  nccl_comm comm, CUstream stream)
{
    return ENQUEUE(RECEIVE, NULL, output, .peer = peer);
}

/* PyTorch broadcasts with this older form. */
unsigned ncclBcast(void *data, size_t count, unsigned type, int root,
                   nccl_comm comm, CUstream stream)
{
    return ncclBroadcast(data, data, count, type, root, comm, stream);
}
