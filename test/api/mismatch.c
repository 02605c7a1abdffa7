/* Ranks that disagree on a call. It needs two ranks or more. */
#include "test/api/call.h"

#include <stdio.h>
#include <string.h>

enum { GOOD_STEPS = 100 };

typedef enum difference {
    BROADCAST_INSTEAD,
    BARRIER_INSTEAD,
    DTYPE,
    TRANSPOSED,
    FLATTENED,
    EMPTY,
    OP,
    PRESCALE,
    POSTSCALE,
    TINY_SCALE_CHANGE,
    COMPRESSION,
    ROOT,
    LIST_LENGTH,
    MEMBER_SHAPE,
    MEMBER_DTYPE,
    OPAQUE_SIZE,
    REDUCE_ROOT,
    REDUCE_OP,
    SHARED_ROWS,
    GATHERED_ROWS,
    GATHER_INSTEAD,
    GATHER_ROOT,
    SCATTERED_ROWS,
    EXCHANGED_ROWS,
    ALLOCATOR,
    SPLITS,
    RAGGED_WIDTH,
    RAGGED_DTYPE,
    DIFFERENCES
} difference;

/* The usual call, and how the message must show it and the odd one. */
static const struct {
    collective kind;
    size_t count;
    const char *usual, *odd;
} cases[DIFFERENCES] = {
    [BROADCAST_INSTEAD] = {ALLREDUCE, 1, "allreduce", "broadcast"},
    [BARRIER_INSTEAD] = {ALLREDUCE, 1, "allreduce", "barrier"},
    [DTYPE] = {ALLREDUCE, 1, "float32", "int32"},
    [TRANSPOSED] = {ALLREDUCE, 1, "[4, 6]", "[6, 4]"},
    [FLATTENED] = {BROADCAST, 1, "[4, 6]", "[24]"},
    [EMPTY] = {ALLREDUCE, 1, "[4, 6]", "[0, 6]"},
    [OP] = {ALLREDUCE, 1, "sum", "max"},
    [PRESCALE] = {ALLREDUCE, 1, "prescale 0.5", "prescale 0.25"},
    [POSTSCALE] = {ALLREDUCE, 1, "postscale 0.5", "postscale 0.25"},
    [TINY_SCALE_CHANGE] = {ALLREDUCE, 1, "prescale 0.5", "0.500000000001"},
    [COMPRESSION] = {ALLREDUCE, 1, "compress", "bfloat16"},
    [ROOT] = {BROADCAST, 1, "root 0", "root 1"},
    [LIST_LENGTH] = {ALLREDUCE, 3, "3 tensors", "2 tensors"},
    [MEMBER_SHAPE] = {ALLREDUCE, 3, "[4, 6]", "[3, 8]"},
    [MEMBER_DTYPE] = {BROADCAST, 3, "float32", "uint32"},
    [OPAQUE_SIZE] = {BROADCAST, 1, "7", "9"},
    [REDUCE_ROOT] = {REDUCE, 1, "root 0", "root 1"},
    [REDUCE_OP] = {REDUCE, 2, "sum", "max"},
    [SHARED_ROWS] = {REDUCE_SCATTER, 1, "[4, 6]", "[0, 6]"},
    [GATHERED_ROWS] = {ALLGATHER, 1, "[4, 6]", "[0, 6]"},
    [GATHER_INSTEAD] = {ALLGATHER, 1, "allgather", " gather"},
    [GATHER_ROOT] = {GATHER, 1, "root 0", "root 1"},
    [SCATTERED_ROWS] = {SCATTER, 1, "[4, 6]", "[0, 6]"},
    [EXCHANGED_ROWS] = {ALLTOALL, 1, "[6, 6]", "[0, 6]"},
    [ALLOCATOR] = {GATHER, 1, "[4, 6]", "allocator"},
    [SPLITS] = {ALLTOALL, 2, "[6, 6]", "allocator"},
    [RAGGED_WIDTH] = {ALLGATHER, 1, ", 6]", ", 4]"},
    [RAGGED_DTYPE] = {ALLTOALL, 1, "float32", "int32"},
};

