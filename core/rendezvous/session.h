/* The state of one rendezvous, and the two sides that work on it. */
#ifndef RONDEL_CORE_RENDEZVOUS_SESSION_H
#define RONDEL_CORE_RENDEZVOUS_SESSION_H

#include "core/rendezvous/endpoint.h"
#include "core/rendezvous/rendezvous.h"
#include "core/rendezvous/secret.h"

struct rondel_rendezvous {
    int rank, size;
    rondel_deadline *deadline;
    rondel_endpoint endpoint;
    rondel_secret secret;
    /* By rank. Rank 0 has one to each other rank, and they one to rank 0. */
    rondel_connection *peers;
};

/* Rank 0 (admission.c): admit all other ranks, and close the listener. */
rondel_status rondel__rendezvous_admit(rondel_rendezvous *session,
                                       int listener);

/* Rank 0 (server.c). */
rondel_status rondel__rendezvous_serve(rondel_rendezvous *self,
                                       const void *mine, void *all,
                                       size_t bytes);

/* Tell the admitted ranks, and the deadline, whom rank 0 is waiting for. */
void rondel__rendezvous_report_wait(rondel_rendezvous *self, const char *cause);

/* Tell the admitted ranks why the job cannot start, and disconnect them. */
void rondel__rendezvous_report_failure(rondel_rendezvous *self,
                                       rondel_status status, const char *cause);

/* The other ranks (client.c): return when all ranks have been admitted. */
rondel_status rondel__rendezvous_join(rondel_rendezvous *self);

rondel_status rondel__rendezvous_request(rondel_rendezvous *self,
                                         const void *mine, void *all,
                                         size_t bytes);

/* A rank 0 that finds its address taken introduces itself there. If the other
 * job cannot be told from this one, their ranks would mix, and so both end. */
void rondel__rendezvous_contest(rondel_rendezvous *self);

#endif
