#include "core/containers/free_list.h"

#include <stdlib.h>
#include <string.h>

static bool reserve(rondel_free_list *self, size_t count)
{
    rondel_bounds *larger;

    if (count <= self->capacity)
        return true;
    larger = realloc(self->holes, 2 * count * sizeof *larger);
    if (!larger)
        return false;
    self->holes = larger;
    self->capacity = 2 * count;
    return true;
}

static void insert_hole(rondel_free_list *self, size_t index,
                        rondel_bounds hole)
{
    memmove(&self->holes[index + 1], &self->holes[index],
            (self->count++ - index) * sizeof hole);
    self->holes[index] = hole;
}

static void remove_hole(rondel_free_list *self, size_t index)
{
    memmove(&self->holes[index], &self->holes[index + 1],
            (--self->count - index) * sizeof *self->holes);
}

bool rondel__free_list_init(rondel_free_list *self, size_t bytes)
{
    *self = (rondel_free_list){0};
    if (!reserve(self, 1))
        return false;
    insert_hole(self, 0, (rondel_bounds){0, bytes});
    return true;
}

bool rondel__free_list_take(rondel_free_list *self, size_t bytes,
                            rondel_bounds *taken)
{
    /* With room for a hole beside each interval, giving back cannot fail. */
    if (!reserve(self, self->taken + 2))
        return false;
    for (size_t i = 0; i < self->count; i++) {
        rondel_bounds *hole = &self->holes[i];

        if (hole->end - hole->start < bytes)
            continue;
        *taken = (rondel_bounds){hole->start, hole->start + bytes};
        hole->start = taken->end;
        if (hole->start == hole->end)
            remove_hole(self, i);
        self->taken++;
        return true;
    }
    return false;
}

static size_t first_hole_after(const rondel_free_list *self, size_t offset)
{
    size_t low = 0, high = self->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (self->holes[middle].start > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void rondel__free_list_give(rondel_free_list *self, rondel_bounds interval)
{
    size_t next = first_hole_after(self, interval.start);

    if (next < self->count && self->holes[next].start == interval.end) {
        interval.end = self->holes[next].end;
        remove_hole(self, next);
    }
    if (next > 0 && self->holes[next - 1].end == interval.start)
        self->holes[next - 1].end = interval.end;
    else
        insert_hole(self, next, interval);
    self->taken--;
}

void rondel__free_list_destroy(rondel_free_list *self)
{
    free(self->holes);
}
