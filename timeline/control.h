/*
 * The conversation that starts or stops a timeline.
 *
 * Rank 0 asks questions, of one rank at a time, and ends with a verdict for
 * all. The others speak only when asked, so a conversation that fails halfway
 * leaves no message behind. Rank 0 reassures those who wait for their turn:
 * patience bounds a silence, not the conversation.
 *
 * Once a rank has been given up on, messages may be astray, and all later
 * conversations fail.
 */
#ifndef RONDEL_TIMELINE_CONTROL_H
#define RONDEL_TIMELINE_CONTROL_H

#include "core/mpi/comms.h"
#include "core/util/util.h"

#define RONDEL_NOTE_BYTES (128 * RONDEL_KIB)

typedef struct rondel_link rondel_link;

typedef struct rondel_note {
    int32_t topic;  /* above 0; its meaning is the caller's */
    int32_t status; /* the link's own */
    uint64_t value;
    size_t bytes; /* of the text, which is terminated on arrival */
    char text[RONDEL_NOTE_BYTES + 1];
} rondel_note;

/* Fills in the answer's value and text, which start empty, or fails. */
typedef rondel_status (*rondel_responder)(void *context,
                                          const rondel_note *question,
                                          rondel_note *answer);

/* Each rank runs one side. Both get the context of the rank they run on. */
typedef struct rondel_conversation {
    rondel_status (*lead)(void *context);
    rondel_responder respond;
    void *context;
    uint64_t patience_ns;
} rondel_conversation;

rondel_status rondel__link_create(const rondel_job *job, rondel_link **link);
void rondel__link_destroy(rondel_link *link);

/* Collective. All ranks get the status and the message of `lead`. */
rondel_status rondel__link_converse(rondel_link *link,
                                    const rondel_conversation *conversation);

/*
 * For `lead`: ask any rank, rank 0 too. `text` may be NULL. The answer lasts
 * until the next question. A failure's message names the rank.
 */
rondel_status rondel__link_ask(rondel_link *link, int rank, int topic,
                               uint64_t value, const char *text,
                               const rondel_note **answer);

#endif
