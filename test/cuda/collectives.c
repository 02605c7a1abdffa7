/* Allreduce and broadcast of device tensors give the right bits. */
#include "core/util/util.h"
#include "test/cuda/trial.h"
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

/* With buffers of 4K: in one round, and in several. */
static void try_both_schemes(const rig *r, reference_call call, uint64_t seed)
{
    int64_t per_kib = call.compression != RONDEL_COMPRESS_NONE
                          ? 512
                          : 1024 / (int64_t)rondel_dtype_bytes(call.dtype);
    view small = {per_kib + 3, 0, seed % 2 ? IN_PLACE : 0};
    view large = {9 * per_kib + 5, 0, seed % 2 ? 0 : IN_PLACE};

    trial_allreduce(r, call, &small, 1, seed);
    trial_allreduce(r, call, &large, 1, seed);
}

static void try_every_op(const rig *r, rondel_dtype dtype,
                         rondel_compression compression)
{
    static const double scales[][2] = {
        {0.1, 3.7}, {-2.5, 1}, {1, -1.0 / 3}, {1e-30, 1e25}, {1e9, 1e-3}};

    for (rondel_op op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++) {
        const double *scale = scales[(op + r->size) % RONDEL_COUNT_OF(scales)];
        uint64_t seed = 100 * dtype + op;

        try_both_schemes(r, (reference_call){dtype, op, compression, 1, 1},
                         seed);
        try_both_schemes(
            r, (reference_call){dtype, op, compression, scale[0], scale[1]},
            seed + 11);
    }
}

static void every_dtype_and_op(void)
{
    rig r;

    rig_start(&r, BUFFER, "4K");
    for (rondel_dtype dtype = RONDEL_FLOAT32; dtype <= RONDEL_UINT64; dtype++)
        try_every_op(&r, dtype, RONDEL_COMPRESS_NONE);
    rig_stop(&r);
}

static void compression(void)
{
    const view one = {100, 0, 0};
    rig r;

    rig_start(&r, BUFFER, "4K");
    try_every_op(&r, RONDEL_FLOAT32, RONDEL_COMPRESS_FLOAT16);
    try_every_op(&r, RONDEL_FLOAT32, RONDEL_COMPRESS_BFLOAT16);
    trial_allreduce(&r,
                    (reference_call){RONDEL_FLOAT64, RONDEL_SUM,
                                     RONDEL_COMPRESS_FLOAT16, 0.1, 3},
                    &one, 1, 1);
    rig_stop(&r);
}

/* Ranks shift their views differently, and lengths end anywhere in a word. */
static void scatter_views(view *views, size_t count, int64_t longest, int rank)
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
    rig r;

    rig_start(&r, BUFFER, "5001");
    scatter_views(views, RONDEL_COUNT_OF(views), 70, r.rank);
    for (size_t i = 0; i < RONDEL_COUNT_OF(packings); i++) {
        trial_allreduce(&r, packings[i], views, 4, i);
        trial_allreduce(&r, packings[i], views, RONDEL_COUNT_OF(views), i);
    }
    rig_stop(&r);
}

/* More tensors than a launch or a round takes, some of them empty. */
static void long_lists(void)
{
    view views[1000];
    rig r;

    rig_start(&r, BUFFER, "1M");
    scatter_views(views, RONDEL_COUNT_OF(views), 9, r.rank);
    trial_allreduce(&r, plain_sum, views, RONDEL_COUNT_OF(views), 1);
    trial_broadcast(&r, RONDEL_INT16, 0, views, RONDEL_COUNT_OF(views), 2);
    scatter_views(views, RONDEL_COUNT_OF(views), 200, r.rank);
    trial_allreduce(&r, plain_sum, views, RONDEL_COUNT_OF(views), 3);
    rig_stop(&r);
}

static void tensors_of_many_tiles_and_buffers(void)
{
    const view views[] = {{70001, 0, IN_PLACE}, {1, 0, 0}, {40003, 1, 3}};
    rig r;

    rig_start(&r, BUFFER, "100K");
    for (size_t i = 0; i < RONDEL_COUNT_OF(packings); i++)
        trial_allreduce(&r, packings[i], views, RONDEL_COUNT_OF(views), i);
    rig_stop(&r);
}

