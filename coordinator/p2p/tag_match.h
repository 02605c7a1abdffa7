/* The half of a courier that pairs offers with receives, and ends requests. */
#ifndef RONDEL_COORDINATOR_P2P_TAG_MATCH_H
#define RONDEL_COORDINATOR_P2P_TAG_MATCH_H

#include "coordinator/p2p/p2p.h"

struct rondel_rts {
    STAILQ_ENTRY(rondel_rts) link;
    int peer;
    uint64_t number;
    int64_t tag;
    rondel_status status; /* of its answer */
    char *error;          /* NULL if there was no memory for it */
    size_t size;
    char signature[];
};

rondel_endpoint *rondel__p2p_endpoint(rondel_p2p *p2p, int peer);

/* Take over an offer that has arrived. It goes to a dock once it has an answer.
 */
void rondel__p2p_match(rondel_p2p *p2p, rondel_rts *rts);

/* Put each fresh request where it belongs. RONDEL_PENDING if the next one's
 * stream has yet to come to it. */
rondel_status rondel__p2p_post(rondel_p2p *p2p);

/* The group has ended, so nothing more is matched. */
void rondel__p2p_reject_unmatched(rondel_p2p *p2p, const rondel_notice *why);

/* These two take a request that is on no list. Once both ends have agreed, it
 * waits on `list` for its data, if it has any. */
void rondel__p2p_start_data(rondel_p2p *p2p, rondel_request *request,
                            struct rondel_requests *list);
void rondel__p2p_complete(rondel_p2p *p2p, rondel_request *request,
                          rondel_status status, const char *message);

#endif
