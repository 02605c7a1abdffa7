/* Sends and receives that fail, or whose group ends. It needs three ranks. */
#include "test/api/parcel.h"

enum { FIRST = 40, LARGE = 3000001 };

typedef enum flaw { SHAPE, DTYPE, BAD_DTYPE, BAD_OPTIONS, DEVICE, FLAWS } flaw;

static const struct {
    rondel_status status;
    const char *word;
} outcomes[FLAWS] = {
    [SHAPE] = {RONDEL_ERR_MISMATCH, "[2, 3]"},
    [DTYPE] = {RONDEL_ERR_MISMATCH, "uint32"},
    [BAD_DTYPE] = {RONDEL_ERR_INVALID, "99"},
    [BAD_OPTIONS] = {RONDEL_ERR_INVALID, "size"},
    [DEVICE] = {RONDEL_ERR_UNSUPPORTED, "refused the call"},
};

static void spoil(parcel *p, flaw what)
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
static void fail_once(rondel_group *pair, flaw what, int culprit)
{
    int me = rondel_rank(pair);
    int32_t first = me == 0 ? FIRST : PARCEL_BLANK;
    parcel bad, good;

    parcel_init(&bad, 6, first);
    parcel_init(&good, 6, first);
    if (me == culprit)
        spoil(&bad, what);
    parcel_start(&bad, pair, 1 - me, 77);
    parcel_start(&good, pair, 1 - me, 77);
    CHECK_STATUS(parcel_finish(&bad, first), outcomes[what].status);
    CHECK_CONTAINS(last_failure(), outcomes[what].word);
    CHECK_CONTAINS(last_failure(), "77");
    CHECK_NAMES_RANK(last_failure(), 1 + culprit);
    CHECK(!names_rank(last_failure(), 0), "%s", last_failure());
    CHECK_OK(parcel_finish(&good, FIRST));
}

static void a_flaw_on_either_side_fails_both(void)
{
    rondel_group *pair = make_group(6);

    for (flaw what = 0; pair && what < FLAWS; what++) {
        fail_once(pair, what, 0);
        fail_once(pair, what, 1);
    }
}

static void a_flaw_fails_a_send_to_oneself(void)
{
    for (flaw what = 0; what < FLAWS; what++) {
        parcel send, receive;

        parcel_init(&send, 6, FIRST);
        parcel_init(&receive, 6, PARCEL_BLANK);
        spoil(job.rank % 2 ? &send : &receive, what);
        parcel_start(&send, job.world, job.rank, 0);
        parcel_start(&receive, job.world, job.rank, 0);
        CHECK_STATUS(parcel_finish(&send, FIRST), outcomes[what].status);
        CHECK_STATUS(parcel_finish(&receive, PARCEL_BLANK),
                     outcomes[what].status);
    }
}

static void a_missing_tensor_or_buffer_fails_both(void)
{
    int32_t value = 1;
    rondel_tensor whole =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);
    rondel_tensor hollow = rondel_tensor_of(NULL, NULL, RONDEL_INT32, 0, NULL);

    for (int i = 0; i < 4 && job.rank < 2; i++) {
        const rondel_tensor *bad = i / 2 ? NULL : &hollow;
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
static void strand(rondel_group *group, rondel_status status)
{
    parcel pending[4];

    parcel_send(&pending[0], group, (job.rank + 1) % job.size, 1, 5, FIRST);
    parcel_send(&pending[1], group, job.rank, 2, 5, FIRST);
    parcel_receive(&pending[2], group, (job.rank + 1) % job.size, 3, 5);
    parcel_receive(&pending[3], group, RONDEL_ANY_RANK, 4, 5);
    meet();
    if (job.rank == 1 && group != job.world)
        CHECK_OK(rondel_group_free(group));
    else if (job.rank == 1)
        CHECK_OK(status == RONDEL_ERR_ABORTED ? rondel_abort(job.engine, "why")
                                              : rondel_stop(job.engine));
    for (int i = 0; i < 4; i++) {
        CHECK_STATUS(parcel_finish(&pending[i], i < 2 ? FIRST : PARCEL_BLANK),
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
    strand(job.world, RONDEL_ERR_SHUTDOWN);
}

static void an_abort_fails_those_pending(void)
{
    strand(job.world, RONDEL_ERR_ABORTED);
}

static void freeing_the_group_fails_those_pending(void)
{
    strand(make_group(7), RONDEL_ERR_SHUTDOWN);
    CHECK_WORKS(job.world, NULL);
}

/* The sender frees its data and leaves as soon as its send has completed. */
static void leave_at_once(rondel_group *group, int64_t count)
{
    parcel p;

    if (job.rank == 2) {
        parcel_receive(&p, group, 1, 0, count);
        CHECK_OK(parcel_finish(&p, FIRST));
    } else if (job.rank == 1) {
        parcel_send(&p, group, 2, 0, count, FIRST);
        CHECK_OK(parcel_finish(&p, FIRST));
        CHECK_OK(group == job.world ? rondel_stop(job.engine)
                                    : rondel_group_free(group));
    }
}

static void a_message_outlives_its_sender(void)
{
    for (int64_t count = 0; count < LARGE; count = 30 * count + 1)
        leave_at_once(make_group(7), count);
    meet();
    leave_at_once(job.world, LARGE);
}

/* Messages with one tag match in order, so the small one shows that the large
 * one is matched, though it may be far from done. */
static void a_matched_message_finishes_despite_a_shutdown(void)
{
    int32_t first = job.rank == 1 ? FIRST : PARCEL_BLANK;
    parcel large, small;

    if (job.rank == 0)
        return;
    parcel_init(&large, LARGE, first);
    parcel_init(&small, 0, first);
    parcel_start(&large, job.world, 3 - job.rank, 0);
    parcel_start(&small, job.world, 3 - job.rank, 0);
    CHECK_OK(parcel_finish(&small, FIRST));
    if (job.rank == 1)
        CHECK_OK(rondel_stop(job.engine));
    CHECK_OK(parcel_finish(&large, FIRST));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_flaw_on_either_side_fails_both),
        TEST(a_flaw_fails_a_send_to_oneself),
        TEST(a_missing_tensor_or_buffer_fails_both),
        TEST(a_peer_that_is_no_member_fails_at_once),
        TEST(a_shutdown_fails_those_pending),
        TEST(an_abort_fails_those_pending),
        TEST(freeing_the_group_fails_those_pending),
        TEST(a_message_outlives_its_sender),
        TEST(a_matched_message_finishes_despite_a_shutdown),
        {0}};

    return run_on_each_path("lost messages", tests, argc, argv);
}
