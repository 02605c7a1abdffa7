#include "collective.h"

enum { MOVEMENT = HAS_DATA | NAMED, REDUCTION = MOVEMENT | REDUCES | IN_PLACE };

static const struct {
    const char *name;
    unsigned traits;
} collectives[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {"allreduce", REDUCTION},
    [REDUCE] = {"reduce", REDUCTION | TO_ROOT},
    [REDUCE_SCATTER] = {"reduce_scatter", REDUCTION | CUTS},
    [BROADCAST] = {"broadcast", MOVEMENT | IN_PLACE | FROM_ROOT},
    [ALLGATHER] = {"allgather", MOVEMENT | IN_PLACE | JOINS},
    [GATHER] = {"gather", MOVEMENT | IN_PLACE | JOINS | TO_ROOT},
    [SCATTER] = {"scatter", MOVEMENT | IN_PLACE | CUTS | FROM_ROOT},
    [ALLTOALL] = {"alltoall", MOVEMENT | CUTS | JOINS},
    [ALLGATHERV] = {"allgatherv", MOVEMENT | RAGGED | JOINS},
    [GATHERV] = {"gatherv", MOVEMENT | RAGGED | JOINS | TO_ROOT},
    [ALLTOALLV] = {"alltoallv", MOVEMENT | RAGGED | CUTS | JOINS},
    [SENDRECV] = {"sendrecv", HAS_DATA},
    [PINGPONG] = {"pingpong", HAS_DATA | WITH_ROOT},
    [BARRIER] = {"barrier", 0}};

const char *collective_name(bench_collective collective)
{
    return collectives[collective].name;
}

bool collective_has(bench_collective collective, unsigned traits)
{
    return (collectives[collective].traits & traits) != 0;
}

double collective_bus_factor(bench_collective collective, int ranks)
{
    double others = (double)(ranks - 1) / ranks;

    if (collective == ALLREDUCE)
        return 2 * others;
    return collective_has(collective, CUTS | JOINS) ? others : 1;
}
