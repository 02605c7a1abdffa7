/*
 * A call's arguments as the application passed them, and the checks on them
 * that need no peer.
 */
#ifndef RONDEL_COORDINATOR_CALL_ARGUMENTS_H
#define RONDEL_COORDINATOR_CALL_ARGUMENTS_H

#include "coordinator/call/signature.h"
#include "core/util/util.h"

#include <math.h>
#include <string.h>

/* The sizes that these structs had in the first release. */
#define RONDEL_LEAST_OPTIONS_BYTES RONDEL_BYTES_THROUGH(rondel_options, refusal)
#define RONDEL_LEAST_TENSOR_BYTES                                              \
    RONDEL_BYTES_THROUGH(rondel_tensor, element_bytes)

#define RONDEL_KNOWN_FLAGS                                                     \
    ((uint64_t)(RONDEL_ORDERED | RONDEL_OUTPUTS_READY |                        \
                RONDEL_EXIT_ON_LATE_ERROR))

typedef enum rondel_role {
    RONDEL_ROLE_COLLECTIVE,
    RONDEL_ROLE_SEND,
    RONDEL_ROLE_RECEIVE
} rondel_role;

/* The arguments that concern this rank alone, and so are in no signature. */
typedef struct rondel_local_args {
    rondel_role role;
    int peer;
    int64_t tag;
    int *rank_out; /* gets the sender, or the last to join; may be NULL */
} rondel_local_args;

typedef struct rondel_arguments {
    rondel_collective collective; /* never a ragged one */
    const char *name;
    const rondel_tensor *tensors;
    size_t count;
    const rondel_options *options;
    rondel_op op;
    int root;
    const int64_t *splits;
    rondel_local_args local;
    rondel_plan *plan; /* If set, this starts it, and only the name is read. */
} rondel_arguments;

/* A caller built for a later version passes a larger struct. That is accepted
 * as long as it sets no field that this version would ignore. */
rondel_status rondel__struct_check(const char *type, const size_t *size,
                                   size_t least, size_t known,
                                   const char *initializer);

/* Whether a call that has passed its own checks may be in a plan that starts
 * with the call `first`. */
rondel_status rondel__plan_check_header(const rondel_header *header,
                                        const rondel_header *first);

/* Check everything but the addresses, and fill in the signature's header. */
rondel_status rondel__arguments_check(const rondel_arguments *arguments,
                                      int ranks, rondel_header *header);

/* Whether a signature from a peer is one that passes those checks. */
bool rondel__signature_is_valid(rondel_bytes signature, int ranks);

/* If the call has several tensors, put the index in front of this thread's
 * error message. Returns `status`. */
rondel_status rondel__arguments_name_tensor(const rondel_arguments *arguments,
                                            size_t index, rondel_status status);

/* The same for the index of a call, if a plan has several. */
rondel_status rondel__name_call(size_t call_count, size_t index,
                                rondel_status status);

/* Return the caller's struct if it has all the fields that this version knows.
 * Otherwise copy it to `room` and zero the rest. Its `size` stays as given. */
static inline const void *rondel__struct_view(const void *given, size_t bytes,
                                              void *room, size_t known_bytes)
{
    if (bytes >= known_bytes)
        return given;
    memset(room, 0, known_bytes);
    return memcpy(room, given, rondel__max(bytes, sizeof(size_t)));
}

static inline const rondel_options *
rondel__arguments_options(const rondel_arguments *arguments,
                          rondel_options *room)
{
    static const rondel_options defaults = RONDEL_OPTIONS_INIT;
    const rondel_options *given = arguments->options;

    return given ? rondel__struct_view(given, given->size, room, sizeof *room)
                 : &defaults;
}

/* This holds even if the arguments are bad, so a refusal matches by order too.
 */
static inline bool
rondel__arguments_are_ordered(const rondel_arguments *arguments)
{
    rondel_options room;
    const rondel_options *options = rondel__arguments_options(arguments, &room);

    return options->memory == RONDEL_CUDA && options->flags & RONDEL_ORDERED &&
           arguments->local.role == RONDEL_ROLE_COLLECTIVE;
}

static inline const rondel_tensor *
rondel__arguments_tensor(const rondel_arguments *arguments, size_t index,
                         rondel_tensor *room)
{
    size_t stride = arguments->tensors->size;

    return rondel__struct_view((const char *)arguments->tensors +
                                   index * stride,
                               stride, room, sizeof *room);
}

/* The factor that one of the options' two scales stands for. It is NaN if that
 * is ambiguous: in a struct without `scales_are_set`, a single 0 may have been
 * meant or left unset. */
static inline double rondel__options_scale(const rondel_options *options,
                                           double scale)
{
    if (scale != 0 || options->scales_are_set)
        return scale;
    return options->size == RONDEL_LEAST_OPTIONS_BYTES &&
                   options->prescale != options->postscale
               ? NAN
               : 1;
}

#endif
