/* Broadcast on every data path. Receivers pass no input, an unread one or
 * their output, as call_prepare() draws. */
#include "core/util/util.h"
#include "test/mpi/workload.h"

static void run_and_destroy(workload *w, const job *j)
{
    workload_run_singly(w, j);
    workload_run_together(w, j);
    workload_run_shuffled(w, j, 3);
    workload_destroy(w);
}

static void every_root_on(const job *j, layout l)
{
    static const size_t counts[] = {CALL_SCALAR, 0, 3, 4095, 4096, 4097, 50001};
    workload w = workload_create(l);

    for (int root = 0; root < job_size(); root++)
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            call_add(workload_broadcast(&w, root), RONDEL_UINT8, counts[i]);
    run_and_destroy(&w, j);
}

static void every_root(void)
{
    job_on_every_path(every_root_on, "CHUNK_BYTES=4K");
}

/* Values are random bits, so floats include NaNs whose payload must arrive. */
static void every_element_on(const job *j, layout l)
{
    static const size_t sizes[] = {1, 3, 16, 1000, 70001};
    workload w = workload_create(l);

    for (rondel_dtype dtype = RONDEL_FLOAT32; dtype <= RONDEL_UINT64; dtype++)
        call_add(workload_broadcast(&w, w.count % job_size()), dtype, 2001);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        call_add_opaque(workload_broadcast(&w, w.count % job_size()), sizes[i],
                        5);
    call_add(workload_broadcast(&w, job_size() - 1), RONDEL_FLOAT32,
             3 * RONDEL_MIB / 4 + 1);
    run_and_destroy(&w, j);
}

static void every_kind_of_element(void)
{
    job_on_every_path(every_element_on, "");
}

static void lists_on(const job *j, layout l)
{
    workload w = workload_create(l);

    for (int root = 0; root < job_size(); root++) {
        call *list = workload_broadcast(&w, root);

        call_add(list, RONDEL_FLOAT32, 0);
        for (size_t i = 0; i < 8; i++) {
            call_add(list, (rondel_dtype)(RONDEL_FLOAT32 + i), 171 * i + 1);
            call_add_opaque(list, 2 * i + 1, i % 3 ? 7 : 0);
        }
    }
    run_and_destroy(&w, j);
}

static void lists_beyond_the_fusion_limit(void)
{
    job_on_every_path(lists_on, "FUSION_BYTES=4K");
}

/* Calls with the same root may fuse, and those with different roots must not.
 */
static void small_calls_on(const job *j, layout l)
{
    workload w = workload_create(l);

    for (int i = 0; i < 100; i++)
        call_add_opaque(workload_broadcast(&w, i / 10 % job_size()),
                        (size_t)i % 7 + 1, (size_t)i);
    workload_run_together(&w, j);
    workload_run_shuffled(&w, j, 2);
    workload_destroy(&w);
}

static void small_calls_that_linger_to_fuse(void)
{
    job_on_every_path(small_calls_on, "LINGER_US=100000");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_root),
        TEST(every_kind_of_element),
        TEST(lists_beyond_the_fusion_limit),
        TEST(small_calls_that_linger_to_fuse),
        {0},
    };

    return job_main("broadcast", tests, argc, argv);
}
