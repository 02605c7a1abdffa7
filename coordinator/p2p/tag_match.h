/* Matches each send's RTS to a receive by tag and peer, and completes both. */
#ifndef RONDEL_COORDINATOR_P2P_TAG_MATCH_H
#define RONDEL_COORDINATOR_P2P_TAG_MATCH_H

#include "coordinator/p2p/p2p.h"

struct rondel_rts {
    STAILQ_ENTRY(rondel_rts) link;
    rondel_keyed_link by_sender, by_any_rank; /* while it is unexpected */
    int peer;
    uint64_t number;
    int64_t tag;
    rondel_request *receive; /* once it is matched */
    rondel_status status;    /* for its CTS */
    char *error;             /* NULL if there was no memory for it */
    size_t size;
    char signature[];
};

void rondel__rts_free(rondel_rts *rts);

rondel_endpoint *rondel__p2p_endpoint(rondel_p2p *p2p, int peer);

/* Keep a request for the peer's frames that will have its number. */
void rondel__p2p_await_frame(rondel_keyed_queue *queue,
                             rondel_request *request);

/* The request in the queue that a peer's frame refers to, or NULL. */
rondel_request *rondel__p2p_find(const rondel_keyed_queue *queue, int peer,
                                 uint64_t number);

/* Remove and return the oldest unexpected RTS, or NULL. */
rondel_rts *rondel__p2p_pop_unexpected(rondel_p2p *p2p);

/* Take over an RTS that has arrived. Once it is matched, it is answered, or put
 * on `matched_on_device`. */
void rondel__p2p_match(rondel_p2p *p2p, rondel_rts *rts);

/* Queue the CTS of a matched RTS. Its receive then awaits the data, or fails.
 */
void rondel__p2p_answer(rondel_p2p *p2p, rondel_rts *rts, rondel_status status,
                        const char *message);

/* Post the new requests: queue each send's RTS, and try to match each receive.
 */
void rondel__p2p_post(rondel_p2p *p2p);

/* The group has ended, so fail everything that is not matched yet. */
void rondel__p2p_reject_unmatched(rondel_p2p *p2p, const rondel_notice *why);

/* Note that both ends have agreed on a request, and its data may move. */
void rondel__p2p_note_start(rondel_request *request);

/* These two take a request that is on no list. The first is for a request on
 * which both ends have agreed, and queues it if it has any data. */
void rondel__p2p_start_data(rondel_p2p *p2p, rondel_request *request);
void rondel__p2p_complete(rondel_p2p *p2p, rondel_request *request,
                          rondel_status status, const char *message);

void rondel__p2p_fail_list(rondel_p2p *p2p, struct rondel_requests *list,
                           const rondel_notice *why);
void rondel__p2p_fail_queue(rondel_p2p *p2p, rondel_keyed_queue *queue,
                            const rondel_notice *why);

#endif
