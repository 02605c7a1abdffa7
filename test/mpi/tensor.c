#include "test/mpi/tensor.h"

#include "test/mpi/memory.h"
#include "test/support/random.h"
#include "test/support/reference.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD = 0xa5, GUARD_BYTES = 64 };

/* A GPU needs the numbers that it reduces aligned. */
static size_t alignment_of(const call *c, const test_tensor *t)
{
    size_t parts = 1;
    rondel_dtype dtype = reference_parts(t->expected.spec.dtype, &parts);

    return memory_kind() == RONDEL_CUDA && collective_reduces(c->kind)
               ? rondel_dtype_bytes(dtype)
               : 1;
}

static void allocate(test_tensor *t, const call *c, buffer *b, size_t bytes)
{
    uint64_t *random = &t->random;
    size_t unit = alignment_of(c, t);
    size_t before = GUARD_BYTES + random_below(random, 64 / unit) * unit;

    /* Frameworks often give an empty tensor no address. */
    if (bytes == 0 && random_below(random, 2))
        return;
    b->block_bytes = before + bytes + GUARD_BYTES;
    b->block = malloc(b->block_bytes);
    b->wanted = malloc(b->block_bytes);
    REQUIRE(b->block && b->wanted);
    memset(b->block, GUARD, b->block_bytes);
    memset(b->wanted, GUARD, b->block_bytes);
    b->data = b->block + before;
    b->mirror = memory_mirror(b->block, b->block_bytes);
}

static void publish(const buffer *b)
{
    if (b->block)
        memory_upload(b->mirror, b->block, b->block_bytes);
}

/* These two give the address of the operand, which lies `offset` bytes in. */
static void *expect(const buffer *b, const operand *s, size_t offset)
{
    if (!b->block)
        return NULL;
    if (s->used)
        memcpy(b->wanted + (b->data - b->block) + offset, s->values, s->bytes);
    return b->mirror + (b->data - b->block) + offset;
}

static void *provide(const buffer *b, const operand *s, size_t offset)
{
    if (b->block && s->used)
        memcpy(b->data + offset, s->values, s->bytes);
    return expect(b, s, offset);
}

static void prepare_in_place(test_tensor *t, const call *c,
                             rondel_tensor *tensor)
{
    const operand *in = &t->expected.input, *out = &t->expected.output;

    allocate(t, c, &t->output, in->bytes > out->bytes ? in->bytes : out->bytes);
    tensor->input = provide(&t->output, in, in->offset);
    tensor->output = expect(&t->output, out, out->offset);
    publish(&t->output);
}

void tensor_prepare(test_tensor *t, const call *c, rondel_tensor *tensor,
                    uint64_t seed)
{
    const operand *in = &t->expected.input, *out = &t->expected.output;
    bool allocated = c->rule != FIXED;

    *t = (test_tensor){.expected = t->expected, .random = seed};
    if (!allocated && c->kind != ALLTOALL && c->kind != SHIFT &&
        random_below(&t->random, 2)) {
        prepare_in_place(t, c, tensor);
        return;
    }
    if (in->used || random_below(&t->random, 2))
        allocate(t, c, &t->input, in->bytes);
    if (!allocated && (out->used || random_below(&t->random, 2)))
        allocate(t, c, &t->output, out->bytes);
    tensor->input = provide(&t->input, in, 0);
    tensor->output = expect(&t->output, out, 0);
    publish(&t->input);
    publish(&t->output);
}

static bool describes(const rondel_output *o, const expected_data *e, int ranks)
{
    bool same = o->size >= sizeof *o && o->bytes == e->output.bytes &&
                o->dtype == e->spec.dtype &&
                o->ndim == (e->spec.ndim ? e->spec.ndim : 1) &&
                o->shape[0] == e->output_rows;

    for (int axis = 1; same && axis < o->ndim; axis++)
        same = o->shape[axis] == e->spec.shape[axis];
    return same &&
           !memcmp(o->splits, e->received, (size_t)ranks * sizeof(int64_t));
}

rondel_status tensor_allocate(const rondel_output *output, void **memory,
                              void *arg)
{
    const call *c = arg;
    test_tensor *t;

    REQUIRE(output->index < c->count);
    t = c->states[output->index];
    t->allocations++;
    if (!CHECK(t->allocations == 1 &&
                   describes(output, &t->expected, c->group.size),
               "\"%s\" (%s): allocation %d for tensor %zu, of %zu bytes, is "
               "not the one expected, of %zu",
               c->name, collective_name(c->kind), t->allocations, output->index,
               output->bytes, t->expected.output.bytes))
        return RONDEL_ERR_INVALID;
    allocate(t, c, &t->output, output->bytes);
    publish(&t->output);
    *memory = expect(&t->output, &t->expected.output, 0);
    return RONDEL_OK;
}

static void check_and_free(buffer *b, const char *which, const call *c,
                           size_t index, const job *j)
{
    const expected_data *e = &c->states[index]->expected;
    size_t at;

    if (!b->block)
        return;
    memory_download(b->block, b->mirror, b->block_bytes);
    at = reference_compare(b->block, b->wanted, RONDEL_UINT8, b->block_bytes);
    if (at < b->block_bytes)
        CHECK(false,
              "%s: \"%s\" (%s on %d ranks, joined %#x, %s, root %d, rule %d, "
              "compression %d, scales %g and %g), tensor %zu of %zu (%s, %zu "
              "bytes in, %zu out): byte %td of the %s is %#x, not %#x",
              j->label, c->name, collective_name(c->kind), c->group.size,
              c->group.joined, rondel_op_name(c->op), c->root, (int)c->rule,
              (int)c->options.compression, c->options.prescale,
              c->options.postscale, index, c->count,
              rondel_dtype_name(e->spec.dtype), e->input.bytes, e->output.bytes,
              b->block + at - b->data, which, b->block[at], b->wanted[at]);
    free(b->block);
    free(b->wanted);
}

void tensor_finish(const call *c, size_t index, const job *j)
{
    test_tensor *t = c->states[index];

    CHECK(t->allocations == (c->rule != FIXED && t->expected.output.used),
          "%s: \"%s\" allocated tensor %zu %d times", j->label, c->name, index,
          t->allocations);
    check_and_free(&t->input, "input", c, index, j);
    check_and_free(&t->output, "output", c, index, j);
}
