/* Which calls match: barriers, unnamed calls, and names that come back. */
#include "core/util/util.h"
#include "test/mpi/workload.h"
#include "test/support/wait.h"

#include <mpi.h>

/* The late rank enters only once all others have seen the barrier pending. */
static void enter_late(const job *j, const char *name, int late)
{
    rondel_request *request = NULL;

    if (job_rank() != late) {
        REQUIRE(rondel_barrier_async(j->world, name, &request) == RONDEL_OK);
        CHECK_STATUS(rondel_wait_for(request, 5 * RONDEL_MS), RONDEL_PENDING);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_OK(request ? rondel_wait(request) : rondel_barrier(j->world, name));
    rondel_release(request);
}

static void pending_barriers_on(const job *j, layout l)
{
    (void)l;
    for (int late = 0; late < job_size(); late++)
        enter_late(j, late % 2 ? NULL : "gate", late);
}

static void a_barrier_is_pending_until_the_last_rank_calls(void)
{
    job_on_every_path(pending_barriers_on, "");
}

/* All ranks are on one machine, and so share its monotonic clock. The late rank
 * enters once the others are asleep in the barrier. */
static void blocking_barriers_on(const job *j, layout l)
{
    int pid = getpid(), pids[JOB_MAX_RANKS];

    (void)l;
    MPI_Allgather(&pid, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
    for (int late = 0; late < job_size(); late++) {
        uint64_t entered, left, last_entered;

        for (int rank = 0; job_rank() == late && rank < job_size(); rank++)
            if (rank != late)
                await_asleep(pids[rank]);
        entered = rondel_clock_ns();
        CHECK_OK(rondel_barrier(j->world, NULL));
        left = rondel_clock_ns();
        MPI_Allreduce(&entered, &last_entered, 1, MPI_UINT64_T, MPI_MAX,
                      MPI_COMM_WORLD);
        CHECK(left >= last_entered, "%s: left before all had entered",
              j->label);
    }
}

static void no_rank_leaves_a_barrier_early(void)
{
    job_on_every_path(blocking_barriers_on, "");
}

static void barrier_past_a_request_on(const job *j, layout l)
{
    workload w = workload_create(l);
    call *c = workload_allreduce(&w, RONDEL_SUM, NULL);

    call_add(c, RONDEL_FLOAT32, 100);
    call_prepare(c, &w.random);
    if (job_rank() == 0)
        call_start(c, j);
    CHECK_OK(rondel_barrier(j->world, NULL));
    if (job_rank() != 0)
        call_start(c, j);
    call_finish(c, j);
    workload_destroy(&w);
}

static void a_barrier_does_not_wait_for_requests(void)
{
    job_on_every_path(barrier_past_a_request_on, "");
}

/* Most have the same signature, so only their order tells them apart. */
static workload create_unnamed(layout l, int count)
{
    workload w = workload_create(l);

    for (int i = 0; i < count; i++) {
        call *c = i % 11 == 0 ? workload_broadcast(&w, i % job_size())
                              : workload_allreduce(&w, RONDEL_SUM, NULL);

        c->name[0] = '\0';
        call_add(c, RONDEL_FLOAT32, i % 4 ? 9 : (size_t)i % 48);
    }
    return w;
}

static void unnamed_calls_on(const job *j, layout l)
{
    workload w = create_unnamed(l, 500);

    workload_run_together(&w, j);
    workload_run_together(&w, j);
    workload_destroy(&w);
}

static void many_unnamed_calls_in_flight(void)
{
    job_on_every_path(unnamed_calls_on, "");
    job_on_every_path(unnamed_calls_on, "REGISTRY_SLOTS=4");
}

/* Each rank slips the named call in at another place. */
static void named_among_unnamed_on(const job *j, layout l)
{
    workload w = create_unnamed(l, JOB_MAX_RANKS);
    call *named = workload_allreduce(&w, RONDEL_SUM, NULL);

    call_add(named, RONDEL_FLOAT32, 9);
    for (int i = 0; i < w.count; i++)
        call_prepare(&w.calls[i], &w.random);
    for (int i = 0; i < JOB_MAX_RANKS; i++) {
        if (i == job_rank())
            call_start(named, j);
        call_start(&w.calls[i], j);
    }
    for (int i = 0; i < w.count; i++)
        call_finish(&w.calls[i], j);
    workload_destroy(&w);
}

static void named_calls_take_no_number(void)
{
    job_on_every_path(named_among_unnamed_on, "");
}

/* Six names, each of which changes its call at a pace of its own. */
static void returning_names_on(const job *j, layout l)
{
    for (int step = 0; step < 24; step++) {
        workload w = workload_create(l);

        for (int name = 0; name < 6; name++) {
            int phase = step / (name + 1) % 5;
            call *c = phase == 4 ? workload_broadcast(&w, job_size() - 1)
                                 : workload_allreduce(&w, RONDEL_SUM, NULL);

            c->seed += 6 * (uint64_t)step;
            call_add(c, phase == 2 ? RONDEL_INT32 : RONDEL_FLOAT32,
                     phase == 0 ? 6 : 1100);
            if (phase == 3)
                call_add(c, RONDEL_FLOAT64, CALL_SCALAR);
        }
        workload_run_shuffled(&w, j, 2);
        workload_destroy(&w);
    }
}

static void a_name_returns_with_another_shape(void)
{
    job_on_every_path(returning_names_on, "");
    job_on_every_path(returning_names_on, "REGISTRY_SLOTS=4");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_barrier_is_pending_until_the_last_rank_calls),
        TEST(no_rank_leaves_a_barrier_early),
        TEST(a_barrier_does_not_wait_for_requests),
        TEST(many_unnamed_calls_in_flight),
        TEST(named_calls_take_no_number),
        TEST(a_name_returns_with_another_shape),
        {0},
    };

    return job_main("matching", tests, argc, argv);
}