static void make_usual(call *self, difference what)
{
    call_init(self, cases[what].kind, cases[what].count);
    if (what == PRESCALE || what == TINY_SCALE_CHANGE)
        self->options.prescale = 0.5;
    if (what == POSTSCALE)
        self->options.postscale = 0.5;
    if (what == RAGGED_WIDTH || what == RAGGED_DTYPE)
        call_use_allocator(self);
    if (what == OPAQUE_SIZE) {
        self->tensors[0].dtype = RONDEL_OPAQUE;
        self->tensors[0].element_bytes = 7;
    }
}

static void reshape(call *self, int member, int64_t rows, int64_t columns)
{
    self->shapes[member][0] = rows;
    self->shapes[member][1] = columns;
}

static void make_odd(call *self, difference what)
{
    make_usual(self, what);
    switch (what) {
    case BROADCAST_INSTEAD:
        self->kind = BROADCAST;
        break;
    case BARRIER_INSTEAD:
        self->kind = BARRIER;
        break;
    case GATHER_INSTEAD:
        self->kind = GATHER;
        break;
    case ALLOCATOR:
    case SPLITS:
        call_use_splits(self);
        break;
    case DTYPE:
    case RAGGED_DTYPE:
        self->tensors[0].dtype = RONDEL_INT32;
        break;
    case TRANSPOSED:
    case RAGGED_WIDTH:
        reshape(self, 0, 6, 4);
        break;
    case FLATTENED:
        reshape(self, 0, 24, 1);
        self->tensors[0].ndim = 1;
        break;
    case EMPTY:
    case SHARED_ROWS:
    case GATHERED_ROWS:
    case SCATTERED_ROWS:
    case EXCHANGED_ROWS:
        reshape(self, 0, 0, 6);
        break;
    case OP:
    case REDUCE_OP:
        self->op = RONDEL_MAX;
        break;
    case PRESCALE:
        self->options.prescale = 0.25;
        break;
    case POSTSCALE:
        self->options.postscale = 0.25;
        break;
    case TINY_SCALE_CHANGE:
        self->options.prescale = 0.500000000001;
        break;
    case COMPRESSION:
        self->options.compression = RONDEL_COMPRESS_BFLOAT16;
        break;
    case ROOT:
    case REDUCE_ROOT:
    case GATHER_ROOT:
        self->root = 1;
        break;
    case LIST_LENGTH:
        self->count = 2;
        break;
    case MEMBER_SHAPE:
        reshape(self, 2, 3, 8);
        break;
    case MEMBER_DTYPE:
        self->tensors[1].dtype = RONDEL_UINT32;
        break;
    default:
        self->tensors[0].element_bytes = 9;
    }
}

static void run_usual(difference what, const char *name, int steps)
{
    call good;

    make_usual(&good, what);
    for (int step = 0; step < steps; step++)
        CHECK_OK(call_blocking(&good, name));
    CHECK(call_untouched(&good) ==
              (job.rank != 0 && (good.kind == REDUCE || good.kind == GATHER)),
          "case %d gave no result, or one too many", what);
}

static void check_message(const char *message, difference what,
                          const char *name)
{
    CHECK_CONTAINS(message, name ? name : "unnamed");
    CHECK_CONTAINS(message, cases[what].usual);
    CHECK_CONTAINS(message, cases[what].odd);
    for (int rank = 0; rank < job.size; rank++)
        CHECK_NAMES_RANK(message, rank);
    CHECK(same_everywhere(message), "rank 0 did not get \"%s\"", message);
}

static void disagree(difference what, const char *name, int odd_rank)
{
    call mine;

    if (job.rank == odd_rank)
        make_odd(&mine, what);
    else
        make_usual(&mine, what);
    /* Both forms of a call report it. */
    if (job.rank % 2) {
        CHECK_STATUS(call_blocking(&mine, name), RONDEL_ERR_MISMATCH);
        check_message(rondel_last_error(), what, name);
    } else {
        CHECK_STATUS(finish(call_async(&mine, name)), RONDEL_ERR_MISMATCH);
        check_message(last_failure(), what, name);
    }
    CHECK(call_untouched(&mine), "case %d changed a buffer", what);
    run_usual(what, name, 1);
}

