/* Launches the shipped PTX as the engine does, and compares the results with
 * those of the CPU's kernels, bit for bit. TEST_KERNELS names the library that
 * holds the translated PTX. */
#include "core/util/util.h"
#include "ops/cpu/kernel.h"
#include "test/cuda/ptx/machine.h"
#include "test/support/norm.h"
#include "test/support/random.h"
#include "test/support/reference.h"
#include "test/support/reference_adasum.h"
#include "test/support/reference_int8.h"
#include "test/support/suite.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static rondel_gpu_stream stream;
static const rondel_isa *isa;
static uint64_t seed = 1;

#define PICK(array) ((array)[random_below(&seed, COUNT_OF(array))])

static const double scales[] = {1, 1, 1, 0.5, 1 / 3.0, -3.25, 1e-30, 1e30, 0};

static size_t below(size_t limit)
{
    return random_below(&seed, limit);
}

static void check_same(const char *what, const void *gpu, const void *cpu,
                       rondel_dtype dtype, size_t count)
{
    size_t at = reference_compare(gpu, cpu, dtype, count);

    if (at == count)
        CHECK(true, "%s", what);
    else
        CHECK(false,
              "%s of %s: element %zu of %zu is %llx, but %llx on the CPU", what,
              rondel_dtype_name(dtype), at, count,
              (unsigned long long)reference_bits(gpu, dtype, at),
              (unsigned long long)reference_bits(cpu, dtype, at));
}

/* ---- Reductions ---- */

typedef struct reduce_case {
    rondel_reduction reduction;
    int ranks;
    uint32_t words;
    bool reads_peers, strided, in_place;
} reduce_case;

/* The values include NaNs, infinities, zeros, denormals, limits and ties. */
static void make_sources(const reduce_case *c, rondel_reduce_args *args,
                         void **sources)
{
    size_t bytes = (size_t)c->words * RONDEL_WORD_BYTES;
    size_t count = bytes / rondel_dtype_bytes(c->reduction.dtype);
    char *all =
        c->strided ? machine_allocate(c->ranks * bytes, 0, c->in_place) : NULL;
    uint64_t values = random_next(&seed);

    for (int rank = 0; rank < c->ranks; rank++) {
        sources[rank] =
            all ? all + rank * bytes : machine_allocate(bytes, 0, c->in_place);
        reference_fill(sources[rank], c->reduction.dtype, count, values, rank);
        if (!all || rank == 0)
            args->from[rank] = (uintptr_t)sources[rank];
    }
    args->stride = all ? bytes : 0;
}

static void reduce(const reduce_case *c)
{
    const rondel_reduction *r = &c->reduction;
    size_t bytes = (size_t)c->words * RONDEL_WORD_BYTES;
    size_t count = bytes / rondel_dtype_bytes(r->dtype);
    rondel_reduce_args args = {.prescale = r->prescale,
                               .postscale = r->postscale,
                               .op = r->op,
                               .ranks = (uint32_t)c->ranks,
                               .divisor = (uint32_t)(c->ranks - r->uncounted),
                               .words = c->words};
    void *sources[RONDEL_CUDA_MAX_RANKS] = {0}, *result;
    void *expected = machine_allocate(bytes, 0, false);
    rondel_kernel cpu;

    make_sources(c, &args, sources);
    rondel__kernel_prepare(&cpu, isa, r, c->ranks);
    for (int joined = 0; joined < r->uncounted; joined++)
        rondel__kernel_identity(&cpu, sources[joined], count);
    rondel__kernel_reduce(&cpu, expected, NULL, (const void *const *)sources,
                          count);
    result = c->in_place ? sources[below(c->ranks)]
                         : machine_allocate(bytes, 0, true);
    args.to = (uintptr_t)result;
    if (c->reads_peers)
        rondel__stream_reduce_peers(stream, r->dtype, &args);
    else
        rondel__stream_reduce(stream, r->dtype, &args);
    check_same(rondel_op_name(r->op), result, expected, r->dtype, count);
    machine_free_all();
}

