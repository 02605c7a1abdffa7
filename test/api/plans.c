/* Plans: their results, their agreement and their lifetime. It needs three
 * ranks. */
#include "test/api/call.h"

#include <stdio.h>
#include <string.h>

static const struct {
    collective kind;
    rondel_plan_kind planned;
} kinds[] = {{ALLREDUCE, RONDEL_PLAN_ALLREDUCE},
             {REDUCE, RONDEL_PLAN_REDUCE},
             {REDUCE_SCATTER, RONDEL_PLAN_REDUCE_SCATTER},
             {BROADCAST, RONDEL_PLAN_BROADCAST},
             {ALLGATHER, RONDEL_PLAN_ALLGATHER},
             {GATHER, RONDEL_PLAN_GATHER},
             {SCATTER, RONDEL_PLAN_SCATTER},
             {ALLTOALL, RONDEL_PLAN_ALLTOALL}};

enum { KINDS = COUNT_OF(kinds) };

/* Only a float32 with a full mantissa shows the order of a sum. */
static void fill(call *self, int seed)
{
    for (int i = 0; i < MAX_TENSORS; i++) {
        for (size_t at = 0; at < BUFFER_BYTES; at += sizeof(float)) {
            float value =
                (float)(seed + i + 1) / (float)(at + 3 + 7 * (size_t)job.rank);

            memcpy(&self->inputs[i][at], &value, sizeof value);
        }
    }
}

static rondel_plan *plan_of(const char *name, const call *calls, size_t count)
{
    rondel_plan_call list[KINDS];
    rondel_plan *plan;

    for (size_t i = 0; i < count; i++) {
        list[i] =
            (rondel_plan_call){sizeof *list,     0,           calls[i].list,
                               calls[i].count,   calls[i].op, calls[i].root,
                               &calls[i].options};
        for (size_t k = 0; k < KINDS; k++)
            if (kinds[k].kind == calls[i].kind)
                list[i].kind = kinds[k].planned;
    }
    REQUIRE(rondel_plan_create(calls->group, name, list, count, &plan) ==
            RONDEL_OK);
    return plan;
}

static rondel_request *start(rondel_plan *plan)
{
    rondel_request *request;

    REQUIRE(rondel_plan_start(plan, &request) == RONDEL_OK);
    return request;
}

static void init_every_kind(call *calls)
{
    for (size_t i = 0; i < KINDS; i++) {
        call_init(&calls[i], kinds[i].kind, 1 + i % MAX_TENSORS);
        calls[i].root = (int)i % job.size;
        if (!collective_has_root(kinds[i].kind))
            calls[i].root = -7; /* It is not read. */
    }
    calls[0].options.prescale = 0.25;
    calls[1].op = RONDEL_AVERAGE;
}

static uint64_t calls_so_far(void)
{
    rondel_counters counters = {.size = sizeof counters};

    CHECK_OK(rondel_counters_read(job.engine, &counters));
    return counters.calls;
}

static void every_kind_gives_the_bits_of_its_own_call(void)
{
    static call planned[KINDS], plain[KINDS];
    rondel_plan *plan;

    init_every_kind(planned);
    init_every_kind(plain);
    plan = plan_of("all", planned, KINDS);
    for (size_t i = 0; i < KINDS; i++) { /* The plan has its own copies. */
        memset(planned[i].tensors, 0xff, sizeof planned[i].tensors);
        memset(planned[i].shapes, 0xff, sizeof planned[i].shapes);
        memset(&planned[i].options, 0xff, sizeof planned[i].options);
    }
    for (int step = 0; step < 5; step++) {
        uint64_t before = calls_so_far();

        for (size_t i = 0; i < KINDS; i++)
            fill(&planned[i], step + (int)i);
        CHECK_OK(step % 2 ? finish(start(plan)) : rondel_plan_run(plan));
        CU_ASSERT_EQUAL(calls_so_far(), before + 1);
        for (size_t i = 0; i < KINDS; i++) {
            fill(&plain[i], step + (int)i);
            CHECK_OK(call_blocking(&plain[i], NULL));
            CHECK(!memcmp(planned[i].outputs, plain[i].outputs,
                          sizeof plain[i].outputs),
                  "%s differs in step %d", collective_name(kinds[i].kind),
                  step);
        }
    }
    rondel_plan_free(plan);
}

