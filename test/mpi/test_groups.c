/* Every collective in groups, which overlap, come and go, and do not wait. */
#include "test/mpi/workload.h"

#include <pthread.h>

enum { SETS = 6 };

/* On any number of ranks these include a single one, and all. They may repeat,
 * and some are empty on few. */
static rank_set set_number(int i)
{
    const rank_set all = all_ranks();
    const rank_set sets[SETS] = {0x55, 0x2a, ~1U, all / 2, all / 2 + 1, all};

    return sets[i] & all;
}

static workload create_mixture(test_group g, int64_t rows)
{
    workload w = workload_create_for(g);

    if (g.rank >= 0) {
        workload_add_every_kind(&w, 2);
        workload_add_every_kind(&w, rows);
    }
    return w;
}

static void start_all(workload *w, const job *j)
{
    for (int i = 0; i < w->count; i++) {
        call_prepare(&w->calls[i], &w->random);
        call_start(&w->calls[i], j);
    }
}

static void finish_and_free(workload *w, const job *j)
{
    for (int i = 0; i < w->count; i++)
        call_finish(&w->calls[i], j);
    group_free(&w->group);
    workload_destroy(w);
}

/* All groups use the same names and tags at once. */
static void overlapping_on(const job *j, layout l)
{
    workload loads[SETS];

    for (int i = 0; i < SETS; i++)
        loads[i] = create_mixture(group_create(j, l, set_number(i)), 700 + i);
    for (int i = 0; i < SETS; i++)
        start_all(&loads[(i + job_rank()) % SETS], j);
    for (int i = 0; i < SETS; i++)
        finish_and_free(&loads[i], j);
}

static void overlapping_groups_work_at_once(void)
{
    job_on_every_path(overlapping_on, "CHUNK_BYTES=2K");
}

/* The two groups' calls differ, so confusing the groups causes a mismatch. */
static void equal_groups_on(const job *j, layout l)
{
    workload first = create_mixture(group_create(j, l, all_ranks()), 5);
    workload second = create_mixture(group_create(j, l, all_ranks()), 6);

    /* Rank 0 holds back the first group until the second has done. */
    if (job_rank() != 0)
        start_all(&first, j);
    workload_run_singly(&second, j);
    start_all(&second, j);
    finish_and_free(&second, j);
    if (job_rank() == 0)
        start_all(&first, j);
    finish_and_free(&first, j);
}

static void a_group_goes_on_while_an_equal_one_is_stalled(void)
{
    job_on_every_path(equal_groups_on, "");
}

typedef struct creator {
    pthread_t thread;
    const job *job;
    layout layout;
    rank_set members;
} creator;

static void *make_use_and_free(void *arg)
{
    const creator *self = arg;

    for (int round = 0; round < (suite_is_slow() ? 20 : 2); round++) {
        test_group g = group_create(self->job, self->layout, self->members);
        workload w = create_mixture(g, 10 + round);

        start_all(&w, self->job);
        finish_and_free(&w, self->job);
    }
    return NULL;
}

static bool is_repeat(int i)
{
    for (int earlier = 0; earlier < i; earlier++)
        if (set_number(earlier) == set_number(i))
            return true;
    return false;
}

static void creators_on(const job *j, layout l)
{
    creator creators[SETS];

    for (int turn = 0; turn < SETS; turn++) {
        int i = (turn + job_rank()) % SETS;

        creators[i] = (creator){
            .job = j, .layout = l, .members = is_repeat(i) ? 0 : set_number(i)};
        REQUIRE(!pthread_create(&creators[i].thread, NULL, make_use_and_free,
                                &creators[i]));
    }
    for (int i = 0; i < SETS; i++)
        pthread_join(creators[i].thread, NULL);
}

static void threads_make_and_free_groups_at_once(void)
{
    job_on_every_path(creators_on, "");
}

static void every_subset_on(const job *j, layout l)
{
    for (rank_set members = 1; members <= all_ranks(); members++) {
        workload w;

        /* Beyond three ranks, a sample. */
        if (!suite_is_slow() && job_size() > 3 && members % 13 != 0)
            continue;
        w = create_mixture(group_create(j, l, members), 100);
        start_all(&w, j);
        finish_and_free(&w, j);
    }
}

static void subsets(void)
{
    job_on_every_path(every_subset_on, "");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(overlapping_groups_work_at_once),
        TEST(a_group_goes_on_while_an_equal_one_is_stalled),
        TEST(threads_make_and_free_groups_at_once),
        TEST(subsets),
        {0},
    };

    return job_main("groups", tests, argc, argv);
}
