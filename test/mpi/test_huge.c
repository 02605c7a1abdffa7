/* A tensor of more than 2^32 elements, which takes 4 GiB on each rank. */
#include "test/mpi/job.h"

#include <stdlib.h>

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

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(counts_beyond_32_bits), {0}};

    return job_main("huge", tests, argc, argv);
}
