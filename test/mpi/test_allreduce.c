/* Allreduce against the reference, bit for bit, on every data path. */
#include "core/util/util.h"
#include "test/mpi/workload.h"

static void every_reduction_on(const job *j, layout l)
{
    workload w = workload_create(l);

    workload_add_every_reduction(&w, ALLREDUCE, 1, 1100);
    workload_run_and_destroy(&w, j);
}

static void every_dtype_and_reduction(void)
{
    job_on_every_path(every_reduction_on, "");
}

/* With fewer ranks, larger tensors take the one-shot path. */
static void long_reductions_on(const job *j, layout l)
{
    workload w = workload_create(l);

    workload_add_every_reduction(&w, ALLREDUCE, 1,
                                 (size_t)10000 / (size_t)job_size());
    workload_run_and_destroy(&w, j);
}

static void every_reduction_in_many_chunks(void)
{
    job_on_every_path(long_reductions_on, "CHUNK_BYTES=1K");
}

static void add_sizes(workload *w, rondel_dtype dtype, rondel_op op,
                      const rondel_options *options)
{
    static const size_t few[] = {CALL_SCALAR, 0, 1, 2, 3, 6, 8, 13};
    size_t chunk = 4 * RONDEL_KIB / rondel_dtype_bytes(dtype);
    size_t round = chunk * (size_t)job_size();
    size_t edges[] = {chunk, 2 * chunk, round, 3 * round, 10 * chunk};

    for (size_t i = 0; i < COUNT_OF(few); i++)
        call_add(workload_allreduce(w, op, options), dtype, few[i]);
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        for (size_t count = edges[i] - 1; count <= edges[i] + 1; count++)
            call_add(workload_allreduce(w, op, options), dtype, count);
}

static void edge_sizes_on(const job *j, layout l)
{
    workload w = workload_create(l);
    rondel_options compressed = RONDEL_OPTIONS_INIT;

    compressed.compression = RONDEL_COMPRESS_BFLOAT16;
    add_sizes(&w, RONDEL_FLOAT32, RONDEL_SUM, NULL);
    add_sizes(&w, RONDEL_FLOAT32, RONDEL_AVERAGE, &compressed);
    add_sizes(&w, RONDEL_INT64, RONDEL_AVERAGE, NULL);
    workload_run_and_destroy(&w, j);
}

static void sizes_at_the_edges(void)
{
    job_on_every_path(edge_sizes_on, "CHUNK_BYTES=4K");
}

/* These sizes lie around the limits of the eager and one-shot paths. */
static void small_edges_on(const job *j, layout l)
{
    static const size_t edge_bytes[] = {384, 4 * RONDEL_KIB, 16 * RONDEL_KIB};
    workload w = workload_create(l);
    rondel_options compressed = RONDEL_OPTIONS_INIT;

    compressed.compression = RONDEL_COMPRESS_FLOAT16;
    for (size_t i = 0; i < COUNT_OF(edge_bytes); i++) {
        for (size_t more = 0; more < 2; more++) {
            call_add(workload_allreduce(&w, RONDEL_SUM, NULL), RONDEL_FLOAT32,
                     edge_bytes[i] / 4 + more);
            call_add(workload_allreduce(&w, RONDEL_SUM, &compressed),
                     RONDEL_FLOAT32, edge_bytes[i] / 2 + more);
        }
    }
    workload_run_and_destroy(&w, j);
}

static void sizes_at_the_edges_of_one_shot(void)
{
    job_on_every_path(small_edges_on, "");
}

static void large_tensors_on(const job *j, layout l)
{
    workload w = workload_create(l);

    call_add(workload_allreduce(&w, RONDEL_AVERAGE, NULL), RONDEL_FLOAT64,
             3 * RONDEL_MIB / 8 + 5);
    /* Between hosts its partial sums take eight times the bytes. */
    call_add(workload_allreduce(&w, RONDEL_AVERAGE, NULL), RONDEL_INT8,
             140 * RONDEL_KIB + 1);
    workload_run_and_destroy(&w, j);
}

static void tensors_of_megabytes(void)
{
    job_on_every_path(large_tensors_on, "");
}

static void add_lists(workload *w, rondel_op op, const rondel_options *options)
{
    call *mixed = workload_allreduce(w, op, options);
    call *empty = workload_allreduce(w, op, options);
    call *large = workload_allreduce(w, op, options);

    for (rondel_dtype dtype = RONDEL_FLOAT32; dtype <= RONDEL_UINT64; dtype++) {
        call_add(mixed, dtype, 11 * (size_t)dtype);
        call_add(mixed, dtype, dtype % 2 ? 0 : CALL_SCALAR);
        call_add(mixed, RONDEL_FLOAT32, 5);
    }
    call_add(empty, RONDEL_FLOAT32, 0);
    call_add(empty, RONDEL_INT8, 0);
    for (size_t i = 0; i < 8; i++)
        call_add(large, RONDEL_FLOAT32, i == 3 ? 2500 : 101 * i);
}

static void lists_on(const job *j, layout l)
{
    workload w = workload_create(l);
    /* Of a mixed list, only the float32 members are compressed. */
    rondel_options options = RONDEL_OPTIONS_INIT;

    options.compression = RONDEL_COMPRESS_FLOAT16;
    options.prescale = 0.3;
    options.postscale = 2.5;
    for (rondel_op op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++)
        add_lists(&w, op, op % 2 ? NULL : &options);
    workload_run_and_destroy(&w, j);
}

static void lists(void)
{
    job_on_every_path(lists_on, "");
}

static void lists_beyond_the_fusion_limit(void)
{
    job_on_every_path(lists_on, "FUSION_BYTES=4K CHUNK_BYTES=1K");
}

/* A plain sum of the largest values would overflow, and dividing the smallest
 * first would make them vanish. */
static void float16_extremes_on(const job *j, layout l)
{
    static const uint16_t extremes[] = {0x7bff, 0xfbff, 0x0001, 0x8001};
    const int64_t count = COUNT_OF(extremes);
    uint16_t mean[COUNT_OF(extremes)] = {0};
    rondel_tensor tensor =
        rondel_tensor_of(extremes, mean, RONDEL_FLOAT16, 1, &count);

    (void)l;
    CHECK_OK(rondel_allreduce(j->world, "x", &tensor, 1, RONDEL_AVERAGE, NULL));
    for (int i = 0; i < count; i++)
        CHECK(mean[i] == extremes[i], "%s: the average of %#x is %#x", j->label,
              extremes[i], mean[i]);
}

static void float16_averages_keep_their_range(void)
{
    job_on_every_path(float16_extremes_on, "");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_dtype_and_reduction),
        TEST(every_reduction_in_many_chunks),
        TEST(sizes_at_the_edges),
        TEST(sizes_at_the_edges_of_one_shot),
        TEST(tensors_of_megabytes),
        TEST(lists),
        TEST(lists_beyond_the_fusion_limit),
        TEST(float16_averages_keep_their_range),
        {0},
    };

    return job_main("allreduce", tests, argc, argv);
}
