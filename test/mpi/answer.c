#include "test/mpi/answer.h"

#include "test/mpi/memory.h"
#include "test/support/random.h"
#include "test/support/reference.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

typedef struct problem {
    const call *call;
    rondel_dtype dtype;
    bool scalar;
    int64_t rows;
    size_t width, row_bytes;
    uint64_t seed;
} problem;

/* A run of one rank's rows. */
typedef struct run {
    int64_t first, rows;
} run;

static uint64_t draw(uint64_t seed, uint64_t key)
{
    uint64_t state = random_next(&seed) ^ key;

    return random_next(&state);
}

static int64_t rows_between(const problem *p, int from, int to)
{
    const call *c = p->call;
    bool by_pair = c->kind == ALLTOALL && c->rule != BY_SENDER;
    uint64_t pick = draw(p->seed, (uint64_t)from * 64 + (by_pair ? to : 0));

    if (team_has_joined(&c->team, from))
        return 0;
    if (c->rule <= EQUAL || p->scalar)
        return p->rows;
    if (c->rule == LOPSIDED)
        return from == c->root ? p->rows : (int64_t)(pick % 2);
    return pick % 4 == 0 ? 0 : (int64_t)(pick / 4 % (uint64_t)(p->rows + 1));
}

/* Rows are dealt like cards, and only counted. */
static run share(const problem *p, int rank)
{
    int size = p->call->team.size;
    run r = {0, 0};

    for (int i = 0; i <= rank; i++) {
        r.first += r.rows;
        r.rows = (p->rows + size - 1 - i) / size;
    }
    return r;
}

/* The rows of `from` that end up at `to`, in a call that only moves them. */
static run moved(const problem *p, int from, int to)
{
    const call *c = p->call;
    run r = {0, 0};

    if (c->kind == SCATTER)
        return from == c->root ? share(p, to) : r;
    if (c->kind == BROADCAST)
        return (run){0, from == c->root ? p->rows : 0};
    if (c->kind == SHIFT)
        return (run){0, (from + c->root) % c->team.size == to ? p->rows : 0};
    for (int i = 0; c->kind == ALLTOALL && i < to; i++)
        r.first += rows_between(p, from, i);
    r.rows = rows_between(p, from, to);
    return r;
}

static int64_t input_rows(const problem *p)
{
    const team *t = &p->call->team;
    run last;

    if (!collective_may_allocate(p->call->kind))
        return p->rows;
    last = moved(p, t->rank, t->size - 1);
    return last.first + last.rows;
}

static void make_side(side *s, const problem *p, int64_t rows)
{
    s->bytes = (size_t)rows * p->row_bytes;
    s->values = malloc(s->bytes + 1);
    REQUIRE(s->values != NULL);
}

/* Random bits, so floats include NaNs whose payload must arrive. */
static unsigned char *fill(unsigned char *data, const problem *p, int rank,
                           run r)
{
    uint64_t key = draw(~p->seed, (uint64_t)rank), word = 0;
    size_t start = (size_t)r.first * p->row_bytes;
    size_t end = start + (size_t)r.rows * p->row_bytes;
    unsigned mask = p->dtype == RONDEL_BOOL ? 1 : 0xff;

    for (size_t at = start; at < end; at++) {
        if (at == start || at % 8 == 0)
            word = draw(key, at / 8);
        *data++ = (unsigned char)(word >> at % 8 * 8 & mask);
    }
    return data;
}

static void solve_move(answer *a, const problem *p)
{
    const call *c = p->call;
    int me = c->team.rank;
    unsigned char *next;

    fill(a->input.values, p, me, (run){0, input_rows(p)});
    for (int rank = 0; rank < c->team.size; rank++) {
        if (rank == me && (c->kind == ALLGATHER || c->kind == GATHER))
            a->input.offset = (size_t)a->output_rows * p->row_bytes;
        a->sent[rank] = moved(p, me, rank).rows;
        a->received[rank] = moved(p, rank, me).rows;
        a->output_rows += a->received[rank];
    }
    make_side(&a->output, p, a->output_rows);
    next = a->output.values;
    for (int rank = 0; rank < c->team.size; rank++)
        next = fill(next, p, rank, moved(p, rank, me));
}

static void solve_reduction(answer *a, const problem *p)
{
    const call *c = p->call;
    const team *t = &c->team;
    reference_call reduction = {p->dtype, c->op, c->options.compression,
                                c->options.prescale, c->options.postscale};
    size_t count = (size_t)p->rows * p->width;
    /* Ranks share few cores, so one works out a large answer for all. */
    bool shared = count > 10000 && !t->group && !t->joined;

    reference_fill(a->input.values, p->dtype, count, p->seed, t->rank);
    make_side(&a->output, p, p->rows);
    if (!shared || t->rank == 0)
        reference_expect_joined(&reduction, t->size,
                                !t->group && memory_is_flat() ? NULL : t->hosts,
                                t->joined, p->seed, a->output.values, count);
    if (shared)
        MPI_Bcast(a->output.values, (int)a->output.bytes, MPI_BYTE, 0,
                  MPI_COMM_WORLD);
    if (c->kind == REDUCE_SCATTER) {
        a->output.bytes = (size_t)share(p, t->rank).rows * p->row_bytes;
        memmove(a->output.values, a->output.values + a->output.offset,
                a->output.bytes);
    }
}

answer answer_create(const call *c, form f, uint64_t seed)
{
    problem p = {c, f.dtype, f.ndim == 0, f.ndim ? f.shape[0] : 1, 1, 0, seed};
    bool is_root = c->team.rank == c->root;
    answer a = {.form = f};

    for (int axis = 1; axis < f.ndim; axis++)
        p.width *= (size_t)f.shape[axis];
    p.row_bytes = p.width * (f.element_bytes + rondel_dtype_bytes(f.dtype));
    a.form.shape[0] = input_rows(&p);
    a.input.used = is_root || (c->kind != BROADCAST && c->kind != SCATTER);
    a.output.used = is_root || (c->kind != REDUCE && c->kind != GATHER);
    if (c->kind == SCATTER || c->kind == REDUCE_SCATTER)
        a.output.offset = (size_t)share(&p, c->team.rank).first * p.row_bytes;
    make_side(&a.input, &p, a.form.shape[0]);
    if (collective_reduces(c->kind))
        solve_reduction(&a, &p);
    else
        solve_move(&a, &p);
    return a;
}

void answer_destroy(answer *a)
{
    free(a->input.values);
    free(a->output.values);
}
