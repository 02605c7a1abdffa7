/* Bad arguments, and the rules by which calls match. */
#include "test/api/call.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each entry makes a valid call invalid, and has a word of the error message.
 */
#define FAULTS(X)                                                              \
    X(null_list, ALLREDUCE, "NULL", self->list = NULL)                         \
    X(long_list, ALLREDUCE, "65537", self->count = RONDEL_MAX_TENSORS + 1)     \
    X(tensor_size, ALLREDUCE, "size", self->tensors[0].size = 0)               \
    X(null_input, ALLREDUCE, "input", self->tensors[0].input = NULL)           \
    X(null_output, BROADCAST, "output", self->tensors[1].output = NULL)        \
    X(overlap, ALLREDUCE, "overlap",                                           \
      (self->count = 1, self->tensors[0].output = self->inputs[0] + 4))        \
    X(tied_outputs, BROADCAST, "overlaps another",                             \
      self->tensors[1].output = self->outputs[0] + 95)                         \
    X(output_on_input, ALLREDUCE, "overlaps another",                          \
      self->tensors[0].output = self->inputs[1])                               \
    X(null_shape, ALLREDUCE, "shape", self->tensors[0].shape = NULL)           \
    X(negative_ndim, ALLREDUCE, "-1", self->tensors[0].ndim = -1)              \
    X(large_ndim, ALLREDUCE, "65",                                             \
      self->tensors[1].ndim = RONDEL_MAX_DIMS + 1)                             \
    X(negative_extent, BROADCAST, "-6", self->shapes[0][1] = -6)               \
    X(overflow, ALLREDUCE, "large", self->shapes[0][0] = INT64_MAX / 2)        \
    X(zero_dtype, ALLREDUCE, "dtype", self->tensors[0].dtype = 0)              \
    X(unknown_dtype, BROADCAST, "99", self->tensors[1].dtype = 99)             \
    X(reduce_opaque, ALLREDUCE, "opaque",                                      \
      (self->tensors[0].dtype = RONDEL_OPAQUE,                                 \
       self->tensors[0].element_bytes = 4))                                    \
    X(sizeless_opaque, BROADCAST, "element_bytes",                             \
      self->tensors[0].dtype = RONDEL_OPAQUE)                                  \
    X(zero_op, ALLREDUCE, "0", self->op = 0)                                   \
    X(unknown_op, ALLREDUCE, "77", self->op = 77)                              \
    X(negative_root, BROADCAST, "root", self->root = -1)                       \
    X(large_root, BROADCAST, "root", self->root = job.size)                    \
    X(options_size, ALLREDUCE, "size", self->options.size = 0)                 \
    X(nan_scale, ALLREDUCE, "scale", self->options.prescale = NAN)             \
    X(compression, ALLREDUCE, "compression", self->options.compression = 9)    \
    X(memory, BROADCAST, "memory", self->options.memory = 9)                   \
    X(huge_scale, REDUCE, "scale", self->options.prescale = -1e60)             \
    X(refusal, ALLGATHER, "own words", self->options.refusal = "own words")    \
    X(reduce_root, REDUCE, "root", self->root = job.size)                      \
    X(reduce_input, REDUCE, "input", self->tensors[1].input = NULL)            \
    X(reduce_op, REDUCE, "77", self->op = 77)                                  \
    X(complex_max, ALLREDUCE, "complex64",                                     \
      (self->tensors[0].dtype = RONDEL_COMPLEX64, self->op = RONDEL_MAX))      \
    X(complex_product, REDUCE, "complex128",                                   \
      (self->tensors[1].dtype = RONDEL_COMPLEX128, self->op = RONDEL_PRODUCT)) \
    X(bool_average, REDUCE_SCATTER, "bool",                                    \
      (self->tensors[0].dtype = RONDEL_BOOL, self->op = RONDEL_AVERAGE))       \
    X(share_output, REDUCE_SCATTER, "output", self->tensors[0].output = NULL)  \
    X(share_misplaced, REDUCE_SCATTER, "overlap",                              \
      self->tensors[0].output = self->inputs[0] + 4)                           \
    X(allgather_input, ALLGATHER, "input", self->tensors[0].input = NULL)      \
    X(allgather_output, ALLGATHER, "output", self->tensors[1].output = NULL)   \
    X(slice_misplaced, ALLGATHER, "overlap",                                   \
      self->tensors[0].input = self->outputs[0] + 4)                           \
    X(gathered_outputs, ALLGATHER, "overlaps another",                         \
      self->tensors[1].output = self->outputs[0] + 96 * job.size - 1)          \
    X(gather_root, GATHER, "root", self->root = -1)                            \
    X(gather_input, GATHER, "input", self->tensors[0].input = NULL)            \
    X(negative_rows, GATHER, "-4",                                             \
      (call_use_allocator(self), self->shapes[1][0] = -4))                     \
    X(scatter_root, SCATTER, "root", self->root = job.size)                    \
    X(scatter_output, SCATTER, "output", self->tensors[0].output = NULL)       \
    X(alltoall_in_place, ALLTOALL, "place",                                    \
      self->tensors[0].output = self->inputs[0])                               \
    X(alltoall_output, ALLTOALL, "output", self->tensors[1].output = NULL)     \
    X(splits_alone, ALLTOALL, "allocator",                                     \
      (call_use_splits(self), self->options.allocator = NULL,                  \
       self->tensors[0].output = self->outputs[0],                             \
       self->tensors[1].output = self->outputs[1]))                            \
    X(negative_split, ALLTOALL, "split",                                       \
      (call_use_splits(self), self->rows[job.last] += self->rows[0] + 1,       \
       self->rows[0] = -1))                                                    \
    X(short_splits, ALLTOALL, "split",                                         \
      (call_use_splits(self), self->rows[job.size]--))                         \
    X(long_splits, ALLTOALL, "split",                                          \
      (call_use_splits(self), self->rows[job.last]++))                         \
    X(wrapping_splits, ALLTOALL, "split",                                      \
      (call_use_splits(self), self->rows[0] = self->rows[1] = INT64_MAX,       \
       self->rows[2] = 8))

