/* How groups begin and end. It needs four ranks. */
#include "test/api/call.h"

#include <stdatomic.h>
#include <stdio.h>

static rondel_status try_group(const int *ranks, size_t count)
{
    rondel_group *group = (rondel_group *)&job;
    rondel_status status =
        rondel_group_create(job.engine, ranks, count, &group);

    CHECK((group == NULL) == (status != RONDEL_OK), "the handle is %p",
          (void *)group);
    return status;
}

/* If a refused list counted as a creation, the next one would not match. */
static void a_bad_list_fails_here_alone(void)
{
    static const struct {
        int ranks[3];
        size_t count;
        const char *word;
    } lists[] = {
        {{0, 1, 4}, 3, "4"}, {{-1, 1}, 2, "-1"}, {{1, 0, 1}, 3, "1"},
        {{0, 2}, 2, "1"},    {{1}, 0, ""},
    };
    rondel_group *group;

    for (size_t i = 0; i < COUNT_OF(lists) && job.rank == 1; i++) {
        CHECK_STATUS(try_group(lists[i].ranks, lists[i].count),
                     RONDEL_ERR_INVALID);
        CHECK_CONTAINS(rondel_last_error(), lists[i].word);
    }
    CHECK_STATUS(try_group(NULL, 1), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_group_create(NULL, &job.rank, 1, &group),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_group_create(job.engine, &job.rank, 1, NULL),
                 RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_group_free(job.world), RONDEL_ERR_INVALID);
    CHECK_OK(rondel_group_free(NULL));
    CHECK_WORKS(make_group(job.rank < 2 ? 0x3 : 0xc), NULL);
    CHECK_WORKS(job.world, NULL);
}

static void questions_about_no_member_give_minus_one(void)
{
    rondel_group *alone = make_group(1U << job.rank);

    CU_ASSERT_EQUAL(rondel_world_rank(alone, 0), job.rank);
    for (int rank = -1; rank < 2; rank += 2) {
        CU_ASSERT_EQUAL(rondel_world_rank(alone, rank), -1);
        CU_ASSERT_EQUAL(rondel_host_of(alone, rank), -1);
    }
    CU_ASSERT_EQUAL(rondel_world_rank(NULL, 0), -1);
    CU_ASSERT_EQUAL(rondel_host_of(NULL, 0), -1);
}

static void *create_pair_or_be_refused(void *refusals)
{
    rondel_status status = try_group((int[]){0, 1}, 2);

    if (status != RONDEL_OK) {
        CHECK_STATUS(status, RONDEL_ERR_BUSY);
        ++*(atomic_int *)refusals;
    }
    return NULL;
}

/* Rank 1 comes only when one of rank 0's threads has been refused. */
static void two_threads_cannot_make_the_same_group(void)
{
    bool racing = job.rank == 0;
    atomic_int refusals = 0;
    pthread_t threads[2];

    for (int i = 0; i < 2 && racing; i++)
        REQUIRE(!pthread_create(&threads[i], NULL, create_pair_or_be_refused,
                                &refusals));
    WAIT_UNTIL(!racing || refusals > 0);
    /* One creation does not hold up another. */
    CHECK_WORKS(make_group(0xf), NULL);
    if (job.rank == 1)
        make_group(0x3);
    for (int i = 0; i < 2 && racing; i++)
        pthread_join(threads[i], NULL);
    CU_ASSERT_EQUAL(refusals, racing);
}

static void make_one_in_a_callback(rondel_request *request,
                                   rondel_status status, void *done)
{
    (void)request;
    (void)status;
    CHECK_STATUS(try_group(&job.rank, 1), RONDEL_ERR_STATE);
    *(atomic_bool *)done = true;
}

static void a_callback_cannot_make_a_group(void)
{
    atomic_bool done = false;
    int32_t value;
    rondel_request *request = submit_sum(job.world, NULL, &value);

    CHECK_OK(rondel_on_done(request, make_one_in_a_callback, &done));
    CHECK_OK(finish(request));
    WAIT_UNTIL(done);
}

static void messages_use_the_ranks_of_the_world(void)
{
    rondel_group *group = make_group(0xc);
    call mine;

    for (int refused = 0; group && refused < 2; refused++) {
        call_init(&mine, ALLGATHER, 1);
        mine.group = group;
        if (job.rank == 3)
            mine.shapes[0][1] = refused ? -5 : 5;
        CHECK_STATUS(finish(call_async(&mine, "x")),
                     refused ? RONDEL_ERR_INVALID : RONDEL_ERR_MISMATCH);
        CHECK_NAMES_RANK(last_failure(), 3);
        CHECK(!names_rank(last_failure(), 0) && !names_rank(last_failure(), 1),
              "%s", last_failure());
    }
}

static void freeing_a_group_fails_its_calls_on_every_member(void)
{
    for (int leaver = 1; leaver < job.size; leaver++) {
        rondel_group *group = make_group(0xe);
        int32_t value;
        rondel_request *pending =
            group ? submit_unmatched(group, &value) : NULL;

        mpi_barrier();
        if (job.rank == leaver)
            CHECK_OK(rondel_group_free(group));
        if (group) {
            CHECK_STATUS(finish(pending), RONDEL_ERR_SHUTDOWN);
            CHECK_NAMES_RANK(last_failure(), leaver);
        }
        if (group && job.rank != leaver) {
            CHECK_STATUS(sum_outcome(group, NULL), RONDEL_ERR_SHUTDOWN);
            CHECK_OK(rondel_group_free(group));
        }
        CHECK_WORKS(job.world, NULL);
    }
}