static void reduce_on_many_ranks(rondel_dtype dtype, rondel_op op)
{
    static const int ranks[] = {
        1, 2, 2, 3, 4, 5, 7, 8, 9, 17, RONDEL_CUDA_MAX_RANKS};

    for (size_t i = 0; i < 2 * COUNT_OF(ranks); i++) {
        reduce_case c = {
            .reduction = {dtype, op, RONDEL_COMPRESS_NONE, 1, 1, 0},
            .ranks = ranks[i / 2]};

        c.words = 1 + (uint32_t)below(3000 / c.ranks);
        c.reads_peers = below(2);
        c.strided = below(2);
        c.in_place = below(2);
        if (i % 2) {
            c.reduction.prescale = PICK(scales);
            c.reduction.postscale = PICK(scales);
        }
        if (op == RONDEL_AVERAGE && below(3) == 0)
            c.reduction.uncounted = (int)below(c.ranks);
        reduce(&c);
    }
}

static void every_reduction_of_every_type(void)
{
    for (int dtype = RONDEL_FLOAT32; dtype <= RONDEL_UINT64; dtype++)
        for (int op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++)
            reduce_on_many_ranks(dtype, op);
}

/* ---- Moves ---- */

typedef struct move_case {
    const char *name;
    rondel_gpu_kernel kernel;
    rondel_compression compression;
    bool packs; /* from a tensor to the wire */
} move_case;

static const move_case moves[] = {
    {"packing", RONDEL_GPU_copy, RONDEL_COMPRESS_NONE, true},
    {"unpacking", RONDEL_GPU_copy, RONDEL_COMPRESS_NONE, false},
    {"narrowing", RONDEL_GPU_narrow_float16, RONDEL_COMPRESS_FLOAT16, true},
    {"narrowing", RONDEL_GPU_narrow_bfloat16, RONDEL_COMPRESS_BFLOAT16, true},
    {"widening", RONDEL_GPU_widen_float16, RONDEL_COMPRESS_FLOAT16, false},
    {"widening", RONDEL_GPU_widen_bfloat16, RONDEL_COMPRESS_BFLOAT16, false}};

enum { UNPACKING = 1, WIDENING = 4 }; /* places in `moves` */

static rondel_dtype dtype_of(const move_case *c, bool on_wire)
{
    if (c->compression == RONDEL_COMPRESS_NONE)
        return RONDEL_UINT8;
    if (!on_wire)
        return RONDEL_FLOAT32;
    return c->compression == RONDEL_COMPRESS_FLOAT16 ? RONDEL_FLOAT16
                                                     : RONDEL_BFLOAT16;
}

typedef struct piece {
    size_t count;
    size_t skew; /* of the tensor, in elements */
    void *from, *to;
} piece;

/* Only a tensor may start between words. */
static void *allocate_side(const move_case *c, const piece *p, bool on_wire,
                           bool writable)
{
    size_t element_bytes = rondel_dtype_bytes(dtype_of(c, on_wire));

    return machine_allocate(p->count * element_bytes,
                            on_wire ? 0 : p->skew * element_bytes, writable);
}

static piece make_piece(const move_case *c, size_t count, size_t skew)
{
    piece p = {.count = count, .skew = skew};

    p.from = allocate_side(c, &p, !c->packs, false);
    p.to = allocate_side(c, &p, c->packs, true);
    reference_fill(p.from, dtype_of(c, !c->packs), count, random_next(&seed),
                   0);
    return p;
}

