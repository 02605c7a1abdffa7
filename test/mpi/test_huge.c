/* Tensors of more than 2^32 elements, which take 4 GiB on each of two ranks. */
#include "test/mpi/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const int64_t count = (INT64_C(1) << 32) + 70001;

/* It has no period, so an index that wraps at 32 bits finds other values. */
static uint8_t value_at(int64_t index)
{
    return (uint8_t)((uint64_t)index * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

static void fill(uint8_t *data, int factor)
{
    for (int64_t i = 0; i < count; i++)
        data[i] = (uint8_t)(value_at(i) * factor);
}

static void check(const job *j, const uint8_t *data, int factor)
{
    int64_t i = 0;

    while (i < count && data[i] == (uint8_t)(value_at(i) * factor))
        i++;
    CHECK(i == count, "%s: element %lld is wrong", j->label, (long long)i);
}

static void huge_tensor_on(const job *j, layout l)
{
    int size = job_size();
    uint8_t *data = malloc((size_t)count);
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_UINT8, 1, &count);

    (void)l;
    REQUIRE(data != NULL);
    fill(data, job_rank() + 1);
    CHECK_OK(rondel_allreduce(j->world, "sum", &tensor, 1, RONDEL_SUM, NULL));
    check(j, data, size * (size + 1) / 2);

    if (job_rank() == size - 1)
        fill(data, 1);
    CHECK_OK(rondel_broadcast(j->world, "copy", &tensor, 1, size - 1, NULL));
    check(j, data, 1);
    free(data);
}

static void counts_beyond_32_bits(void)
{
    job_on_every_path(huge_tensor_on, "");
}

/* Inputs repeat, so that they cost no memory. An index that wraps at 32 bits
 * still finds other values, as the period is no power of two. */
enum { PERIOD = 257 << 16, PERIODS = 514 };

static const uint8_t *repeating[4]; /* by factor */
static uint8_t *output;

static const uint8_t *map_repeating(int factor)
{
    FILE *file = tmpfile();
    uint8_t *data = mmap(NULL, (size_t)PERIODS * PERIOD, PROT_NONE,
                         MAP_PRIVATE | MAP_ANON, -1, 0);

    REQUIRE(file != NULL && data != MAP_FAILED);
    for (int64_t i = 0; i < PERIOD; i++)
        putc((uint8_t)(value_at(i) * factor), file);
    REQUIRE(fflush(file) == 0);
    for (size_t i = 0; i < PERIODS; i++)
        REQUIRE(mmap(data + i * PERIOD, PERIOD, PROT_READ,
                     MAP_SHARED | MAP_FIXED, fileno(file), 0) != MAP_FAILED);
    fclose(file);
    return data;
}

static rondel_status provide_output(const rondel_output *o, void **memory,
                                    void *arg)
{
    CHECK(o->bytes == (size_t)(o->splits[0] + o->splits[1]) &&
              o->shape[0] == (int64_t)o->bytes && o->bytes > (size_t)count,
          "the output has %zu bytes", o->bytes);
    *memory = arg;
    return RONDEL_OK;
}

/* Rank r's input has the factor r + 1, so a sum has 3. */
static rondel_tensor *input_of(int64_t rows)
{
    static rondel_tensor tensor;
    static int64_t shape;

    shape = rows;
    tensor = rondel_tensor_of(repeating[job_rank() + 1], output, RONDEL_UINT8,
                              1, &shape);
    return &tensor;
}

/* It also wipes what it has checked. */
static void expect(const job *j, const char *what, int64_t at, int factor,
                   int64_t first, int64_t rows)
{
    CHECK(memcmp(output + at, repeating[factor] + first, (size_t)rows) == 0,
          "%s: %s is wrong from %lld on", j->label, what, (long long)at);
    memset(output + at, 0, (size_t)rows);
}

static void scatter_slices(const job *j)
{
    int64_t first = job_rank() ? count + 1 : 0, rows = count + 1 - job_rank();

    CHECK_OK(
        rondel_reduce(j->world, NULL, input_of(count), 1, RONDEL_SUM, 1, NULL));
    if (job_rank() == 1)
        expect(j, "reduce", 0, 3, 0, count);
    CHECK_OK(rondel_reduce_scatter(j->world, NULL, input_of(2 * count + 1), 1,
                                   RONDEL_SUM, NULL));
    expect(j, "reduce-scatter", 0, 3, first, rows);
    CHECK_OK(
        rondel_scatter(j->world, NULL, input_of(2 * count + 1), 1, 0, NULL));
    expect(j, "scatter", 0, 1, first, rows);
}

static void gather_slices(const job *j, const rondel_options *ragged)
{
    int64_t half = count / 2, rows = job_rank() ? 5 : count;

    CHECK_OK(rondel_allgather(j->world, NULL, input_of(half), 1, NULL));
    expect(j, "allgather", 0, 1, 0, half);
    expect(j, "allgather", half, 2, 0, half);
    CHECK_OK(rondel_allgather(j->world, NULL, input_of(rows), 1, ragged));
    expect(j, "ragged allgather", 0, 1, 0, count);
    expect(j, "ragged allgather", count, 2, 0, 5);
    CHECK_OK(rondel_gather(j->world, NULL, input_of(rows), 1, 1, ragged));
    if (job_rank() == 1) {
        expect(j, "gather", 0, 1, 0, count);
        expect(j, "gather", count, 2, 0, 5);
    }
}

static void exchange(const job *j, const rondel_options *ragged)
{
    const int64_t splits[2][2] = {{3, count}, {count, 5}};
    int me = job_rank();

    CHECK_OK(rondel_alltoall(j->world, NULL,
                             input_of(splits[me][0] + splits[me][1]), 1,
                             splits[me], ragged));
    for (int from = 0; from < 2; from++)
        expect(j, "all-to-all", from ? splits[0][me] : 0, from + 1,
               me ? splits[from][0] : 0, splits[from][me]);
    CHECK_OK(me ? rondel_receive(j->world, input_of(count), 0, 0, NULL, NULL)
                : rondel_send(j->world, input_of(count), 1, 0, NULL));
    if (me)
        expect(j, "receive", 0, 1, 0, count);
}

static void other_calls_on(const job *j, layout l)
{
    rondel_options ragged = RONDEL_OPTIONS_INIT;

    (void)l;
    ragged.allocator = provide_output;
    ragged.allocator_arg = output;
    scatter_slices(j);
    gather_slices(j, &ragged);
    exchange(j, &ragged);
}

static void slices_and_offsets_beyond_32_bits(void)
{
    output = calloc((size_t)count + 5, 1);
    REQUIRE(job_size() == 2 && output != NULL);
    for (int factor = 1; factor <= 3; factor++)
        repeating[factor] = map_repeating(factor);
    job_on_every_path(other_calls_on, "");
    free(output);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(counts_beyond_32_bits),
                                TEST(slices_and_offsets_beyond_32_bits),
                                {0}};

    return job_main("huge", tests, argc, argv);
}