/* A member that frees the group early does not fail the slower members. */
static void what_has_completed_on_one_member_completes_on_all(void)
{
    for (int round = 0; round < 10; round++) {
        rondel_group *group = make_group(0xf);

        if (round % 2)
            CHECK_WORKS(group, NULL);
        CHECK_OK(rondel_group_free(group));
    }
}

static void check_ended(rondel_status got, rondel_status status, int leaver)
{
    CHECK_STATUS(got, status);
    CHECK_NAMES_RANK(rondel_last_error(), leaver);
    if (status == RONDEL_ERR_ABORTED)
        CHECK_CONTAINS(rondel_last_error(), "no more data");
}

typedef struct departure {
    int leaver;
    rondel_status status;
} departure;

static void *create_pair_with_leaver(void *arg)
{
    const departure *left = arg;

    check_ended(try_group((int[]){left->leaver, job.rank}, 2), left->status,
                left->leaver);
    return NULL;
}

/* The others have a group with the leaver and one without, and make more. Some
 * are waiting for it in a creation when it leaves. */
static void go_on_without(int leaver, rondel_status status)
{
    unsigned others = 0xfU & ~(1U << leaver);
    rondel_group *with = make_group(0xf), *without = make_group(others);
    bool waits = job.rank != leaver && job.rank % 2;
    departure left = {leaver, status};
    pthread_t thread;

    if (waits)
        thread = start_blocked_thread(create_pair_with_leaver, &left);
    mpi_barrier();
    if (job.rank == leaver) {
        CHECK_OK(status == RONDEL_ERR_ABORTED
                     ? rondel_abort(job.engine, "no more data")
                     : rondel_stop(job.engine));
        CHECK_STATUS(try_group(&job.rank, 1), status);
        return;
    }
    if (waits)
        pthread_join(thread, NULL);
    check_ended(rondel_barrier(with, NULL), status, leaver);
    check_ended(rondel_barrier(job.world, NULL), status, leaver);
    create_pair_with_leaver(&left);
    check_ended(try_group((int[]){0, 1, 2, 3}, 4), status, leaver);
    CHECK_WORKS(without, NULL);
    CHECK_WORKS(make_group(others), NULL);
    CHECK_OK(rondel_group_free(with));
}

static void groups_outlive_the_shutdown_of_rank_0(void)
{
    go_on_without(0, RONDEL_ERR_SHUTDOWN);
}

static void groups_outlive_the_abort_of_another_rank(void)
{
    go_on_without(2, RONDEL_ERR_ABORTED);
}

/* Each goes without waiting for the others to stop, and frees its engine. */
static void ranks_leave_one_by_one(void)
{
    for (int leaver = 0; leaver <= job.rank; leaver++)
        CHECK_WORKS(make_group(0xfU >> leaver << leaver), NULL);
    stop_engine();
    mpi_barrier();
    start_engine();
}

static void *wait_for_a_peer_that_never_comes(void *arg)
{
    CHECK_STATUS(try_group((int[]){0, 1}, 2), RONDEL_ERR_SHUTDOWN);
    return arg;
}

static void a_stop_gets_a_thread_out_of_a_creation(void)
{
    pthread_t thread;

    if (job.rank != 0)
        return;
    thread = start_blocked_thread(wait_for_a_peer_that_never_comes, NULL);
    CHECK_OK(rondel_stop(job.engine));
    pthread_join(thread, NULL);
}

static void *block_in(void *group)
{
    CHECK_OK(rondel_barrier(group, NULL));
    return NULL;
}

static void check_trace(const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "r");

    REQUIRE(file != NULL);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    CHECK_CONTAINS(text, "sum of a group");
    CHECK_CONTAINS(text, "\"group\"");
    fclose(file);
    remove(path);
}

/* Ranks 1 and 2 wait for rank 3, which comes only after rank 0 has stopped. */
static void ranks_blocked_in_a_group_do_not_hold_up_the_trace(void)
{
    bool blocks = job.rank == 1 || job.rank == 2;
    rondel_group *group = make_group(0xe);
    pthread_t thread;

    CHECK_OK(rondel_timeline_start(job.engine, "groups.json"));
    if (group)
        CHECK_WORKS(group, "sum of a group");
    if (blocks)
        thread = start_blocked_thread(block_in, group);
    mpi_barrier();
    if (job.rank == 0) {
        CHECK_OK(rondel_stop(job.engine));
        check_trace("groups.json");
    }
    mpi_barrier();
    if (blocks)
        pthread_join(thread, NULL);
    else if (group)
        block_in(group);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_bad_list_fails_here_alone),
        TEST(questions_about_no_member_give_minus_one),
        TEST(two_threads_cannot_make_the_same_group),
        TEST(a_callback_cannot_make_a_group),
        TEST(messages_use_the_ranks_of_the_world),
        TEST(freeing_a_group_fails_its_calls_on_every_member),
        TEST(what_has_completed_on_one_member_completes_on_all),
        TEST(groups_outlive_the_shutdown_of_rank_0),
        TEST(groups_outlive_the_abort_of_another_rank),
        TEST(ranks_leave_one_by_one),
        TEST(a_stop_gets_a_thread_out_of_a_creation),
        TEST(ranks_blocked_in_a_group_do_not_hold_up_the_trace),
        {0}};

    return run_on_each_path("groups", tests, argc, argv);
}
