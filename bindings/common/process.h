/*
 * The one engine of a Python process, and its process sets by id.
 *
 * The Python package starts and stops the engine, and adds and removes sets.
 * Every binding reaches them through here, from any thread and without the GIL.
 */
#ifndef RONDEL_BINDINGS_COMMON_PROCESS_H
#define RONDEL_BINDINGS_COMMON_PROCESS_H

#include <rondel.h>
#include <stdbool.h>

#define RONDEL_GLOBAL_SET 0

typedef struct rondel_set {
    rondel_engine *engine;
    rondel_group *group; /* NULL if this rank is no member */
    int rank;            /* in the set; -1 if this rank is no member */
    int size;
    const int *ranks; /* of the world, ascending */
    uint64_t serial;  /* Unlike an id or an address, this is never reused. */
} rondel_set;

/**
 * Borrow a set. It stays valid until rondel_set_release(), even if it is
 * removed or the engine shuts down meanwhile: calls then fail as usual.
 *
 * Hold it to submit, not to wait. A removed set's group ends only at the last
 * release, and shutdown waits for that. Requests outlive their set.
 *
 * @param[out] why  If NULL is returned, a static message for the user: Rondel
 *                  is not initialized, this is a forked child, or no such set.
 */
RONDEL_API const rondel_set *rondel_set_acquire(int id, const char **why);

/** Any thread may release, a callback too. NULL is ignored. */
RONDEL_API void rondel_set_release(const rondel_set *set);

/** The number that a rank of the world has in the set, or -1. */
RONDEL_API int rondel_set_member(const rondel_set *set, int world_rank);

/** The reduction that a Python constant such as rondel.Sum means, or 0. */
RONDEL_API rondel_op rondel_op_of_constant(long constant);

/** Whether this process was forked from one that had an engine, or had started
 * MPI for one. It can then neither start an engine nor touch a request. */
RONDEL_API bool rondel_process_forked(void);

/** A static message on why calls must fail now, or NULL. */
RONDEL_API const char *rondel_process_refusal(void);

/* ---- For the Python package alone, which makes one such call at a time --- */

/** Say whether this rank is on its own until the next sync, as a newcomer is.
 */
RONDEL_API void rondel_process_refuse_calls(bool refuses);

/** Take over a started engine, and publish its world as the global set. */
RONDEL_API rondel_status rondel_process_open(rondel_engine *engine);

/** Withdraw all sets, wait for their borrowers, and shut the engine down. */
RONDEL_API rondel_status rondel_process_close(void);

/** Publish a set under an unused id, and take over its group, if any. */
RONDEL_API rondel_status rondel_set_add(int id, const int *ranks, int size,
                                        rondel_group *group);

RONDEL_API void rondel_set_remove(int id);

#endif
