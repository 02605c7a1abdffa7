/* The registry's memory under names that are never used again. */
#include "coordinator/call/registry.h"
#include "test/support/heap.h"
#include "test/support/random.h"
#include "test/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 4096, LONGEST = 1600 };

static rondel_registry registry;
static rondel_entry *slots[SLOTS];

static void forget_all(void)
{
    for (int i = 0; i < SLOTS; i++) {
        rondel__entry_unref(&registry, slots[i]);
        slots[i] = NULL;
    }
}

/* Its signature is `bytes` copies of the slot's low byte. */
static void replace(int slot, int number, size_t bytes)
{
    char name[32], signature[LONGEST];

    rondel__entry_unref(&registry, slots[slot]);
    slots[slot] = rondel__registry_intern(
        &registry,
        (rondel_bytes){name, (size_t)sprintf(name, "step%d", number)},
        (rondel_bytes){memset(signature, slot, bytes), bytes});
    REQUIRE(slots[slot]);
}

static void entries_of_all_sizes_keep_their_bytes(void)
{
    char expected[LONGEST];
    uint64_t random = 1;

    for (int i = 0; i < 8 * SLOTS; i++) {
        int slot = (int)random_below(&random, SLOTS);
        const rondel_entry *old = slots[slot];

        if (old)
            CHECK(!memcmp(old->signature, memset(expected, slot, old->size),
                          old->size),
                  "slot %d was overwritten", slot);
        replace(slot, i, 1 + random_below(&random, LONGEST));
    }
    forget_all();
}

#if COUNTS_MEMORY
/* With a block from malloc() for each name, the heap grows by over 50 MiB. */
static void names_do_not_pin_the_holes_that_tensors_leave(void)
{
    size_t before = mallinfo2().arena;
    void *kept = NULL;

    for (int i = 0; i < 25 * SLOTS; i++) {
        void *volatile input = aligned_alloc(64, 40000);
        void *output = aligned_alloc(64, 40000);

        replace(i % SLOTS, i, 48);
        free(input);
        free(kept);
        kept = output;
    }
    CHECK(mallinfo2().arena < before + (8 << 20), "the heap grew by %zu KiB",
          (mallinfo2().arena - before) >> 10);
    free(kept);
    forget_all();
}

static void a_burst_is_given_back(void)
{
    size_t before = mallinfo2().uordblks;

    for (int slot = 0; slot < SLOTS; slot++)
        replace(slot, slot, 1000);
    forget_all();
    CHECK(mallinfo2().uordblks < before + (256 << 10), "%zu KiB are kept",
          (mallinfo2().uordblks - before) >> 10);
}
#endif

int main(int argc, char **argv)
{
    const suite_test tests[] = {
#if COUNTS_MEMORY
        TEST(names_do_not_pin_the_holes_that_tensors_leave),
        TEST(a_burst_is_given_back),
#endif
        TEST(entries_of_all_sizes_keep_their_bytes),
        {0}
    };
    int result;

    REQUIRE(rondel__registry_init(&registry) == RONDEL_OK);
    result = suite_run("registry", tests, argc, argv, false);
    rondel__registry_destroy(&registry);
    return result;
}