#define DEFINE_FAULT(name, kind, word, change)                                 \
    static void apply_##name(call *self)                                       \
    {                                                                          \
        (change);                                                              \
    }
FAULTS(DEFINE_FAULT)

#define LIST_FAULT(name, kind, word, change) {#name, word, apply_##name, kind},
static const struct fault {
    const char *label, *word;
    void (*apply)(call *self);
    collective kind;
} faults[] = {FAULTS(LIST_FAULT)};

enum { EVERY_RANK = -1 };

/* A good unnamed call follows at once: it matches only if the bad one took its
 * number. */
static void make_bad_call(const struct fault *fault, const char *name,
                          int bad_rank)
{
    rondel_request *bad;
    rondel_request *good;
    int32_t value;
    call mine;

    call_init(&mine, fault->kind, 2);
    if (job.rank == bad_rank || bad_rank == EVERY_RANK)
        fault->apply(&mine);
    bad = call_async(&mine, name);
    good = submit_sum(job.world, NULL, &value);

    CHECK(finish(bad) == RONDEL_ERR_INVALID, "%s gave \"%s\"", fault->label,
          last_failure());
    CHECK_CONTAINS(last_failure(), fault->word);
    CHECK_CONTAINS(last_failure(), name ? name : "unnamed");
    CHECK_NAMES_RANK(last_failure(), bad_rank == EVERY_RANK ? 0 : bad_rank);
    CHECK(same_everywhere(last_failure()), "rank 0 did not get \"%s\"",
          last_failure());
    CHECK(call_untouched(&mine), "%s changed a buffer", fault->label);
    CHECK_OK(finish(good));
    CU_ASSERT_EQUAL(value, expected_sum(job.world));

    /* This also makes the call a known one for the next rank's turn. */
    call_init(&mine, fault->kind, 2);
    CHECK_OK(call_blocking(&mine, name));
}

static void a_bad_argument_on_one_rank_fails_on_all(void)
{
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        for (int bad_rank = job.last; bad_rank >= 0; bad_rank--) {
            char name[] = {'@', (char)('a' + i / 26), (char)('a' + i % 26),
                           '\0'};

            make_bad_call(&faults[i], name, bad_rank);
            make_bad_call(&faults[i], NULL, bad_rank);
        }
}

static void a_bad_argument_on_every_rank_fails_too(void)
{
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        make_bad_call(&faults[i], "@all", EVERY_RANK);
        make_bad_call(&faults[i], NULL, EVERY_RANK);
    }
}

