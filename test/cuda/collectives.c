/* Tests that allreduce and broadcast of device tensors give the right bits. */
#include "core/util/util.h"
#include "test/cuda/device_case.h"
#include "test/support/random.h"

#include <fenv.h>
#include <pthread.h>
#include <stdio.h>

#define BUFFER "RONDEL_GPU_BUFFER_BYTES"

static const reference_call plain_sum = {RONDEL_FLOAT32, RONDEL_SUM,
                                         RONDEL_COMPRESS_NONE, 1, 1};

/* One call for each way of packing. */
static const reference_call packings[] = {
    {RONDEL_UINT8, RONDEL_SUM, RONDEL_COMPRESS_NONE, 1, 1},
    {RONDEL_FLOAT16, RONDEL_AVERAGE, RONDEL_COMPRESS_NONE, 1, 1},
    {RONDEL_FLOAT32, RONDEL_SUM, RONDEL_COMPRESS_NONE, 1, 1},
    {RONDEL_FLOAT64, RONDEL_SUM, RONDEL_COMPRESS_NONE, 1, 1},
    {RONDEL_FLOAT32, RONDEL_SUM, RONDEL_COMPRESS_FLOAT16, 0.3, 7},
    {RONDEL_FLOAT32, RONDEL_AVERAGE, RONDEL_COMPRESS_BFLOAT16, 1, 1},
};

/* With buffers of 4K, the small tensor takes one round and the large
 * several. */
static void try_small_and_large(const fixture *f, reference_call call,
                                uint64_t seed)
{
    int64_t per_kib = call.compression != RONDEL_COMPRESS_NONE
                          ? 512
                          : 1024 / (int64_t)rondel_dtype_bytes(call.dtype);
    view small = {per_kib + 3, 0, seed % 2 ? IN_PLACE : 0};
    view large = {9 * per_kib + 5, 0, seed % 2 ? 0 : IN_PLACE};

    device_case_allreduce(f, call, &small, 1, seed);
    device_case_allreduce(f, call, &large, 1, seed);
}

static void try_every_op(const fixture *f, rondel_dtype dtype,
                         rondel_compression compression)
{
    static const double scales[][2] = {
        {0.1, 3.7}, {-2.5, 1}, {1, -1.0 / 3}, {1e-30, 1e25}, {1e9, 1e-3}};

    for (rondel_op op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++) {
        const double *scale = scales[(op + f->size) % RONDEL_COUNT_OF(scales)];
        uint64_t seed = 100 * dtype + op;

        try_small_and_large(f, (reference_call){dtype, op, compression, 1, 1},
                            seed);
        try_small_and_large(
            f, (reference_call){dtype, op, compression, scale[0], scale[1]},
            seed + 11);
    }
}

static void every_dtype_and_op(void)
{
    fixture f;

    fixture_start(&f, BUFFER, "4K");
    for (rondel_dtype dtype = RONDEL_FLOAT32; dtype <= RONDEL_UINT64; dtype++)
        try_every_op(&f, dtype, RONDEL_COMPRESS_NONE);
    fixture_stop(&f);
}

static void compression(void)
{
    const view one = {100, 0, 0};
    fixture f;

    fixture_start(&f, BUFFER, "4K");
    try_every_op(&f, RONDEL_FLOAT32, RONDEL_COMPRESS_FLOAT16);
    try_every_op(&f, RONDEL_FLOAT32, RONDEL_COMPRESS_BFLOAT16);
    device_case_allreduce(&f,
                          (reference_call){RONDEL_FLOAT64, RONDEL_SUM,
                                           RONDEL_COMPRESS_FLOAT16, 0.1, 3},
                          &one, 1, 1);
    fixture_stop(&f);
}

/* Ranks shift their views differently, and lengths end anywhere in a word. */
static void random_views(view *views, size_t count, int64_t longest, int rank)
{
    uint64_t shared = count, own = (uint64_t)rank;

    for (size_t i = 0; i < count; i++)
        views[i] = (view){(int64_t)random_below(&shared, (uint64_t)longest + 1),
                          (int)random_below(&own, 16),
                          (int)random_below(&own, 17) + IN_PLACE};
}

static void misaligned_views(void)
{
    view views[150];
    fixture f;

    fixture_start(&f, BUFFER, "5001");
    random_views(views, RONDEL_COUNT_OF(views), 70, f.rank);
    for (size_t i = 0; i < RONDEL_COUNT_OF(packings); i++) {
        device_case_allreduce(&f, packings[i], views, 4, i);
        device_case_allreduce(&f, packings[i], views, RONDEL_COUNT_OF(views),
                              i);
    }
    fixture_stop(&f);
}

/* The lists have more tensors than fit a launch or a round, and some are
 * empty. */
static void long_lists(void)
{
    view views[1000];
    fixture f;

    fixture_start(&f, BUFFER, "1M");
    random_views(views, RONDEL_COUNT_OF(views), 9, f.rank);
    device_case_allreduce(&f, plain_sum, views, RONDEL_COUNT_OF(views), 1);
    device_case_broadcast(&f, RONDEL_INT16, 0, views, RONDEL_COUNT_OF(views),
                          2);
    random_views(views, RONDEL_COUNT_OF(views), 200, f.rank);
    device_case_allreduce(&f, plain_sum, views, RONDEL_COUNT_OF(views), 3);
    fixture_stop(&f);
}

