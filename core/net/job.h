/* The ranks of one engine: their communicators, tags and nodes. */
#ifndef RONDEL_CORE_NET_JOB_H
#define RONDEL_CORE_NET_JOB_H

#include "core/host/host.h"
#include "core/net/bootstrap.h"

/* A rank receives each group's messages under a range of tags that it chose
 * itself. These are offsets into that range. The world's range starts at 0. */
enum {
    RONDEL_TAG_NEGOTIATION, /* on the control communicator */
    RONDEL_TAG_BOOTSTRAP,
    RONDEL_TAG_WATCHDOG,

    RONDEL_TAG_P2P = 0, /* on the data communicator */
    RONDEL_TAG_FIRST_TASK,

    RONDEL_GROUP_TAGS = 16,
    RONDEL_MOST_GROUPS = 32768 / RONDEL_GROUP_TAGS /* any MPI has such tags */
};

typedef struct rondel_job {
    rondel_comm control; /* if this is dirty, neither of the two is freed */
    rondel_comm data;
    rondel_placement placement;
    rondel_bootstrap startup; /* all ranks */
    rondel_bootstrap local;   /* the ranks of this node */
    rondel_inbox inbox;
} rondel_job;

/* These three are collective. Call rondel__job_close() whatever they return. */

/* Make the communicators, as copies of `comm`. */
rondel_status rondel__job_open(rondel_job *job, const rondel_comm *comm);

/* Fill in the placement. All ranks succeed or all fail. Ranks are on one node
 * if they can share memory, and pass the same `host`. */
rondel_status rondel__job_place(rondel_job *job, const char *host);

/* Fill in a zeroed table that has an entry for each node. `name` is this
 * host's, and `interface` is RONDEL_INTERFACE. */
rondel_status rondel__job_share_hosts(const rondel_job *job, const char *name,
                                      const char *interface,
                                      rondel_host *hosts);

/* Close the communicators. It may be repeated. The placement is left for its
 * users to destroy. */
void rondel__job_close(rondel_job *job);

#endif
