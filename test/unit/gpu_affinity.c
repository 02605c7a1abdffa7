/* GPUs and ranks on a made-up machine: two sockets, each with four cores and
 * two GPUs. */
#include "core/node/gpu_affinity.h"
#include "test/support/suite.h"

#include <stdlib.h>
#include <string.h>

enum { GPUS = 4 };

/* CUDA's order need not be the bus's. */
static const rondel_bus_id gpus[GPUS] = {
    {"0000:8A:00.0"}, {"0000:10:00.0"}, {"0000:11:00.0"}, {"0000:8B:00.0"}};

static rondel_topology topology;

static void check_cpus(hwloc_const_bitmap_t cpus, const char *expected)
{
    char list[64];

    hwloc_bitmap_list_snprintf(list, sizeof list, cpus);
    CHECK(strcmp(list, expected) == 0, "got \"%s\", not \"%s\"", list,
          expected);
}

static void check_near(const char *bus_id, const char *expected)
{
    hwloc_bitmap_t near = hwloc_bitmap_alloc();
    rondel_bus_id id;

    snprintf(id.text, sizeof id.text, "%s", bus_id);
    rondel__gpu_affinity_find(&topology, &id, 1, &near);
    check_cpus(near, expected);
    hwloc_bitmap_free(near);
}

static void a_gpu_is_near_its_sockets_cores(void)
{
    check_near("0000:10:00.0", "0-3");
    check_near("0000:8B:00.0", "4-7");
    check_near("0000:55:00.0", "");
    check_near("", "");
}

static void check_thread(const char *mine, const char *taken,
                         const char *expected)
{
    hwloc_bitmap_t near = hwloc_bitmap_alloc(), cpus = hwloc_bitmap_alloc();

    hwloc_bitmap_list_sscanf(near, "4-7");
    hwloc_bitmap_list_sscanf(topology.launcher, "0-6");
    hwloc_bitmap_list_sscanf(topology.mine, mine);
    hwloc_bitmap_list_sscanf(topology.taken, taken);
    rondel__gpu_affinity_thread_cpus(&topology, near, cpus);
    check_cpus(cpus, expected);
    hwloc_bitmap_free(near);
    hwloc_bitmap_free(cpus);
}

static void the_thread_gets_free_cores_near_the_gpu(void)
{
    check_thread("0", "0,4", "5-6");
    check_thread("4", "0,4,5", "4,6");
    check_thread("0-7", "0-7", "4-7");
    check_thread("0", "0-7", "");
}

/* A digit for each rank: its first core, and the GPU that it should get. */
static void check_assignment(const char *first_cpus, const char *expected)
{
    int ranks = (int)strlen(first_cpus), device;
    char assigned[16] = "";

    for (int rank = 0; rank < ranks; rank++)
        topology.first_cpus[rank] = (unsigned long)(first_cpus[rank] - '0');
    for (int rank = 0; rank < ranks; rank++) {
        CHECK_OK(rondel__gpu_affinity_assign(&topology, gpus, GPUS, rank, ranks,
                                             &device));
        assigned[rank] = (char)('0' + device);
    }
    CHECK(strcmp(assigned, expected) == 0,
          "ranks on cores %s get GPUs %s, not %s", first_cpus, assigned,
          expected);
}

static void ranks_get_near_gpus_and_all_get_used(void)
{
    check_assignment("0145", "1203");
    check_assignment("0415", "1023");
    check_assignment("0123", "1203");
    check_assignment("0124", "1230");
    check_assignment("4", "0");
    check_assignment("041526", "102310");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(a_gpu_is_near_its_sockets_cores),
                                TEST(the_thread_gets_free_cores_near_the_gpu),
                                TEST(ranks_get_near_gpus_and_all_get_used),
                                {0}};
    int status;

    setenv("HWLOC_XMLFILE", SOURCE_DIR "/test/unit/two_sockets.xml", 1);
    REQUIRE(rondel__topology_open(&topology) == RONDEL_OK);
    status = suite_run("gpu_affinity", tests, argc, argv, false);
    rondel__topology_close(&topology);
    return status;
}