static void move(const move_case *c, const piece *pieces, size_t count,
                 double scale, bool reads_peers)
{
    rondel_reduction reduction = {
        dtype_of(c, false), RONDEL_SUM, c->compression, scale, scale, 0};
    rondel_move_list list = {.stream = stream,
                             .kernel = c->kernel,
                             .stagger = (uint32_t)below(256),
                             .reads_peers = reads_peers,
                             .args.scale = scale};
    rondel_kernel cpu;

    rondel__kernel_prepare(&cpu, isa, &reduction, 1);
    for (const piece *p = pieces; p < pieces + count; p++)
        rondel__move_list_add(&list, (uintptr_t)p->from, (uintptr_t)p->to,
                              (uint32_t)(p->count * cpu.wire_bytes));
    rondel__move_list_flush(&list);
    for (const piece *p = pieces; p < pieces + count; p++) {
        void *expected = allocate_side(c, p, c->packs, false);

        (c->packs ? rondel__kernel_pack
                  : rondel__kernel_unpack)(&cpu, expected, p->from, p->count);
        check_same(c->name, p->to, expected, dtype_of(c, c->packs), p->count);
    }
    machine_free_all();
}

/* There are more pieces than one launch takes. */
static void moves_of_every_alignment_and_tail(void)
{
    enum { SKEWS = RONDEL_WORD_BYTES, COUNTS = 2 * RONDEL_WORD_BYTES + 1 };
    piece pieces[SKEWS * COUNTS];

    for (const move_case *c = moves; c < moves + COUNT_OF(moves); c++) {
        for (size_t i = 0; i < COUNT_OF(pieces); i++)
            pieces[i] = make_piece(c, 1 + i / SKEWS, i % SKEWS);
        move(c, pieces, COUNT_OF(pieces), 0.75, !c->packs);
    }
}

static void moves_that_end_near_a_tile(void)
{
    piece pieces[8];

    for (const move_case *c = moves; c < moves + COUNT_OF(moves); c++) {
        size_t tile = RONDEL_TILE_BYTES / rondel_dtype_bytes(dtype_of(c, true));

        for (size_t s = 0; s < COUNT_OF(scales); s++) {
            for (size_t i = 0; i < COUNT_OF(pieces); i++)
                pieces[i] =
                    make_piece(c, tile * (1 + below(4)) / 2 + i % 4 * 9 - 9,
                               i < 4 ? 0 : below(4));
            move(c, pieces, COUNT_OF(pieces), scales[s], s % 2);
        }
    }
}

/* Every 16-bit value is widened. Narrowing gets every upper half of a float32,
 * with lower halves at and beside the ties of both formats. */
static void conversions_of_every_value(void)
{
    static const uint16_t lower[] = {0,      1,      0xfff,  0x1000,
                                     0x1001, 0x3000, 0x7fff, 0x8000,
                                     0x8001, 0xf000, 0xffff};

    for (const move_case *c = moves; c < moves + COUNT_OF(moves); c++) {
        piece p;

        if (c->compression == RONDEL_COMPRESS_NONE)
            continue;
        p = make_piece(c, (c->packs ? COUNT_OF(lower) : 1) << 16, 0);
        for (uint32_t i = 0; i < p.count; i++)
            if (c->packs)
                ((uint32_t *)p.from)[i] = i << 16 | lower[i >> 16];
            else
                ((uint16_t *)p.from)[i] = (uint16_t)i;
        move(c, &p, 1, 1, false);
    }
}

/* A fill writes whole words. */
static void fills_write_the_identity(void)
{
    for (int dtype = RONDEL_FLOAT32; dtype <= RONDEL_UINT64; dtype++) {
        rondel_reduction reduction = {
            dtype, below(RONDEL_PRODUCT + 1), RONDEL_COMPRESS_NONE, 1, 1, 0};
        rondel_move_list list = {.stream = stream, .kernel = RONDEL_GPU_fill};
        size_t size = rondel_dtype_bytes(dtype),
               count = 1 + below(3 * (size_t)RONDEL_TILE_BYTES / size);
        void *filled = machine_allocate(
            rondel__round_up(count * size, RONDEL_WORD_BYTES), 0, true);
        void *expected = machine_allocate(count * size, 0, false);
        rondel_kernel cpu;

        rondel__kernel_prepare(&cpu, isa, &reduction, 2);
        rondel__kernel_identity(&cpu, &list.args.pattern,
                                sizeof list.args.pattern / size);
        rondel__kernel_identity(&cpu, expected, count);
        rondel__move_list_add(&list, 0, (uintptr_t)filled,
                              (uint32_t)(count * size));
        rondel__move_list_flush(&list);
        check_same("a fill", filled, expected, dtype, count);
        machine_free_all();
    }
}

