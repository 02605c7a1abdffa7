/* Allgather, gather, scatter, all-to-all and rings of sends, on every path. */
#include "test/mpi/workload.h"

/* Each kind, with each rule that it takes. */
static const struct variant {
    collective kind;
    row_rule rule;
} variants[] = {
    {ALLGATHER, FIXED},    {ALLGATHER, EQUAL},  {ALLGATHER, BY_SENDER},
    {ALLGATHER, SKEWED},   {GATHER, FIXED},     {GATHER, BY_SENDER},
    {GATHER, SKEWED},      {SCATTER, FIXED},    {ALLTOALL, FIXED},
    {ALLTOALL, BY_SENDER}, {ALLTOALL, BY_PAIR}, {ALLTOALL, SKEWED},
    {SHIFT, FIXED},
};

typedef void adder(workload *w, const struct variant *v);

static call *add(workload *w, const struct variant *v)
{
    call *c = workload_add(w, v->kind);

    c->rule = v->rule;
    return c;
}

static workload create(layout l, adder *add_calls)
{
    workload w = workload_create(l);

    for (size_t i = 0; i < COUNT_OF(variants); i++)
        add_calls(&w, &variants[i]);
    return w;
}

static bool takes_scalars(const struct variant *v)
{
    return v->kind != SCATTER && v->kind != ALLTOALL;
}

/* These are more calls than ranks, so each rank is the root of some. */
static void add_shapes(workload *w, const struct variant *v)
{
    static const int64_t shapes[][2] = {{0, 3}, {5, 0},    {0, 0},    {1, 1},
                                        {3, 5}, {1023, 1}, {1, 1024}, {9, 457}};

    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        call_add_rows(add(w, v), RONDEL_UINT8, shapes[i][0], shapes[i][1]);
    call_add_spec(add(w, v), (tensor_spec){RONDEL_INT16, 0, 3, {8, 3, 2}});
    call_add_opaque(add(w, v), 1501, 4);
    if (takes_scalars(v))
        call_add(add(w, v), RONDEL_COMPLEX128, CALL_SCALAR);
}

/* Every type, with empty tensors in between. */
static void add_list(workload *w, const struct variant *v)
{
    call *c;

    if (v->kind == SHIFT)
        return;
    c = add(w, v);
    for (rondel_dtype d = RONDEL_FLOAT32; d <= RONDEL_COMPLEX128; d++) {
        call_add_spec(
            c, (tensor_spec){d, d == RONDEL_OPAQUE ? 7 : 0, 2, {d + 3, 5}});
        call_add_rows(c, RONDEL_INT8, d % 3, d % 2);
    }
    if (takes_scalars(v))
        call_add(c, RONDEL_BOOL, CALL_SCALAR);
}

static void add_shapes_and_list(workload *w, const struct variant *v)
{
    add_shapes(w, v);
    add_list(w, v);
}

static void shapes_on(const job *j, layout l)
{
    workload w = create(l, add_shapes_and_list);

    workload_run_and_destroy(&w, j);
}

static void shapes_roots_and_lists(void)
{
    job_on_every_path(shapes_on, "");
}

static void the_same_in_small_chunks_and_batches(void)
{
    job_on_every_path(shapes_on, "CHUNK_BYTES=1K FUSION_BYTES=3K");
    if (suite_is_slow())
        job_on_every_path(shapes_on, "CHUNK_BYTES=5001 FUSION_BYTES=0");
}

/* Calls with the same root may fuse, and those with different roots must not.
 */
static void add_small_calls(workload *w, const struct variant *v)
{
    for (int i = 0; i < 18; i++) {
        call *c = add(w, v);

        c->root = i / 6 % job_size();
        call_add_opaque(c, (size_t)i % 7 + 1, (size_t)i);
    }
}

static void small_calls_on(const job *j, layout l)
{
    workload w = create(l, add_small_calls);

    workload_run_together(&w, j);
    workload_run_shuffled(&w, j, 2);
    workload_destroy(&w);
}

static void small_calls_that_linger_to_fuse(void)
{
    job_on_every_path(small_calls_on, "LINGER_US=100000");
}

/* The signature stays the same, so the row counts must be exchanged anew. */
static void changing_rows_on(const job *j, layout l)
{
    for (int step = 0; step < 4; step++) {
        workload w = workload_create(l);

        for (size_t i = 0; i < 2 * COUNT_OF(variants); i++) {
            call *c = add(&w, &variants[i / 2]);

            c->seed += 100 * (uint64_t)step;
            if (i % 2)
                c->name[0] = '\0';
            call_add_rows(c, RONDEL_INT32, c->rule == FIXED ? 9 : 40 * step, 2);
        }
        workload_run_together(&w, j);
        workload_destroy(&w);
    }
}

static void a_name_returns_with_other_rows(void)
{
    job_on_every_path(changing_rows_on, "");
    job_on_every_path(changing_rows_on, "REGISTRY_SLOTS=4");
}

static void add_large_call(workload *w, const struct variant *v)
{
    int64_t rows = suite_is_slow() ? 3001 : 601;
    bool from_one = v->kind == SCATTER || v->kind == SHIFT;

    call_add_rows(add(w, v), RONDEL_UINT8,
                  from_one ? 3 * rows : rows / job_size(), 1001);
}

static void large_tensors_on(const job *j, layout l)
{
    workload w = create(l, add_large_call);

    workload_run_shuffled(&w, j, 2);
    workload_destroy(&w);
}

static void tensors_of_many_chunks(void)
{
    job_on_every_path(large_tensors_on, "");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(shapes_roots_and_lists),
        TEST(the_same_in_small_chunks_and_batches),
        TEST(small_calls_that_linger_to_fuse),
        TEST(a_name_returns_with_other_rows),
        TEST(tensors_of_many_chunks),
        {0},
    };

    return job_main("moves", tests, argc, argv);
}
