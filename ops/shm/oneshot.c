#include "ops/shm/oneshot.h"

#include "ops/cpu/fpmode.h"
#include "ops/cursor.h"

bool rondel__oneshot_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                             const rondel_batch *batch, int ranks)
{
    uint64_t bytes;

    if ((batch->collective != RONDEL_ALLREDUCE &&
         batch->collective != RONDEL_REDUCE) ||
        batch->reduction.op == RONDEL_ADASUM || batch->memory != RONDEL_HOST ||
        batch->count > RONDEL_ONESHOT_BYTES)
        return false;
    rondel__kernel_prepare(kernel, isa, &batch->reduction, ranks);
    bytes = batch->count * kernel->wire_bytes;
    return bytes <= RONDEL_ONESHOT_BYTES &&
           bytes * (uint64_t)ranks <= RONDEL_ONESHOT_TOTAL_BYTES;
}

void rondel__oneshot_pack(const rondel_kernel *kernel,
                          const rondel_batch *batch, char *wire)
{
    rondel_cursor cursor = rondel__cursor_start(batch);
    rondel_fpmode mode;

    /* A plain copy does not depend on the floating-point mode. */
    if (kernel->direct && !batch->lacks_inputs) {
        rondel__cursor_pack(&cursor, kernel, wire, batch->count);
        return;
    }
    rondel__fpmode_enter(&mode);
    rondel__cursor_pack(&cursor, kernel, wire, batch->count);
    rondel__fpmode_leave(&mode);
}

void rondel__oneshot_reduce(const rondel_kernel *kernel,
                            const rondel_batch *batch, const void **wires,
                            int rank)
{
    rondel_cursor cursor = rondel__cursor_start(batch);
    char scratch[RONDEL_ONESHOT_BYTES];
    rondel_fpmode mode;

    rondel__fpmode_enter(&mode);
    rondel__cursor_reduce(&cursor, kernel, wires, rank,
                          kernel->direct ? NULL : scratch, batch->count);
    rondel__fpmode_leave(&mode);
}
