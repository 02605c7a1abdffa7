/* Groups made and freed for ever cost nothing. It needs three ranks. */
#include "test/api/parcel.h"
#include "test/support/heap.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

typedef struct usage {
    long descriptors, mappings, heap_kib;
} usage;

static usage measure(void)
{
    usage u = {0};
    DIR *folder = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");

    REQUIRE(folder && maps);
    while (readdir(folder))
        u.descriptors++;
#if COUNTS_MEMORY
    for (int c; (c = getc(maps)) != EOF;)
        u.mappings += c == '\n';
    u.heap_kib = (long)((mallinfo2().uordblks + mallinfo2().hblkhd) / 1024);
#endif
    closedir(folder);
    fclose(maps);
    return u;
}

/* A group is used for a sum and a message, and has a receive left over. */
static void live_briefly(unsigned members)
{
    rondel_group *group = make_group(members);
    parcel send, receive, stranded;
    int me, size;

    if (!group)
        return;
    me = rondel_rank(group);
    size = rondel_size(group);
    parcel_receive(&stranded, group, RONDEL_ANY_RANK, 1, 1);
    parcel_receive(&receive, group, (me + size - 1) % size, 0, 2000);
    parcel_send(&send, group, (me + 1) % size, 0, 2000, 1);
    CHECK_OK(parcel_finish(&send, 1));
    CHECK_OK(parcel_finish(&receive, 1));
    CHECK_WORKS(group, "sum");
    CHECK_OK(rondel_group_free(group));
    CHECK_STATUS(parcel_finish(&stranded, PARCEL_BLANK), RONDEL_ERR_SHUTDOWN);
}

static void churn(int groups)
{
    for (int i = 0; i < groups; i++)
        live_briefly(1 + (unsigned)i % 7);
    CHECK_WORKS(job.world, NULL);
}

/* The slack is for MPI's own pools. */
static bool is_flat(usage early, usage late)
{
    return late.descriptors <= early.descriptors &&
           late.mappings <= early.mappings + 8 &&
           late.heap_kib <= early.heap_kib + 256;
}

/* The last few groups end in the background, and get time for that. */
static void nothing_grows(void)
{
    int groups = suite_is_slow() ? 5000 : 140;
    usage early, late;

    churn(groups / 4);
    usleep(50000);
    early = measure();
    churn(groups);
    for (int i = 0; !is_flat(early, late = measure()) && i < 500; i++)
        usleep(10000);
    CHECK(is_flat(early, late),
          "descriptors went from %ld to %ld, mappings from %ld to %ld, and the "
          "heap from %ld KiB to %ld",
          early.descriptors, late.descriptors, early.mappings, late.mappings,
          early.heap_kib, late.heap_kib);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(nothing_grows), {0}};

    return run_on_each_path("churn", tests, argc, argv);
}
