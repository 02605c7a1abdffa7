/*
 * Allreduce over MPI, in the order that docs/numerics.md fixes.
 *
 * The owner of a shard reduces its node's contributions, joins the other nodes'
 * owners in recursive halving and doubling, and hands the result back to its
 * node. A ring would be as fast, but would add each shard in another order.
 */
#include "ops/mpi/lane.h"

static rondel_stage reduce_node, fold, halve, combine_half, redouble;

size_t rondel__mpi_allreduce_chunk(const rondel_route *route)
{
    size_t inbox_bytes = (size_t)route->most_local * route->kernel.wire_bytes;
    size_t widest = rondel__max(inbox_bytes, route->kernel.partial_bytes);

    return route->buffer_bytes / widest * (size_t)route->least_local;
}

/* ---- Within the node ---- */

void rondel__mpi_allreduce(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    rondel_cursor inputs = lane->cursor;

    rondel__cursor_pack(&inputs, &route->kernel, lane->wire, lane->count);
    route->local->scatter(lane, rondel__lane_own_shard(lane).count > 0
                                    ? reduce_node
                                    : route->local->gather);
}

static void reduce_node(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    const rondel_placement *placement = route->placement;
    rondel_part own = rondel__lane_own_shard(lane);

    for (int local = 0; local < placement->local_size; local++)
        route->wires[local] = local == placement->local_rank
                                  ? rondel__lane_wire(lane, own)
                                  : route->local->shard_from(lane, local);
    if (placement->node_count == 1) {
        rondel__kernel_reduce(&route->kernel, rondel__lane_wire(lane, own),
                              NULL, route->wires, own.count);
        lane->next = route->local->gather;
    } else {
        rondel__kernel_reduce_node(&route->kernel, lane->partial, route->wires,
                                   placement->local_size, own.count);
        lane->next = fold;
    }
}

/* ---- Between nodes ---- */

/* The tree has a power of two of leaves. The first `pairs` are two nodes each,
 * of which the even one speaks for both. */
typedef struct tree {
    int leaves, pairs;
    int leaf; /* this node's */
} tree;

static tree tree_of(const rondel_lane *lane)
{
    const rondel_placement *placement = lane->route->placement;
    tree shape = {.leaves = 1};

    while (shape.leaves <= placement->node_count / 2)
        shape.leaves *= 2;
    shape.pairs = placement->node_count - shape.leaves;
    shape.leaf = placement->node < 2 * shape.pairs
                     ? placement->node / 2
                     : placement->node - shape.pairs;
    return shape;
}

static int first_node(tree shape, int leaf)
{
    return leaf < shape.pairs ? 2 * leaf : leaf + shape.pairs;
}

static int ranks_on(const rondel_lane *lane, int from_node, int to_node)
{
    const int *start = lane->route->placement->node_start;

    return start[to_node] - start[from_node];
}

static int owner_on(const rondel_lane *lane, int node)
{
    const rondel_placement *placement = lane->route->placement;

    return rondel__placement_rank(placement, node, placement->local_rank);
}

/* What a leaf keeps of the shard after halving up to the present distance. */
static rondel_part half_of(const rondel_lane *lane, int leaf)
{
    rondel_part part = rondel__lane_own_shard(lane);

    for (int bit = 1; bit <= lane->distance; bit *= 2) {
        size_t lower = part.count / 2;

        part = leaf & bit
                   ? (rondel_part){part.start + lower, part.count - lower}
                   : (rondel_part){part.start, lower};
    }
    return part;
}

static char *partial_at(const rondel_lane *lane, rondel_part part)
{
    return lane->partial + (part.start - rondel__lane_own_shard(lane).start) *
                               lane->route->kernel.partial_bytes;
}

static void send_partial(rondel_lane *lane, int rank, rondel_part part)
{
    rondel__lane_send(lane, rank, partial_at(lane, part),
                      part.count * lane->route->kernel.partial_bytes);
}

static void receive_partial(rondel_lane *lane, int rank, rondel_part part)
{
    rondel__lane_receive(lane, rank, lane->inbox,
                         part.count * lane->route->kernel.partial_bytes);
}

static void combine_pair(rondel_lane *lane)
{
    int node = lane->route->placement->node;

    rondel__kernel_combine(&lane->route->kernel, lane->partial, lane->partial,
                           ranks_on(lane, node, node + 1), lane->inbox,
                           ranks_on(lane, node + 1, node + 2),
                           rondel__lane_own_shard(lane).count);
    lane->next = halve;
}

static void fold(rondel_lane *lane)
{
    int node = lane->route->placement->node;
    rondel_part own = rondel__lane_own_shard(lane);

    lane->distance = 1;
    if (node >= 2 * tree_of(lane).pairs) {
        lane->next = halve;
    } else if (node % 2 == 0) {
        receive_partial(lane, owner_on(lane, node + 1), own);
        lane->next = combine_pair;
    } else {
        rondel__lane_receive_wire(lane, owner_on(lane, node - 1), own);
        send_partial(lane, owner_on(lane, node - 1), own);
        lane->next = lane->route->local->gather;
    }
}

static void halve(rondel_lane *lane)
{
    tree shape = tree_of(lane);
    int partner = shape.leaf ^ lane->distance;
    int rank = owner_on(lane, first_node(shape, partner));

    receive_partial(lane, rank, half_of(lane, shape.leaf));
    send_partial(lane, rank, half_of(lane, partner));
    lane->next = combine_half;
}

static void combine_half(rondel_lane *lane)
{
    tree shape = tree_of(lane);
    int distance = lane->distance;
    int base = shape.leaf - shape.leaf % (2 * distance);
    int middle = first_node(shape, base + distance);
    bool upper = shape.leaf & distance;
    bool last = 2 * distance == shape.leaves;
    rondel_part kept = half_of(lane, shape.leaf);
    char *mine = partial_at(lane, kept);

    rondel__kernel_combine(
        &lane->route->kernel, last ? rondel__lane_wire(lane, kept) : mine,
        upper ? lane->inbox : mine,
        ranks_on(lane, first_node(shape, base), middle),
        upper ? mine : lane->inbox,
        ranks_on(lane, middle, first_node(shape, base + 2 * distance)),
        kept.count);
    if (!last)
        lane->distance *= 2;
    lane->next = last ? redouble : halve;
}

static void unfold(rondel_lane *lane)
{
    int node = lane->route->placement->node;

    if (node < 2 * tree_of(lane).pairs)
        rondel__lane_send_wire(lane, owner_on(lane, node + 1),
                               rondel__lane_own_shard(lane));
    lane->route->local->gather(lane);
}

static void redouble(rondel_lane *lane)
{
    tree shape = tree_of(lane);
    int partner = shape.leaf ^ lane->distance;
    int rank = owner_on(lane, first_node(shape, partner));

    rondel__lane_receive_wire(lane, rank, half_of(lane, partner));
    rondel__lane_send_wire(lane, rank, half_of(lane, shape.leaf));
    lane->distance /= 2;
    lane->next = lane->distance > 0 ? redouble : unfold;
}
