/* Allocators that fail. It needs two or three ranks. */
#include "test/api/call.h"

#include <stdatomic.h>

typedef struct fussy {
    call call;
    rondel_allocator usual;
    size_t bad_index;     /* MEMBERS for none */
    rondel_status answer; /* there; RONDEL_OK leaves the memory NULL */
    atomic_int asked[MEMBERS];
} fussy;

static rondel_status allocate_fussily(const rondel_output *output,
                                      void **memory, void *arg)
{
    fussy *self = arg;

    CHECK(self->asked[output->index]++ == 0, "asked twice for one tensor");
    if (output->index == self->bad_index)
        return self->answer;
    return self->usual(output, memory, &self->call);
}

static void fussy_init(fussy *self, collective kind, int bad_rank,
                       size_t bad_index, rondel_status answer)
{
    *self = (fussy){.bad_index = job.rank == bad_rank ? bad_index : MEMBERS,
                    .answer = answer};
    call_init(&self->call, kind, MEMBERS);
    call_use_splits(&self->call);
    self->call.root = bad_rank < 0 ? 0 : bad_rank;
    self->usual = self->call.options.allocator;
    self->call.options.allocator = allocate_fussily;
    self->call.options.allocator_arg = self;
}

/* Sound calls of the same kind are in flight on both sides of it. */
static void fail_once(collective kind, const char *name, int bad_rank,
                      size_t bad_index, rondel_status answer)
{
    const char *const names[] = {"before", name, NULL};
    rondel_request *requests[3];
    rondel_status status;
    fussy calls[3];

    for (int i = 0; i < 3; i++) {
        fussy_init(&calls[i], kind, bad_rank, i == 1 ? bad_index : MEMBERS,
                   answer);
        requests[i] = call_async(&calls[i].call, names[i]);
    }
    status = finish(requests[1]);
    CHECK(status < 0 && (status == answer || answer == RONDEL_OK),
          "the status is \"%s\"", rondel_status_string(status));
    CHECK_CONTAINS(last_failure(), "allocate");
    CHECK_CONTAINS(last_failure(), name ? name : "unnamed");
    CHECK_NAMES_RANK(last_failure(), bad_rank);
    for (int i = 0; i < 3; i += 2) {
        CHECK_OK(finish(requests[i]));
        CU_ASSERT_EQUAL(call_untouched(&calls[i].call),
                        kind == GATHER && job.rank != bad_rank);
    }
    fussy_init(&calls[1], kind, bad_rank, MEMBERS, RONDEL_OK);
    CHECK_OK(call_blocking(&calls[1].call, name));
}

static void fail_everywhere_in_turn(rondel_status answer)
{
    static const collective kinds[] = {ALLGATHER, GATHER, ALLTOALL};

    for (size_t k = 0; k < COUNT_OF(kinds); k++)
        for (int rank = 0; rank < job.size; rank++) {
            fail_once(kinds[k], "@ragged", rank, 0, answer);
            fail_once(kinds[k], "@ragged", rank, MEMBERS - 1, answer);
            fail_once(kinds[k], NULL, rank, 1, answer);
        }
}

static void an_error_on_one_rank_fails_the_call_on_all(void)
{
    fail_everywhere_in_turn(RONDEL_ERR_NOMEM);
}

static void so_does_success_without_an_address(void)
{
    fail_everywhere_in_turn(RONDEL_OK);
}

static void a_joined_rank_takes_no_notice(void)
{
    fussy mine;

    if (job.rank != 0) {
        fussy_init(&mine, ALLGATHER, job.last, 1, RONDEL_ERR_NOMEM);
        CHECK_STATUS(call_blocking(&mine.call, NULL), RONDEL_ERR_NOMEM);
        fussy_init(&mine, ALLGATHER, -1, MEMBERS, RONDEL_OK);
        CHECK_OK(call_blocking(&mine.call, NULL));
    }
    CHECK_OK(rondel_join(job.world, NULL));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(an_error_on_one_rank_fails_the_call_on_all),
        TEST(so_does_success_without_an_address),
        TEST(a_joined_rank_takes_no_notice),
        {0}};

    return run_on_each_path("allocators", tests, argc, argv);
}
