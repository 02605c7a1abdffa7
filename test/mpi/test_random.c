/*
 * A seeded random program of mixed calls on overlapping groups, from several
 * threads. TEST_SEED picks another.
 *
 * All ranks draw the same steps. Each step belongs to a slot, which has a name
 * and one call at a time, and each rank assigns the slots to its threads in its
 * own way. A thread takes its steps in order, and waits only for the current
 * one or earlier ones. So the earliest unfinished step can always finish, and a
 * program that does not end shows a fault in the engine.
 */
#include "test/mpi/call.h"
#include "test/support/random.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    THREADS = 3,
    SLOTS = 4 * THREADS,
    GROUPS = 5,
    STEPS_PER_SIGNATURE = 100
};

typedef struct program {
    job job;
    uint64_t seed;
    int steps;
    test_group groups[GROUPS];
} program;

typedef struct worker {
    pthread_t thread;
    const program *program;
    int number;
    uint64_t random; /* differs by rank */
    call calls[SLOTS];
    bool busy[SLOTS];
} worker;

static rank_set draw_members(uint64_t *state)
{
    return 1 + (rank_set)random_below(state, all_ranks());
}

static tensor_spec draw_spec(const call *c, uint64_t *state)
{
    tensor_spec spec = {.ndim = 2};

    do
        spec.dtype = (rondel_dtype)(1 + random_below(state, RONDEL_COMPLEX128));
    while (collective_reduces(c->kind) &&
           (!collective_can_reduce(spec.dtype, c->op) ||
            (spec.dtype == RONDEL_BOOL && c->options.postscale != 1)));
    spec.element_bytes =
        spec.dtype == RONDEL_OPAQUE ? 1 + random_below(state, 9) : 0;
    spec.shape[0] = (int64_t)random_below(state, 2U << random_below(state, 9));
    spec.shape[1] = (int64_t)random_below(state, 6);
    return spec;
}

/* The seed gives the signature, and the step the values and ragged rows. */
static void draw_call(call *c, test_group g, collective kind, uint64_t seed,
                      int step)
{
    uint64_t tensors = kind == SHIFT ? 1 : 1 + random_below(&seed, 6) / 3 * 2;

    *c = (call){.kind = kind,
                .options = RONDEL_OPTIONS_INIT,
                .group = g,
                .seed = (uint64_t)step};
    c->op = (rondel_op)(1 + random_below(&seed, RONDEL_AVERAGE_ACTIVE));
    c->root = group_active_rank(&g, (int)random_below(&seed, JOB_MAX_RANKS));
    if (collective_may_allocate(kind))
        c->rule = g.joined ? BY_SENDER : random_below(&seed, ROW_RULES);
    if (collective_reduces(kind) && random_below(&seed, 3) == 0) {
        c->options.compression = (rondel_compression)random_below(&seed, 3);
        c->options.postscale = 0.3;
    }
    while (kind != BARRIER && c->count < tensors)
        call_add_spec(c, draw_spec(c, &seed));
}

static void finish(worker *w, int slot)
{
    if (w->busy[slot]) {
        call_finish(&w->calls[slot], &w->program->job);
        call_destroy(&w->calls[slot]);
    }
    w->busy[slot] = false;
}

static void start(worker *w, int slot)
{
    call *c = &w->calls[slot];

    w->busy[slot] = true;
    call_prepare(c, &w->random);
    if (random_below(&w->random, 6) == 0)
        call_run(c, &w->program->job);
    else
        call_start(c, &w->program->job);
    if (random_below(&w->random, 6) == 0)
        finish(w, slot);
}

/* Slot 0 makes a group for one call, which some members skip by joining. */
static void use_temporary_group(worker *w, uint64_t *state, int step)
{
    static const collective kinds[] = {ALLREDUCE, REDUCE_SCATTER, ALLGATHER,
                                       GATHER,    BROADCAST,      REDUCE};
    const program *p = w->program;
    test_group g =
        group_create(&p->job, p->groups[0].layout, draw_members(state));
    collective kind = kinds[random_below(state, COUNT_OF(kinds))];

    if (g.rank < 0)
        return;
    g.joined = (rank_set)random_below(state, (1U << g.size) - 1);
    if (!group_has_joined(&g, g.rank)) {
        draw_call(&w->calls[0], g, kind, random_next(state), step);
        start(w, 0);
    }
    CHECK_OK(rondel_join(g.handle, NULL));
    finish(w, 0);
    CHECK_OK(rondel_group_free(g.handle));
}

static void take_step(worker *w, int slot, uint64_t *state, int step)
{
    const program *p = w->program;
    /* Signatures come back for a while, and then change. */
    uint64_t signature_seed =
        p->seed << 32 | (uint64_t)(step / STEPS_PER_SIGNATURE) << 8 |
        (uint64_t)slot << 1 | (random_below(state, 4) == 0);
    int which = (int)random_below(&signature_seed, GROUPS);
    collective kind = (collective)random_below(&signature_seed, COLLECTIVES);
    call *c = &w->calls[slot];

    finish(w, slot);
    if (slot == 0 && random_below(state, 3) == 0) {
        use_temporary_group(w, state, step);
    } else if (p->groups[which].rank >= 0) {
        draw_call(c, p->groups[which], kind, signature_seed, step);
        /* A group's unnamed calls all come from one thread. */
        if (slot % THREADS != which % THREADS)
            snprintf(c->name, sizeof c->name, "slot %d", slot);
        start(w, slot);
    }
}

static void *work(void *arg)
{
    worker *w = arg;
    uint64_t shared = w->program->seed;

    for (int step = 0; step < w->program->steps; step++) {
        int slot = (int)random_below(&shared, SLOTS);
        uint64_t state = random_next(&shared);

        if ((slot + job_rank()) % THREADS == w->number)
            take_step(w, slot, &state, step);
    }
    for (int slot = 0; slot < SLOTS; slot++)
        finish(w, slot);
    return NULL;
}

static void program_on(const job *j, layout l)
{
    static worker workers[THREADS];
    static uint64_t runs;
    const char *setting = getenv("TEST_SEED");
    uint64_t seed = setting ? strtoull(setting, NULL, 10) : 0, state;
    program p = {.job = *j, .steps = suite_is_slow() ? 4000 : 300};

    state = p.seed = 1000 * seed + ++runs;
    p.groups[0] = group_of(l, all_ranks());
    for (int i = 1; i < GROUPS; i++)
        p.groups[i] = group_create(j, l, draw_members(&state));
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.program = &p, .number = i};
        workers[i].random = random_next(&state) + (uint64_t)job_rank();
        REQUIRE(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    /* The groups are left to the shutdown, which must not come too soon. */
    CHECK_OK(rondel_barrier(j->world, "end"));
}

static void with_the_default_settings(void)
{
    job_on_every_path(program_on, "");
}

static void with_small_chunks_batches_and_registries(void)
{
    job_on_every_path(program_on,
                      "CHUNK_BYTES=1K FUSION_BYTES=8K REGISTRY_SLOTS=3");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(with_the_default_settings),
        TEST(with_small_chunks_batches_and_registries),
        {0},
    };

    return job_main("random", tests, argc, argv);
}
