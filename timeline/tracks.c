#include "timeline/tracks.h"

#include "core/util/util.h"

#include <stdlib.h>

void rondel__tracks_destroy(rondel_tracks *tracks)
{
    free(tracks->free_ns);
}

static void update(uint64_t *tree, size_t node)
{
    tree[node] = rondel__min(tree[2 * node], tree[2 * node + 1]);
}

static bool grow(rondel_tracks *tracks)
{
    size_t capacity = tracks->capacity ? 2 * tracks->capacity : 1;
    uint64_t *tree = calloc(2 * capacity, sizeof *tree);

    if (!tree)
        return false;
    for (size_t track = 0; track < tracks->capacity; track++)
        tree[capacity + track] = tracks->free_ns[tracks->capacity + track];
    for (size_t node = capacity - 1; node > 0; node--)
        update(tree, node);
    free(tracks->free_ns);
    *tracks = (rondel_tracks){.free_ns = tree, .capacity = capacity};
    return true;
}

bool rondel__tracks_take(rondel_tracks *tracks, uint64_t begin_ns,
                         uint64_t end_ns, size_t *track)
{
    size_t node = 1;

    if ((tracks->capacity == 0 || tracks->free_ns[1] > begin_ns) &&
        !grow(tracks))
        return false;
    while (node < tracks->capacity)
        node = 2 * node + (tracks->free_ns[2 * node] > begin_ns);
    *track = node - tracks->capacity;

    /* Spans that touch could overlap once a viewer has rounded them. */
    tracks->free_ns[node] = end_ns + 1;
    for (node /= 2; node > 0; node /= 2)
        update(tracks->free_ns, node);
    return true;
}