static void run_cases(const char *prefix, int good_steps)
{
    char name[64];

    for (difference what = 0; what < DIFFERENCES; what++)
        for (int odd_rank = 0; odd_rank < job.size; odd_rank++) {
            /* No digits, so that the name cannot pass for an argument. */
            snprintf(name, sizeof name, "%s/%c%c%c", prefix ? prefix : "",
                     'a' + what / 26, 'a' + what % 26, 'a' + odd_rank);
            if (good_steps > 0)
                run_usual(what, prefix ? name : NULL, good_steps);
            disagree(what, prefix ? name : NULL, odd_rank);
        }
}

static void named_at_first_use(void)
{
    run_cases("fresh", 0);
}

static void unnamed_at_first_use(void)
{
    run_cases(NULL, 0);
}

static void named_after_good_steps(void)
{
    run_cases("known", GOOD_STEPS);
}

static void unnamed_after_good_steps(void)
{
    run_cases(NULL, GOOD_STEPS);
}

/* Each call is one that the engine has seen succeed on all ranks. */
static void two_known_unnamed_calls_do_not_match(void)
{
    call usual;
    call odd;

    make_usual(&usual, TRANSPOSED);
    make_odd(&odd, TRANSPOSED);
    for (int step = 0; step < GOOD_STEPS; step++) {
        CHECK_OK(call_blocking(&usual, NULL));
        CHECK_OK(call_blocking(&odd, NULL));
    }
    for (int odd_rank = 0; odd_rank < job.size; odd_rank++)
        disagree(TRANSPOSED, NULL, odd_rank);
}

static void each_rank_is_shown_with_what_it_passed(void)
{
    char shown[64];
    call mine;

    call_init(&mine, ALLREDUCE, 1);
    reshape(&mine, 0, 10 + job.rank, 2);
    CHECK_STATUS(finish(call_async(&mine, "all differ")), RONDEL_ERR_MISMATCH);
    for (int rank = 0; rank < job.size; rank++) {
        const char *part;

        snprintf(shown, sizeof shown, "rank %d ", rank);
        REQUIRE((part = strstr(last_failure(), shown)) != NULL);
        REQUIRE((part = strchr(part, '[')) != NULL);
        snprintf(shown, sizeof shown, "[%d, 2]", 10 + rank);
        CHECK(strncmp(part, shown, strlen(shown)) == 0, "%s", last_failure());
    }
}

static void calls_around_a_mismatch_succeed(void)
{
    static const char *const names[] = {"before", NULL, "after", NULL};
    rondel_request *requests[COUNT_OF(names)];
    int32_t values[COUNT_OF(names)];
    rondel_request *bad = NULL;
    call mine;

    for (int step = 0; step < 10; step++) {
        call_init(&mine, ALLREDUCE, 1);
        mine.op = job.rank == step % job.size ? RONDEL_MIN : RONDEL_SUM;
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            if (i == 2)
                bad = call_async(&mine, step % 2 ? "between" : NULL);
            requests[i] = submit_sum(job.world, names[i], &values[i]);
        }
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            CHECK_OK(finish(requests[i]));
            CU_ASSERT_EQUAL(values[i], expected_sum(job.world));
        }
        CHECK_STATUS(finish(bad), RONDEL_ERR_MISMATCH);
        CU_ASSERT(call_untouched(&mine));
    }
}

/* These details are not compared between ranks. */
static void local_details_may_differ(void)
{
    const rondel_options defaults = RONDEL_OPTIONS_INIT;
    call mine;

    call_init(&mine, ALLREDUCE, 1);
    if (job.rank == 0) {
        mine.tensors[0].output = mine.inputs[0];
        mine.tensors[0].element_bytes = 123;
    }
    CHECK_OK(rondel_allreduce(job.world, "local", mine.list, 1, RONDEL_SUM,
                              job.rank == 0 ? NULL : &defaults));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(named_at_first_use),
                                TEST(unnamed_at_first_use),
                                TEST(named_after_good_steps),
                                TEST(unnamed_after_good_steps),
                                TEST(two_known_unnamed_calls_do_not_match),
                                TEST(each_rank_is_shown_with_what_it_passed),
                                TEST(calls_around_a_mismatch_succeed),
                                TEST(local_details_may_differ),
                                {0}};

    return run_with_engine("mismatch", tests, argc, argv);
}
