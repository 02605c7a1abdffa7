#include "timeline/tracks.h"

#include "core/util/util.h"

#include <stdlib.h>

void rondel__lanes_destroy(rondel_lanes *lanes)
{
    free(lanes->free_ns);
}

static void update(uint64_t *tree, size_t node)
{
    tree[node] = rondel__min(tree[2 * node], tree[2 * node + 1]);
}

static bool grow(rondel_lanes *lanes)
{
    size_t capacity = lanes->capacity ? 2 * lanes->capacity : 1;
    uint64_t *tree = calloc(2 * capacity, sizeof *tree);

    if (!tree)
        return false;
    for (size_t lane = 0; lane < lanes->capacity; lane++)
        tree[capacity + lane] = lanes->free_ns[lanes->capacity + lane];
    for (size_t node = capacity - 1; node > 0; node--)
        update(tree, node);
    free(lanes->free_ns);
    *lanes = (rondel_lanes){.free_ns = tree, .capacity = capacity};
    return true;
}

bool rondel__lanes_take(rondel_lanes *lanes, uint64_t begin_ns, uint64_t end_ns,
                        size_t *lane)
{
    size_t node = 1;

    if ((lanes->capacity == 0 || lanes->free_ns[1] > begin_ns) && !grow(lanes))
        return false;
    while (node < lanes->capacity)
        node = 2 * node + (lanes->free_ns[2 * node] > begin_ns);
    *lane = node - lanes->capacity;

    /* Spans that touch could overlap once a viewer has rounded them. */
    lanes->free_ns[node] = end_ns + 1;
    for (node /= 2; node > 0; node /= 2)
        update(lanes->free_ns, node);
    return true;
}
