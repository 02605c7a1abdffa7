#include "core/mpi/bootstrap.h"

#include "core/util/clock.h"
#include "core/util/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOBODY = -1 };

/* A longer time between two polls is taken for a suspension of the job. */
#define LONGEST_POLL_NS (100 * RONDEL_MS)

/* Short enough for every MPI to send without asking the receiver. */
typedef struct slip {
    uint64_t key;
    int32_t status;
    uint16_t entry;
    char bytes[1008]; /* the message of a failure, or a piece of data */
} slip;

typedef struct rondel_note {
    TAILQ_ENTRY(rondel_note) link;
    int sender; /* NOBODY: why meetings with its key were given up */
    slip slip;
} note;

void rondel__desk_init(rondel_desk *desk)
{
    desk->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TAILQ_INIT(&desk->arrived);
}

void rondel__desk_destroy(rondel_desk *desk)
{
    for (note *at = TAILQ_FIRST(&desk->arrived), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        free(at);
    }
    pthread_mutex_destroy(&desk->lock);
}

/* Under the desk's lock. A note that there is no memory for stays with MPI. */
static rondel_status sort_post(rondel_desk *desk)
{
    for (;;) {
        MPI_Status status;
        int found = 0;
        int code = MPI_Iprobe(MPI_ANY_SOURCE, RONDEL_TAG_MEETING, desk->comm,
                              &found, &status);
        note *next = found ? calloc(1, sizeof *next) : NULL;

        if (!next)
            return rondel__mpi_check(code, "MPI_Iprobe");
        next->sender = status.MPI_SOURCE;
        TAILQ_INSERT_TAIL(&desk->arrived, next, link);
        code = MPI_Recv(&next->slip, sizeof next->slip, MPI_BYTE, next->sender,
                        RONDEL_TAG_MEETING, desk->comm, MPI_STATUS_IGNORE);
        if (code != MPI_SUCCESS)
            return rondel__mpi_check(code, "MPI_Recv");
    }
}

/* Under the desk's lock. */
static note *find(const rondel_bootstrap *meeting, int sender)
{
    note *at = TAILQ_FIRST(&meeting->desk->arrived);

    while (at && (at->sender != sender || at->slip.key != meeting->key))
        at = TAILQ_NEXT(at, link);
    return at;
}

/* Peers could not be told of a lack of memory for this, so it is waited out. */
static note *new_note(const slip *what)
{
    note *made;

    while (!(made = malloc(sizeof *made)))
        rondel__sleep(RONDEL_MS);
    made->sender = NOBODY;
    made->slip = *what;
    return made;
}

/* Keep the first failure. */
static void note_failure(slip *verdict, rondel_status status, const char *text)
{
    if (verdict->status != RONDEL_OK || status == RONDEL_OK)
        return;
    verdict->status = status;
    snprintf(verdict->bytes, sizeof verdict->bytes, "%.1000s", text);
}

static rondel_status result_of(const slip *verdict)
{
    return verdict->status == RONDEL_OK
               ? RONDEL_OK
               : rondel__fail(verdict->status, "%.1000s", verdict->bytes);
}

static rondel_status give_up(const rondel_bootstrap *meeting,
                             rondel_status status)
{
    rondel_desk *desk = meeting->desk;
    note *reason = new_note(&(slip){.key = meeting->key});

    note_failure(&reason->slip, status, rondel_last_error());
    desk->strays = true;
    pthread_mutex_lock(&desk->lock);
    TAILQ_INSERT_TAIL(&desk->arrived, reason, link);
    pthread_mutex_unlock(&desk->lock);
    return status;
}

rondel_status rondel__bootstrap_state(const rondel_bootstrap *meeting)
{
    const note *reason;

    pthread_mutex_lock(&meeting->desk->lock);
    reason = find(meeting, NOBODY);
    pthread_mutex_unlock(&meeting->desk->lock);
    return reason ? result_of(&reason->slip) : RONDEL_OK;
}

