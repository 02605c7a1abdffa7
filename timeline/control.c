#include "timeline/control.h"

#include "core/util/clock.h"
#include "core/util/status.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { VERDICT = 0, REASSURANCES_PER_PATIENCE = 4, NOBODY = -1 };

struct rondel_link {
    const rondel_job *job;
    const rondel_conversation *conversation; /* the one in progress */
    uint64_t reassure_at_ns;
    bool broken;
    int silent_rank; /* the one that was given up on, or NOBODY */
    /* MPI may still use a note, and cannot be stopped: never free them. */
    bool lent;
    rondel_note question, answer, verdict;
};

rondel_status rondel__link_create(const rondel_job *job, rondel_link **link)
{
    *link = calloc(1, sizeof **link);
    if (!*link)
        return rondel__no_memory("the timeline");
    (*link)->job = job;
    (*link)->silent_rank = NOBODY;
    return RONDEL_OK;
}

void rondel__link_destroy(rondel_link *link)
{
    if (link && !link->lent)
        free(link);
}

/* ---- Notes -------------------------------------------------------------- */

static void compose(rondel_note *note, int topic, uint64_t value,
                    const char *text)
{
    note->topic = topic;
    note->status = RONDEL_OK;
    note->value = value;
    note->bytes = text ? strnlen(text, RONDEL_NOTE_BYTES) : 0;
    if (text)
        memcpy(note->text, text, note->bytes);
    note->text[note->bytes] = '\0';
}

/* Carries this thread's message, if the status is an error. */
static void compose_status(rondel_note *note, rondel_status status)
{
    compose(note, VERDICT, 0, status == RONDEL_OK ? NULL : rondel_last_error());
    note->status = status;
}

static int wire_bytes(const rondel_note *note)
{
    return (int)(offsetof(rondel_note, text) + note->bytes);
}

/* ---- Messages ----------------------------------------------------------- */

static rondel_status give_up(rondel_link *link, int rank, MPI_Request *request,
                             rondel_status status)
{
    link->broken = true;
    link->silent_rank = rank;
    if (*request != MPI_REQUEST_NULL) {
        link->lent = true;
        MPI_Request_free(request);
    }
    if (status != RONDEL_ERR_TIMEOUT)
        return status;
    return rondel__fail(status,
                        "the timeline had no word from rank %d for %g s", rank,
                        (double)link->conversation->patience_ns / 1e9);
}

/* Without a note, the message is empty: a reassurance. */
static rondel_status send_note(rondel_link *link, int rank,
                               const rondel_note *note)
{
    MPI_Request request = MPI_REQUEST_NULL;
    rondel_status status = rondel__mpi_check(
        MPI_Isend(note, note ? wire_bytes(note) : 0, MPI_BYTE, rank,
                  RONDEL_TAG_TIMELINE, link->job->control, &request),
        "MPI_Isend");

    if (status == RONDEL_OK)
        status = rondel__mpi_wait(
            &request, MPI_STATUS_IGNORE,
            rondel__deadline_in(link->conversation->patience_ns));
    return status == RONDEL_OK ? status : give_up(link, rank, &request, status);
}

static void plan_reassurance(rondel_link *link)
{
    uint64_t period_ns =
        link->conversation->patience_ns / REASSURANCES_PER_PATIENCE;

    link->reassure_at_ns = link->job->placement.rank == 0
                               ? rondel__deadline_in(period_ns)
                               : RONDEL_NEVER;
}

static rondel_status reassure_if_due(rondel_link *link, int except_rank)
{
    rondel_status status = RONDEL_OK;

    if (rondel_clock_ns() < link->reassure_at_ns)
        return RONDEL_OK;
    plan_reassurance(link);
    for (int rank = 1; rank < link->job->placement.size; rank++)
        if (rank != except_rank && status == RONDEL_OK)
            status = send_note(link, rank, NULL);
    return status;
}

/* While rank 0 waits for a silent rank, the others must not blame rank 0. */
static rondel_status await(rondel_link *link, int rank, MPI_Request *request,
                           MPI_Status *arrival)
{
    uint64_t deadline_ns = rondel__deadline_in(link->conversation->patience_ns);
    rondel_status status;

    do {
        status = rondel__mpi_wait(
            request, arrival, rondel__min(deadline_ns, link->reassure_at_ns));
    } while (status == RONDEL_ERR_TIMEOUT && rondel_clock_ns() < deadline_ns &&
             reassure_if_due(link, rank) == RONDEL_OK);

    if (status == RONDEL_ERR_TIMEOUT) {
        MPI_Cancel(request);
        rondel__mpi_wait(request, arrival, rondel__deadline_in(RONDEL_MS));
    }
    return status;
}

