/* What the other ranks get while some have joined. */
#include "test/mpi/workload.h"

typedef void worker(workload *w, const job *j); /* adds calls and runs them */

/* Ranks that have joined do not even learn of the calls. */
static void run_without(test_group g, rank_set joined, worker *work,
                        const job *j)
{
    int last = -1;

    g.joined = joined & ((1U << g.size) - 1);
    if (g.joined + 1 == 1U << g.size)
        g.joined = 0;
    if (!group_has_joined(&g, g.rank)) {
        workload w = workload_create_for(g);

        work(&w, j);
        workload_destroy(&w);
    }
    CHECK_OK(rondel_join(group_handle(&g, j), &last));
    CHECK(last >= 0 && last < g.size && !group_has_joined(&g, last),
          "%s: rank %d came last, though %#x came first", j->label, last,
          g.joined);
}

/* The ranks that join are the first, whole hosts, or all but the first. */
static void run_with_each_set(test_group g, worker *work, const job *j)
{
    static const rank_set sets[] = {0x01, 0x5a, ~1U, 0x55, 0x22};

    for (size_t i = 0; i < (suite_is_slow() ? COUNT_OF(sets) : 3); i++)
        run_without(g, sets[i], work, j);
}

static void add_every_dtype(workload *w, collective kind, rondel_op op,
                            const rondel_options *options)
{
    call *c = workload_reduction(w, kind, op, options);
    bool scaled = options->prescale != 1 || options->postscale != 1;
    bool compressed = options->compression != RONDEL_COMPRESS_NONE;

    for (rondel_dtype d = RONDEL_FLOAT32; d <= RONDEL_COMPLEX128; d++)
        if (collective_can_reduce(d, op) && !(scaled && d == RONDEL_BOOL) &&
            !(compressed && d != RONDEL_FLOAT32))
            call_add(c, d, 61);
}

/* A joined rank's identity must survive a prescale that is negative, or that is
 * 0 or infinite as a float32. */
static void reduce_all(workload *w, const job *j)
{
    static const double prescales[] = {1, 0.7, -1.5, 0, -0.0, 1e-60, -1e38};
    static const collective kinds[] = {ALLREDUCE, REDUCE, REDUCE_SCATTER};
    rondel_options o = RONDEL_OPTIONS_INIT;
    size_t turn = 0;

    for (rondel_op op = RONDEL_SUM; op <= RONDEL_AVERAGE_ACTIVE; op++) {
        size_t scales = op == RONDEL_PRODUCT ? 1 : COUNT_OF(prescales);

        for (size_t s = 0; s < scales; s++, turn++) {
            o.prescale = prescales[s];
            o.postscale = s % 2 ? -1.3 : 1;
            o.compression = RONDEL_COMPRESS_NONE;
            add_every_dtype(w, kinds[s ? turn % 3 : 0], op, &o);
            o.compression = (rondel_compression)(1 + turn % 2);
            add_every_dtype(w, ALLREDUCE, op, &o);
        }
    }
    workload_run_together(w, j);
}

static void identities_on(const job *j, layout l)
{
    run_with_each_set(group_of(l, all_ranks()), reduce_all, j);
}

static void a_joined_rank_adds_the_identity(void)
{
    job_on_every_path(identities_on, "");
}

/* Every call that can go on without a rank, named and unnamed, small and large.
 */
static void make_other_calls(workload *w, const job *j)
{
    static const collective kinds[] = {BROADCAST, BARRIER, ALLGATHER,
                                       GATHER,    REDUCE,  REDUCE_SCATTER,
                                       ALLREDUCE};

    for (size_t i = 0; i < 3 * COUNT_OF(kinds); i++) {
        call *c = workload_add(w, kinds[i / 3]);

        c->op = i % 3 == 1 ? RONDEL_MIN : RONDEL_AVERAGE_ACTIVE;
        if (collective_may_allocate(c->kind))
            c->rule = i % 3 ? BY_SENDER : EQUAL;
        if (i % 2)
            c->name[0] = '\0';
        if (c->kind == BARRIER)
            continue;
        call_add_rows(c, i % 2 ? RONDEL_FLOAT32 : RONDEL_FLOAT16,
                      i % 3 == 2 ? 3000 : 4, 3);
        if (i % 3 == 0 && c->kind != REDUCE_SCATTER)
            call_add(c, RONDEL_INT64, CALL_SCALAR);
    }
    workload_run_together(w, j);
    workload_run_singly(w, j);
}

static void other_calls_on(const job *j, layout l)
{
    test_group g = group_of(l, all_ranks());

    run_with_each_set(g, make_other_calls, j);
    /* The joins must have reset the ranks' counts of unnamed calls. */
    run_without(g, 0, make_other_calls, j);
}

static void gathers_broadcasts_and_barriers_go_on(void)
{
    job_on_every_path(other_calls_on, "CHUNK_BYTES=2K");
}

static void the_same_when_calls_are_forgotten(void)
{
    job_on_every_path(other_calls_on, "REGISTRY_SLOTS=2 FUSION_BYTES=4K");
}

/* A join in a group does not affect the world. */
static void in_a_group_on(const job *j, layout l)
{
    test_group g = group_create(j, l, all_ranks() & ~1U);
    workload w = workload_create(l);
    rondel_request *join = NULL;

    if (g.rank == 0)
        REQUIRE(rondel_join_async(g.handle, NULL, &join) == RONDEL_OK);
    workload_add_every_kind(&w, 10);
    workload_run_and_destroy(&w, j);
    if (g.rank >= 0) {
        CHECK_OK(join ? rondel_wait(join) : rondel_join(g.handle, NULL));
        run_with_each_set(g, make_other_calls, j);
    }
    rondel_release(join);
    group_free(&g);
}

static void a_join_holds_for_its_own_group(void)
{
    job_on_every_path(in_a_group_on, "");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_joined_rank_adds_the_identity),
        TEST(gathers_broadcasts_and_barriers_go_on),
        TEST(the_same_when_calls_are_forgotten),
        TEST(a_join_holds_for_its_own_group),
        {0},
    };

    return job_main("join", tests, argc, argv);
}
