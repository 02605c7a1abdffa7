/* Allocators that fail. It needs two or three ranks. */
#include "test/api/call.h"

#include <stdatomic.h>

typedef struct failing_call {
    call call;
    rondel_allocator usual;
    size_t bad_index;     /* MAX_TENSORS for none */
    rondel_status result; /* for that index; RONDEL_OK leaves memory NULL */
    atomic_int asked[MAX_TENSORS];
} failing_call;

static rondel_status allocate_or_fail(const rondel_output *output,
                                      void **memory, void *arg)
{
    failing_call *self = arg;

    CHECK(self->asked[output->index]++ == 0, "asked twice for one tensor");
    if (output->index == self->bad_index)
        return self->result;
    return self->usual(output, memory, &self->call);
}

static void failing_call_init(failing_call *self, collective kind, int bad_rank,
                              size_t bad_index, rondel_status result)
{
    *self = (failing_call){.bad_index =
                               job.rank == bad_rank ? bad_index : MAX_TENSORS,
                           .result = result};
    call_init(&self->call, kind, MAX_TENSORS);
    call_use_splits(&self->call);
    self->call.root = bad_rank < 0 ? 0 : bad_rank;
    self->usual = self->call.options.allocator;
    self->call.options.allocator = allocate_or_fail;
    self->call.options.allocator_arg = self;
}

/* Good calls of the same kind are in flight before and after the bad one. */
static void fail_once(collective kind, const char *name, int bad_rank,
                      size_t bad_index, rondel_status result)
{
    const char *const names[] = {"before", name, NULL};
    rondel_request *requests[3];
    rondel_status status;
    failing_call calls[3];

    for (int i = 0; i < 3; i++) {
        failing_call_init(&calls[i], kind, bad_rank,
                          i == 1 ? bad_index : MAX_TENSORS, result);
        requests[i] = call_async(&calls[i].call, names[i]);
    }
    status = finish(requests[1]);
    CHECK(status < 0 && (status == result || result == RONDEL_OK),
          "the status is \"%s\"", rondel_status_string(status));
    CHECK_CONTAINS(last_failure(), "allocate");
    CHECK_CONTAINS(last_failure(), name ? name : "unnamed");
    CHECK_NAMES_RANK(last_failure(), bad_rank);
    for (int i = 0; i < 3; i += 2) {
        CHECK_OK(finish(requests[i]));
        CU_ASSERT_EQUAL(call_untouched(&calls[i].call),
                        kind == GATHER && job.rank != bad_rank);
    }
    failing_call_init(&calls[1], kind, bad_rank, MAX_TENSORS, RONDEL_OK);
    CHECK_OK(call_blocking(&calls[1].call, name));
}

static void fail_everywhere_in_turn(rondel_status result)
{
    static const collective kinds[] = {ALLGATHER, GATHER, ALLTOALL};

    for (size_t k = 0; k < COUNT_OF(kinds); k++)
        for (int rank = 0; rank < job.size; rank++) {
            fail_once(kinds[k], "@ragged", rank, 0, result);
            fail_once(kinds[k], "@ragged", rank, MAX_TENSORS - 1, result);
            fail_once(kinds[k], NULL, rank, 1, result);
        }
}

static void an_error_on_one_rank_fails_the_call_on_all(void)
{
    fail_everywhere_in_turn(RONDEL_ERR_NOMEM);
}

static void success_without_an_address_fails_the_call_too(void)
{
    fail_everywhere_in_turn(RONDEL_OK);
}

static void a_joined_rank_takes_no_notice(void)
{
    failing_call mine;

    if (job.rank != 0) {
        failing_call_init(&mine, ALLGATHER, job.last, 1, RONDEL_ERR_NOMEM);
        CHECK_STATUS(call_blocking(&mine.call, NULL), RONDEL_ERR_NOMEM);
        failing_call_init(&mine, ALLGATHER, -1, MAX_TENSORS, RONDEL_OK);
        CHECK_OK(call_blocking(&mine.call, NULL));
    }
    CHECK_OK(rondel_join(job.world, NULL));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(an_error_on_one_rank_fails_the_call_on_all),
        TEST(success_without_an_address_fails_the_call_too),
        TEST(a_joined_rank_takes_no_notice),
        {0}};

    return run_on_each_path("allocators", tests, argc, argv);
}
