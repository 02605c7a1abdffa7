#include "core/mpi/connect.h"

#include "core/containers/hash.h"
#include "core/mpi/runtime.h"
#include "core/util/clock.h"
#include "core/util/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Lists of ranks ---- */

/* MPI_Comm_create_group() hangs if its callers' lists differ. So each member
 * first sends its list to the lowest, which compares them and replies. There is
 * no communicator yet for the bootstrap to do this on. */

/* On MPI_COMM_WORLD, where the application has tags of its own. */
enum { LIST_TAG = 32766, REPLY_TAG = 32767 };

enum { SHOWN_RANKS = 16 };

/* A member's list, or the reply: how the lists differ, or "" if they do not. */
typedef struct list_message {
    uint64_t hash;
    int rank;
    char text[640];
} list_message;

typedef struct comparison {
    const int *ranks;
    size_t count;
    rondel_deadline *deadline;
    rondel_comm *world;
    list_message own;
} comparison;

static list_message describe_list(int rank, const int *ranks, size_t count)
{
    list_message message = {rondel__hash(0, ranks, count * sizeof *ranks),
                            .rank = rank};
    rondel_text text = {0};

    for (size_t i = 0; i < count && i < SHOWN_RANKS; i++)
        rondel__append(&text, "%s%d", i ? ", " : "", ranks[i]);
    snprintf(message.text, sizeof message.text, "[%.220s%s]", text.bytes,
             count > SHOWN_RANKS ? ", ..." : "");
    return message;
}

static rondel_status check_list(const comparison *self)
{
    int size = self->world->size;
    bool *listed = calloc((size_t)size, sizeof *listed);
    bool valid = true;

    if (!listed)
        return rondel__no_memory("the list of ranks");
    for (size_t i = 0; valid && i < self->count; i++) {
        int rank = self->ranks[i];

        valid = rank >= 0 && rank < size && !listed[rank];
        if (valid)
            listed[rank] = true;
    }
    valid = valid && listed[self->own.rank];
    free(listed);
    if (valid)
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_INVALID,
                        "the list is %s, but must have distinct ranks below "
                        "%d, and this one (%d) among them",
                        self->own.text, size, self->own.rank);
}

/* MPI sends so short a message without waiting for its receiver. */
static rondel_status send_message(const comparison *self,
                                  const list_message *message, int rank,
                                  int tag)
{
    rondel_comm_request request;
    rondel_status status = rondel__comm_send(self->world, rank, tag, message,
                                             sizeof *message, &request);

    return status == RONDEL_OK ? rondel__comm_wait(&request, RONDEL_NEVER)
                               : status;
}

/* Giving up leaves no receive behind. */
static rondel_status receive_message(const comparison *self,
                                     list_message *message, int rank, int tag)
{
    uint64_t begin_ns = rondel_clock_ns();
    rondel_envelope found;
    rondel_status status;

    rondel__deadline_explain(
        self->deadline,
        "rank %d has not %s the list %s: all ranks of a list "
        "must start with the same one",
        rank, tag == LIST_TAG ? "started with" : "heard from all of",
        self->own.text);
    while ((status = rondel__comm_try_recv(self->world, rank, tag, message,
                                           sizeof *message, &found)) ==
               RONDEL_PENDING &&
           (status = rondel__deadline_check(self->deadline)) == RONDEL_OK)
        rondel__back_off(rondel_clock_ns() - begin_ns);
    rondel__deadline_explain(self->deadline, "%s", "");
    return status;
}

static rondel_status compare_all(const comparison *self, list_message *reply)
{
    const int *end = self->ranks + self->count;
    rondel_status status = RONDEL_OK;

    for (const int *at = self->ranks; status == RONDEL_OK && at < end; at++) {
        list_message theirs = self->own;

        if (*at != self->own.rank && !*reply->text)
            status = receive_message(self, &theirs, *at, LIST_TAG);
        if (theirs.hash != self->own.hash)
            snprintf(reply->text, sizeof reply->text,
                     "rank %d passed %.250s; rank %d passed %.250s",
                     self->own.rank, self->own.text, *at, theirs.text);
    }
    for (const int *at = self->ranks; status == RONDEL_OK && at < end; at++)
        if (*at != self->own.rank)
            status = send_message(self, reply, *at, REPLY_TAG);
    return status;
}