/* RONDEL_PENDING unless the rank's next note has come. */
static rondel_status take(const rondel_bootstrap *meeting, int rank, slip *out)
{
    rondel_desk *desk = meeting->desk;
    rondel_status status;
    note *at;

    pthread_mutex_lock(&desk->lock);
    status = sort_post(desk);
    at = find(meeting, rank);
    if (at)
        TAILQ_REMOVE(&desk->arrived, at, link);
    pthread_mutex_unlock(&desk->lock);
    if (!at)
        return status == RONDEL_OK ? RONDEL_PENDING : status;
    *out = at->slip;
    free(at);
    return RONDEL_OK;
}

/* Pause, and give RONDEL_PENDING; or the reason to give up. */
static rondel_status wait_on(const rondel_bootstrap *meeting,
                             rondel_vigil *vigil, uint64_t since_ns)
{
    uint64_t now_ns = rondel_clock_ns();
    rondel_status status = meeting->patience
                               ? meeting->patience(meeting->context, vigil)
                               : RONDEL_OK;

    if (status != RONDEL_OK)
        return status;
    rondel__back_off(now_ns - since_ns);
    vigil->passed_ns = rondel__min(rondel_clock_ns() - now_ns, LONGEST_POLL_NS);
    return RONDEL_PENDING;
}

static rondel_status receive(const rondel_bootstrap *meeting, int rank,
                             slip *out)
{
    rondel_vigil vigil = {.rank = rank};
    uint64_t since_ns = rondel_clock_ns();
    rondel_status status;

    while ((status = take(meeting, rank, out)) == RONDEL_PENDING &&
           (status = wait_on(meeting, &vigil, since_ns)) == RONDEL_PENDING)
        continue;
    return status == RONDEL_OK ? status : give_up(meeting, status);
}

static rondel_status await_send(const rondel_bootstrap *meeting, int rank,
                                MPI_Request *request)
{
    rondel_vigil vigil = {.rank = rank, .sending = true};
    uint64_t since_ns = rondel_clock_ns();
    rondel_status status = RONDEL_PENDING;

    while (status == RONDEL_PENDING) {
        int done = 0;
        int code = MPI_Test(request, &done, MPI_STATUS_IGNORE);

        status = done || code != MPI_SUCCESS
                     ? rondel__mpi_check(code, "MPI_Test")
                     : wait_on(meeting, &vigil, since_ns);
    }
    return status;
}

/* MPI gets a copy, which it keeps for good if the wait is given up. */
static rondel_status post(const rondel_bootstrap *meeting, int rank,
                          const slip *what)
{
    MPI_Request request = MPI_REQUEST_NULL;
    note *copy = new_note(what);
    rondel_status status = rondel__mpi_check(
        MPI_Isend(&copy->slip, sizeof copy->slip, MPI_BYTE, rank,
                  RONDEL_TAG_MEETING, meeting->desk->comm, &request),
        "MPI_Isend");

    if (status == RONDEL_OK)
        status = await_send(meeting, rank, &request);
    if (request == MPI_REQUEST_NULL)
        free(copy);
    else
        MPI_Request_free(&request); /* NOLINT(clang-analyzer-unix.Malloc) */
    return status == RONDEL_OK ? status : give_up(meeting, status);
}

/* ---- One round ---- */

typedef struct agenda {
    uint16_t *table; /* that the chair fills in; may be NULL */
    char *data;      /* that it sends back */
    size_t bytes;
} agenda;

static int member(const rondel_bootstrap *meeting, int index)
{
    return meeting->placement->rank_at[meeting->first + index];
}

static int address(const rondel_bootstrap *meeting, int index)
{
    return meeting->placement->world_rank[member(meeting, index)];
}

