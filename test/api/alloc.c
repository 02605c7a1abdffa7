/* Memory from rondel_alloc(): its limits, its lifetime, and forked children. */
#include "test/api/common.h"
#include "test/support/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define MIB ((size_t)1 << 20)

enum { COUNT = 50000 };

static void *allocate(size_t bytes, int fill)
{
    void *memory;

    REQUIRE(rondel_alloc(job.engine, bytes, &memory) == RONDEL_OK);
    REQUIRE(memory && (uintptr_t)memory % 128 == 0);
    return memset(memory, fill, bytes);
}

static bool is_filled(const unsigned char *memory, size_t bytes, int fill)
{
    return bytes == 0 ||
           (*memory == fill && memcmp(memory, memory + 1, bytes - 1) == 0);
}

/* Sum COUNT bytes, and tell whether that needed no copy. */
static bool sums_without_copy(void *memory)
{
    rondel_counters before = {.size = sizeof before}, after = before;
    rondel_tensor tensor = rondel_tensor_of(memory, memory, RONDEL_UINT8, 1,
                                            (const int64_t[]){COUNT});

    memset(memory, 3, COUNT);
    CHECK_OK(rondel_counters_read(job.engine, &before));
    CHECK_OK(rondel_allreduce(job.world, "sum", &tensor, 1, RONDEL_SUM, NULL));
    CHECK_OK(rondel_counters_read(job.engine, &after));
    CHECK(is_filled(memory, COUNT, 3 * job.size), "the sum is wrong");
    return after.zero_copy_bytes - before.zero_copy_bytes == COUNT;
}

static size_t resident_shared_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    size_t kib = 0;

    REQUIRE(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "RssShmem:", 9) == 0)
            kib = strtoul(line + 9, NULL, 10);
    fclose(status);
    return kib << 10;
}

static void bad_arguments_are_named(void)
{
    void *memory = &memory;

    start_engine();
    CHECK_STATUS(rondel_alloc(NULL, 1, &memory), RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), "engine");
    CHECK_STATUS(rondel_alloc(job.engine, 1, NULL), RONDEL_ERR_INVALID);
    CHECK_STATUS(rondel_alloc(job.engine, SIZE_MAX, &memory), RONDEL_ERR_NOMEM);
    CHECK_STATUS(rondel_alloc(job.engine, SIZE_MAX / 4, &memory),
                 RONDEL_ERR_NOMEM);
    CHECK(!memory, "a failure left an address");
    rondel_free(NULL);
    rondel_free(allocate(0, 0));
    stop_engine();
}

static void one_rank_keeps_thousands_of_blocks_apart_with_no_descriptor(void)
{
    static struct {
        void *memory;
        size_t bytes;
    } blocks[3000];
    uint64_t random = 1;
    int files;

    start_engine();
    files = count_open_files();
    for (size_t step = 0; job.rank == 0 && step < 20000; step++) {
        size_t i = random_below(&random, COUNT_OF(blocks));

        REQUIRE(is_filled(blocks[i].memory, blocks[i].bytes, (int)(i % 251)));
        rondel_free(blocks[i].memory);
        blocks[i].bytes = random_below(&random, step % 500 ? 9000 : 5 * MIB);
        blocks[i].memory = allocate(blocks[i].bytes, (int)(i % 251));
    }
    CHECK(count_open_files() <= files, "blocks have descriptors");
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        rondel_free(blocks[i].memory);
    mpi_barrier();
    stop_engine();
}

static void freed_memory_is_reused_or_returned(void)
{
    size_t at_start;
    void *first, *again;

    start_engine();
    at_start = resident_shared_bytes();
    first = allocate(200 * MIB, 1);
    CHECK(resident_shared_bytes() >= at_start + 190 * MIB, "it is not shared");
    rondel_free(first);
    CHECK(resident_shared_bytes() <= at_start + 140 * MIB, "it is all kept");
    again = allocate(140 * MIB, 2);
    CHECK(again == first, "freed memory is not reused");
    CHECK(sums_without_copy((char *)again + 139 * MIB), "the sum was copied");
    stop_engine();
    rondel_free(again);
    CHECK(resident_shared_bytes() <= at_start, "some outlives its engine");
}

static void memory_outlives_its_engine(void)
{
    void *old, *fresh;
    int files;

    start_engine();
    stop_engine();
    files = count_open_files();
    start_engine();
    old = allocate(COUNT, 7);
    stop_engine();
    CHECK(is_filled(old, COUNT, 7), "the shutdown has changed it");
    start_engine();
    fresh = allocate(COUNT, 0);
    CHECK(!sums_without_copy(old), "peers have reached an old engine's memory");
    CHECK(sums_without_copy(fresh), "the second engine does not share");
    rondel_free(old);
    rondel_free(fresh);
    stop_engine();
    CHECK(count_open_files() == files, "a descriptor is left");
}

static void a_forked_child_cannot_damage_its_parent(void)
{
    unsigned char *memory;
    int status;
    pid_t child;

    start_engine();
    memory = allocate(140 * MIB, 9); /* Freeing it overflows the cache. */
    child = fork();
    if (child == 0) {
        bool inherited = is_filled(memory, MIB, 9);

        memset(memory, 1, MIB);
        rondel_free(memory);
        _exit(inherited ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0, "the child ended with %#x", (unsigned)status);
    CHECK(is_filled(memory, 140 * MIB, 9), "the child has changed it");
    CHECK(sums_without_copy(memory), "it is no longer shared");
    rondel_free(memory);
    stop_engine();
}

static void start_with_limit(int resource, rlim_t bytes)
{
    struct rlimit usual, lowered;

    REQUIRE(getrlimit(resource, &usual) == 0);
    lowered = (struct rlimit){bytes, usual.rlim_max};
    REQUIRE(job.rank != 0 || setrlimit(resource, &lowered) == 0);
    start_engine();
    REQUIRE(setrlimit(resource, &usual) == 0);
}

static void limits_give_ordinary_memory(void)
{
    void *small, *large;

    start_with_limit(RLIMIT_FSIZE, 16 * MIB);
    small = allocate(MIB, 0);
    large = allocate(9 * MIB, 0);
    CHECK(sums_without_copy(small), "what fits the limit is not shared");
    CHECK(!sums_without_copy(large), "the file has outgrown its limit");
    rondel_free(small);
    rondel_free(large);
    stop_engine();

    start_with_limit(RLIMIT_AS, (rlim_t)1 << 62);
    small = allocate(MIB, 0);
    CHECK(!sums_without_copy(small), "a rank with a limit has mapped a peer");
    rondel_free(small);
    stop_engine();
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(bad_arguments_are_named),
        TEST(one_rank_keeps_thousands_of_blocks_apart_with_no_descriptor),
        TEST(freed_memory_is_reused_or_returned),
        TEST(memory_outlives_its_engine),
        TEST(a_forked_child_cannot_damage_its_parent),
        TEST(limits_give_ordinary_memory),
        {0}};

    return run_with_mpi("alloc", tests, argc, argv);
}
