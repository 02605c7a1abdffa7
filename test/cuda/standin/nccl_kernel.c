/* The stand-in NCCL's kernel, which also finds calls that differ among ranks.
 */
#include "test/cuda/standin/nccl.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEADLOCK_SECONDS = 20 };

typedef struct message {
    envelope about;
    mailbox *box;
    int peer;
    bool outgoing, started;
    char *data;
    size_t done;
} message;

/* ---- Waiting ------------------------------------------------------------- */

typedef struct waiter {
    nccl_comm comm;
    unsigned seen; /* the rank's `changes`, before it looked for work */
    time_t since;  /* the last change */
} waiter;

static waiter start_waiting(nccl_comm comm)
{
    return (waiter){comm, comm->shared->peers[comm->rank].changes, time(NULL)};
}

/* Sleeps until something may have changed. `peer` is a rank that is awaited. */
static void await_change(waiter *self, int peer)
{
    nccl_comm comm = self->comm;
    atomic_uint *changes = &comm->shared->peers[comm->rank].changes;

    standin_sleep_on(changes, self->seen);
    if (*changes != self->seen || !comm->shared->peers[peer].busy_elsewhere)
        *self = start_waiting(comm);
    else if (time(NULL) - self->since > DEADLOCK_SECONDS)
        standin_abort("deadlock: ranks launch on NCCL communicators in "
                      "different orders");
}

static void report_mismatch(nccl_comm comm)
{
    waiter self = start_waiting(comm);

    if (comm->mismatch == MISMATCH_ABORTS)
        standin_abort("ranks make different NCCL calls, or in another order");
    standin_set_stalled(true);
    while (comm->mismatch == MISMATCH_HANGS && !comm->aborted)
        await_change(&self, comm->rank);
    standin_set_stalled(false);
}

/* ---- Messages ------------------------------------------------------------ */

/* A send is over only once it has been received, as NCCL allows. */
static bool is_over(const message *next)
{
    return next->started && next->done == next->about.bytes &&
           !(next->outgoing && next->box->full);
}

static void wake_peer(nccl_comm comm, int peer)
{
    comm->shared->peers[peer].changes++;
    standin_wake(&comm->shared->peers[peer].changes);
}

/* Moves a piece of a message, and returns false if it has to wait. */
static bool advance(nccl_comm comm, message *next)
{
    mailbox *box = next->box;
    size_t left = next->about.bytes - next->done;
    size_t bytes = left < MAILBOX_BYTES ? left : MAILBOX_BYTES;

    if ((next->started && left == 0) || box->full == next->outgoing)
        return false;
    if (next->outgoing) {
        box->about = next->about;
        if (bytes > 0)
            memcpy(box->data, next->data + next->done, bytes);
    } else if (memcmp(&box->about, &next->about, sizeof box->about) != 0) {
        report_mismatch(comm);
        bytes = left;
    } else if (bytes > 0) {
        memcpy(next->data + next->done, box->data, bytes);
    }
    next->started = true;
    next->done += bytes;
    box->full = next->outgoing;
    wake_peer(comm, next->peer);
    return true;
}

/* Messages go on side by side, but in order between one pair of ranks. */
static void exchange(nccl_comm comm, message *messages, size_t count)
{
    waiter self = start_waiting(comm);

    while (!comm->aborted) {
        bool occupied[2][NCCL_MAX_RANKS] = {0}, moved = false;
        int awaited = -1;

        for (message *at = messages; at < messages + count; at++) {
            if (!at->box || occupied[at->outgoing][at->peer])
                continue;
            moved |= advance(comm, at);
            if (is_over(at)) {
                at->box = NULL;
                continue;
            }
            occupied[at->outgoing][at->peer] = true;
            awaited = at->peer;
        }
        if (awaited < 0)
            return;
        if (!moved)
            await_change(&self, awaited);
    }
}

static message message_of(const nccl_call *call, int peer, bool outgoing,
                          char *data)
{
    clique *shared = call->comm->shared;
    int from = outgoing ? call->comm->rank : peer;
    int to = outgoing ? peer : call->comm->rank;
    message made = {.about = call->about, .peer = peer, .outgoing = outgoing};

    made.data = data;
    made.box = &shared->for_collectives[from][to];
    if (call->about.kind >= SEND) {
        made.about.kind = SEND;
        made.box = &shared->for_sends[from][to];
    }
    return made;
}

static char *input_of(const nccl_call *call)
{
    return standin_translate(call->comm->context, call->input,
                             call->input_bytes);
}

static char *output_of(const nccl_call *call)
{
    return standin_translate(call->comm->context, call->output,
                             call->output_bytes);
}

