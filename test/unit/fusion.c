/* Which tensors are fused. */
#include "coordinator/run/fusion.h"
#include "test/support/suite.h"

#include <stdlib.h>
#include <string.h>

enum { RANKS = 100, MOST_ITEMS = RONDEL_BATCH_SPANS + 10 };

static const rondel_header sum = {RONDEL_ALLREDUCE, RONDEL_SUM,
                                  RONDEL_COMPRESS_FLOAT16, .prescale = 1,
                                  .postscale = 1};

static rondel_fusion fusion;
static rondel_item items[MOST_ITEMS];
static size_t item_count;

static void begin(uint64_t fusion_bytes)
{
    rondel__fusion_init(&fusion, fusion_bytes, RANKS);
    item_count = 0;
}

static void add(const rondel_header *header, rondel_dtype dtype, uint64_t count)
{
    rondel_item *item = &items[item_count++];

    *item =
        (rondel_item){.header = header,
                      .span.count = count,
                      .row_count = 1,
                      .arithmetic = rondel__plain_arithmetic(header, dtype)};
    rondel__fusion_add(&fusion, item, 0);
}

/* The elements of each batch, up to a 0. */
static void expect(const uint64_t *counts)
{
    for (; *counts; counts++) {
        uint64_t count;

        REQUIRE(rondel__fusion_ready(&fusion));
        count = rondel__fusion_next(&fusion)->count;
        CHECK(count == *counts, "a batch has %d elements, not %d", (int)count,
              (int)*counts);
    }
    CHECK(!rondel__fusion_ready(&fusion), "a batch is left over");
}

static void it_fuses_up_to_the_limit(void)
{
    static const uint64_t counts[] = {10, 15, 1, 1000, 2};

    begin(100);
    for (size_t i = 0; i < 5; i++)
        add(&sum, RONDEL_FLOAT32, counts[i]);
    rondel__fusion_cut(&fusion);
    expect((uint64_t[]){25, 1, 1000, 2, 0});
}

static void a_limit_of_zero_turns_fusion_off(void)
{
    begin(0);
    add(&sum, RONDEL_UINT8, 1);
    add(&sum, RONDEL_UINT8, 2);
    rondel__fusion_cut(&fusion);
    expect((uint64_t[]){1, 2, 0});
}

static void it_never_looks_past_a_cut(void)
{
    begin(1000);
    add(&sum, RONDEL_FLOAT32, 1);
    expect((uint64_t[]){0});
    rondel__fusion_cut(&fusion);
    add(&sum, RONDEL_FLOAT32, 2);
    rondel__fusion_cut(&fusion);
    add(&sum, RONDEL_FLOAT32, 4);
    expect((uint64_t[]){1, 2, 0});
}

static void only_like_tensors_fuse(void)
{
    rondel_header unlike[7] = {sum, sum, sum, sum, sum, sum, sum};

    unlike[0].kind = RONDEL_BROADCAST;
    unlike[1].op = RONDEL_MAX;
    unlike[2].compression = RONDEL_COMPRESS_NONE;
    unlike[3].memory = RONDEL_CUDA;
    unlike[4].root = 1;
    unlike[5].prescale = 2;
    unlike[6].postscale = 2;
    begin(1000);
    add(&sum, RONDEL_FLOAT32, 100);
    for (uint64_t i = 0; i < 7; i++)
        add(&unlike[i], RONDEL_FLOAT32, i + 1);
    add(&sum, RONDEL_INT32, 8);
    add(&sum, RONDEL_FLOAT32, 20);
    rondel__fusion_cut(&fusion);
    expect((uint64_t[]){120, 1, 2, 3, 4, 5, 6, 7, 8, 0});
    CHECK(fusion.batch.reduction.compression == RONDEL_COMPRESS_NONE,
          "integers are compressed");
}

static void a_batch_has_a_bounded_number_of_tensors(void)
{
    begin(1 << 30);
    for (size_t i = 0; i < MOST_ITEMS; i++)
        add(&sum, RONDEL_FLOAT32, 1);
    rondel__fusion_cut(&fusion);
    expect((uint64_t[]){RONDEL_BATCH_SPANS, 10, 0});
}

static void a_batch_with_flows_has_a_span_for_each_rank_too(void)
{
    static const rondel_header gather = {.kind = RONDEL_ALLGATHER};

    begin(1 << 30);
    for (size_t i = 0; i < 50; i++)
        add(&gather, RONDEL_UINT8, 1);
    rondel__fusion_cut(&fusion);
    expect((uint64_t[]){RONDEL_BATCH_SPANS / RANKS, 10, 0});
}

static void a_rank_s_own_rows_do_not_decide_what_fuses(void)
{
    static const rondel_header ragged = {.kind = RONDEL_RAGGED_ALLGATHER};

    begin(2);
    add(&ragged, RONDEL_UINT8, 1000);
    add(&ragged, RONDEL_UINT8, 0);
    add(&ragged, RONDEL_UINT8, 1);
    rondel__fusion_cut(&fusion);
    expect((uint64_t[]){1000, 1, 0});
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(it_fuses_up_to_the_limit),
        TEST(a_limit_of_zero_turns_fusion_off),
        TEST(it_never_looks_past_a_cut),
        TEST(only_like_tensors_fuse),
        TEST(a_batch_has_a_bounded_number_of_tensors),
        TEST(a_batch_with_flows_has_a_span_for_each_rank_too),
        TEST(a_rank_s_own_rows_do_not_decide_what_fuses),
        {0}};

    return suite_run("fusion", tests, argc, argv, false);
}
