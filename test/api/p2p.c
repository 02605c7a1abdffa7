/* How sends and receives match. It needs two ranks or more. */
#include "test/api/transfer.h"

enum { MANY = 300, LARGE = 300001, MAX_RANKS = 8 };

static int next_rank(void)
{
    return (job.rank + 1) % job.size;
}

static int previous_rank(void)
{
    return (job.rank + job.last) % job.size;
}

/* Tags that differ only in their high bits, or in sign. */
static int64_t tag_of(int i)
{
    static const int64_t tags[] = {0, INT64_C(1) << 32, -1, INT64_MIN,
                                   INT64_MAX};

    return tags[i % 5];
}

/* A large one must not be overtaken by the small one that follows it. */
static int64_t count_of(int i)
{
    return i % 61 == 0 ? 40000 : i % 7 * 50;
}

/* The receiver takes one tag after another; the sender mixes them. */
static void pass_many(int to, int from, bool sends_first)
{
    static transfer sends[MANY], receives[MANY];

    for (int half = 0; half < 2; half++) {
        for (int n = 0; n < MANY; n++) {
            int i = n % (MANY / 5) * 5 + (4 - n / (MANY / 5));

            if (half != sends_first)
                transfer_send(&sends[n], job.world, to, tag_of(n), count_of(n),
                              1000 * n + job.rank);
            else
                transfer_receive(&receives[i], job.world, from, tag_of(i),
                                 count_of(i));
        }
        mpi_barrier();
    }
    for (int i = 0; i < MANY; i++) {
        CHECK_OK(transfer_finish(&receives[i], 1000 * i + from));
        CU_ASSERT_EQUAL(receives[i].sender, from);
        CHECK_OK(transfer_finish(&sends[i], 1000 * i + job.rank));
    }
}

static void many_in_flight_keep_their_order_within_a_tag(void)
{
    pass_many(next_rank(), previous_rank(), true);
    pass_many(next_rank(), previous_rank(), false);
}

static void a_rank_may_send_to_itself(void)
{
    pass_many(job.rank, job.rank, job.rank % 2);
}

static void a_send_completes_only_once_it_is_matched(void)
{
    for (int64_t count = 0; count < 2; count++) {
        transfer send, receive, other_tag;

        transfer_receive(&other_tag, job.world, RONDEL_ANY_RANK, 2, count);
        transfer_send(&send, job.world, next_rank(), 1, count, 5);
        CHECK_WAITS(send.request);
        CHECK_WAITS(other_tag.request);
        mpi_barrier();
        transfer_receive(&receive, job.world, previous_rank(), 1, count);
        CHECK_OK(transfer_finish(&send, 5));
        CHECK_OK(transfer_finish(&receive, 5));
        transfer_send(&send, job.world, next_rank(), 2, count, 6);
        CHECK_OK(transfer_finish(&send, 6));
        CHECK_OK(transfer_finish(&other_tag, 6));
        mpi_barrier();
    }
}

static void receive_from_all(int each)
{
    int seen[MAX_RANKS] = {0};

    for (int i = 0; i < each * job.last; i++) {
        int32_t value;
        int sender = -1;
        rondel_tensor tensor =
            rondel_tensor_of(NULL, &value, RONDEL_INT32, 0, NULL);

        CHECK_OK(rondel_receive(job.world, &tensor, RONDEL_ANY_RANK, 9, &sender,
                                NULL));
        REQUIRE(sender > 0 && sender < job.size);
        CU_ASSERT_EQUAL(value, 100 * sender + seen[sender]++);
    }
}

static void a_receive_from_any_rank_names_the_sender(void)
{
    enum { EACH = 20 };

    REQUIRE(job.size <= MAX_RANKS);
    if (job.rank == 0)
        receive_from_all(EACH);
    for (int i = 0; i < EACH && job.rank != 0; i++) {
        int32_t value = 100 * job.rank + i;
        rondel_tensor tensor =
            rondel_tensor_of(&value, NULL, RONDEL_INT32, 0, NULL);

        CHECK_OK(rondel_send(job.world, &tensor, 0, 9, NULL));
    }
}

/* The first receive is from another rank, and does not block the later ones. */
static void the_first_receive_that_fits_is_matched(void)
{
    const int from = previous_rank();
    const int peers[] = {job.rank, RONDEL_ANY_RANK, from, from,
                         RONDEL_ANY_RANK};
    transfer receives[COUNT_OF(peers)], send;

    for (size_t i = 0; i < COUNT_OF(peers); i++)
        transfer_receive(&receives[i], job.world, peers[i], 0, 3);
    for (int i = 1; i < (int)COUNT_OF(peers); i++) {
        transfer_send(&send, job.world, next_rank(), 0, 3, 10 * i);
        CHECK_OK(transfer_finish(&send, 10 * i));
        CHECK_OK(transfer_finish(&receives[i], 10 * i));
    }
    transfer_send(&send, job.world, job.rank, 0, 3, 0);
    CHECK_OK(transfer_finish(&send, 0));
    CHECK_OK(transfer_finish(&receives[0], 0));
}

static void all_send_much_to_all_beside_a_collective(void)
{
    transfer sends[MAX_RANKS], receives[MAX_RANKS];

    for (int peer = 0; peer < job.size; peer++) {
        transfer_send(&sends[peer], job.world, peer, 0, LARGE, peer - job.rank);
        transfer_receive(&receives[peer], job.world, peer, 0, LARGE);
    }
    CHECK_WORKS(job.world, NULL);
    for (int peer = 0; peer < job.size; peer++) {
        CHECK_OK(transfer_finish(&sends[peer], peer - job.rank));
        CHECK_OK(transfer_finish(&receives[peer], job.rank - peer));
    }
}

/* The two ends are rank 0 and the last, which is the group's rank 1. */
static void groups_have_their_own_tags_and_numbers(void)
{
    rondel_group *pair = make_group(1 | 1U << job.last);
    transfer in_world, in_pair;

    if (job.rank == 0) {
        transfer_receive(&in_world, job.world, RONDEL_ANY_RANK, 0, 2);
        transfer_receive(&in_pair, pair, RONDEL_ANY_RANK, 0, 2);
    } else if (pair) {
        transfer_send(&in_pair, pair, 0, 0, 2, 20);
        transfer_send(&in_world, job.world, 0, 0, 2, 10);
    } else {
        return;
    }
    CHECK_OK(transfer_finish(&in_pair, 20));
    CHECK_OK(transfer_finish(&in_world, 10));
    CHECK(job.rank != 0 || (in_pair.sender == 1 && in_world.sender == job.last),
          "the senders are %d and %d", in_pair.sender, in_world.sender);
}

static void a_join_makes_no_difference(void)
{
    rondel_request *join = NULL;

    if (job.rank == 0)
        REQUIRE(rondel_join_async(job.world, NULL, &join) == RONDEL_OK);
    pass_many(next_rank(), previous_rank(), true);
    CHECK_OK(join ? finish(join) : rondel_join(job.world, NULL));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(many_in_flight_keep_their_order_within_a_tag),
        TEST(a_rank_may_send_to_itself),
        TEST(a_send_completes_only_once_it_is_matched),
        TEST(a_receive_from_any_rank_names_the_sender),
        TEST(the_first_receive_that_fits_is_matched),
        TEST(all_send_much_to_all_beside_a_collective),
        TEST(groups_have_their_own_tags_and_numbers),
        TEST(a_join_makes_no_difference),
        {0}};

    return run_on_each_path("p2p", tests, argc, argv);
}