static void host_data_called_device_data_fails_on_all(void)
{
    call mine;

    call_init(&mine, ALLREDUCE, 1);
    if (job.rank == job.last)
        mine.options.memory = RONDEL_CUDA;
    /* Which error it is depends on whether there is a GPU. */
    CU_ASSERT(finish(call_async(&mine, "device")) < 0);
    CHECK_NAMES_RANK(last_failure(), job.last);
    CU_ASSERT(call_untouched(&mine));
    CHECK_WORKS(job.world, "device");
}

static void fail_on_all(const call *mine, const char *word)
{
    CHECK_STATUS(call_blocking(mine, "@odd"), RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), word);
    CU_ASSERT(call_untouched(mine));
    CHECK_WORKS(job.world, "@odd");
}

/* These are faults on the root alone. */
static void the_root_needs_both_buffers(void)
{
    static const collective kinds[] = {REDUCE, GATHER, SCATTER};
    call mine;

    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        bool scatters = kinds[i / 2] == SCATTER;
        unsigned char *bad = i % 2 ? mine.inputs[0] + 4 : NULL;

        call_init(&mine, kinds[i / 2], 1);
        mine.root = job.last;
        if (scatters && !bad)
            mine.tensors[0].input = NULL;
        else
            mine.tensors[0].output = bad;
        fail_on_all(&mine, bad ? "overlap" : scatters ? "input" : "output");
    }
}

static void sizes_that_are_bad_among_several_ranks(void)
{
    call mine;

    if (job.size == 1)
        return;
    call_init(&mine, ALLTOALL, 1);
    mine.shapes[0][0] = 7;
    fail_on_all(&mine, "7");

    /* 63 bits hold each input's bytes, or its rows, but not the output's. */
    call_init(&mine, ALLGATHER, 1);
    mine.shapes[0][0] = INT64_MAX / 25;
    fail_on_all(&mine, "large");
    call_use_allocator(&mine);
    CHECK_STATUS(call_blocking(&mine, NULL), RONDEL_ERR_NOMEM);
    mine.shapes[0][0] = INT64_MAX;
    mine.shapes[0][1] = 0;
    CHECK_STATUS(call_blocking(&mine, NULL), RONDEL_ERR_NOMEM);
}

static void shares_are_runs_with_the_longer_first(void)
{
    for (int rank = 0; rank < job.size; rank++) {
        CU_ASSERT_EQUAL(rondel_share(job.world, rank, 0), 0);
        CU_ASSERT_EQUAL(rondel_share(job.world, rank, 5 * job.size + job.last),
                        rank < job.last ? 6 : 5);
    }
    CU_ASSERT_EQUAL(rondel_share(job.world, job.last, INT64_MAX),
                    INT64_MAX / job.size);
    CU_ASSERT_EQUAL(rondel_share(NULL, 0, 1), -1);
    CU_ASSERT_EQUAL(rondel_share(job.world, -1, 1), -1);
    CU_ASSERT_EQUAL(rondel_share(job.world, job.size, 1), -1);
    CU_ASSERT_EQUAL(rondel_share(job.world, 0, -1), -1);
}

static void null_handles_fail_here_alone(void)
{
    rondel_request *request = (rondel_request *)&job;
    int32_t value;

    if (job.rank == job.last) {
        CHECK_STATUS(try_sum(NULL, NULL, &value, &request), RONDEL_ERR_INVALID);
        CU_ASSERT_PTR_NULL(request);
        CHECK_CONTAINS(rondel_last_error(), "group");
        CHECK_STATUS(rondel_barrier(NULL, NULL), RONDEL_ERR_INVALID);
        CHECK_STATUS(try_sum(job.world, "rondel.join", &value, &request),
                     RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_broadcast(NULL, NULL, NULL, 0, 0, NULL),
                     RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_wait(NULL), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_wait_for(NULL, 0), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_wait_stream(NULL, NULL), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_test(NULL), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_on_done(NULL, NULL, NULL), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_init(NULL), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_abort(NULL, "no engine"), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_timeline_start(NULL, "t.json"), RONDEL_ERR_INVALID);
        CHECK_STATUS(rondel_timeline_stop(NULL), RONDEL_ERR_INVALID);
        rondel_release(NULL);
    }
    CHECK_WORKS(job.world, NULL);
}

/* It has no request to report through, but its peers must not be left waiting.
 */
