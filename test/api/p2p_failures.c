/* Sends and receives that fail, or whose group ends. It needs three ranks. */
#include "test/api/transfer.h"

enum { FIRST = 40, LARGE = 3000001 };

typedef enum defect {
    SHAPE,
    DTYPE,
    BAD_DTYPE,
    BAD_OPTIONS,
    DEVICE,
    DEFECTS
} defect;

static const struct {
    rondel_status status;
    const char *word;
} outcomes[DEFECTS] = {
    [SHAPE] = {RONDEL_ERR_MISMATCH, "[2, 3]"},
    [DTYPE] = {RONDEL_ERR_MISMATCH, "uint32"},
    [BAD_DTYPE] = {RONDEL_ERR_INVALID, "99"},
    [BAD_OPTIONS] = {RONDEL_ERR_INVALID, "size"},
    [DEVICE] = {RONDEL_ERR_UNSUPPORTED, "refused the call"},
};

static void add_defect(transfer *p, defect what)
{
    static const int64_t two_by_three[] = {2, 3};

    if (what == SHAPE) {
        p->tensor.ndim = 2;
        p->tensor.shape = two_by_three;
    } else if (what == DTYPE || what == BAD_DTYPE) {
        p->tensor.dtype = what == DTYPE ? RONDEL_UINT32 : 99;
    } else if (what == BAD_OPTIONS) {
        p->options.size = 0;
    } else {
        p->options.memory = RONDEL_CUDA;
    }
}

/* The group has ranks 1 and 2, and messages must call them that. A good pair
 * with the same tag follows, and matches only if both bad ones are used up. */
static void fail_once(rondel_group *pair, defect what, int culprit)
{
    int me = rondel_rank(pair);
    int32_t first = me == 0 ? FIRST : TRANSFER_BLANK;
    transfer bad, good;

    transfer_init(&bad, 6, first);
    transfer_init(&good, 6, first);
    if (me == culprit)
        add_defect(&bad, what);
    transfer_start(&bad, pair, 1 - me, 77);
    transfer_start(&good, pair, 1 - me, 77);
    CHECK_STATUS(transfer_finish(&bad, first), outcomes[what].status);
    CHECK_CONTAINS(last_failure(), outcomes[what].word);
    CHECK_CONTAINS(last_failure(), "77");
    CHECK_NAMES_RANK(last_failure(), 1 + culprit);
    CHECK(!names_rank(last_failure(), 0), "%s", last_failure());
    CHECK_OK(transfer_finish(&good, FIRST));
}

static void a_defect_on_either_side_fails_both(void)
{
    rondel_group *pair = make_group(6);

    for (defect what = 0; pair && what < DEFECTS; what++) {
        fail_once(pair, what, 0);
        fail_once(pair, what, 1);
    }
}

static void a_defect_fails_a_send_to_oneself(void)
{
    for (defect what = 0; what < DEFECTS; what++) {
        transfer send, receive;

        transfer_init(&send, 6, FIRST);
        transfer_init(&receive, 6, TRANSFER_BLANK);
        add_defect(job.rank % 2 ? &send : &receive, what);
        transfer_start(&send, job.world, job.rank, 0);
        transfer_start(&receive, job.world, job.rank, 0);
        CHECK_STATUS(transfer_finish(&send, FIRST), outcomes[what].status);
        CHECK_STATUS(transfer_finish(&receive, TRANSFER_BLANK),
                     outcomes[what].status);
    }
}

static void a_missing_tensor_or_buffer_fails_both(void)
{
    int32_t value = 1;
    rondel_tensor whole =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);
    rondel_tensor no_buffers =
        rondel_tensor_of(NULL, NULL, RONDEL_INT32, 0, NULL);

    for (int i = 0; i < 4 && job.rank < 2; i++) {
        const rondel_tensor *bad = i / 2 ? NULL : &no_buffers;
        const rondel_tensor *mine = job.rank == i % 2 ? bad : &whole;

        CHECK_STATUS(job.rank
                         ? rondel_receive(job.world, mine, 0, 0, NULL, NULL)
                         : rondel_send(job.world, mine, 1, 0, NULL),
                     RONDEL_ERR_INVALID);
        CHECK_CONTAINS(rondel_last_error(), "NULL");
    }
}