static rondel_status reply(const rondel_bootstrap *meeting, int rank,
                           slip verdict, agenda items)
{
    rondel_status status = RONDEL_OK;
    size_t at = 0;

    if (verdict.status != RONDEL_OK || !items.data)
        return post(meeting, rank, &verdict);
    for (; at < items.bytes && status == RONDEL_OK;
         at += sizeof verdict.bytes) {
        memcpy(verdict.bytes, items.data + at,
               rondel__min(items.bytes - at, sizeof verdict.bytes));
        status = post(meeting, rank, &verdict);
    }
    return status;
}

/* Gives the number of members, from the first on, that have been heard. */
static int hear_members(const rondel_bootstrap *meeting, slip *verdict,
                        uint16_t *table)
{
    for (int i = 1; i < meeting->count; i++) {
        slip theirs;
        rondel_status status = receive(meeting, address(meeting, i), &theirs);

        if (status != RONDEL_OK) {
            note_failure(verdict, status, rondel_last_error());
            return i;
        }
        note_failure(verdict, theirs.status, theirs.bytes);
        if (table)
            table[member(meeting, i)] = theirs.entry;
    }
    return meeting->count;
}

/* Only members that have come get a reply; another would find it in its next
 * meeting. */
static rondel_status chair(const rondel_bootstrap *meeting, slip verdict,
                           agenda items)
{
    int heard = hear_members(meeting, &verdict, items.table);
    slip late;

    for (int i = 1; i < meeting->count; i++) {
        int rank = address(meeting, i);
        rondel_status status = RONDEL_OK;

        if (i < heard || take(meeting, rank, &late) == RONDEL_OK)
            status = reply(meeting, rank, verdict, items);
        note_failure(&verdict, status, rondel_last_error());
    }
    return result_of(&verdict);
}

static rondel_status attend(const rondel_bootstrap *meeting, slip mine,
                            agenda items)
{
    rondel_status status = post(meeting, address(meeting, 0), &mine);
    size_t at = 0;
    slip verdict;

    while (status == RONDEL_OK && (at == 0 || at < items.bytes)) {
        status = receive(meeting, address(meeting, 0), &verdict);
        if (status == RONDEL_OK)
            status = result_of(&verdict);
        if (status == RONDEL_OK && items.data)
            memcpy(items.data + at, verdict.bytes,
                   rondel__min(items.bytes - at, sizeof verdict.bytes));
        at += sizeof verdict.bytes;
    }
    return status;
}

static rondel_status meet(const rondel_bootstrap *meeting, rondel_status status,
                          agenda items)
{
    const rondel_placement *placement = meeting->placement;
    slip mine = {.key = meeting->key,
                 .status = status,
                 .entry = items.table ? items.table[placement->rank] : 0};

    if (status != RONDEL_OK)
        snprintf(mine.bytes, sizeof mine.bytes, "rank %d: %.900s",
                 placement->world_rank[placement->rank], rondel_last_error());
    status = rondel__bootstrap_state(meeting);
    if (status != RONDEL_OK)
        return status;
    return member(meeting, 0) == placement->rank ? chair(meeting, mine, items)
                                                 : attend(meeting, mine, items);
}

rondel_bootstrap rondel__bootstrap_local(rondel_bootstrap meeting)
{
    meeting.first = meeting.placement->node_start[meeting.placement->node];
    meeting.count = meeting.placement->local_size;
    return meeting;
}

rondel_status rondel__bootstrap_agree(const rondel_bootstrap *meeting,
                                      rondel_status status)
{
    return meet(meeting, status, (agenda){0});
}

rondel_status rondel__bootstrap_announce(const rondel_bootstrap *meeting,
                                         rondel_status status, void *data,
                                         size_t bytes)
{
    return meet(meeting, status, (agenda){.data = data, .bytes = bytes});
}

rondel_status rondel__bootstrap_share(const rondel_bootstrap *meeting,
                                      rondel_status status, uint16_t *table)
{
    size_t bytes = (size_t)meeting->placement->size * sizeof *table;

    return meet(meeting, status, (agenda){table, (char *)table, bytes});
}