/* Around the switch between the schemes, at 256 KiB, and down to nothing. */
static void sizes_with_the_default_buffer(void)
{
    static const int64_t counts[] = {0, 1, 4096, 65532, 65533, 100000};
    rig r;

    rig_start(&r, NULL, NULL);
    for (size_t i = 0; i < RONDEL_COUNT_OF(counts); i++)
        trial_allreduce(&r, plain_sum, &(view){counts[i], 0, 0}, 1, i);
    rig_stop(&r);
}

static void broadcast_from_every_root(void)
{
    static const rondel_dtype dtypes[] = {RONDEL_OPAQUE, RONDEL_FLOAT32,
                                          RONDEL_INT8, RONDEL_FLOAT64};
    view views[8];
    rig r;

    rig_start(&r, BUFFER, "4K");
    scatter_views(views, RONDEL_COUNT_OF(views), 2000, r.rank);
    views[0] = (view){9001, 0, IN_PLACE};
    for (int root = 0; root < r.size; root++) {
        for (size_t i = 0; i < RONDEL_COUNT_OF(dtypes); i++) {
            trial_broadcast(&r, dtypes[i], root, &(view){1, 0, 0}, 1, i);
            trial_broadcast(&r, dtypes[i], root, views, RONDEL_COUNT_OF(views),
                            i);
        }
    }
    rig_stop(&r);
}

static void the_callers_rounding_mode_does_not_matter(void)
{
    const view one = {1000, 0, 0};
    rig r;

    rig_start(&r, BUFFER, "4K");
    for (int mode = 0; mode <= RONDEL_COMPRESS_BFLOAT16; mode++) {
        trial t;

        trial_begin(&t, &r,
                    (reference_call){RONDEL_FLOAT32, RONDEL_AVERAGE,
                                     (rondel_compression)mode, 0.1, 0.3},
                    &one, 1, 1);
        fesetround(FE_TOWARDZERO);
        CHECK_OK(rondel_allreduce(r.world, NULL, t.tensors, 1, t.call.op,
                                  &t.options));
        fesetround(FE_TONEAREST);
        trial_end(&t);
    }
    rig_stop(&r);
}

enum { THREADS = 3, CALLS = 60, CALLS_EACH = CALLS / THREADS };

typedef struct submitter {
    pthread_t thread;
    trial *trials;
    const int *order;
} submitter;

/* No context is current on this thread. */
static void *submit_and_wait(void *arg)
{
    const submitter *self = arg;
    rondel_request *requests[CALLS_EACH];

    for (int i = 0; i < CALLS_EACH; i++) {
        const trial *t = &self->trials[self->order[i]];
        char name[16];

        snprintf(name, sizeof name, "call %d", self->order[i]);
        REQUIRE(rondel_allreduce_async(t->rig->world, name, t->tensors,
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
    trial trials[CALLS];
    submitter submitters[THREADS];
    int order[CALLS];
    uint64_t random = (uint64_t)rig_rank();
    rig r;

    rig_start(&r, BUFFER, "16K");
    scatter_views(views, RONDEL_COUNT_OF(views), 600, r.rank);
    for (int i = 0; i < CALLS; i++)
        trial_begin(&trials[i], &r, packings[i % 3 + 2], &views[2 * i], 2, i);
    random_order(&random, order, CALLS);
    for (int i = 0; i < THREADS; i++) {
        submitters[i] =
            (submitter){.trials = trials, .order = &order[i * CALLS_EACH]};
        REQUIRE(pthread_create(&submitters[i].thread, NULL, submit_and_wait,
                               &submitters[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(submitters[i].thread, NULL);
    for (int i = 0; i < CALLS; i++)
        trial_end(&trials[i]);
    rig_stop(&r);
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

    return rig_main("device collectives", tests, argc, argv);
}
