/*
 * Blocking agreements among some ranks, for setting things up.
 *
 * MPI's own collectives need a communicator, which cannot be made without all
 * waiting for ever on a rank that has gone. So a meeting goes by messages: each
 * member sends the chair a note, and the chair replies to all.
 */
#ifndef RONDEL_CORE_MPI_BOOTSTRAP_H
#define RONDEL_CORE_MPI_BOOTSTRAP_H

#include "core/mpi/comms.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* Sorts the notes of an engine's meetings, which any threads may be holding. */
typedef struct rondel_desk {
    MPI_Comm comm;
    pthread_mutex_t lock;
    TAILQ_HEAD(, rondel_note) arrived;
    atomic_bool strays; /* a meeting was given up, and may have left messages */
} rondel_desk;

/* Set its `comm` before the first meeting. */
void rondel__desk_init(rondel_desk *desk);
void rondel__desk_destroy(rondel_desk *desk);

typedef struct rondel_vigil {
    int rank;           /* in the world, that is waited for */
    bool sending;       /* to it, and not receiving */
    uint64_t passed_ns; /* since the last poll, less any suspension */
} rondel_vigil;

/* Asked between polls. An error, with its message, gives the meeting up. Its
 * members may then be out of step, so all later ones with that key fail too. */
typedef rondel_status rondel_patience(void *context, const rondel_vigil *vigil);

typedef struct rondel_bootstrap {
    rondel_desk *desk;
    uint64_t key; /* tells it from others that run at the same time */
    const rondel_placement *placement;
    int first, count; /* the members' positions; the first is the chair */
    rondel_patience *patience; /* may be NULL */
    void *context;
} rondel_bootstrap;

/* The meeting of those members that are on this node. */
rondel_bootstrap rondel__bootstrap_local(rondel_bootstrap meeting);

/* RONDEL_OK, unless it has been given up: then the reason. */
rondel_status rondel__bootstrap_state(const rondel_bootstrap *meeting);

/* All members make the same calls. If any passes an error, all fail with the
 * status and message of the first such. */
rondel_status rondel__bootstrap_agree(const rondel_bootstrap *meeting,
                                      rondel_status status);

/* The same, and copy the chair's data to all. */
rondel_status rondel__bootstrap_announce(const rondel_bootstrap *meeting,
                                         rondel_status status, void *data,
                                         size_t bytes);

/* The same, and copy each member's own entry to all. The table has one for
 * every rank of the placement. */
rondel_status rondel__bootstrap_share(const rondel_bootstrap *meeting,
                                      rondel_status status, uint16_t *table);

#endif
