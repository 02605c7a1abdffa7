/* Reduce and reduce-scatter have the bits of the reference's allreduce. */
#include "test/mpi/workload.h"

static const collective kinds[] = {REDUCE, REDUCE_SCATTER};

static void every_reduction_on(const job *j, layout l)
{
    workload w = workload_create(l);

    workload_add_every_reduction(&w, REDUCE, 3, 400);
    workload_add_every_reduction(&w, REDUCE_SCATTER, 4, 700);
    workload_run_and_destroy(&w, j);
}

static void every_dtype_and_reduction(void)
{
    job_on_every_path(every_reduction_on, "CHUNK_BYTES=1K");
    if (suite_is_slow())
        job_on_every_path(every_reduction_on, "");
}

/* No rows, fewer than ranks, and every remainder. */
static void add_few_rows(workload *w)
{
    static const int64_t widths[] = {0, 1, 129};

    for (int64_t rows = 0; rows <= 2 * job_size(); rows++)
        for (size_t i = 0; i < COUNT_OF(widths); i++)
            call_add_rows(workload_add(w, REDUCE_SCATTER), RONDEL_FLOAT32, rows,
                          widths[i]);
}

static void add_every_root(workload *w)
{
    static const size_t counts[] = {CALL_SCALAR, 0, 1024, 4096, 4097};

    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (int root = 0; root < job_size(); root++)
            call_add(workload_add(w, REDUCE), RONDEL_FLOAT32, counts[i]);
}

/* Of a mixed list, only the float32 members are compressed. */
static void add_list(workload *w, collective kind, rondel_op op)
{
    rondel_options options = RONDEL_OPTIONS_INIT;
    call *c;

    options.compression = RONDEL_COMPRESS_BFLOAT16;
    options.postscale = -2.5;
    c = workload_reduction(w, kind, op, op == RONDEL_MAX ? NULL : &options);
    for (rondel_dtype d = RONDEL_FLOAT32; d <= RONDEL_COMPLEX128; d++) {
        if (!collective_can_reduce(d, op))
            continue;
        call_add_spec(c, (tensor_spec){d, 0, 3, {d, 2, 7}});
        call_add_rows(c, RONDEL_FLOAT32, d % 3, d % 4);
    }
}

static void shapes_on(const job *j, layout l)
{
    workload w = workload_create(l);

    add_few_rows(&w);
    add_every_root(&w);
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        add_list(&w, kinds[k], RONDEL_AVERAGE);
        add_list(&w, kinds[k], RONDEL_MAX);
    }
    workload_run_together(&w, j);
    workload_run_and_destroy(&w, j);
}

static void shapes_roots_and_lists(void)
{
    job_on_every_path(shapes_on, "LINGER_US=100000");
}

static void the_same_beyond_the_fusion_limit(void)
{
    job_on_every_path(shapes_on, "FUSION_BYTES=2K CHUNK_BYTES=1K");
}

static void large_tensors_on(const job *j, layout l)
{
    int64_t scale = suite_is_slow() ? 8 : 1;
    workload w = workload_create(l);

    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        call_add_rows(workload_add(&w, kinds[k]), RONDEL_FLOAT64,
                      job_size() + 1, scale * 40001 / job_size());
        /* Between hosts its partial sums take eight times the bytes. */
        call_add_rows(workload_reduction(&w, kinds[k], RONDEL_AVERAGE, NULL),
                      RONDEL_INT8, scale * 40001, 1);
    }
    workload_run_and_destroy(&w, j);
}

static void tensors_of_many_chunks(void)
{
    job_on_every_path(large_tensors_on, "");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_dtype_and_reduction),
        TEST(shapes_roots_and_lists),
        TEST(the_same_beyond_the_fusion_limit),
        TEST(tensors_of_many_chunks),
        {0},
    };

    return job_main("reduce", tests, argc, argv);
}
