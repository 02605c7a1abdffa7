#include "test/mpi/workload.h"

#include "test/support/random.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_CALLS = 1024, MOST_THREADS = 8 };

workload workload_create(layout l)
{
    return workload_create_for(group_of(l, all_ranks()));
}

workload workload_create_for(test_group g)
{
    static _Atomic uint64_t created;
    workload w = {.group = g,
                  .random = ++created * JOB_MAX_RANKS + (uint64_t)job_rank(),
                  .calls = malloc(MOST_CALLS * sizeof(call))};

    REQUIRE(w.calls != NULL);
    return w;
}

void workload_destroy(workload *w)
{
    for (int i = 0; i < w->count; i++)
        call_destroy(&w->calls[i]);
    free(w->calls);
}

call *workload_add(workload *w, collective kind)
{
    call *c = &w->calls[w->count];

    REQUIRE(w->count < MOST_CALLS);
    *c = (call){.kind = kind,
                .op = RONDEL_SUM,
                .root = group_active_rank(&w->group, w->count),
                .options = RONDEL_OPTIONS_INIT,
                .group = w->group,
                .seed = (uint64_t)w->count};
    snprintf(c->name, sizeof c->name, "call %d", w->count++);
    return c;
}

call *workload_reduction(workload *w, collective kind, rondel_op op,
                         const rondel_options *options)
{
    call *c = workload_add(w, kind);

    c->op = op;
    if (options)
        c->options = *options;
    return c;
}

call *workload_allreduce(workload *w, rondel_op op,
                         const rondel_options *options)
{
    return workload_reduction(w, ALLREDUCE, op, options);
}

call *workload_broadcast(workload *w, int root)
{
    call *c = workload_add(w, BROADCAST);

    c->root = root;
    return c;
}

static void add_every_op(workload *w, collective kind, rondel_dtype dtype,
                         rondel_compression compression, uint64_t *state,
                         size_t most)
{
    rondel_options plain = RONDEL_OPTIONS_INIT, scaled;

    plain.compression = compression;
    for (rondel_op op = RONDEL_SUM; op <= RONDEL_AVERAGE_ACTIVE; op++) {
        uint64_t which = random_below(state, 3);

        if (!collective_can_reduce(dtype, op))
            continue;
        scaled = plain;
        scaled.prescale = which == 0 ? 1 : 0.7;
        scaled.postscale = which == 1 ? 1 : -1.3;
        call_add(workload_reduction(w, kind, op, &plain), dtype,
                 random_below(state, most + 1));
        if (dtype != RONDEL_BOOL)
            call_add(workload_reduction(w, kind, op, &scaled), dtype,
                     random_below(state, most + 1));
    }
}

void workload_add_every_reduction(workload *w, collective kind, uint64_t seed,
                                  size_t most)
{
    for (rondel_dtype d = RONDEL_FLOAT32; d <= RONDEL_COMPLEX128; d++)
        add_every_op(w, kind, d, RONDEL_COMPRESS_NONE, &seed, most);
    add_every_op(w, kind, RONDEL_FLOAT32, RONDEL_COMPRESS_FLOAT16, &seed, most);
    add_every_op(w, kind, RONDEL_FLOAT32, RONDEL_COMPRESS_BFLOAT16, &seed,
                 most);
}

void workload_add_every_kind(workload *w, int64_t rows)
{
    for (collective kind = 0; kind < COLLECTIVES; kind++) {
        call *c = workload_add(w, kind);

        c->op = RONDEL_AVERAGE;
        c->rule = collective_may_allocate(kind) ? BY_PAIR : FIXED;
        if (kind != BARRIER)
            call_add_rows(c, RONDEL_FLOAT16, rows, 3);
    }
}

static void leave_mode(const workload *w, const job *j)
{
    mode found = mode_observe();

    mode_set(MODE_DEFAULT);
    CHECK(found == w->mode, "%s: the caller's floating-point mode %d became %d",
          j->label, w->mode, found);
}

void workload_run_singly(workload *w, const job *j)
{
    mode_set(w->mode);
    for (call *c = w->calls; c < w->calls + w->count; c++) {
        call_prepare(c, &w->random);
        call_run(c, j);
        call_finish(c, j);
    }
    leave_mode(w, j);
}

void workload_run_together(workload *w, const job *j)
{
    mode_set(w->mode);
    for (int i = 0; i < w->count; i++)
        call_prepare(&w->calls[i], &w->random);
    for (int i = 0; i < w->count; i++)
        call_start(&w->calls[i], j);
    for (int i = w->count - 1; i >= 0; i--)
        call_finish(&w->calls[i], j);
    leave_mode(w, j);
}

typedef struct submitter {
    pthread_t thread;
    const workload *workload;
    const job *job;
    const int *order;
    int count;
    uint64_t random;
} submitter;

/* Only the last call may block, or ranks could wait for each other forever. */
static void *submit(void *arg)
{
    submitter *s = arg;
    call *calls = s->workload->calls;

    mode_set(s->workload->mode);
    for (int i = 0; i < s->count; i++) {
        call *c = &calls[s->order[i]];
        uint64_t pick = random_below(&s->random, 8);

        if (i == s->count - 1 && pick % 2)
            call_run(c, s->job);
        else
            call_start(c, s->job);
        /* These vary what is ready together, and who makes progress. */
        if (pick == 0)
            CHECK(rondel_test(c->request) >= 0, "%s", rondel_last_error());
        else if (pick == 2)
            sched_yield();
    }
    for (int i = 0; i < s->count; i++)
        call_finish(&calls[s->order[i]], s->job);
    leave_mode(s->workload, s->job);
    return NULL;
}

void workload_run_shuffled(workload *w, const job *j, int threads)
{
    submitter submitters[MOST_THREADS];
    int order[MOST_CALLS];

    REQUIRE(threads <= MOST_THREADS);
    random_order(&w->random, order, w->count);
    for (int i = 0; i < w->count; i++)
        call_prepare(&w->calls[i], &w->random);
    for (int t = 0; t < threads; t++) {
        int first = w->count * t / threads, end = w->count * (t + 1) / threads;
        submitter *s = &submitters[t];

        *s = (submitter){.workload = w,
                         .job = j,
                         .order = order + first,
                         .count = end - first,
                         .random = random_next(&w->random)};
        REQUIRE(pthread_create(&s->thread, NULL, submit, s) == 0);
    }
    for (int t = 0; t < threads; t++)
        pthread_join(submitters[t].thread, NULL);
}

void workload_run_and_destroy(workload *w, const job *j)
{
    workload_run_singly(w, j);
    workload_run_shuffled(w, j, 3);
    workload_destroy(w);
}
