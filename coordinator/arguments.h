/* A call as the application made it, and the checks that need no peer. */
#ifndef RONDEL_COORDINATOR_ARGUMENTS_H
#define RONDEL_COORDINATOR_ARGUMENTS_H

#include "coordinator/signature.h"

typedef enum rondel_role {
    RONDEL_ROLE_COLLECTIVE,
    RONDEL_ROLE_SEND,
    RONDEL_ROLE_RECEIVE
} rondel_role;

/* What concerns this rank alone, and so is in no signature. */
typedef struct rondel_errand {
    rondel_role role;
    int peer;
    int64_t tag;
    int *rank_out; /* for a receive's sender, or the last to join; or NULL */
} rondel_errand;

typedef struct rondel_arguments {
    rondel_collective collective; /* never a ragged one */
    const char *name;
    const rondel_tensor *tensors;
    size_t count;
    const rondel_options *options;
    rondel_op op;
    int root;
    const int64_t *splits;
    rondel_errand errand;
} rondel_arguments;

/* Check all but the addresses, and give the head of the signature. */
rondel_status rondel__arguments_check(const rondel_arguments *arguments,
                                      int ranks, rondel_head *head);

/* Whether a peer's signature is one that those checks would have let it make.
 */
bool rondel__arguments_could_sign(rondel_bytes signature, int ranks);

/* Say which tensor this thread's message is about, if there are several. */
rondel_status rondel__arguments_blame(const rondel_arguments *arguments,
                                      size_t index, rondel_status status);

static inline const rondel_options *
rondel__arguments_options(const rondel_arguments *arguments)
{
    static const rondel_options defaults = RONDEL_OPTIONS_INIT;

    return arguments->options ? arguments->options : &defaults;
}

static inline const rondel_tensor *
rondel__arguments_tensor(const rondel_arguments *arguments, size_t index)
{
    const rondel_tensor *list = arguments->tensors;

    return (const void *)((const char *)list + index * list->size);
}

#endif
