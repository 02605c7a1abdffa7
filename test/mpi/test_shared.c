/* Collectives on tensors from rondel_alloc(). This file takes the place of
 * host_memory.c, so the expected bits are those of ordinary tensors. */
#include "test/mpi/memory.h"
#include "test/mpi/workload.h"

#include <stdatomic.h>
#include <string.h>

enum { ROWS = 20011 }; /* Each rank's share is too large to go in one shot. */

static rondel_engine *engine;
static unsigned period; /* Every so many blocks one is ordinary, unless 0. */
static atomic_uint blocks;

void memory_start(void)
{
}

rondel_memory memory_kind(void)
{
    return RONDEL_HOST;
}

bool memory_is_flat(void)
{
    return false;
}

void memory_check_path(const rondel_group *world)
{
    (void)world;
}

unsigned char *memory_mirror(unsigned char *block, size_t bytes)
{
    void *memory;

    if (period > 0 && blocks++ % period == 0)
        return block;
    REQUIRE(rondel_alloc(engine, bytes, &memory) == RONDEL_OK);
    return memory;
}

void memory_upload(unsigned char *mirror, const unsigned char *block,
                   size_t bytes)
{
    memmove(mirror, block, bytes);
}

void memory_download(unsigned char *block, unsigned char *mirror, size_t bytes)
{
    memmove(block, mirror, bytes);
    if (mirror != block)
        rondel_free(mirror);
}

/* What has been counted since the last call. */
static rondel_counters counted(const job *j)
{
    static rondel_counters before;
    rondel_counters now = {.size = sizeof now}, since;

    CHECK_OK(rondel_counters_read(j->engine, &now));
    since = (rondel_counters){.bytes = now.bytes - before.bytes,
                              .zero_copy_bytes =
                                  now.zero_copy_bytes - before.zero_copy_bytes};
    before = now;
    return since;
}

static void begin(const job *j, unsigned ordinary_period)
{
    engine = j->engine;
    period = ordinary_period;
    counted(j);
}

static bool can_share(const job *j, const test_group *g)
{
    return g->size > 1 && rondel_host_count(group_handle(g, j)) == 1 &&
           !strstr(j->label, "SHM=0") && !strstr(j->label, "PORTABLE");
}

static void check_all_or_none(const job *j, bool all)
{
    rondel_counters since = counted(j);

    CHECK(since.bytes > 0 && since.zero_copy_bytes == (all ? since.bytes : 0),
          "%s: %zu of %zu bytes had no copy", j->label,
          (size_t)since.zero_copy_bytes, (size_t)since.bytes);
}

static void add_lists(workload *w, int64_t rows)
{
    for (collective kind = 0; kind < SHIFT; kind++) {
        call *c = workload_add(w, kind);

        c->op = RONDEL_AVERAGE;
        for (int i = 0; kind != BARRIER && i < 3; i++)
            call_add_rows(c, RONDEL_FLOAT32, rows / (i + 1), 3);
    }
}

static void run_lists(const job *j, test_group g, int64_t rows)
{
    workload w = workload_create_for(g);

    add_lists(&w, rows);
    workload_run_and_destroy(&w, j);
}

static void every_kind_on(const job *j, layout l)
{
    test_group world = group_of(l, all_ranks());
    test_group evens = group_create(j, l, all_ranks() & 0x55);

    begin(j, 0);
    run_lists(j, world, ROWS);
    check_all_or_none(j, can_share(j, &world));
    if (evens.rank >= 0) {
        run_lists(j, evens, ROWS);
        check_all_or_none(j, can_share(j, &evens));
    }
    group_free(&evens);
}

static void every_kind_works_on_every_path_and_counts_its_bytes(void)
{
    job_on_every_path(every_kind_on, "");
}

static void on_one_host(void (*test)(const job *j))
{
    job j;

    job_start(&j, ONE_HOST, "");
    test(&j);
    job_stop(&j);
}

