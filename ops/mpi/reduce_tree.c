#include "ops/mpi/reduce_tree.h"

size_t rondel__summation_chunk(const rondel_route *route)
{
    size_t inbox_bytes = (size_t)route->most_local * route->kernel.wire_bytes;
    size_t widest = rondel__max(inbox_bytes, route->kernel.partial_bytes);

    return route->buffer_bytes / widest * (size_t)route->least_local;
}

void rondel__summation_plan(rondel_route *route)
{
    route->chunk_count = rondel__summation_chunk(route);
    route->chunks = rondel__divide_up(route->batch->count, route->chunk_count);
}

/* ---- Within the node ---- */

/* Whether an owner takes its own contribution straight from the inputs. */
static bool reads_inputs(const rondel_route *route)
{
    return route->kernel.direct && !route->batch->lacks_inputs &&
           route->placement->node_count > 1;
}

static void pack(rondel_lane *lane)
{
    const rondel_kernel *kernel = &lane->route->kernel;
    rondel_part gap = reads_inputs(lane->route) ? rondel__lane_own_shard(lane)
                                                : (rondel_part){0};
    rondel_part rest = {gap.start + gap.count,
                        lane->count - gap.start - gap.count};
    rondel_cursor inputs = lane->cursor;

    rondel__cursor_pack(&inputs, kernel, lane->wire, gap.start);
    rondel__cursor_skip(&inputs, gap.count);
    rondel__cursor_pack(&inputs, kernel, rondel__lane_wire(lane, rest),
                        rest.count);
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
    lane->next = placement->node_count > 1 ? lane->between_nodes : lane->finish;
    if (placement->node_count == 1) {
        rondel__kernel_reduce(&route->kernel, rondel__lane_wire(lane, own),
                              NULL, route->wires, own.count);
    } else if (reads_inputs(route)) {
        rondel_cursor inputs = lane->cursor;

        rondel__cursor_skip(&inputs, own.start);
        rondel__cursor_reduce_node(&inputs, &route->kernel, route->wires,
                                   placement->local_size, placement->local_rank,
                                   lane->partial, own.count);
    } else {
        rondel__kernel_reduce_node(&route->kernel, lane->partial, route->wires,
                                   placement->local_size, own.count);
    }
}

void rondel__summation_begin(rondel_lane *lane, rondel_stage *between_nodes,
                             rondel_stage *finish)
{
    const rondel_route *route = lane->route;

    lane->between_nodes = between_nodes;
    lane->finish = finish;
    lane->distance = 1;
    pack(lane);
    route->local->scatter(
        lane, rondel__lane_own_shard(lane).count > 0 ? reduce_node : finish);
}

/* ---- Between nodes ---- */

rondel_bracket rondel__bracket_of(const rondel_lane *lane)
{
    const rondel_placement *placement = lane->route->placement;
    rondel_bracket bracket = {.leaves = 1};

    while (bracket.leaves <= placement->node_count / 2)
        bracket.leaves *= 2;
    bracket.pairs = placement->node_count - bracket.leaves;
    bracket.leaf = rondel__bracket_leaf(bracket, placement->node);
    return bracket;
}

static char *partial_at(const rondel_lane *lane, rondel_part part)
{
    return lane->partial + (part.start - rondel__lane_own_shard(lane).start) *
                               lane->route->kernel.partial_bytes;
}

void rondel__partial_send(rondel_lane *lane, int node, rondel_part part)
{
    rondel__lane_send(lane, rondel__owner_on(lane, node),
                      partial_at(lane, part),
                      part.count * lane->route->kernel.partial_bytes);
}

void rondel__partial_receive(rondel_lane *lane, int node, rondel_part part)
{
    rondel__lane_receive(lane, rondel__owner_on(lane, node), lane->inbox,
                         part.count * lane->route->kernel.partial_bytes);
}

/* Of the nodes from `low` up to `middle`, and from there up to `high`. */
static bool combine(rondel_lane *lane, rondel_part part, int low, int middle,
                    int high)
{
    const rondel_placement *placement = lane->route->placement;
    const int *start = placement->node_start;
    bool upper = placement->node >= middle;
    bool last = high - low == placement->node_count;
    char *mine = partial_at(lane, part);

    rondel__kernel_combine(
        &lane->route->kernel, last ? rondel__lane_wire(lane, part) : mine,
        upper ? lane->inbox : mine, start[middle] - start[low],
        upper ? mine : lane->inbox, start[high] - start[middle], part.count);
    return last;
}

void rondel__partial_combine_pair(rondel_lane *lane)
{
    int low = lane->route->placement->node / 2 * 2;

    combine(lane, rondel__lane_own_shard(lane), low, low + 1, low + 2);
}

bool rondel__partial_combine(rondel_lane *lane, rondel_part part)
{
    rondel_bracket bracket = rondel__bracket_of(lane);
    int base = bracket.leaf - bracket.leaf % (2 * lane->distance);

    return combine(lane, part, rondel__bracket_node(bracket, base),
                   rondel__bracket_node(bracket, base + lane->distance),
                   rondel__bracket_node(bracket, base + 2 * lane->distance));
}