static void tensors_of_many_tiles_and_buffers(void)
{
    const view views[] = {{70001, 0, IN_PLACE}, {1, 0, 0}, {40003, 1, 3}};
    fixture f;

    fixture_start(&f, BUFFER, "100K");
    for (size_t i = 0; i < RONDEL_COUNT_OF(packings); i++)
        device_case_allreduce(&f, packings[i], views, RONDEL_COUNT_OF(views),
                              i);
    fixture_stop(&f);
}

/* The sizes go from 0 to past 256 KiB, where one shot gives way to two. */
static void sizes_with_the_default_buffer(void)
{
    static const int64_t counts[] = {0, 1, 4096, 65532, 65533, 100000};
    fixture f;

    fixture_start(&f, NULL, NULL);
    for (size_t i = 0; i < RONDEL_COUNT_OF(counts); i++)
        device_case_allreduce(&f, plain_sum, &(view){counts[i], 0, 0}, 1, i);
    fixture_stop(&f);
}

static void broadcast_from_every_root(void)
{
    static const rondel_dtype dtypes[] = {RONDEL_OPAQUE, RONDEL_FLOAT32,
                                          RONDEL_INT8, RONDEL_FLOAT64};
    view views[8];
    fixture f;

    fixture_start(&f, BUFFER, "4K");
    random_views(views, RONDEL_COUNT_OF(views), 2000, f.rank);
    views[0] = (view){9001, 0, IN_PLACE};
    for (int root = 0; root < f.size; root++) {
        for (size_t i = 0; i < RONDEL_COUNT_OF(dtypes); i++) {
            device_case_broadcast(&f, dtypes[i], root, &(view){1, 0, 0}, 1, i);
            device_case_broadcast(&f, dtypes[i], root, views,
                                  RONDEL_COUNT_OF(views), i);
        }
    }
    fixture_stop(&f);
}

static void the_callers_rounding_mode_does_not_matter(void)
{
    const view one = {1000, 0, 0};
    fixture f;

    fixture_start(&f, BUFFER, "4K");
    for (int mode = 0; mode <= RONDEL_COMPRESS_BFLOAT16; mode++) {
        device_case t;

        device_case_begin(&t, &f,
                          (reference_call){RONDEL_FLOAT32, RONDEL_AVERAGE,
                                           (rondel_compression)mode, 0.1, 0.3},
                          &one, 1, 1);
        fesetround(FE_TOWARDZERO);
        CHECK_OK(rondel_allreduce(f.world, NULL, t.tensors, 1, t.call.op,
                                  &t.options));
        fesetround(FE_TONEAREST);
        device_case_end(&t);
    }
    fixture_stop(&f);
}

enum { THREADS = 3, CALLS = 60, CALLS_EACH = CALLS / THREADS };

typedef struct submitter {
    pthread_t thread;
    device_case *cases;
    const int *order;
} submitter;

/* No context is current on this thread. */
static void *submit_and_wait(void *arg)
{
    const submitter *self = arg;
    rondel_request *requests[CALLS_EACH];

    for (int i = 0; i < CALLS_EACH; i++) {
        const device_case *t = &self->cases[self->order[i]];
        char name[16];

        snprintf(name, sizeof name, "call %d", self->order[i]);
        REQUIRE(rondel_allreduce_async(t->fixture->world, name, t->tensors,
                                       t->count, t->call.op, &t->options,
                                       &requests[i]) == RONDEL_OK);
    }
    for (int i = 0; i < CALLS_EACH; i++) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
    return NULL;
}

/* The threads also race to load the driver. */
static void threads_submit_in_any_order(void)
{
    view views[2 * CALLS];
    device_case cases[CALLS];
    submitter submitters[THREADS];
    int order[CALLS];
    uint64_t random = (uint64_t)fixture_rank();
    fixture f;

    fixture_start(&f, BUFFER, "16K");
    random_views(views, RONDEL_COUNT_OF(views), 600, f.rank);
    for (int i = 0; i < CALLS; i++)
        device_case_begin(&cases[i], &f, packings[i % 3 + 2], &views[2 * i], 2,
                          i);
    random_order(&random, order, CALLS);
    for (int i = 0; i < THREADS; i++) {
        submitters[i] =
            (submitter){.cases = cases, .order = &order[i * CALLS_EACH]};
        REQUIRE(pthread_create(&submitters[i].thread, NULL, submit_and_wait,
                               &submitters[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(submitters[i].thread, NULL);
    for (int i = 0; i < CALLS; i++)
        device_case_end(&cases[i]);
    fixture_stop(&f);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(every_dtype_and_op),
                                TEST(compression),
                                TEST(misaligned_views),
                                TEST(long_lists),
                                TEST(tensors_of_many_tiles_and_buffers),
                                TEST(sizes_with_the_default_buffer),
                                TEST(broadcast_from_every_root),
                                TEST(the_callers_rounding_mode_does_not_matter),
                                TEST(threads_submit_in_any_order),
                                {0}};

    return fixture_main("device collectives", tests, argc, argv);
}