static rondel_status agree_on_list(const comparison *self)
{
    int lowest = self->own.rank;
    list_message reply = {0};
    rondel_status status;

    for (size_t i = 0; i < self->count; i++)
        lowest = self->ranks[i] < lowest ? self->ranks[i] : lowest;
    status = lowest == self->own.rank
                 ? compare_all(self, &reply)
                 : send_message(self, &self->own, lowest, LIST_TAG);
    if (status == RONDEL_OK && lowest != self->own.rank)
        status = receive_message(self, &reply, lowest, REPLY_TAG);
    if (status == RONDEL_OK && *reply.text)
        return rondel__fail(RONDEL_ERR_MISMATCH,
                            "ranks disagree on the list of ranks: %s",
                            reply.text);
    return status;
}

static rondel_status connect_list(const rondel_mpi_abi *mpi, const int *ranks,
                                  size_t count, rondel_deadline *deadline,
                                  rondel_comm *comm)
{
    rondel_comm world = mpi->world();
    comparison self = {ranks, count, deadline, &world,
                       describe_list(world.rank, ranks, count)};
    rondel_status status = check_list(&self);

    if (status != RONDEL_OK)
        return status;
    status = agree_on_list(&self);
    if (status == RONDEL_OK)
        return mpi->create(ranks, count, comm);
    rondel__runtime_mark_fault();
    return status;
}

/* ---- Any scope ---- */

/* A late rank is waited for here, where the wait can end with an error. */
static rondel_status await_all(const rondel_mpi_abi *mpi, rondel_comm *comm,
                               rondel_deadline *deadline)
{
    rondel_comm_request request;
    rondel_status status = mpi->barrier(comm, &request);

    while (status == RONDEL_OK && request.comm) {
        status =
            rondel__comm_wait(&request, rondel__deadline_in(RONDEL_SECOND / 4));
        if (status == RONDEL_PENDING)
            status = rondel__deadline_check(deadline);
    }
    if (status != RONDEL_OK)
        rondel__runtime_mark_fault();
    return status;
}

/* The ranks go on with a copy, where a failure returns rather than aborts. */
static rondel_status make_copy(const rondel_mpi_abi *mpi, rondel_comm *original,
                               rondel_deadline *deadline, rondel_comm *copy)
{
    rondel_status status = await_all(mpi, original, deadline);

    if (status == RONDEL_OK)
        status = rondel__comm_duplicate(original, copy);
    if (status != RONDEL_OK)
        return status;
    status = rondel__runtime_open_exit_barrier(copy);
    if (status != RONDEL_OK)
        rondel__comm_close(copy);
    return status;
}

rondel_status rondel__mpi_connect(rondel_scope scope, rondel_deadline *deadline,
                                  rondel_comm *comm)
{
    const rondel_mpi_abi *mpi;
    rondel_comm original;
    rondel_status status;

    deadline->stage = "MPI_Init";
    deadline->ends_process = true;
    status = rondel__runtime_start(&deadline->settings, &mpi);
    deadline->stage = "start-up";
    if (status != RONDEL_OK)
        return status;
    original = mpi->world();
    if (scope.handle && !mpi->from_fortran(*scope.handle, &original))
        return rondel__fail(RONDEL_ERR_INVALID,
                            "%" PRId64 " is not the Fortran handle of an "
                            "intracommunicator: pass MPI_Comm_c2f(comm)",
                            *scope.handle);
    if (scope.ranks)
        status =
            connect_list(mpi, scope.ranks, scope.count, deadline, &original);
    if (status != RONDEL_OK)
        return status;
    status = make_copy(mpi, &original, deadline, comm);
    if (scope.ranks)
        rondel__comm_close(&original);
    return status;
}