static void a_null_request_fails_at_once_and_on_all(void)
{
    int32_t value;

    if (job.rank == job.last) {
        CHECK_STATUS(try_sum(job.world, NULL, &value, NULL),
                     RONDEL_ERR_INVALID);
        CHECK_CONTAINS(rondel_last_error(), "request");
    } else {
        CHECK_STATUS(sum_outcome(job.world, NULL), RONDEL_ERR_INVALID);
        CHECK_NAMES_RANK(last_failure(), job.last);
    }
    CHECK_WORKS(job.world, NULL);
}

static void a_name_in_flight_is_refused_here_alone(void)
{
    for (int step = 0; step < 3 && job.size > 1; step++) {
        rondel_request *first = NULL;
        int32_t value;

        if (job.rank == job.last) {
            first = submit_sum(job.world, "twice", &value);
            CHECK_STATUS(sum_outcome(job.world, "twice"), RONDEL_ERR_BUSY);
            CHECK_CONTAINS(last_failure(), "twice");
            CHECK_STATUS(rondel_barrier(job.world, "twice"), RONDEL_ERR_BUSY);
        }
        mpi_barrier();
        if (!first)
            first = submit_sum(job.world, "twice", &value);
        CHECK_OK(rondel_wait(first));
        CU_ASSERT_EQUAL(value, expected_sum(job.world));
        /* Completion frees the name, though the handle is still held. */
        CHECK_WORKS(job.world, "twice");
        rondel_release(first);
    }
}

static void the_stated_limits_are_usable(void)
{
    static rondel_tensor list[RONDEL_MAX_TENSORS];
    static int32_t values[RONDEL_MAX_TENSORS];
    char name[RONDEL_MAX_NAME_BYTES + 2] = "";
    call mine;

    memset(name, 'n', RONDEL_MAX_NAME_BYTES + 1);
    CHECK_STATUS(sum_outcome(job.world, name), RONDEL_ERR_INVALID);
    CHECK_CONTAINS(last_failure(), "1024");
    name[RONDEL_MAX_NAME_BYTES] = '\0';
    CHECK_WORKS(job.world, name);

    call_init(&mine, ALLREDUCE, 1);
    mine.tensors[0].ndim = RONDEL_MAX_DIMS;
    CHECK_OK(call_blocking(&mine, "deep"));

    for (int i = 0; i < RONDEL_MAX_TENSORS; i++) {
        values[i] = i;
        list[i] =
            rondel_tensor_of(&values[i], &values[i], RONDEL_INT32, 0, NULL);
    }
    CHECK_OK(rondel_allreduce(job.world, "long", list, RONDEL_MAX_TENSORS,
                              RONDEL_SUM, NULL));
    CU_ASSERT_EQUAL(values[RONDEL_MAX_TENSORS - 1],
                    (RONDEL_MAX_TENSORS - 1) * job.size);
}

static void data_that_is_not_used_may_be_null(void)
{
    call mine;

    call_init(&mine, ALLREDUCE, 1);
    mine.shapes[0][1] = 0;
    mine.tensors[0].input = mine.tensors[0].output = NULL;
    CHECK_OK(call_blocking(&mine, "empty"));

    call_init(&mine, BROADCAST, 1);
    if (job.rank != mine.root)
        mine.tensors[0].input = NULL;
    CHECK_OK(call_blocking(&mine, "only the root's input"));
    CU_ASSERT_EQUAL(memcmp(mine.outputs[0], mine.inputs[0], 96), 0);
}

/* Named calls come at another place on each rank, and "" is no name. */
static void names_match_in_any_order_and_leave_the_count_alone(void)
{
    enum { CALLS = 6 };
    rondel_request *requests[2][CALLS];
    int32_t values[2][CALLS];

    for (int turn = 0; turn < 2 * CALLS; turn++) {
        int named = (turn / (job.rank % 2 ? CALLS : 1) + job.rank / 2) % 2;
        int nth = job.rank % 2 ? turn % CALLS : turn / 2;
        int i = named ? (nth + job.rank) % CALLS : nth;
        char name[] = {(char)(named ? 'a' + i : 0), '\0'};
        rondel_tensor tensor = rondel_tensor_of(
            &values[named][i], &values[named][i], RONDEL_INT32, 0, NULL);

        values[named][i] = 100 * named + i;
        REQUIRE(rondel_allreduce_async(
                    job.world, named || job.rank ? name : NULL, &tensor, 1,
                    RONDEL_SUM, NULL, &requests[named][i]) == RONDEL_OK);
    }
    for (int named = 0; named < 2; named++)
        for (int i = 0; i < CALLS; i++) {
            CHECK_OK(finish(requests[named][i]));
            CU_ASSERT_EQUAL(values[named][i], (100 * named + i) * job.size);
        }
}

