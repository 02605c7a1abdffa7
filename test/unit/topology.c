/* Placement, on made-up machines. */
#include "core/node/topology.h"
#include "core/net/placement.h"
#include "test/support/suite.h"

#include <string.h>

/* Two NUMA nodes of four cores. */
static rondel_topology machine_with(const char *mine, const char *taken,
                                    const char *launcher)
{
    rondel_topology topology = {.mine = hwloc_bitmap_alloc(),
                                .taken = hwloc_bitmap_alloc(),
                                .launcher = hwloc_bitmap_alloc()};

    REQUIRE(hwloc_topology_init(&topology.machine) == 0);
    REQUIRE(hwloc_topology_set_synthetic(
                topology.machine,
                "pack:2 [numa] l2:4(size=2097152) core:1 pu:1") == 0);
    REQUIRE(hwloc_topology_load(topology.machine) == 0);
    hwloc_bitmap_list_sscanf(topology.mine, mine);
    hwloc_bitmap_list_sscanf(topology.taken, taken);
    hwloc_bitmap_list_sscanf(topology.launcher, launcher);
    return topology;
}

/* `expected` is NULL if the setting must be refused. */
static void check_rank(rondel_topology topology, int rank, int size,
                       const char *affinity, const char *expected)
{
    rondel_placement placement = {.local_rank = rank, .local_size = size};
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    char list[64];

    CHECK_STATUS(
        rondel__topology_thread_cpus(&topology, &placement, affinity, cpus),
        expected ? RONDEL_OK : RONDEL_ERR_SETTING);
    hwloc_bitmap_list_snprintf(list, sizeof list, cpus);
    if (expected)
        CHECK(strcmp(list, expected) == 0, "got %s, not %s", list, expected);
    else
        CHECK_CONTAINS(rondel_last_error(), "processors among 0-7");
    hwloc_bitmap_free(cpus);
    rondel__topology_close(&topology);
}

static void check_thread(rondel_topology topology, const char *affinity,
                         const char *expected)
{
    check_rank(topology, 0, 2, affinity, expected);
}

static void the_thread_gets_spare_cores_nearby(void)
{
    check_thread(machine_with("0", "0-1", "0-7"), "auto", "0,2-3");
    check_thread(machine_with("4", "0,4", "0-7"), "auto", "4-7");
    check_thread(machine_with("1", "0-7", "0-7"), "auto", "1");
    check_thread(machine_with("0", "0-1", "0-2"), "auto", "0,2");
}

static void unbound_ranks_divide_the_cores(void)
{
    check_rank(machine_with("0-7", "0-7", "0-7"), 0, 3, "auto", "0,3,6");
    check_rank(machine_with("0-7", "0-7", "0-7"), 2, 3, "auto", "2,5");
    check_rank(machine_with("1,4", "1,4", "1,4"), 1, 2, "auto", "4");
    check_rank(machine_with("0-1", "0-1", "0-1"), 2, 3, "auto", "0-1");
    check_rank(machine_with("0-7", "0-7", "0-7"), 0, 1, "auto", "0-7");
    check_rank(machine_with("0-7", "0-7", "0-7"), 1, 2, "inherit", "0-7");
}

static void the_thread_can_be_placed_by_hand(void)
{
    static const char *const bad[] = {"8",  "1-",  "a",        "1,,2",
                                      "-1", "1 2", "999999999"};

    check_thread(machine_with("0", "0-1", "0-7"), "inherit", "0");
    check_thread(machine_with("0", "0-1", "0-7"), "2,5-7", "2,5-7");
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        check_thread(machine_with("0", "0", "0-7"), bad[i], NULL);
}

static void caches_and_cores_come_from_the_machine(void)
{
    rondel_topology topology = machine_with("1", "0-2", "0-7");

    CHECK(rondel__topology_cache_bytes(&topology) == 2097152, "wrong cache");
    CU_ASSERT_EQUAL(rondel__topology_ranks_per_core(&topology, 3), 1);
    CU_ASSERT_EQUAL(rondel__topology_ranks_per_core(&topology, 4), 2);
    rondel__topology_close(&topology);
}

static void interleaved_ranks_are_grouped_by_node(void)
{
    static const int leaders[] = {0, 1, 0, 3, 1, 0};
    static const int ranks[] = {0, 2, 5, 1, 4, 3};
    static const int starts[] = {0, 3, 5, 6};
    rondel_placement placement;

    CHECK_OK(rondel__placement_init(&placement, 4, 6, leaders));
    CHECK(placement.node == 1 && placement.node_count == 3, "wrong node");
    CHECK(placement.local_rank == 1 && placement.local_size == 2,
          "wrong local rank");
    CHECK(memcmp(placement.rank_at, ranks, sizeof ranks) == 0, "wrong order");
    CHECK(memcmp(placement.node_start, starts, sizeof starts) == 0,
          "wrong starts");
    rondel__placement_destroy(&placement);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(the_thread_gets_spare_cores_nearby),
                                TEST(unbound_ranks_divide_the_cores),
                                TEST(the_thread_can_be_placed_by_hand),
                                TEST(caches_and_cores_come_from_the_machine),
                                TEST(interleaved_ranks_are_grouped_by_node),
                                {0}};

    return suite_run("topology", tests, argc, argv, false);
}
