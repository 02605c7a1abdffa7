#include "test/kernels/kernel_case.h"

#include "ops/cpu/kernel.h"
#include "test/support/random.h"
#include "test/support/suite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = 0xa5, GUARD_BYTES = 64, MOST_BUFFERS = 4 * CASE_MAX_RANKS };

/* One case on one instruction set. */
typedef struct run {
    const kernel_case *kernel_case;
    rondel_kernel kernel;
    uint64_t random;
    struct buffer {
        unsigned char *block;
        size_t before, bytes;
    } buffers[MOST_BUFFERS];
    int buffer_count;
} run;

typedef struct partial {
    void *data;
    int ranks;
} partial;

/* Allocates elements at a random address between guards. The run owns them. */
static void *allocate(run *r, size_t element_bytes)
{
    struct buffer *b = &r->buffers[r->buffer_count++];

    REQUIRE(r->buffer_count <= MOST_BUFFERS);
    b->before = GUARD_BYTES + random_below(&r->random, 64);
    b->bytes = r->kernel_case->count * element_bytes;
    b->block = malloc(b->before + b->bytes + GUARD_BYTES);
    REQUIRE(b->block != NULL);
    memset(b->block, GUARD, b->before + b->bytes + GUARD_BYTES);
    return b->block + b->before;
}

static void check_guards_and_free(run *r)
{
    bool intact = true;

    for (struct buffer *b = r->buffers; b < r->buffers + r->buffer_count; b++) {
        for (size_t i = 0; i < GUARD_BYTES; i++)
            intact &= b->block[b->before - 1 - i] == GUARD &&
                      b->block[b->before + b->bytes + i] == GUARD;
        free(b->block);
    }
    CHECK(intact, "%s wrote outside %zu elements of %s",
          rondel__isa_name(r->kernel.isa), r->kernel_case->count,
          rondel_dtype_name(r->kernel_case->call.dtype));
}

static void *pack(run *r, const void *input)
{
    const rondel_kernel *k = &r->kernel;
    size_t count = r->kernel_case->count;
    void *tensor = allocate(r, k->tensor_bytes), *wire = tensor;

    memcpy(tensor, input, count * k->tensor_bytes);
    if (!r->kernel_case->aliased || !k->direct)
        wire = allocate(r, k->wire_bytes);
    rondel__kernel_pack(k, wire, tensor, count);
    return wire;
}

static void *reduce_on_one_host(run *r, void *const *wires)
{
    const kernel_case *t = r->kernel_case;
    const rondel_kernel *k = &r->kernel;
    int first = (int)random_below(&r->random, (uint64_t)t->ranks);
    void *result = t->aliased ? wires[first] : allocate(r, k->wire_bytes);
    void *copy = NULL;

    if (random_below(&r->random, 4) > 0)
        copy = t->aliased ? wires[(first + 1) % t->ranks]
                          : allocate(r, k->wire_bytes);
    rondel__kernel_reduce(k, result, copy, (const void *const *)wires,
                          t->count);
    if (copy)
        CHECK(memcmp(result, copy, t->count * k->wire_bytes) == 0,
              "the copy differs from the result");
    return result;
}

static partial reduce_node(run *r, void *const *wires, int host)
{
    const kernel_case *t = r->kernel_case;
    const rondel_kernel *k = &r->kernel;
    const void *local[CASE_MAX_RANKS];
    partial p = {NULL, 0};

    for (int rank = 0; rank < t->ranks; rank++)
        if (t->hosts[rank] == host)
            local[p.ranks++] = p.data = wires[rank];
    if (p.ranks == 0)
        return p;
    if (!t->aliased || k->partial_bytes != k->wire_bytes)
        p.data = allocate(r, k->partial_bytes);
    rondel__kernel_reduce_node(k, p.data, local, p.ranks, t->count);
    return p;
}

static partial combine(run *r, partial low, partial high)
{
    const rondel_kernel *k = &r->kernel;
    partial p = {random_below(&r->random, 2) ? low.data : high.data,
                 low.ranks + high.ranks};
    size_t bytes = p.ranks == k->ranks ? k->wire_bytes : k->partial_bytes;

    if (!r->kernel_case->aliased || bytes != k->partial_bytes)
        p.data = allocate(r, bytes);
    rondel__kernel_combine(k, p.data, low.data, low.ranks, high.data,
                           high.ranks, r->kernel_case->count);
    return p;
}