/* ---- Norms ---- */

/* A quarter of the copies are in place. Their memory is not writable, since
 * they must only be read. */
static piece make_measured(rondel_dtype dtype, rondel_dtype wire, size_t count)
{
    size_t size = rondel_dtype_bytes(dtype);
    bool in_place = dtype == wire && below(4) == 0;
    piece p = {.count = count, .skew = below(2) * below(8)};

    p.to = machine_allocate(count * size, p.skew * size, !in_place);
    p.from = in_place
                 ? p.to
                 : machine_allocate(count * rondel_dtype_bytes(wire), 0, false);
    reference_fill(p.from, wire, count, random_next(&seed), 0);
    return p;
}

static void measure(const move_case *c, rondel_dtype dtype, bool reads_peers)
{
    rondel_dtype wire =
        c->compression == RONDEL_COMPRESS_NONE ? dtype : dtype_of(c, true);
    rondel_reduction reduction = {dtype, RONDEL_SUM,   c->compression,
                                  1,     PICK(scales), 0};
    rondel_move_list list = {.stream = stream,
                             .kernel = c->kernel,
                             .reads_peers = reads_peers,
                             .dtype = dtype,
                             .args.scale = reduction.postscale};
    rondel_norm *norm =
        memset(machine_allocate(sizeof *norm, 0, true), 0, sizeof *norm);
    rondel_norm expected = {0};
    piece pieces[48];
    rondel_kernel cpu;

    rondel__kernel_prepare(&cpu, isa, &reduction, 1);
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        piece *p = &pieces[i];

        *p = make_measured(dtype, wire, 1 + (i % 8 ? i : below(30000)));
        rondel__move_list_set_norm(&list, i == 3 ? 0 : (uintptr_t)norm);
        if (i != 3 || p->from != p->to)
            rondel__move_list_add(&list, (uintptr_t)p->from, (uintptr_t)p->to,
                                  (uint32_t)(p->count * cpu.wire_bytes));
    }
    rondel__move_list_flush(&list);
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        const piece *p = &pieces[i];
        void *result = machine_allocate(p->count * cpu.tensor_bytes, 0, false);

        rondel__kernel_unpack(&cpu, result, p->from, p->count);
        check_same(c->name, p->to, result, dtype, p->count);
        if (i != 3)
            norm_add(&expected, result, dtype, p->count);
    }
    norm_check(norm, &expected);
    machine_free_all();
}

/* One piece in the middle of each list is left out of the norm. */
static void norms_of_every_type(void)
{
    for (int i = 0; i < 6; i++) {
        measure(&moves[UNPACKING], RONDEL_FLOAT32, i % 2);
        measure(&moves[UNPACKING], RONDEL_FLOAT16, i % 2);
        measure(&moves[UNPACKING], RONDEL_BFLOAT16, i % 2);
        measure(&moves[WIDENING], RONDEL_FLOAT32, i % 2);
        measure(&moves[WIDENING + 1], RONDEL_FLOAT32, i % 2);
    }
}

/* ---- 8 bits ---- */

static float *make_floats(size_t count, int rank, bool writable)
{
    float *floats = machine_allocate(count * sizeof(float), 0, writable);

    reference_fill_blocks(floats, count, count, rank);
    return floats;
}

static rondel_int8_blocks window_at(char *rounded, size_t blocks, size_t index)
{
    char *window = rounded + index * RONDEL_INT8_WINDOW_BYTES(blocks);

    return (rondel_int8_blocks){
        (int8_t *)window + RONDEL_INT8_CODES_OFFSET(blocks), (uint8_t *)window};
}