static void a_peer_that_is_no_member_fails_at_once(void)
{
    int32_t value = 0;
    rondel_tensor t = rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);
    rondel_request *request = (rondel_request *)&job;

    CHECK_STATUS(rondel_send_async(job.world, &t, job.size, 0, NULL, &request),
                 RONDEL_ERR_INVALID);
    CU_ASSERT_PTR_NULL(request);
    CHECK_STATUS(rondel_send(job.world, &t, RONDEL_ANY_RANK, 0, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_receive(job.world, &t, -2, 0, NULL, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), "-2");
    CHECK_STATUS(rondel_send(NULL, &t, 0, 0, NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_receive(NULL, &t, 0, 0, NULL, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_WORKS(job.world, NULL);
}

/* Each rank has one of each sort pending when rank 1 ends the group. */
static void end_with_transfers_pending(rondel_group *group,
                                       rondel_status status)
{
    transfer pending[4];

    transfer_send(&pending[0], group, (job.rank + 1) % job.size, 1, 5, FIRST);
    transfer_send(&pending[1], group, job.rank, 2, 5, FIRST);
    transfer_receive(&pending[2], group, (job.rank + 1) % job.size, 3, 5);
    transfer_receive(&pending[3], group, RONDEL_ANY_RANK, 4, 5);
    mpi_barrier();
    if (job.rank == 1 && group != job.world)
        CHECK_OK(rondel_group_free(group));
    else if (job.rank == 1)
        CHECK_OK(status == RONDEL_ERR_ABORTED ? rondel_abort(job.engine, "why")
                                              : rondel_stop(job.engine));
    for (int i = 0; i < 4; i++) {
        CHECK_STATUS(
            transfer_finish(&pending[i], i < 2 ? FIRST : TRANSFER_BLANK),
            status);
        CHECK_NAMES_RANK(last_failure(), 1);
    }
    if (job.rank != 1) {
        rondel_tensor none = rondel_tensor_of(&job, NULL, RONDEL_INT8, 0, NULL);

        CHECK_STATUS(rondel_send(group, &none, 0, 0, NULL), status);
    }
}

static void a_shutdown_fails_those_pending(void)
{
    end_with_transfers_pending(job.world, RONDEL_ERR_SHUTDOWN);
}

static void an_abort_fails_those_pending(void)
{
    end_with_transfers_pending(job.world, RONDEL_ERR_ABORTED);
}

static void freeing_the_group_fails_those_pending(void)
{
    end_with_transfers_pending(make_group(7), RONDEL_ERR_SHUTDOWN);
    CHECK_WORKS(job.world, NULL);
}

/* The sender frees its data and leaves as soon as its send has completed. */
static void leave_at_once(rondel_group *group, int64_t count)
{
    transfer p;

    if (job.rank == 2) {
        transfer_receive(&p, group, 1, 0, count);
        CHECK_OK(transfer_finish(&p, FIRST));
    } else if (job.rank == 1) {
        transfer_send(&p, group, 2, 0, count, FIRST);
        CHECK_OK(transfer_finish(&p, FIRST));
        CHECK_OK(group == job.world ? rondel_stop(job.engine)
                                    : rondel_group_free(group));
    }
}

static void a_message_outlives_its_sender(void)
{
    for (int64_t count = 0; count < LARGE; count = 30 * count + 1)
        leave_at_once(make_group(7), count);
    mpi_barrier();
    leave_at_once(job.world, LARGE);
}

/* Messages with one tag match in order, so the small one shows that the large
 * one is matched, though it may be far from done. */
static void a_matched_message_finishes_despite_a_shutdown(void)
{
    int32_t first = job.rank == 1 ? FIRST : TRANSFER_BLANK;
    transfer large, small;

    if (job.rank == 0)
        return;
    transfer_init(&large, LARGE, first);
    transfer_init(&small, 0, first);
    transfer_start(&large, job.world, 3 - job.rank, 0);
    transfer_start(&small, job.world, 3 - job.rank, 0);
    CHECK_OK(transfer_finish(&small, FIRST));
    if (job.rank == 1)
        CHECK_OK(rondel_stop(job.engine));
    CHECK_OK(transfer_finish(&large, FIRST));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_defect_on_either_side_fails_both),
        TEST(a_defect_fails_a_send_to_oneself),
        TEST(a_missing_tensor_or_buffer_fails_both),
        TEST(a_peer_that_is_no_member_fails_at_once),
        TEST(a_shutdown_fails_those_pending),
        TEST(an_abort_fails_those_pending),
        TEST(freeing_the_group_fails_those_pending),
        TEST(a_message_outlives_its_sender),
        TEST(a_matched_message_finishes_despite_a_shutdown),
        {0}};

    return run_on_each_path("p2p failures", tests, argc, argv);
}