static void *reduce_on_hosts(run *r, void *const *wires)
{
    partial parts[CASE_MAX_RANKS + 1];
    size_t count = 0;

    while ((parts[count] = reduce_node(r, wires, (int)count)).ranks > 0)
        count++;
    REQUIRE(count > 1);
    /* Pair from the left until a power of two is left, and again. */
    while (count > 1) {
        size_t left = 1;

        while (2 * left < count)
            left *= 2;
        for (size_t i = 0; i < left; i++)
            parts[i] = i < count - left
                           ? combine(r, parts[2 * i], parts[2 * i + 1])
                           : parts[i + count - left];
        count = left;
    }
    return parts[0].data;
}

static void compare(const run *r, const void *output, const void *expected)
{
    const kernel_case *t = r->kernel_case;
    const reference_call *c = &t->call;
    size_t i = reference_compare(output, expected, c->dtype, t->count);
    bool same = i == t->count;

    CHECK(same,
          "%s: %s %s of %d ranks%s, compression %d, scales %g and %g, seed "
          "%" PRIu64 ": element %zu of %zu is %#" PRIx64 ", not %#" PRIx64,
          rondel__isa_name(r->kernel.isa), rondel_dtype_name(c->dtype),
          rondel_op_name(c->op), t->ranks, t->hosts ? " on several hosts" : "",
          (int)c->compression, c->prescale, c->postscale, t->seed, i, t->count,
          same ? 0 : reference_bits(output, c->dtype, i),
          same ? 0 : reference_bits(expected, c->dtype, i));
}

static void run_on(const rondel_isa *isa, const kernel_case *t,
                   const void *const *inputs, const void *expected)
{
    const reference_call *c = &t->call;
    rondel_reduction reduction = {c->dtype,    c->op,        c->compression,
                                  c->prescale, c->postscale, 0};
    run r = {.kernel_case = t, .random = t->seed};
    void *wires[CASE_MAX_RANKS] = {0}, *wire, *output;

    rondel__kernel_prepare(&r.kernel, isa, &reduction, t->ranks);
    r.kernel.uncached = t->uncached;
    REQUIRE(r.kernel.partial_bytes <= RONDEL_MAX_PARTIAL_BYTES);
    for (int rank = 0; rank < t->ranks; rank++)
        wires[rank] = pack(&r, inputs[rank]);
    wire =
        t->hosts ? reduce_on_hosts(&r, wires) : reduce_on_one_host(&r, wires);
    output = t->aliased && r.kernel.direct
                 ? wire
                 : allocate(&r, r.kernel.tensor_bytes);
    rondel__kernel_unpack(&r.kernel, output, wire, t->count);
    compare(&r, output, expected);
    check_guards_and_free(&r);
}

/* Returns a list that ends with NULL. It is cached, since CPUID is slow. */
static const rondel_isa *const *available_sets(void)
{
    static const rondel_isa *sets[RONDEL_SIMD_NEON + 1];
    int count = 0;

    if (sets[0])
        return sets;
    for (int simd = RONDEL_SIMD_GENERIC; simd <= RONDEL_SIMD_NEON; simd++) {
        if (rondel__isa_select((rondel_simd)simd, &sets[count]) == RONDEL_OK)
            count++;
        else
            printf("\n    skipping a set: %s ", rondel_last_error());
    }
    REQUIRE(count > 0);
    return sets;
}

void kernel_case_run(const kernel_case *t)
{
    size_t bytes = t->count * rondel_dtype_bytes(t->call.dtype);
    char *expected = malloc((size_t)(t->ranks + 1) * bytes + 1);
    const void *inputs[CASE_MAX_RANKS] = {0};

    REQUIRE(expected != NULL && t->ranks <= CASE_MAX_RANKS);
    for (int rank = 0; rank < t->ranks; rank++) {
        char *seeded = expected + (size_t)(rank + 1) * bytes;

        inputs[rank] = t->inputs ? t->inputs[rank] : seeded;
        if (!t->inputs)
            reference_fill(seeded, t->call.dtype, t->count, t->seed, rank);
    }
    reference_allreduce(&t->call, t->ranks, t->hosts, inputs, expected,
                        t->count);
    for (const rondel_isa *const *isa = available_sets(); *isa; isa++)
        run_on(*isa, t, inputs, expected);
    free(expected);
}