static void run_sends(const nccl_launch *launch)
{
    message *messages = standin_allocate(launch->count * sizeof *messages);

    for (size_t i = 0; i < launch->count; i++) {
        const nccl_call *call = &launch->calls[i];

        if (call->about.kind == SEND)
            messages[i] = message_of(call, call->peer, true, input_of(call));
        else if (call->about.kind == RECEIVE)
            messages[i] = message_of(call, call->peer, false, output_of(call));
    }
    exchange(launch->comm, messages, launch->count);
    free(messages);
}

/* ---- Collectives --------------------------------------------------------- */

/* Shows the peers the call, and returns the entry where theirs are. */
static unsigned meet(const nccl_call *call)
{
    nccl_comm comm = call->comm;
    peer_info *peers = comm->shared->peers, *own = &peers[comm->rank];
    unsigned number = own->collectives + 1;
    waiter self = start_waiting(comm);

    own->about[number % 2] = call->about;
    own->placed[number % 2] = call->placed;
    own->collectives = number;
    standin_nccl_notify(comm);
    for (int peer = 0; peer < comm->size; peer++)
        while (peers[peer].collectives < number && !comm->aborted)
            await_change(&self, peer);
    return number % 2;
}

static bool ranks_agree(const nccl_call *call)
{
    nccl_comm comm = call->comm;
    const peer_info *peers = comm->shared->peers;
    unsigned entry = meet(call);

    for (int peer = 0; peer < comm->size && !comm->aborted; peer++) {
        if (memcmp(&peers[peer].about[entry], &call->about, sizeof(envelope)) !=
            0) {
            report_mismatch(comm);
            return false;
        }
    }
    for (int peer = 0; peer < comm->size && !comm->aborted; peer++)
        if (memcmp(&peers[peer].placed[entry], &call->placed,
                   sizeof(placement)) != 0)
            standin_abort("ranks give an NCCL call different symmetric windows "
                          "or offsets, or only some give one");
    return !comm->aborted;
}

/* Each rank sends its input, or a part, to every rank that needs it. The parts
 * that arrive are laid side by side in `parts`. */
static void deliver(const nccl_call *call, char *input, char *parts)
{
    unsigned kind = call->about.kind;
    message messages[2 * NCCL_MAX_RANKS];
    size_t count = 0;

    for (int peer = 0; peer < call->comm->size; peer++) {
        size_t offset = (size_t)peer * call->about.bytes;
        bool is_root = peer == call->about.root;

        if (call->input_bytes > 0 && (kind != REDUCE || is_root))
            messages[count++] =
                message_of(call, peer, true,
                           input + (kind == REDUCE_SCATTER ? offset : 0));
        if (call->output_bytes > 0 && (kind != BROADCAST || is_root))
            messages[count++] = message_of(
                call, peer, false, parts + (kind == BROADCAST ? 0 : offset));
    }
    exchange(call->comm, messages, count);
}

/* Combines from the last rank to the first, so that no test relies on the
 * order. */
static void reduce(const nccl_call *call)
{
    size_t bytes = call->about.bytes, last = (size_t)call->comm->size - 1;
    char *input = standin_allocate(call->input_bytes);
    char *terms = standin_allocate((last + 1) * bytes);

    memcpy(input, input_of(call), call->input_bytes);
    standin_nccl_prepare(call, input, call->input_bytes);
    deliver(call, input, terms);
    if (call->output_bytes > 0 && !call->comm->aborted) {
        char *result = memcpy(output_of(call), terms + last * bytes, bytes);

        for (size_t rank = last; rank-- > 0;)
            standin_nccl_combine(call, result, terms + rank * bytes);
        standin_nccl_finish(call, result);
    }
    free(terms);
    free(input);
}

static void run_collective(const nccl_call *call)
{
    if (call->comm->aborted || !ranks_agree(call))
        return;
    if (call->about.kind == ALL_GATHER || call->about.kind == BROADCAST)
        deliver(call, input_of(call), output_of(call));
    else
        reduce(call);
    for (int i = 0; i < 2 && !call->comm->aborted; i++)
        if (call->windows[i] && call->windows[i]->deregistered)
            standin_abort("a window is deregistered while a kernel uses it");
}

static bool has_its_memory(const nccl_call *call)
{
    return (call->input_bytes == 0 || input_of(call)) &&
           (call->output_bytes == 0 || output_of(call));
}

/* NCCL promises no order among a group's collectives, so they run backwards. */
CUresult standin_nccl_run(CUcontext context, const void *arguments)
{
    const nccl_launch *launch = arguments;

    (void)context;
    for (size_t i = 0; i < launch->count; i++)
        if (!has_its_memory(&launch->calls[i]))
            return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (launch->comm->serial)
        standin_nccl_set_busy(launch->comm, true);
    for (size_t i = launch->count; i-- > 0;)
        if (launch->calls[i].about.kind < SEND)
            run_collective(&launch->calls[i]);
    run_sends(launch);
    if (launch->comm->serial)
        standin_nccl_set_busy(launch->comm, false);
    return CUDA_SUCCESS;
}
