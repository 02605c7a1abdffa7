#include "coordinator/watchdog/overlay.h"

#include "core/util/status.h"

#include <stdlib.h>

typedef struct rondel_telegram {
    SLIST_ENTRY(rondel_telegram) link;
    MPI_Request request;
    rondel_watchdog_message signal;
} telegram;

/* Any call lets MPI copy the driver's data too. ThreadSanitizer sees those
 * copies but not the atomics that order them, so it is told to look away. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

static int look_back(int code)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    return code;
}
#define UNSEEN(call)                                                           \
    (AnnotateIgnoreWritesBegin(__FILE__, __LINE__), look_back(call))
#else
#define UNSEEN(call) (call)
#endif

static telegram *pop(struct rondel_telegrams *list)
{
    telegram *first = SLIST_FIRST(list);

    if (first)
        SLIST_REMOVE_HEAD(list, link);
    return first;
}

static bool add_spare(rondel_telegraph *self)
{
    telegram *made = malloc(sizeof *made);

    if (made)
        SLIST_INSERT_HEAD(&self->spare, made, link);
    return made != NULL;
}

rondel_status rondel__telegraph_open(rondel_telegraph *self,
                                     const rondel_job *job, int room)
{
    self->job = job;
    while (room-- > 0)
        if (!add_spare(self))
            return rondel__no_memory("the watchdog");
    return RONDEL_OK;
}

/* What MPI may yet read is given up. */
void rondel__telegraph_close(rondel_telegraph *self)
{
    telegram *at;

    while ((at = pop(&self->sending)))
        MPI_Request_free(&at->request);
    while ((at = pop(&self->spare)))
        free(at);
}

/* Gives false on an error. */
static bool succeeds(rondel_telegraph *self, int code)
{
    self->faulty |= code != MPI_SUCCESS;
    return code == MPI_SUCCESS;
}

bool rondel__telegraph_is_idle(rondel_telegraph *self)
{
    struct rondel_telegrams unknown = self->sending;
    telegram *at;

    SLIST_INIT(&self->sending);
    while ((at = pop(&unknown))) {
        struct rondel_telegrams *list = &self->sending;
        int done = 0;

        succeeds(self,
                 UNSEEN(MPI_Test(&at->request, &done, MPI_STATUS_IGNORE)));
        if (at->request == MPI_REQUEST_NULL)
            list = &self->spare;
        SLIST_INSERT_HEAD(list, at, link);
    }
    return SLIST_EMPTY(&self->sending);
}

static int bytes_of(const rondel_watchdog_message *signal)
{
    size_t head = offsetof(rondel_watchdog_message, calls);

    if (signal->type == RONDEL_WATCHDOG_QUERY)
        return (int)(head + sizeof signal->calls);
    if (signal->type == RONDEL_WATCHDOG_REPLY)
        return (int)(head + sizeof signal->reply);
    return signal->type == RONDEL_WATCHDOG_ABORT ? sizeof *signal
                                                 : sizeof signal->type;
}

void rondel__telegraph_send(rondel_telegraph *self, int rank,
                            const rondel_watchdog_message *signal)
{
    struct rondel_telegrams *list = &self->sending;
    telegram *at;

    if (SLIST_EMPTY(&self->spare) && !add_spare(self)) {
        self->faulty = true;
        return;
    }
    at = pop(&self->spare);
    at->signal = *signal;
    if (!succeeds(self, UNSEEN(MPI_Isend(&at->signal, bytes_of(signal),
                                         MPI_BYTE, rank, RONDEL_TAG_WATCH,
                                         self->job->control, &at->request))))
        list = &self->spare;
    SLIST_INSERT_HEAD(list, at, link);
}

/* Ranks run one version, but an index or a text must be safe whatever came. */
static bool is_sound(const rondel_telegraph *self,
                     rondel_watchdog_message *signal)
{
    rondel_query_reply *answer = &signal->reply;

    if (signal->type == RONDEL_WATCHDOG_QUERY)
        return (unsigned)signal->calls.count <= RONDEL_QUERY_MAX_CALLS;
    if (signal->type == RONDEL_WATCHDOG_ABORT)
        signal->order.text[sizeof signal->order.text - 1] = '\0';
    if (signal->type != RONDEL_WATCHDOG_REPLY)
        return true;
    answer->activity.label[sizeof answer->activity.label - 1] = '\0';
    return answer->rank >= 0 && answer->rank < self->job->placement.size;
}

/* A probe looks first and makes progress afterwards, so it takes two. */
bool rondel__telegraph_receive(rondel_telegraph *self, int *from,
                               rondel_watchdog_message *signal)
{
    MPI_Comm comm = self->job->control;
    MPI_Status status;
    int found = 0;

    for (int probes = 0; probes < 2 && !found; probes++)
        if (!succeeds(self, UNSEEN(MPI_Iprobe(MPI_ANY_SOURCE, RONDEL_TAG_WATCH,
                                              comm, &found, &status))))
            return false;
    if (!found)
        return false;
    *from = status.MPI_SOURCE;
    *signal = (rondel_watchdog_message){0};
    return succeeds(self, UNSEEN(MPI_Recv(signal, sizeof *signal, MPI_BYTE,
                                          *from, RONDEL_TAG_WATCH, comm,
                                          MPI_STATUS_IGNORE))) &&
           is_sound(self, signal);
}
