/* Reads the arguments of a call, other than its tensors. */
#ifndef RONDEL_PYTHON_ARGUMENTS_H
#define RONDEL_PYTHON_ARGUMENTS_H

#include "call.h"

/* The positions in _core.run() and _core.submit(). Those from ARG_ROOT on may
 * be left out. */
enum {
    ARG_ADAPTER,
    ARG_KIND,
    ARG_TENSOR,
    ARG_OUT,
    ARG_NAME, /* the tag of a send or receive */
    ARG_PROCESS_SET,
    ARG_ROOT, /* or peer, or the splits of an all-to-all */
    ARG_OP,
    ARG_AVERAGE,
    ARG_PRESCALE,
    ARG_POSTSCALE,
    ARG_COMPRESSION,
    ARG_COUNT
};

typedef struct call_arguments {
    PyObject *given[ARG_COUNT]; /* None where left out */
    const rondel_set *set;
    const char *name;
    int64_t tag;
    int root;
    rondel_op op;
    rondel_options options;
} call_arguments;

/* Read what identifies the call to the peers: the set, which this acquires, and
 * the name, or the tag and the peer. An error in those fails on this rank
 * alone. */
int rondel__read_identity(call_arguments *arguments, call_kind kind);

/* Read the other arguments. An error in those fails on all ranks. */
int rondel__read_options(call_arguments *arguments, python_call *call);

#endif