static void reduce_everything(const job *j)
{
    static const collective kinds[] = {ALLREDUCE, REDUCE, REDUCE_SCATTER};

    begin(j, 0);
    for (size_t i = 0; i < (suite_is_slow() ? COUNT_OF(kinds) : 1); i++) {
        workload w = workload_create(ONE_HOST);

        workload_add_every_reduction(&w, kinds[i], i, 24000);
        workload_run_and_destroy(&w, j);
    }
    CHECK(counted(j).zero_copy_bytes > 0, "every byte was copied");
}

static void every_reduction_gives_the_same_bits(void)
{
    on_one_host(reduce_everything);
}

/* The ranks then take chunks in turns, and 16 MiB bypass the cache. */
static void reduce_large_tensors(const job *j)
{
    workload w = workload_create(ONE_HOST);

    begin(j, 0);
    call_add(workload_add(&w, ALLREDUCE), RONDEL_FLOAT64, (2 << 20) + 77);
    call_add(workload_add(&w, REDUCE), RONDEL_FLOAT64, 400001);
    call_add_rows(workload_add(&w, ALLGATHER), RONDEL_FLOAT64, 100003, 1);
    call_add_rows(workload_add(&w, REDUCE_SCATTER), RONDEL_FLOAT64, 300007, 1);
    workload_run_and_destroy(&w, j);
    check_all_or_none(j, true);
}

static void large_tensors_take_many_chunks(void)
{
    on_one_host(reduce_large_tensors);
}

static void mix_tensors(const job *j)
{
    workload w = workload_create(ONE_HOST);
    call *list = workload_add(&w, ALLREDUCE);
    rondel_counters since;

    begin(j, 9 + 2 * (unsigned)job_rank());
    for (size_t i = 0; i < CALL_MAX_TENSORS; i++)
        call_add(list, RONDEL_FLOAT32, 1 + i * i * 7);
    workload_run_and_destroy(&w, j);
    since = counted(j);
    CHECK(since.zero_copy_bytes > 0 && since.zero_copy_bytes < since.bytes,
          "%zu of %zu bytes had no copy", (size_t)since.zero_copy_bytes,
          (size_t)since.bytes);

    for (int round = 0; round < 3; round++) {
        w = workload_create(ONE_HOST);
        workload_add_every_kind(&w, ROWS);
        add_lists(&w, ROWS / 2);
        workload_run_and_destroy(&w, j);
    }
}

static void a_batch_may_mix_shared_and_ordinary_tensors(void)
{
    on_one_host(mix_tensors);
}

static void leave_one_rank_out(const job *j)
{
    test_group world = group_of(ONE_HOST, all_ranks());
    int last = job_size() - 1;

    begin(j, job_rank() == last);
    run_lists(j, world, ROWS);
    check_all_or_none(j, false);

    begin(j, 0);
    world.joined = 1U << last;
    if (job_rank() != last) {
        workload w = workload_create_for(world);

        call_add(workload_add(&w, ALLREDUCE), RONDEL_FLOAT32, ROWS);
        call_add(workload_add(&w, BROADCAST), RONDEL_FLOAT32, ROWS);
        call_add_rows(workload_add(&w, REDUCE_SCATTER), RONDEL_INT32, ROWS, 2);
        workload_run_and_destroy(&w, j);
    }
    CHECK_OK(rondel_join(j->world, NULL));
}

static void a_rank_may_have_ordinary_tensors_or_have_joined(void)
{
    on_one_host(leave_one_rank_out);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_kind_works_on_every_path_and_counts_its_bytes),
        TEST(every_reduction_gives_the_same_bits),
        TEST(large_tensors_take_many_chunks),
        TEST(a_batch_may_mix_shared_and_ordinary_tensors),
        TEST(a_rank_may_have_ordinary_tensors_or_have_joined),
        {0},
    };

    return job_main("shared", tests, argc, argv);
}
