#include "ops/cuda/nccl/connections.h"

#include "core/util/util.h"

#include <stdlib.h>

/* It is empty if `most` is 0. */
typedef struct size_range {
    uint64_t least, most;
} size_range;

/* Most pages of this are never touched. */
struct rondel_connections {
    size_range collectives[2][RONDEL_NCCL_SEND][RONDEL_NCCL_TYPES]
                          [RONDEL_NCCL_SCALED_SUM + 1][64];
    size_range peers[][2]; /* sends and receives */
};

rondel_connections *rondel__connections_create(int ranks)
{
    return calloc(1, sizeof(rondel_connections) +
                         (size_t)ranks * 2 * sizeof(size_range));
}

/* Tells whether the call's range had the count, and adds it if asked to. */
static bool visit(rondel_connections *self, const rondel_nccl_launch *launch,
                  const rondel_nccl_call *call, uint64_t count, bool add)
{
    size_range *range;
    bool known;

    /* The later kinds have one algorithm, whatever their size. */
    if (call->kind > RONDEL_NCCL_ALLGATHER)
        count = 1;
    range =
        call->kind >= RONDEL_NCCL_SEND
            ? &self->peers[call->peer][call->kind - RONDEL_NCCL_SEND]
            : &self->collectives[launch->registered][call->kind][launch->type]
                                [launch->op][__builtin_clzll(count)];
    known = range->least <= count && count <= range->most;
    if (add)
        *range = (size_range){range->most > 0 ? rondel__min(range->least, count)
                                              : count,
                              rondel__max(range->most, count)};
    return known;
}

/* NCCL may pick one algorithm for several calls, by their total size. */
static bool visit_all(rondel_connections *self,
                      const rondel_nccl_launch *launch, bool add)
{
    size_t count;
    const rondel_nccl_call *calls = rondel__nccl_launch_calls(launch, &count);
    uint64_t total = 0;
    bool known = true;

    for (size_t i = 0; i < count; i++) {
        known &= visit(self, launch, &calls[i], calls[i].count, add);
        total += calls[i].count;
    }
    return count == 0 || (visit(self, launch, calls, total, add) && known);
}

bool rondel__connections_cover(rondel_connections *self,
                               const rondel_nccl_launch *launch)
{
    return !launch->lacks_memory && visit_all(self, launch, false);
}

void rondel__connections_add(rondel_connections *self,
                             const rondel_nccl_launch *launch)
{
    visit_all(self, launch, true);
}
