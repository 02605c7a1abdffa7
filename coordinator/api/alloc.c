/* The public calls for host memory that peers can reach. */
#include "coordinator/api/engine.h"

rondel_status rondel_alloc(rondel_engine *engine, size_t bytes, void **memory)
{
    if (!memory)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the memory is NULL");
    *memory = NULL;
    if (!engine)
        return rondel__no_engine();
    *memory = rondel__heap_alloc(engine->context.heap, bytes);
    return *memory ? RONDEL_OK
                   : rondel__fail(RONDEL_ERR_NOMEM,
                                  "out of memory for %zu bytes", bytes);
}

void rondel_free(void *memory)
{
    if (memory)
        rondel__heap_free(memory);
}
