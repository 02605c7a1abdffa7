/*
 * MPI_Comm_create_group() hangs if its callers' lists differ. So each member
 * first sends its list to the lowest, which compares them and replies.
 */
#include "core/mpi/rank_list.h"

#include "core/containers/hash.h"
#include "core/mpi/comms.h"
#include "core/mpi/runtime.h"
#include "core/util/clock.h"
#include "core/util/text.h"

#include <stdlib.h>

/* On MPI_COMM_WORLD, where the application has tags of its own. */
enum { LIST_TAG = 32766, REPLY_TAG = 32767 };

enum { SHOWN_RANKS = 16 };

/* A member's list, or the reply: how the lists differ, or "" if they do not. */
typedef struct list_note {
    uint64_t hash;
    int rank;
    char text[640];
} list_note;

typedef struct comparison {
    const int *ranks;
    size_t count;
    rondel_deadline *guard;
    list_note own;
} comparison;

static list_note describe(const int *ranks, size_t count)
{
    list_note note = {.hash = rondel__hash(0, ranks, count * sizeof *ranks)};
    rondel_text text = {0};

    MPI_Comm_rank(MPI_COMM_WORLD, &note.rank);
    for (size_t i = 0; i < count && i < SHOWN_RANKS; i++)
        rondel__append(&text, "%s%d", i ? ", " : "", ranks[i]);
    snprintf(note.text, sizeof note.text, "[%.220s%s]", text.bytes,
             count > SHOWN_RANKS ? ", ..." : "");
    return note;
}

static rondel_status check(const comparison *self)
{
    bool *listed;
    bool valid = true;
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    listed = calloc((size_t)size, sizeof *listed);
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
static rondel_status send_note(const list_note *note, int rank, int tag)
{
    return rondel__mpi_check(
        MPI_Send(note, sizeof *note, MPI_BYTE, rank, tag, MPI_COMM_WORLD),
        "MPI_Send");
}

/* It probes first, so that giving up leaves no receive behind. */
static rondel_status receive_note(const comparison *self, list_note *note,
                                  int rank, int tag)
{
    uint64_t begin_ns = rondel_clock_ns();
    rondel_status status = RONDEL_OK;
    int found = 0;

    rondel__deadline_explain(
        self->guard,
        "rank %d has not %s the list %s: all ranks of a list "
        "must start with the same one",
        rank, tag == LIST_TAG ? "started with" : "heard from all of",
        self->own.text);
    while (status == RONDEL_OK && !found) {
        rondel__back_off(rondel_clock_ns() - begin_ns);
        status = rondel__mpi_check(
            MPI_Iprobe(rank, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE),
            "MPI_Iprobe");
        if (status == RONDEL_OK && !found)
            status = rondel__deadline_check(self->guard);
    }
    rondel__deadline_explain(self->guard, "%s", "");
    if (status != RONDEL_OK)
        return status;
    return rondel__mpi_check(MPI_Recv(note, sizeof *note, MPI_BYTE, rank, tag,
                                      MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                             "MPI_Recv");
}

static rondel_status compare_all(const comparison *self, list_note *reply)
{
    const int *end = self->ranks + self->count;
    rondel_status status = RONDEL_OK;

    for (const int *at = self->ranks; status == RONDEL_OK && at < end; at++) {
        list_note theirs = self->own;

        if (*at != self->own.rank && !*reply->text)
            status = receive_note(self, &theirs, *at, LIST_TAG);
        if (theirs.hash != self->own.hash)
            snprintf(reply->text, sizeof reply->text,
                     "rank %d passed %.250s; rank %d passed %.250s",
                     self->own.rank, self->own.text, *at, theirs.text);
    }
    for (const int *at = self->ranks; status == RONDEL_OK && at < end; at++)
        if (*at != self->own.rank)
            status = send_note(reply, *at, REPLY_TAG);
    return status;
}

static rondel_status agree(const comparison *self)
{
    int lowest = self->own.rank;
    list_note reply = {0};
    rondel_status status;

    for (size_t i = 0; i < self->count; i++)
        lowest = self->ranks[i] < lowest ? self->ranks[i] : lowest;
    status = lowest == self->own.rank ? compare_all(self, &reply)
                                      : send_note(&self->own, lowest, LIST_TAG);
    if (status == RONDEL_OK && lowest != self->own.rank)
        status = receive_note(self, &reply, lowest, REPLY_TAG);
    if (status == RONDEL_OK && *reply.text)
        return rondel__fail(RONDEL_ERR_MISMATCH,
                            "ranks disagree on the list of ranks: %s",
                            reply.text);
    return status;
}

static rondel_status create(const comparison *self, MPI_Comm *comm)
{
    MPI_Group world;
    MPI_Group chosen;
    int code;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, (int)self->count, self->ranks, &chosen);
    code = MPI_Comm_create_group(MPI_COMM_WORLD, chosen, 0, comm);
    MPI_Group_free(&chosen);
    MPI_Group_free(&world);
    return rondel__mpi_check(code, "MPI_Comm_create_group");
}

rondel_status rondel__rank_list_connect(const int *ranks, size_t count,
                                        rondel_deadline *guard, MPI_Comm *comm)
{
    comparison self = {ranks, count, guard, describe(ranks, count)};
    rondel_status status = check(&self);

    if (status != RONDEL_OK)
        return status;
    status = agree(&self);
    if (status == RONDEL_OK)
        return create(&self, comm);
    rondel__runtime_mark_fault();
    return status;
}