/* Returns the rounded windows. A residual is never infinite or NaN. */
static char *quantize(rondel_int8_args args, const rondel_kernel *cpu)
{
    size_t count = (size_t)args.blocks * RONDEL_INT8_BLOCK;
    size_t all = args.windows * count;
    size_t bytes = (size_t)args.windows * RONDEL_INT8_WINDOW_BYTES(args.blocks);
    char *rounded = memset(machine_allocate(bytes, 0, true), 0, bytes);
    char *expected = memset(machine_allocate(bytes, 0, false), 0, bytes);
    float *floats = make_floats(all, 0, false);
    float *residual = make_floats(all, 1, true);
    float *errors = make_floats(all, 1, false);

    for (size_t i = 0; i < all; i++)
        residual[i] = errors[i] = isfinite(errors[i]) ? errors[i] / 256 : 0;
    args.floats = (uintptr_t)floats;
    args.rounded = (uintptr_t)rounded;
    args.residual = (uintptr_t)residual;
    rondel__stream_quantize(stream, &args);
    for (size_t i = 0; i < args.windows; i++)
        rondel__kernel_quantize(cpu, window_at(expected, args.blocks, i),
                                floats + i * count, errors + i * count,
                                args.feeds_back, count);
    check_same("quantizing", rounded, expected, RONDEL_UINT8, bytes);
    check_same("a residual", residual, errors, RONDEL_FLOAT32, all);
    return rounded;
}

static void dequantize(rondel_int8_args args, const rondel_kernel *cpu,
                       char *rounded)
{
    size_t count = (size_t)args.blocks * RONDEL_INT8_BLOCK;
    float *floats = make_floats(args.windows * count, 0, true);
    float *expected = make_floats(args.windows * count, 1, false);
    rondel_int8_sum sum = {(int)args.sources,
                           RONDEL_INT8_WINDOW_BYTES((size_t)args.blocks),
                           (int)args.divisor, (float)args.postscale};

    args.floats = (uintptr_t)floats;
    args.rounded = (uintptr_t)rounded;
    rondel__stream_dequantize(stream, &args);
    for (size_t i = 0; i < args.windows; i++)
        rondel__kernel_dequantize(cpu, expected + i * count,
                                  window_at(rounded, args.blocks, i), sum,
                                  count);
    check_same("dequantizing", floats, expected, RONDEL_FLOAT32,
               args.windows * count);
}

static void rounding_to_8_bits_and_back(void)
{
    const rondel_kernel cpu = {.isa = isa};

    for (uint32_t i = 0; i < 24; i++) {
        rondel_int8_args args = {.windows = 1 + i % 5,
                                 .blocks =
                                     1 + (uint32_t)below(i < 8 ? 17 : 400),
                                 .feeds_back = i % 2,
                                 .sources = 1,
                                 .divisor = 1 + i % 7,
                                 .postscale = PICK(scales)};
        char *rounded = quantize(args, &cpu);

        dequantize(args, &cpu, rounded);
        args.sources = args.windows;
        args.windows = 1;
        dequantize(args, &cpu, rounded);
        machine_free_all();
    }
}

/* ---- Adasum ---- */

static uint64_t allocate_array(size_t count, size_t bytes)
{
    return (uintptr_t)machine_allocate(count * bytes, 0, true);
}

static char *piece_of(const rondel_adasum_args *args, uint64_t window,
                      rondel_dtype dtype, uint32_t index)
{
    return (char *)(uintptr_t)window +
           args->starts[index].offset * rondel_dtype_bytes(dtype);
}

/* A window that continues its tensors is their second half, and repeats the
 * first. */
