#include "collective.h"

enum { MOVEMENT = HAS_DATA | NAMED, REDUCTION = MOVEMENT | REDUCES | IN_PLACE };

static const struct {
    const char *name;
    unsigned traits;
} collectives[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {"allreduce", REDUCTION},
    [REDUCE] = {"reduce", REDUCTION | TO_ROOT},
    [REDUCE_SCATTER] = {"reduce_scatter", REDUCTION | SCATTERS},
    [BROADCAST] = {"broadcast", MOVEMENT | IN_PLACE | FROM_ROOT},
    [ALLGATHER] = {"allgather", MOVEMENT | IN_PLACE | GATHERS},
    [GATHER] = {"gather", MOVEMENT | IN_PLACE | GATHERS | TO_ROOT},
    [SCATTER] = {"scatter", MOVEMENT | IN_PLACE | SCATTERS | FROM_ROOT},
    [ALLTOALL] = {"alltoall", MOVEMENT | SCATTERS | GATHERS},
    [ALLGATHERV] = {"allgatherv", MOVEMENT | RAGGED | GATHERS},
    [GATHERV] = {"gatherv", MOVEMENT | RAGGED | GATHERS | TO_ROOT},
    [ALLTOALLV] = {"alltoallv", MOVEMENT | RAGGED | SCATTERS | GATHERS},
    [SENDRECV] = {"sendrecv", HAS_DATA},
    [PINGPONG] = {"pingpong", HAS_DATA | ROOT_AND_NEXT},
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
    return collective_has(collective, SCATTERS | GATHERS) ? others : 1;
}

bench_partition partition_of(bench_collective collective, int ranks, int root,
                             int64_t count)
{
    if (collective_has(collective, SCATTERS | GATHERS) &&
        !collective_has(collective, RAGGED))
        count -= count % ranks;
    return (bench_partition){collective, ranks, root, count};
}

int partition_next_rank(const bench_partition *partition, int rank)
{
    return (rank + 1) % partition->ranks;
}

int partition_previous_rank(const bench_partition *partition, int rank)
{
    return (rank + partition->ranks - 1) % partition->ranks;
}

bool partition_sends(const bench_partition *partition, int from, int to)
{
    int root = partition->root, partner = partition_next_rank(partition, root);

    if (collective_has(partition->collective, FROM_ROOT))
        return from == root;
    if (collective_has(partition->collective, TO_ROOT))
        return to == root;
    if (collective_has(partition->collective, ROOT_AND_NEXT))
        return (from == root && to == partner) ||
               (from == partner && to == root);
    return partition->collective != SENDRECV ||
           to == partition_next_rank(partition, from);
}

/* Count the elements in the first parts. Their sizes are as 1 : 2 : 3... */
static int64_t ragged_sum(const bench_partition *partition, int64_t parts)
{
    int64_t weight = parts * (parts + 1) / 2;
    int64_t total = partition->ranks * (partition->ranks + INT64_C(1)) / 2;

    /* The sum has two terms, because count * weight could overflow. */
    return partition->count / total * weight +
           partition->count % total * weight / total;
}

int64_t partition_count(const bench_partition *partition, int from, int to)
{
    int index = from;

    if (!collective_has(partition->collective, SCATTERS | GATHERS))
        return partition->count;
    if (!collective_has(partition->collective, RAGGED))
        return partition->count / partition->ranks;
    /* Each rank sends one part of every size, and receives one too. */
    if (collective_has(partition->collective, SCATTERS))
        index = (to - from + partition->ranks) % partition->ranks;
    return ragged_sum(partition, index + 1) - ragged_sum(partition, index);
}
