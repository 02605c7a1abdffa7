/*
 * The message layer: tagged bytes between the ranks of a communicator. Once an
 * engine has started, nothing else calls the transport, which is MPI or UCX.
 *
 * Any thread may call these functions, but a request belongs to one thread at a
 * time. Messages with the same sender, receiver and tag match in order. A
 * message has less than 2 GiB.
 *
 * The transport may use a request's buffer until the request completes, which
 * after a fault may be never. So pass only buffers that the engine can afford
 * to give away, and never a caller's tensor.
 *
 * The loss of a peer fails no request: sends to it complete, and receives from
 * it do not. It is for the watchdog to find the loss, and to name it.
 */
#ifndef RONDEL_CORE_TRANSPORT_COMM_H
#define RONDEL_CORE_TRANSPORT_COMM_H

#include "core/rondel.h"

#include <stdatomic.h>
#include <stdbool.h>

enum {
    RONDEL_ANY = -1,        /* as the source or the tag of a receive or probe */
    RONDEL_MOST_TESTED = 64 /* requests in one rondel__comm_test_some() */
};

typedef struct rondel_transport rondel_transport;

/* A zeroed communicator is closed. */
typedef struct rondel_comm {
    const rondel_transport *transport;
    void *state;     /* the transport's, and shared with all duplicates */
    uint64_t handle; /* the transport's */
    int rank, size;
    int launcher_rank; /* among all the processes that the launcher started */
    atomic_bool dirty; /* Set this if messages may still be on their way. */
} rondel_comm;

typedef struct rondel_envelope {
    int source, tag;
    size_t bytes;
} rondel_envelope;

/* A send or a receive. A zeroed request is inactive. */
typedef struct rondel_comm_request {
    rondel_comm *comm; /* NULL unless it is active */
    uint64_t handle;   /* the transport's */
    int peer;          /* of a send */
    bool is_receive, cancelling;
    rondel_envelope received; /* zero until a receive has completed */
} rondel_comm_request;

/* ---- Communicators. The first two calls are collective and block. ---- */

rondel_status rondel__comm_duplicate(const rondel_comm *comm,
                                     rondel_comm *copy);

/* Find the lowest rank that can share memory with this one. */
rondel_status rondel__comm_machine_leader(const rondel_comm *comm, int *leader);

/* Closing a closed communicator does nothing. */
void rondel__comm_close(rondel_comm *comm);

/* The library and, if it tells, the fabric: "UCX 1.13.1, tcp on eth0". */
void rondel__comm_describe(const rondel_comm *comm, char *text,
                           size_t capacity);

/* Keep the present connections from programs that this process starts. */
void rondel__comm_close_on_exec(const rondel_comm *comm);

/* Return the rank if the connection to it has broken, and otherwise -1.
 * Whatever it had sent has then arrived. RONDEL_ANY finds the first that was
 * lost among those connected. Under MPI no rank is lost, as the launcher ends
 * the job. */
int rondel__comm_find_lost(const rondel_comm *comm, int rank);

/* ---- Starting requests. One that fails to start is inactive. ---- */

rondel_status rondel__comm_send(rondel_comm *comm, int rank, int tag,
                                const void *data, size_t bytes,
                                rondel_comm_request *request);

/* This send completes only once a receive has matched it. */
rondel_status rondel__comm_send_sync(rondel_comm *comm, int rank, int tag,
                                     const void *data, size_t bytes,
                                     rondel_comm_request *request);

rondel_status rondel__comm_recv(rondel_comm *comm, int rank, int tag,
                                void *data, size_t capacity,
                                rondel_comm_request *request);

/* ---- Polling. These return RONDEL_OK, RONDEL_PENDING or an error. ---- */

/* Look for a message that no receive has matched. */
rondel_status rondel__comm_probe(const rondel_comm *comm, int rank, int tag,
                                 rondel_envelope *found);

/* The same, but it also finds a message that has arrived since the last poll.
 * Use it if the caller sleeps between polls. */
rondel_status rondel__comm_progress_and_probe(const rondel_comm *comm, int rank,
                                              int tag, rondel_envelope *found);

/* Receive a message if there is one. It must be short enough to be sent
 * eagerly, and no other thread may be receiving with the same tag. */
rondel_status rondel__comm_try_recv(rondel_comm *comm, int rank, int tag,
                                    void *data, size_t capacity,
                                    rondel_envelope *found);

/* Returns RONDEL_OK if the request has completed, or was inactive already. */
rondel_status rondel__comm_test(rondel_comm_request *request);

/* Returns RONDEL_OK if any active request has completed. */
rondel_status rondel__comm_test_some(rondel_comm_request *requests, int count);

/* Test a request, with growing sleeps, until it completes or the deadline. */
rondel_status rondel__comm_wait(rondel_comm_request *request,
                                uint64_t deadline_ns);

/* ---- Giving requests up ---- */

/* Ask for a receive to be cancelled, without waiting. It still has to be tested
 * until it completes, and then has a message only if one had matched it. */
void rondel__comm_begin_cancel(rondel_comm_request *request);

/* Leave a request to the transport, which makes its communicator dirty. Returns
 * whether it was active: if so, its buffer must not be freed or reused. */
bool rondel__comm_abandon(rondel_comm_request *request);

/* Hand over the buffers of abandoned requests. UCX calls `release` once all of
 * the engine's communicators have closed. MPI never gives them back. */
void rondel__comm_release_later(const rondel_comm *comm,
                                void (*release)(void *), void *buffers);

/* Cancel the receives among some requests, give all of them 0.1 s to end, and
 * abandon the rest. Returns whether their buffers may be freed. */
bool rondel__comm_cancel(rondel_comm_request *requests, int count);

#endif
