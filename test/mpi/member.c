#include "test/mpi/member.h"

#include "test/mpi/memory.h"
#include "test/support/random.h"
#include "test/support/reference.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD = 0xa5, GUARD_BYTES = 64 };

/* A GPU needs the numbers that it reduces aligned. */
static size_t alignment_of(const call *c, const member *m)
{
    size_t parts = 1;
    rondel_dtype dtype = reference_parts(m->answer.form.dtype, &parts);

    return memory_kind() == RONDEL_CUDA && collective_reduces(c->kind)
               ? rondel_dtype_bytes(dtype)
               : 1;
}

static void allocate(member *m, const call *c, buffer *b, size_t bytes)
{
    uint64_t *random = &m->random;
    size_t unit = alignment_of(c, m);
    size_t before = GUARD_BYTES + random_below(random, 64 / unit) * unit;

    /* Frameworks often give an empty tensor no address. */
    if (bytes == 0 && random_below(random, 2))
        return;
    b->block_bytes = before + bytes + GUARD_BYTES;
    b->block = malloc(b->block_bytes);
    b->image = malloc(b->block_bytes);
    REQUIRE(b->block && b->image);
    memset(b->block, GUARD, b->block_bytes);
    memset(b->image, GUARD, b->block_bytes);
    b->data = b->block + before;
    b->twin = memory_twin(b->block, b->block_bytes);
}

static void publish(const buffer *b)
{
    if (b->block)
        memory_upload(b->twin, b->block, b->block_bytes);
}

/* These two give the address of the side, which lies `offset` bytes in. */
static void *expect(const buffer *b, const side *s, size_t offset)
{
    if (!b->block)
        return NULL;
    if (s->used)
        memcpy(b->image + (b->data - b->block) + offset, s->values, s->bytes);
    return b->twin + (b->data - b->block) + offset;
}

static void *provide(const buffer *b, const side *s, size_t offset)
{
    if (b->block && s->used)
        memcpy(b->data + offset, s->values, s->bytes);
    return expect(b, s, offset);
}

static void arm_in_place(member *m, const call *c, rondel_tensor *tensor)
{
    const side *in = &m->answer.input, *out = &m->answer.output;

    allocate(m, c, &m->output, in->bytes > out->bytes ? in->bytes : out->bytes);
    tensor->input = provide(&m->output, in, in->offset);
    tensor->output = expect(&m->output, out, out->offset);
    publish(&m->output);
}

void member_arm(member *m, const call *c, rondel_tensor *tensor, uint64_t seed)
{
    const side *in = &m->answer.input, *out = &m->answer.output;
    bool allocated = c->rule != FIXED;

    *m = (member){.answer = m->answer, .random = seed};
    if (!allocated && c->kind != ALLTOALL && c->kind != SHIFT &&
        random_below(&m->random, 2)) {
        arm_in_place(m, c, tensor);
        return;
    }
    if (in->used || random_below(&m->random, 2))
        allocate(m, c, &m->input, in->bytes);
    if (!allocated && (out->used || random_below(&m->random, 2)))
        allocate(m, c, &m->output, out->bytes);
    tensor->input = provide(&m->input, in, 0);
    tensor->output = expect(&m->output, out, 0);
    publish(&m->input);
    publish(&m->output);
}

static bool describes(const rondel_output *o, const answer *a, int ranks)
{
    bool same = o->size >= sizeof *o && o->bytes == a->output.bytes &&
                o->dtype == a->form.dtype &&
                o->ndim == (a->form.ndim ? a->form.ndim : 1) &&
                o->shape[0] == a->output_rows;

    for (int axis = 1; same && axis < o->ndim; axis++)
        same = o->shape[axis] == a->form.shape[axis];
    return same &&
           !memcmp(o->splits, a->received, (size_t)ranks * sizeof(int64_t));
}

rondel_status member_allocate(const rondel_output *output, void **memory,
                              void *arg)
{
    const call *c = arg;
    member *m;

    REQUIRE(output->index < c->count);
    m = c->members[output->index];
    m->allocations++;
    if (!CHECK(m->allocations == 1 &&
                   describes(output, &m->answer, c->team.size),
               "\"%s\" (%s): allocation %d for tensor %zu, of %zu bytes, is "
               "not the one expected, of %zu",
               c->name, collective_name(c->kind), m->allocations, output->index,
               output->bytes, m->answer.output.bytes))
        return RONDEL_ERR_INVALID;
    allocate(m, c, &m->output, output->bytes);
    publish(&m->output);
    *memory = expect(&m->output, &m->answer.output, 0);
    return RONDEL_OK;
}

static void check_and_free(buffer *b, const char *which, const call *c,
                           size_t index, const job *j)
{
    const answer *a = &c->members[index]->answer;
    size_t at;

    if (!b->block)
        return;
    memory_download(b->block, b->twin, b->block_bytes);
    at = reference_compare(b->block, b->image, RONDEL_UINT8, b->block_bytes);
    if (at < b->block_bytes)
        CHECK(false,
              "%s: \"%s\" (%s on %d ranks, joined %#x, %s, root %d, rule %d, "
              "compression %d, scales %g and %g), tensor %zu of %zu (%s, %zu "
              "bytes in, %zu out): byte %td of the %s is %#x, not %#x",
              j->label, c->name, collective_name(c->kind), c->team.size,
              c->team.joined, rondel_op_name(c->op), c->root, (int)c->rule,
              (int)c->options.compression, c->options.prescale,
              c->options.postscale, index, c->count,
              rondel_dtype_name(a->form.dtype), a->input.bytes, a->output.bytes,
              b->block + at - b->data, which, b->block[at], b->image[at]);
    free(b->block);
    free(b->image);
}

void member_finish(const call *c, size_t index, const job *j)
{
    member *m = c->members[index];

    CHECK(m->allocations == (c->rule != FIXED && m->answer.output.used),
          "%s: \"%s\" allocated tensor %zu %d times", j->label, c->name, index,
          m->allocations);
    check_and_free(&m->input, "input", c, index, j);
    check_and_free(&m->output, "output", c, index, j);
}
