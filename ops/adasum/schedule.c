#include "ops/adasum/schedule.h"

#include "ops/mpi/reduce_tree.h"

#include <string.h>

typedef rondel_progress phase(rondel_adasum *self);

static phase load_window;

static rondel_progress go_to(rondel_adasum *self, phase *next)
{
    self->next = next;
    return next ? RONDEL_MOVED : RONDEL_DONE;
}

/* ---- The tree, which has the shape of the one between hosts ---- */

static int leaf_count(const rondel_adasum *self)
{
    return 1 << (31 - __builtin_clz((unsigned)self->members));
}

static int next_distance(const rondel_adasum *self)
{
    return self->distance > 0 ? 2 * self->distance : 1;
}

static bool is_last_level(const rondel_adasum *self)
{
    return next_distance(self) >= leaf_count(self);
}

static int rank_of(const rondel_adasum *self, int member)
{
    int rank = 0;

    while (!self->is_member[rank] || member-- > 0)
        rank++;
    return rank;
}

/* Returns the member that this one meets at the level, or -1. */
static int partner_of(const rondel_adasum *self)
{
    rondel_reduce_tree tree = {.pairs = self->members - leaf_count(self)};
    int leaf = rondel__leaf_of_node(tree, self->member);

    if (self->member < 0)
        return -1;
    if (self->distance == 0)
        return leaf < tree.pairs ? self->member ^ 1 : -1;
    if (self->member != rondel__node_of_leaf(tree, leaf) ||
        leaf % self->distance != 0)
        return -1;
    return rondel__node_of_leaf(tree, leaf ^ self->distance);
}

/* ---- Windows ---- */

static uint32_t window_count(const rondel_adasum *self)
{
    return (uint32_t)(self->window_bytes / rondel__adasum_bytes(self, 1));
}

static void add_piece(rondel_adasum *self, const rondel_span *span,
                      uint64_t start)
{
    uint32_t count =
        (uint32_t)rondel__min(span->count - start, window_count(self));

    self->pieces[self->piece_count++] =
        (rondel_adasum_piece){span, start, self->count, count};
    self->count += rondel__adasum_padded(count);
}

static void seek(rondel_adasum *self, uint64_t start)
{
    self->piece_count = self->count = 0;
    add_piece(self, self->first, start);
}

static rondel_progress begin_level(rondel_adasum *self, int distance)
{
    int partner;

    self->distance = distance;
    partner = partner_of(self);
    self->from = partner > self->member ? rank_of(self, partner) : -1;
    self->to =
        partner >= 0 && partner < self->member ? rank_of(self, partner) : -1;
    self->dots = true;
    self->combines = !self->is_long || self->members == 1;
    if (self->is_long)
        seek(self, 0);
    return go_to(self, load_window);
}

static void load(rondel_adasum *self)
{
    const rondel_reduction *reduction = &self->batch->reduction;
    double scale = self->has_combined ? 1 : reduction->prescale;

    self->steps->load(self, self->has_combined, scale);
    /* A rank that is alone combines nothing, so this makes its NaN canonical.
     */
    if (!reduction->compression && (scale != 1 || self->members == 1))
        self->steps->scale(self, scale);
}

static void store(rondel_adasum *self, double scale)
{
    if (!self->batch->reduction.compression && scale != 1)
        self->steps->scale(self, scale);
    self->steps->store(self, scale);
}

/* Takes one long tensor, or as many others as fit the window. */
static rondel_progress take_tensors(rondel_adasum *self)
{
    const rondel_span *last = self->batch->spans + self->batch->span_count;

    if (self->end == last)
        return go_to(self, NULL);
    self->first = self->end++;
    self->is_long = self->first->count > window_count(self);
    self->has_combined = false;
    seek(self, 0);
    while (self->end < last && self->piece_count < RONDEL_ADASUM_PIECES &&
           self->end->count <= window_count(self) - self->count)
        add_piece(self, self->end++, 0);
    if (!self->is_long && self->member >= 0)
        load(self);
    return begin_level(self,
                       self->members > 1 && self->members == leaf_count(self));
}

