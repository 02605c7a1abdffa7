#include "test/mpi/call.h"

#include "test/support/random.h"
#include "test/support/reference.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = 0xa5, GUARD_BYTES = 64 };

typedef struct buffer {
    unsigned char *block, *data; /* NULL if there is none */
} buffer;

typedef struct member {
    int64_t shape[2];
    size_t bytes;
    unsigned char *values, *expected;
    buffer input, output;
} member;

static void fill_bytes(unsigned char *data, size_t bytes, uint64_t seed,
                       int rank)
{
    uint64_t state = random_next(&seed) ^ (uint64_t)rank;

    for (size_t i = 0; i < bytes; i++)
        data[i] = (unsigned char)random_next(&state);
}

/* Ranks share few cores, so one works out a large answer for all. */
static void expect(const call *c, member *m, rondel_dtype dtype, size_t count,
                   uint64_t seed)
{
    const rondel_options *o = &c->options;
    reference_call reduction = {dtype, c->op, o->compression, o->prescale,
                                o->postscale};
    bool large = count > 10000;

    if (!large || job_rank() == 0)
        reference_expect(&reduction, job_size(), job_hosts(c->layout), seed,
                         m->expected, count);
    if (large)
        MPI_Bcast(m->expected, (int)m->bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void add(call *c, rondel_dtype dtype, size_t element_bytes, size_t count)
{
    uint64_t seed = c->seed * CALL_MAX_TENSORS + c->count;
    int ndim = count == CALL_SCALAR ? 0 : count % 3 == 0 ? 2 : 1;
    member *m = calloc(1, sizeof *m);

    REQUIRE(m != NULL && c->count < CALL_MAX_TENSORS);
    count = ndim == 0 ? 1 : count;
    m->shape[0] = (int64_t)(ndim == 2 ? count / 3 : count);
    m->shape[1] = 3;
    m->bytes = count * element_bytes;
    m->values = malloc(2 * m->bytes + 1);
    REQUIRE(m->values != NULL);
    m->expected = m->values + m->bytes;
    if (c->op) {
        reference_fill(m->values, dtype, count, seed, job_rank());
        expect(c, m, dtype, count, seed);
    } else {
        fill_bytes(m->values, m->bytes, seed, job_rank());
        fill_bytes(m->expected, m->bytes, seed, c->root);
    }
    c->members[c->count] = m;
    c->tensors[c->count++] =
        rondel_tensor_of(NULL, NULL, dtype, ndim, ndim ? m->shape : NULL);
}

void call_add(call *c, rondel_dtype dtype, size_t count)
{
    add(c, dtype, rondel_dtype_bytes(dtype), count);
}

void call_add_opaque(call *c, size_t element_bytes, size_t count)
{
    add(c, RONDEL_OPAQUE, element_bytes, count);
    c->tensors[c->count - 1].element_bytes = element_bytes;
}

void call_destroy(call *c)
{
    for (size_t i = 0; i < c->count; i++) {
        free(c->members[i]->values);
        free(c->members[i]);
    }
    c->count = 0;
}

static buffer allocate(size_t bytes, uint64_t *random)
{
    size_t before = GUARD_BYTES + random_below(random, 64);
    unsigned char *block = malloc(before + bytes + GUARD_BYTES);

    REQUIRE(block != NULL);
    memset(block, GUARD, before + bytes + GUARD_BYTES);
    return (buffer){block, block + before};
}

static void arm(member *m, rondel_tensor *tensor, bool needs_input,
                uint64_t *random)
{
    enum { IN_PLACE, OUT_OF_PLACE, NO_INPUT };
    uint64_t style = random_below(random, needs_input ? 2 : 3);

    m->input = m->output = (buffer){NULL, NULL};
    /* Frameworks often give an empty tensor no address. */
    if (m->bytes > 0 || random_below(random, 2)) {
        m->output = allocate(m->bytes, random);
        if (style == OUT_OF_PLACE)
            m->input = allocate(m->bytes, random);
        if (style != NO_INPUT)
            memcpy(style == IN_PLACE ? m->output.data : m->input.data,
                   m->values, m->bytes);
    }
    tensor->input = style == IN_PLACE ? m->output.data : m->input.data;
    tensor->output = m->output.data;
}

void call_arm(call *c, uint64_t *random)
{
    bool needs_input = c->op || c->root == job_rank();

    for (size_t i = 0; i < c->count; i++)
        arm(c->members[i], &c->tensors[i], needs_input, random);
}

void call_start(call *c, const job *j)
{
    rondel_status status =
        c->op ? rondel_allreduce_async(j->world, c->name, c->tensors, c->count,
                                       c->op, &c->options, &c->request)
              : rondel_broadcast_async(j->world, c->name, c->tensors, c->count,
                                       c->root, &c->options, &c->request);

    REQUIRE(status == RONDEL_OK);
}

void call_run(call *c, const job *j)
{
    CHECK_OK(c->op ? rondel_allreduce(j->world, c->name, c->tensors, c->count,
                                      c->op, &c->options)
                   : rondel_broadcast(j->world, c->name, c->tensors, c->count,
                                      c->root, &c->options));
}

static bool guards_hold(const buffer *b, size_t bytes)
{
    bool hold = true;

    for (size_t i = 0; b->block && i < GUARD_BYTES; i++)
        hold &= *(b->data - 1 - i) == GUARD && b->data[bytes + i] == GUARD;
    return hold;
}

static void check_output(const call *c, size_t index, const job *j)
{
    const member *m = c->members[index];
    const unsigned char *got = m->output.data;
    rondel_dtype dtype = c->op ? c->tensors[index].dtype : RONDEL_UINT8;
    size_t count = m->bytes / rondel_dtype_bytes(dtype);
    size_t i = reference_compare(got, m->expected, dtype, count);
    bool same = i == count;

    CHECK(same,
          "%s: \"%s\" (%s, compression %d, scales %g and %g), tensor %zu of "
          "%zu: %s %zu of %zu is %#" PRIx64 ", not %#" PRIx64,
          j->label, c->name, c->op ? rondel_op_name(c->op) : "broadcast",
          (int)c->options.compression, c->options.prescale,
          c->options.postscale, index, c->count, rondel_dtype_name(dtype), i,
          count, same ? 0 : reference_bits(got, dtype, i),
          same ? 0 : reference_bits(m->expected, dtype, i));
}

void call_finish(call *c, const job *j)
{
    if (c->request) {
        CHECK_OK(rondel_wait(c->request));
        rondel_release(c->request);
        c->request = NULL;
    }
    for (size_t i = 0; i < c->count; i++) {
        member *m = c->members[i];

        check_output(c, i, j);
        CHECK(!m->input.data || !memcmp(m->input.data, m->values, m->bytes),
              "%s: \"%s\" changed input %zu", j->label, c->name, i);
        CHECK(guards_hold(&m->input, m->bytes) &&
                  guards_hold(&m->output, m->bytes),
              "%s: \"%s\" wrote beside tensor %zu", j->label, c->name, i);
        free(m->input.block);
        free(m->output.block);
    }
}
