/*
 * What a transport supplies to the message layer. comm.h says what each call
 * does, and only comm.c calls them.
 */
#ifndef RONDEL_CORE_TRANSPORT_TRANSPORT_H
#define RONDEL_CORE_TRANSPORT_TRANSPORT_H

#include "core/transport/comm.h"

struct rondel_transport {
    const char *name;  /* as in RONDEL_TRANSPORT */
    const char *title; /* as in a sentence */

    rondel_status (*duplicate)(const rondel_comm *comm, rondel_comm *copy);
    rondel_status (*machine_leader)(const rondel_comm *comm, int *leader);
    void (*close)(rondel_comm *comm);
    void (*describe)(const rondel_comm *comm, char *text, size_t capacity);
    /* These two are NULL if the launcher ends a job that has lost a rank. */
    void (*close_on_exec)(const rondel_comm *comm);
    int (*find_lost)(const rondel_comm *comm, int rank);

    /* These two set only the handle. */
    rondel_status (*send)(const rondel_comm *comm, int rank, int tag,
                          const void *data, size_t bytes, bool sync,
                          rondel_comm_request *request);
    rondel_status (*recv)(const rondel_comm *comm, int rank, int tag,
                          void *data, size_t capacity,
                          rondel_comm_request *request);

    rondel_status (*probe)(const rondel_comm *comm, int rank, int tag,
                           bool progress_first, rondel_envelope *found);
    /* The first of the requests is active. */
    rondel_status (*test)(rondel_comm_request *requests, int count);
    void (*cancel)(rondel_comm_request *request);
    void (*abandon)(rondel_comm_request *request);
    /* NULL if it may use such buffers until the process ends. */
    void (*release_later)(const rondel_comm *comm, void (*release)(void *),
                          void *buffers);
};

/* How the ranks reach each other before they have a transport. */
typedef struct rondel_exchange {
    int rank, size;
    /* Collective. Every rank passes as many bytes, and gets those of all. */
    rondel_status (*allgather)(void *context, const void *mine, void *all,
                               size_t bytes);
    void *context;
} rondel_exchange;

enum { RONDEL_MOST_EXCHANGED_BYTES = 65536 }; /* by one rank, in one call */

#endif