static rondel_plan *plan_of_sum(rondel_group *group, const char *name,
                                int32_t *value)
{
    rondel_tensor tensor =
        rondel_tensor_of(value, value, RONDEL_INT32, 0, NULL);
    rondel_plan_call sum = {sizeof sum, RONDEL_PLAN_ALLREDUCE, &tensor, 1,
                            .op = RONDEL_SUM};
    rondel_plan *plan;

    REQUIRE(rondel_plan_create(group, name, &sum, 1, &plan) == RONDEL_OK);
    return plan;
}

/* The other names make the registry forget the plan's entry in between. */
static void one_call_matches_a_call_without_a_plan(void)
{
    int32_t value;
    rondel_plan *plan = plan_of_sum(job.world, "sum", &value);

    for (int step = 0; step < 12; step++) {
        value = job.rank + 1;
        CHECK_OK(step % job.size == job.rank
                     ? finish(submit_sum(job.world, "sum", &value))
                     : rondel_plan_run(plan));
        CU_ASSERT_EQUAL(value, expected_sum(job.world));
        for (int i = 0; step % 4 == 3 && i < 150; i++) {
            char name[32];

            snprintf(name, sizeof name, "other %d %d", step, i);
            CHECK_WORKS(job.world, name);
        }
    }
    rondel_plan_free(plan);
}

static void check_fails(rondel_plan *plan, rondel_status status,
                        const char *text)
{
    CHECK_STATUS(finish(start(plan)), status);
    CHECK(strstr(last_failure(), text), "\"%s\" lacks \"%s\"", last_failure(),
          text);
    CHECK_NAMES_RANK(last_failure(), job.last);
    CU_ASSERT(same_everywhere(last_failure()));
}

/* Each change comes after the ranks have agreed on the plan. */
static void a_change_on_one_rank_fails_everywhere(void)
{
    static const struct {
        rondel_status status;
        const char *text;
    } changes[] = {
        {RONDEL_ERR_MISMATCH, "a plan of 8 calls, where call 4 is allgather of "
                              "2 tensors, where tensor 1 is float32[4, 5]"},
        {RONDEL_ERR_MISMATCH, "disagree on the number of calls"},
        {RONDEL_ERR_MISMATCH, "call 1 is reduce(max, root 1)"},
        {RONDEL_ERR_INVALID, "call 2: tensor 1: the output is NULL"},
        {RONDEL_ERR_INVALID, "call 6: the root is 3"},
        {RONDEL_ERR_INVALID, "an output overlaps another tensor"},
        {RONDEL_ERR_INVALID, "call 4: the outputs of a plan have fixed sizes"},
        {RONDEL_ERR_INVALID, "call 3: a plan cannot mix host and device"},
        {RONDEL_ERR_INVALID, "call 5: the kind is 0"}};
    static call calls[KINDS];

    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        bool odd = job.rank == job.last;
        rondel_plan *plan;

        init_every_kind(calls);
        plan = plan_of("changed", calls, KINDS);
        CHECK_OK(rondel_plan_run(plan));
        init_every_kind(calls);
        if (odd) {
            calls[4].shapes[1][1] -= i == 0;
            calls[1].op = i == 2 ? RONDEL_MAX : calls[1].op;
            if (i == 3)
                calls[2].tensors[1].output = NULL;
            calls[6].root = i == 4 ? job.size : calls[6].root;
            if (i == 5)
                calls[7].tensors[0].output = calls[0].inputs[0];
            if (i == 6)
                call_use_allocator(&calls[4]);
            calls[3].options.memory = i == 7 ? RONDEL_CUDA : RONDEL_HOST;
            calls[5].kind = i == 8 ? BARRIER : calls[5].kind;
            rondel_plan_free(plan);
            plan = plan_of("changed", calls, KINDS - (i == 1));
        }
        check_fails(plan, changes[i].status, changes[i].text);
        check_fails(plan, changes[i].status, changes[i].text);
        for (size_t k = 0; k < KINDS; k++)
            CU_ASSERT(call_untouched(&calls[k]));
        rondel_plan_free(plan);
    }
}

static void binding_changes_only_later_starts(void)
{
    int32_t values[3] = {job.rank + 1, job.rank + 1, 0};
    rondel_plan *plan = plan_of_sum(job.world, NULL, &values[0]);
    rondel_request *first = start(plan);

    CHECK_OK(rondel_plan_bind(plan, 0, &values[1], &values[2]));
    CHECK_OK(rondel_plan_run(plan));
    CHECK_OK(finish(first));
    CU_ASSERT_EQUAL(values[0], expected_sum(job.world));
    CU_ASSERT_EQUAL(values[1], job.rank + 1);
    CU_ASSERT_EQUAL(values[2], expected_sum(job.world));

    CHECK_STATUS(rondel_plan_bind(plan, 1, values, values), RONDEL_ERR_INVALID);
    if (job.rank == job.last)
        CHECK_OK(rondel_plan_bind(plan, 0, NULL, values));
    check_fails(plan, RONDEL_ERR_INVALID, "the input is NULL");
    CHECK_OK(rondel_plan_bind(plan, 0, &values[1], &values[1]));
    CHECK_OK(rondel_plan_run(plan));
    CU_ASSERT_EQUAL(values[1], expected_sum(job.world));
    rondel_plan_free(plan);
}