static void a_name_may_return_with_other_arguments(void)
{
    call mine;

    for (int step = 0; step < 30; step++) {
        call_init(&mine, (collective)(step / 2 % 3), 1 + (size_t)step / 12);
        mine.shapes[0][0] = 1 + step / 4;
        CHECK_OK(call_blocking(&mine, "changeable"));
        CU_ASSERT_EQUAL(call_untouched(&mine), mine.kind == BARRIER);
    }
}

static void the_description_of_a_call_is_copied(void)
{
    char name[] = "copied";
    rondel_request *request;
    call expected;
    call mine;

    call_init(&expected, ALLREDUCE, 2);
    CHECK_OK(call_blocking(&expected, NULL));
    call_init(&mine, ALLREDUCE, 2);
    if (job.rank != 0)
        mpi_barrier();
    request = call_async(&mine, name);
    memset(name, 'x', strlen(name));
    memset(mine.tensors, 0xff, sizeof mine.tensors);
    memset(mine.shapes, 0xff, sizeof mine.shapes);
    memset(&mine.options, 0xff, sizeof mine.options);
    if (job.rank == 0)
        mpi_barrier();
    CHECK_OK(finish(request));
    CU_ASSERT(!memcmp(mine.outputs, expected.outputs, sizeof mine.outputs));
}

static void structs_of_a_later_version_are_understood(void)
{
    int32_t input = 1;
    int32_t sums[2];
    struct {
        rondel_tensor known;
        uint64_t later;
    } list[2] = {
        {rondel_tensor_of(&input, &sums[0], RONDEL_INT32, 0, NULL), 0},
        {rondel_tensor_of(&input, &sums[1], RONDEL_INT32, 0, NULL), 0}};

    list[0].known.size = list[1].known.size = sizeof list[0];
    CHECK_OK(rondel_allreduce(job.world, "later", &list[0].known, 2, RONDEL_SUM,
                              NULL));
    CHECK(sums[0] == job.size && sums[1] == job.size, "wrong sums");
    list[1].later = 1;
    CHECK_STATUS(rondel_allreduce(job.world, "later", &list[0].known, 2,
                                  RONDEL_SUM, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), "does not have");
}

/* The second call of each takes the fast path. */
static void check_scaled(const rondel_options *options, float scale)
{
    for (int repeat = 0; repeat < 2; repeat++) {
        float value = 1;
        rondel_tensor tensor =
            rondel_tensor_of(&value, &value, RONDEL_FLOAT32, 0, NULL);

        CHECK_OK(rondel_allreduce(job.world, "scaled", &tensor, 1, RONDEL_SUM,
                                  options));
        CHECK(value == scale * (float)job.size, "%g for a scale of %g", value,
              scale);
    }
}

static void a_scale_that_is_left_out_counts_as_1(void)
{
    rondel_options options = RONDEL_OPTIONS_INIT;

    options.prescale = 0;
    check_scaled(&options, 0);
    check_scaled(&(rondel_options){.size = sizeof options, .postscale = 1}, 1);
    options.postscale = 0;
    check_scaled(&options, 0);
    check_scaled(&(rondel_options){.size = sizeof options}, 1);
    check_scaled(&(rondel_options){.size = sizeof options, .prescale = 2}, 2);
    check_scaled(&(rondel_options){.size = sizeof options, .postscale = 4}, 4);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_bad_argument_on_one_rank_fails_on_all),
        TEST(a_bad_argument_on_every_rank_fails_too),
        TEST(host_data_called_device_data_fails_on_all),
        TEST(the_root_needs_both_buffers),
        TEST(sizes_that_are_bad_among_several_ranks),
        TEST(a_scale_that_is_left_out_counts_as_1),
        TEST(shares_are_runs_with_the_longer_first),
        TEST(null_handles_fail_here_alone),
        TEST(a_null_request_fails_at_once_and_on_all),
        TEST(a_name_in_flight_is_refused_here_alone),
        TEST(the_stated_limits_are_usable),
        TEST(data_that_is_not_used_may_be_null),
        TEST(names_match_in_any_order_and_leave_the_count_alone),
        TEST(a_name_may_return_with_other_arguments),
        TEST(the_description_of_a_call_is_copied),
        TEST(structs_of_a_later_version_are_understood),
        {0}};

    return run_with_engine("arguments", tests, argc, argv);
}
