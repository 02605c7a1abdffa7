/* Keeps the callback that ends an asynchronous kernel, which is a
 * std::function. Recent releases pass it on the heap, and running it deletes
 * it. Earlier ones pass it on their stack, so it must be moved before compute
 * returns. */
#ifndef RONDEL_BINDINGS_TENSORFLOW_DONE_H
#define RONDEL_BINDINGS_TENSORFLOW_DONE_H

#include "libstdcxx.h"

typedef struct tf_done {
    void *on_heap;
    cxx_function moved;
} tf_done;

/** Find out which kind this TensorFlow has. Call it once, before the others. */
void rondel__tf_done_probe(void);

/** The result may be copied. Run it exactly once, on any thread. */
tf_done rondel__tf_done_keep(void *done);

void rondel__tf_done_run(tf_done *done);

#endif