static void a_plan_may_go_before_its_request_or_after_its_group(void)
{
    int32_t value = job.rank + 1;
    rondel_group *group = make_group(7);
    rondel_plan *plan = plan_of_sum(group, "sum", &value);
    rondel_plan *later = plan_of_sum(group, "sum", &value);
    rondel_request *request = NULL;
    rondel_request *second;

    CHECK_OK(rondel_plan_run(plan));
    value = job.rank + 1;
    if (job.rank == 0) {
        request = start(plan);
        CHECK_STATUS(rondel_plan_start(plan, &second), RONDEL_ERR_BUSY);
        CHECK_STATUS(rondel_plan_run(later), RONDEL_ERR_BUSY);
    }
    rondel_plan_free(plan);
    mpi_barrier();
    CHECK_OK(request ? finish(request) : rondel_plan_run(later));
    CU_ASSERT_EQUAL(value, expected_sum(group));
    mpi_barrier();
    CHECK_OK(rondel_group_free(group));
    CHECK_WORKS(job.world, NULL);
    rondel_plan_free(later);
}

static void a_rank_that_has_joined_adds_nothing(void)
{
    static call calls[3];
    rondel_plan *plans[3];
    float sum;

    call_init(&calls[0], ALLREDUCE, 2);
    call_init(&calls[1], BROADCAST, 1);
    call_init(&calls[2], ALLTOALL, 1);
    plans[0] = plan_of("possible", calls, 2);
    plans[1] = plan_of("needs all", calls, 3);
    calls[1].root = job.last;
    plans[2] = plan_of("needs the root", calls, 2);
    memcpy(calls[0].inputs[1], &(float){1}, sizeof sum);
    calls[1].inputs[0][0] = (unsigned char)(job.rank + 1);
    if (job.rank != job.last) {
        CHECK_OK(rondel_plan_run(plans[0]));
        memcpy(&sum, calls[0].outputs[1], sizeof sum);
        CU_ASSERT_EQUAL(sum, (float)job.size - 1);
        CU_ASSERT_EQUAL(calls[1].outputs[0][0], 1);
        CHECK_STATUS(rondel_plan_run(plans[1]), RONDEL_ERR_STATE);
        CHECK_STATUS(rondel_plan_run(plans[2]), RONDEL_ERR_STATE);
        CU_ASSERT_PTR_NOT_NULL(strstr(rondel_last_error(), "it is the root"));
    }
    CHECK_OK(rondel_join(job.world, NULL));
    for (size_t i = 0; i < COUNT_OF(plans); i++)
        rondel_plan_free(plans[i]);
}

static void missing_arguments_are_named(void)
{
    rondel_request *request;
    rondel_plan *plan;

    CHECK_STATUS(rondel_plan_create(NULL, "", NULL, 0, &plan),
                 RONDEL_ERR_INVALID);
    CU_ASSERT_PTR_NULL(plan);
    CHECK_STATUS(rondel_plan_create(job.world, "", NULL, 0, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_plan_run(NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_plan_start(NULL, &request), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_plan_bind(NULL, 0, NULL, NULL), RONDEL_ERR_INVALID);
    rondel_plan_free(NULL);

    CHECK_OK(rondel_plan_create(job.world, "empty", NULL, 0, &plan));
    CHECK_OK(rondel_plan_run(plan));
    if (job.rank == job.last) {
        rondel_plan_free(plan);
        CHECK_OK(rondel_plan_create(job.world, "empty", NULL, 1, &plan));
    }
    check_fails(plan, RONDEL_ERR_INVALID, "the list of calls is NULL");
    rondel_plan_free(plan);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_kind_gives_the_bits_of_its_own_call),
        TEST(one_call_matches_a_call_without_a_plan),
        TEST(a_change_on_one_rank_fails_everywhere),
        TEST(binding_changes_only_later_starts),
        TEST(a_plan_may_go_before_its_request_or_after_its_group),
        TEST(a_rank_that_has_joined_adds_nothing),
        TEST(missing_arguments_are_named),
        {0}};

    return run_on_each_path("plans", tests, argc, argv);
}