static rondel_status receive_message(rondel_link *link, int rank,
                                     rondel_note *note, int *bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status arrival;
    rondel_status status = rondel__mpi_check(
        MPI_Irecv(note, sizeof *note, MPI_BYTE, rank, RONDEL_TAG_TIMELINE,
                  link->job->control, &request),
        "MPI_Irecv");

    if (status == RONDEL_OK)
        status = await(link, rank, &request, &arrival);
    if (status != RONDEL_OK)
        return give_up(link, rank, &request, status);
    MPI_Get_count(&arrival, MPI_BYTE, bytes);
    return RONDEL_OK;
}

static rondel_status receive_note(rondel_link *link, int rank,
                                  rondel_note *note)
{
    int bytes = 0;

    while (bytes == 0) {
        rondel_status status = receive_message(link, rank, note, &bytes);

        if (status != RONDEL_OK)
            return status;
    }
    if (note->bytes > RONDEL_NOTE_BYTES || wire_bytes(note) != bytes) {
        link->broken = true;
        return rondel__fail(RONDEL_ERR_PROTOCOL,
                            "the timeline got a corrupt message from rank %d",
                            rank);
    }
    note->text[note->bytes] = '\0';
    return RONDEL_OK;
}

/* ---- Conversations ------------------------------------------------------ */

static void respond(rondel_link *link)
{
    const rondel_conversation *conversation = link->conversation;
    rondel_status status;

    compose(&link->answer, link->question.topic, 0, NULL);
    status = conversation->respond(conversation->context, &link->question,
                                   &link->answer);
    if (status != RONDEL_OK)
        compose_status(&link->answer, status);
}

static rondel_status exchange(rondel_link *link, int rank)
{
    rondel_status status = send_note(link, rank, &link->question);

    return status == RONDEL_OK ? receive_note(link, rank, &link->answer)
                               : status;
}

rondel_status rondel__link_ask(rondel_link *link, int rank, int topic,
                               uint64_t value, const char *text,
                               const rondel_note **answer)
{
    rondel_status status = reassure_if_due(link, rank);

    *answer = &link->answer;
    compose(&link->question, topic, value, text);
    if (status == RONDEL_OK && rank == 0)
        respond(link);
    else if (status == RONDEL_OK)
        status = exchange(link, rank);
    if (status == RONDEL_OK && link->answer.status != RONDEL_OK)
        return rondel__fail(link->answer.status, "rank %d: %s", rank,
                            link->answer.text);
    return status;
}

static rondel_status outcome(const rondel_note *verdict)
{
    if (verdict->status == RONDEL_OK)
        return RONDEL_OK;
    return rondel__fail(verdict->status, "%s", verdict->text);
}

static rondel_status lead(rondel_link *link)
{
    const rondel_conversation *conversation = link->conversation;

    compose_status(&link->verdict, conversation->lead(conversation->context));
    link->verdict.value = link->broken;
    /* The verdict stands even if a rank does not hear it. */
    for (int rank = 1; rank < link->job->placement.size; rank++)
        if (rank != link->silent_rank)
            send_note(link, rank, &link->verdict);
    return outcome(&link->verdict);
}

static rondel_status follow(rondel_link *link)
{
    rondel_status status = RONDEL_OK;

    while (status == RONDEL_OK) {
        status = receive_note(link, 0, &link->question);
        if (status != RONDEL_OK)
            break;
        if (link->question.topic == VERDICT) {
            link->broken = link->question.value != 0;
            return outcome(&link->question);
        }
        respond(link);
        status = send_note(link, 0, &link->answer);
    }
    return status;
}

rondel_status rondel__link_converse(rondel_link *link,
                                    const rondel_conversation *conversation)
{
    if (link->broken)
        return rondel__fail(RONDEL_ERR_STATE,
                            "the timeline lost touch with a rank earlier");
    link->conversation = conversation;
    plan_reassurance(link);
    return link->job->placement.rank == 0 ? lead(link) : follow(link);
}
