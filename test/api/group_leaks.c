/* Making and freeing groups leaks nothing. It needs three ranks. */
#include "test/api/transfer.h"
#include "test/support/heap.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum { HANG_SECONDS = 60 };

typedef struct usage {
    long descriptors, mappings, heap_kib;
} usage;

static usage measure(void)
{
    usage u = {.descriptors = count_open_files()};
    FILE *maps = fopen("/proc/self/maps", "r");

    REQUIRE(maps != NULL);
#if COUNTS_MEMORY
    for (int c; (c = getc(maps)) != EOF;)
        u.mappings += c == '\n';
    u.heap_kib = (long)((mallinfo2().uordblks + mallinfo2().hblkhd) / 1024);
#endif
    fclose(maps);
    return u;
}

/* A group is used for a sum and a message, and has a receive left over. */
static void create_use_and_free(unsigned members)
{
    rondel_group *group = make_group(members);
    transfer send, receive, unmatched;
    int me, size;

    if (!group)
        return;
    me = rondel_rank(group);
    size = rondel_size(group);
    transfer_receive(&unmatched, group, RONDEL_ANY_RANK, 1, 1);
    transfer_receive(&receive, group, (me + size - 1) % size, 0, 2000);
    transfer_send(&send, group, (me + 1) % size, 0, 2000, 1);
    CHECK_OK(transfer_finish(&send, 1));
    CHECK_OK(transfer_finish(&receive, 1));
    CHECK_WORKS(group, "sum");
    CHECK_OK(rondel_group_free(group));
    CHECK_STATUS(transfer_finish(&unmatched, TRANSFER_BLANK),
                 RONDEL_ERR_SHUTDOWN);
}

static void cycle_groups(int groups)
{
    for (int i = 0; i < groups; i++)
        create_use_and_free(1 + (unsigned)i % 7);
    CHECK_WORKS(job.world, NULL);
    /* Freed groups close in the background, and then leave the record. */
    WAIT_UNTIL(!strstr(flight_record(job.engine), "\"group\": \"rank"));
}

/* The slack is for MPI's own pools. */
static bool is_flat(usage early, usage late)
{
    return late.descriptors <= early.descriptors &&
           late.mappings <= early.mappings + 8 &&
           late.heap_kib <= early.heap_kib + 256;
}

static void nothing_grows(void)
{
    int groups = suite_is_slow() ? 5000 : 140;
    usage early, late;
    time_t give_up;

    cycle_groups(groups / 4);
    early = measure();
    cycle_groups(groups);
    give_up = time(NULL) + HANG_SECONDS;
    WAIT_UNTIL(is_flat(early, late = measure()) || time(NULL) > give_up);
    CHECK(is_flat(early, late),
          "descriptors went from %ld to %ld, mappings from %ld to %ld, and the "
          "heap from %ld KiB to %ld",
          early.descriptors, late.descriptors, early.mappings, late.mappings,
          early.heap_kib, late.heap_kib);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(nothing_grows), {0}};

    return run_on_each_path("group leaks", tests, argc, argv);
}