static void adasum(rondel_dtype dtype, uint32_t pieces, bool continues)
{
    rondel_adasum_args args = {0};
    size_t size = rondel_dtype_bytes(dtype), total;
    uint64_t expected;

    for (uint32_t i = 0; i < pieces; i++)
        rondel__adasum_args_add(&args,
                                RONDEL_ADASUM_LANES *
                                    (1 + (uint32_t)below(i % 8 ? 9 : 900)));
    total = args.starts[pieces].offset;
    args.a = allocate_array(total, size);
    args.b = allocate_array(total, size);
    expected = allocate_array(total, size);
    args.block_dots =
        allocate_array(args.starts[pieces].block, sizeof(rondel_adasum_dots));
    args.dots = allocate_array(pieces, sizeof(rondel_adasum_dots));
    args.factors = allocate_array(pieces, sizeof(rondel_adasum_factors));
    for (uint32_t i = 0; i < pieces; i++) {
        size_t count = args.starts[i + 1].offset - args.starts[i].offset;
        char *a = piece_of(&args, expected, dtype, i),
             *b = piece_of(&args, args.b, dtype, i);
        rondel_adasum_dots dots = {0};

        reference_fill_adasum(a, dtype, count, 5 + i, 0);
        reference_fill_adasum(b, dtype, count, 5 + i, 1);
        memcpy(piece_of(&args, args.a, dtype, i), a, count * size);
        for (int window = 0; window <= continues; window++)
            rondel__kernel_adasum_dot(isa, dtype, &dots, a, b, count);
        rondel__kernel_adasum_combine(isa, dtype, &dots, a, b, count);
    }
    for (; args.continues <= continues; args.continues++)
        rondel__stream_adasum_dot(stream, dtype, &args);
    rondel__stream_adasum_combine(stream, dtype, &args);
    check_same("Adasum", piece_of(&args, args.a, dtype, 0),
               piece_of(&args, expected, dtype, 0), dtype, total);
    machine_free_all();
}

static void adasum_of_every_type(void)
{
    for (int dtype = RONDEL_FLOAT32; dtype <= RONDEL_BFLOAT16; dtype++) {
        adasum(dtype, RONDEL_ADASUM_PIECES, false);
        adasum(dtype, 1, true);
    }
}

/* ---- Grids ---- */

static void check_grid(bool reads_peers, unsigned loads)
{
    unsigned blocks = machine_blocks();

    CHECK(reads_peers ? blocks >= 16 && blocks <= 32 : blocks > 32,
          "a launch %s peers has %u blocks",
          reads_peers ? "that reads" : "without", blocks);
    CHECK(machine_leading_loads() >= loads, "only %u loads are in flight",
          machine_leading_loads());
}

static void only_launches_that_read_peers_have_few_blocks(void)
{
    for (int peers = 0; peers < 2; peers++) {
        for (size_t tiles = 33; tiles < 100; tiles += 32) {
            piece p =
                make_piece(&moves[UNPACKING], tiles * RONDEL_TILE_BYTES - 5, 0);

            move(&moves[UNPACKING], &p, 1, 1, peers);
            check_grid(peers, 4);
        }
        for (int ranks = 2; ranks <= 8; ranks += 3) {
            reduce(&(reduce_case){.reduction = {RONDEL_FLOAT32, RONDEL_SUM,
                                                RONDEL_COMPRESS_NONE, 1, 1, 0},
                                  .ranks = ranks,
                                  .words = 150001 / ranks,
                                  .reads_peers = peers,
                                  .in_place = true});
            check_grid(peers, 8);
        }
    }
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_reduction_of_every_type),
        TEST(moves_of_every_alignment_and_tail),
        TEST(moves_that_end_near_a_tile),
        TEST(conversions_of_every_value),
        TEST(fills_write_the_identity),
        TEST(norms_of_every_type),
        TEST(rounding_to_8_bits_and_back),
        TEST(adasum_of_every_type),
        TEST(only_launches_that_read_peers_have_few_blocks),
        {0}};
    const char *library = getenv("TEST_KERNELS");

    REQUIRE(library != NULL);
    REQUIRE(rondel__isa_select(RONDEL_SIMD_AUTO, &isa) == RONDEL_OK);
    stream = machine_open(library);
    return suite_run("PTX", tests, argc, argv, false);
}