static rondel_progress end_window(rondel_adasum *self)
{
    uint64_t done = self->pieces->start + self->pieces->count;

    if (done < self->first->count) {
        seek(self, done);
        return go_to(self, load_window);
    }
    if (!self->combines) {
        self->dots = false;
        self->combines = true;
        seek(self, 0);
        return go_to(self, load_window);
    }
    self->has_combined |= self->from >= 0;
    return is_last_level(self) ? go_to(self, take_tensors)
                               : begin_level(self, next_distance(self));
}

static rondel_progress move(rondel_adasum *self, bool broadcasting)
{
    self->broadcasting = broadcasting;
    return self->members > 1 ? self->steps->move(self) : RONDEL_DONE;
}

static rondel_progress broadcast_window(rondel_adasum *self)
{
    rondel_progress progress = move(self, true);

    if (progress != RONDEL_DONE)
        return progress;
    if (self->member >= 0)
        store(self, self->batch->reduction.postscale);
    return go_to(self, end_window);
}

static rondel_progress combine_window(rondel_adasum *self)
{
    rondel_progress progress = move(self, false);
    bool receives = self->from >= 0;

    if (progress != RONDEL_DONE)
        return progress;
    if (receives && self->dots)
        self->steps->dot(self);
    if (receives && self->combines)
        self->steps->combine(self);
    if (self->combines && is_last_level(self))
        return go_to(self, broadcast_window);
    if (receives && self->combines && self->is_long)
        store(self, 1);
    return go_to(self, end_window);
}

static rondel_progress load_window(rondel_adasum *self)
{
    if (self->is_long &&
        (self->member == 0 || self->to >= 0 || self->from >= 0))
        load(self);
    return go_to(self, combine_window);
}

/* ---- Batches ---- */

static rondel_progress count_members(rondel_adasum *self)
{
    self->members = 0;
    self->member = -1;
    for (int rank = 0; rank < self->host->size; rank++) {
        if (rank == self->rank && self->is_member[rank])
            self->member = self->members;
        self->members += self->is_member[rank];
    }
    self->root = rank_of(self, 0);
    return go_to(self, take_tensors);
}

static rondel_progress find_members(rondel_adasum *self)
{
    rondel_progress progress =
        rondel__host_collective_poll(self->host, self->status);

    return progress == RONDEL_DONE ? count_members(self) : progress;
}

/* The negotiation tells only how many ranks have joined. They have no output in
 * which to keep a long tensor, so the tree must leave them out. */
void rondel__adasum_start(rondel_adasum *self, const rondel_batch *batch)
{
    rondel_reduction sum = rondel__no_reduction();
    size_t size = (size_t)self->host->size;

    self->batch = batch;
    self->dtype = rondel__wire_dtype(&batch->reduction);
    self->end = batch->spans;
    self->next = batch->reduction.uncounted > 0 ? find_members : count_members;
    memset(self->is_member, self->next == count_members, size);
    self->is_member[self->rank] = batch->spans->input != NULL;
    if (self->next == find_members)
        rondel__host_collective_begin(
            self->host, RONDEL_ALLREDUCE, &sum, 0,
            (rondel_span){self->is_member, self->is_member, .count = size});
}

rondel_progress rondel__adasum_poll(rondel_adasum *self, rondel_status *status)
{
    self->status = status;
    return self->next(self);
}

/* A level is an all-to-all in which each rank has at most one flow. */
static void begin_move(rondel_adasum *self, char *own, char *other)
{
    rondel_host_collective *host = self->host;
    rondel_reduction bytes = rondel__no_reduction();
    size_t count = rondel__adasum_bytes(self, self->count);

    rondel__host_collective_begin(
        host, self->broadcasting ? RONDEL_BROADCAST : RONDEL_ALLTOALL, &bytes,
        self->broadcasting ? self->root : 0,
        (rondel_span){own, own, .count = count});
    for (int rank = 0; !self->broadcasting && rank < host->size; rank++) {
        rondel__host_collective_share(
            host, rank,
            (rondel_span){.input = own, .count = rank == self->to ? count : 0});
        rondel__host_collective_slice(
            host, rank,
            (rondel_span){.output = other,
                          .count = rank == self->from ? count : 0});
    }
}

rondel_progress rondel__adasum_move_on_host(rondel_adasum *self, char *own,
                                            char *other)
{
    if (!self->host->running)
        begin_move(self, own, other);
    return rondel__host_collective_poll(self->host, self->status);
}
