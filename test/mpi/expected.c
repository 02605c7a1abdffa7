#include "test/mpi/expected.h"

#include "test/mpi/memory.h"
#include "test/support/random.h"
#include "test/support/reference.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

typedef struct tensor_case {
    const call *call;
    rondel_dtype dtype;
    bool scalar;
    int64_t rows;
    size_t width, row_bytes;
    uint64_t seed;
} tensor_case;

/* A run of one rank's rows. */
typedef struct run {
    int64_t first, rows;
} run;

static uint64_t draw(uint64_t seed, uint64_t key)
{
    uint64_t state = random_next(&seed) ^ key;

    return random_next(&state);
}

static int64_t rows_between(const tensor_case *p, int from, int to)
{
    const call *c = p->call;
    bool by_pair = c->kind == ALLTOALL && c->rule != BY_SENDER;
    uint64_t pick = draw(p->seed, (uint64_t)from * 64 + (by_pair ? to : 0));

    if (group_has_joined(&c->group, from))
        return 0;
    if (c->rule <= EQUAL || p->scalar)
        return p->rows;
    if (c->rule == SKEWED)
        return from == c->root ? p->rows : (int64_t)(pick % 2);
    return pick % 4 == 0 ? 0 : (int64_t)(pick / 4 % (uint64_t)(p->rows + 1));
}

/* The rows of a rank's share. Lower ranks get the longer shares. */
static run share(const tensor_case *p, int rank)
{
    int size = p->call->group.size;
    run r = {0, 0};

    for (int i = 0; i <= rank; i++) {
        r.first += r.rows;
        r.rows = (p->rows + size - 1 - i) / size;
    }
    return r;
}

/* The rows of `from` that end up at `to`, in a call that only moves them. */
static run moved(const tensor_case *p, int from, int to)
{
    const call *c = p->call;
    run r = {0, 0};

    if (c->kind == SCATTER)
        return from == c->root ? share(p, to) : r;
    if (c->kind == BROADCAST)
        return (run){0, from == c->root ? p->rows : 0};
    if (c->kind == SHIFT)
        return (run){0, (from + c->root) % c->group.size == to ? p->rows : 0};
    for (int i = 0; c->kind == ALLTOALL && i < to; i++)
        r.first += rows_between(p, from, i);
    r.rows = rows_between(p, from, to);
    return r;
}

static int64_t input_rows(const tensor_case *p)
{
    const test_group *g = &p->call->group;
    run last;

    if (!collective_may_allocate(p->call->kind))
        return p->rows;
    last = moved(p, g->rank, g->size - 1);
    return last.first + last.rows;
}

static void allocate_operand(operand *s, const tensor_case *p, int64_t rows)
{
    s->bytes = (size_t)rows * p->row_bytes;
    s->values = malloc(s->bytes + 1);
    REQUIRE(s->values != NULL);
}

/* Random bits, so floats include NaNs whose payload must arrive. */
static unsigned char *fill(unsigned char *data, const tensor_case *p, int rank,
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

static void expect_move(expected_data *e, const tensor_case *p)
{
    const call *c = p->call;
    int me = c->group.rank;
    unsigned char *next;

    fill(e->input.values, p, me, (run){0, input_rows(p)});
    for (int rank = 0; rank < c->group.size; rank++) {
        if (rank == me && (c->kind == ALLGATHER || c->kind == GATHER))
            e->input.offset = (size_t)e->output_rows * p->row_bytes;
        e->sent[rank] = moved(p, me, rank).rows;
        e->received[rank] = moved(p, rank, me).rows;
        e->output_rows += e->received[rank];
    }
    allocate_operand(&e->output, p, e->output_rows);
    next = e->output.values;
    for (int rank = 0; rank < c->group.size; rank++)
        next = fill(next, p, rank, moved(p, rank, me));
}

static void expect_reduction(expected_data *e, const tensor_case *p)
{
    const call *c = p->call;
    const test_group *g = &c->group;
    reference_call reduction = {p->dtype, c->op, c->options.compression,
                                c->options.prescale, c->options.postscale};
    size_t count = (size_t)p->rows * p->width;
    /* Ranks share few cores, so one works out a large result for all. */
    bool shared = count > 10000 && !g->handle && !g->joined;

    reference_fill(e->input.values, p->dtype, count, p->seed, g->rank);
    allocate_operand(&e->output, p, p->rows);
    if (!shared || g->rank == 0)
        reference_expect_joined(&reduction, g->size,
                                memory_is_flat() ? NULL : g->hosts, g->joined,
                                p->seed, e->output.values, count);
    if (shared)
        MPI_Bcast(e->output.values, (int)e->output.bytes, MPI_BYTE, 0,
                  MPI_COMM_WORLD);
    if (c->kind == REDUCE_SCATTER) {
        e->output.bytes = (size_t)share(p, g->rank).rows * p->row_bytes;
        memmove(e->output.values, e->output.values + e->output.offset,
                e->output.bytes);
    }
}

expected_data expected_create(const call *c, tensor_spec spec, uint64_t seed)
{
    tensor_case p = {
        c, spec.dtype, spec.ndim == 0, spec.ndim ? spec.shape[0] : 1, 1,
        0, seed};
    bool is_root = c->group.rank == c->root;
    expected_data e = {.spec = spec};

    for (int axis = 1; axis < spec.ndim; axis++)
        p.width *= (size_t)spec.shape[axis];
    p.row_bytes =
        p.width * (spec.element_bytes + rondel_dtype_bytes(spec.dtype));
    e.spec.shape[0] = input_rows(&p);
    e.input.used = is_root || (c->kind != BROADCAST && c->kind != SCATTER);
    e.output.used = is_root || (c->kind != REDUCE && c->kind != GATHER);
    if (c->kind == SCATTER || c->kind == REDUCE_SCATTER)
        e.output.offset = (size_t)share(&p, c->group.rank).first * p.row_bytes;
    allocate_operand(&e.input, &p, e.spec.shape[0]);
    if (collective_reduces(c->kind))
        expect_reduction(&e, &p);
    else
        expect_move(&e, &p);
    return e;
}

void expected_destroy(expected_data *e)
{
    free(e->input.values);
    free(e->output.values);
}
