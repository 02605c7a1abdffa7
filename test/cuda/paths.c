/* Which path is taken, and what is said of those that are not. It takes three
 * ranks, each with a GPU of the stand-in's. */
#include "test/cuda/rig.h"
#include "test/cuda/standin/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

static unsigned long shm_free_mib = 1024;

/* In place of the C library's, for the engine that this program links. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int statvfs(const char *restrict path, struct statvfs *restrict found)
{
    *found = (struct statvfs){.f_frsize = 1 << 20, .f_bavail = shm_free_mib};
    return strcmp(path, "/dev/shm") == 0 ? 0 : -1;
}

/* Standard error, while an engine runs. */
typedef struct capture {
    FILE *file;
    int saved;
    char text[4096];
} capture;

static void capture_begin(capture *c)
{
    *c = (capture){tmpfile(), dup(STDERR_FILENO), ""};
    REQUIRE(c->file && dup2(fileno(c->file), STDERR_FILENO) >= 0);
}

static int capture_end(capture *c)
{
    ssize_t bytes = pread(fileno(c->file), c->text, sizeof c->text - 1, 0);
    int lines = 0;

    REQUIRE(bytes >= 0 && dup2(c->saved, STDERR_FILENO) >= 0);
    close(c->saved);
    fclose(c->file);
    for (ssize_t i = 0; i < bytes; i++)
        lines += c->text[i] == '\n';
    return lines;
}

/* Two calls under a setting take `path`. Rank 0 alone says why, in so many
 * lines, of which one has `cause`. */
static void expect(const char *setting, const char *path, int lines,
                   const char *cause)
{
    capture said;
    rig r;

    capture_begin(&said);
    rig_start(&r, "RONDEL_GPU", setting);
    CHECK(!rondel_gpu_path(r.world), "there is a path before the first call");
    rig_check_usable(&r);
    rig_check_usable(&r);
    r.path = path;
    rig_stop(&r);
    CHECK(capture_end(&said) == (r.rank == 0 ? lines : 0),
          "under %s, rank %d said: %s", setting, r.rank, said.text);
    if (r.rank == 0)
        CHECK_CONTAINS(said.text, cause);
}

/* With a variable set on rank 1, or on all. */
static void expect_with(const char *variable, const char *value,
                        bool everywhere, const char *path, int lines,
                        const char *cause)
{
    if (everywhere || rig_rank() == 1)
        setenv(variable, value, 1);
    expect("auto", path, lines, cause);
    unsetenv(variable);
}

static void each_path_is_taken_in_silence_if_it_works(void)
{
    expect("auto", "nccl", 0, "");
    expect("nccl", "nccl", 0, "");
    expect("ipc", "ipc", 0, "");
    expect("staged", "staged", 0, "");
}

static void a_shared_gpu_rules_nccl_out(void)
{
    if (rig_rank() == 2)
        device_enter(0);
    expect("nccl", "ipc", 1, "rank 0: it shares its GPU with rank 2");
    if (rig_rank() == 2)
        device_leave(0);
}

static void so_does_a_small_dev_shm(void)
{
    shm_free_mib = 64;
    expect("auto", "ipc", 1, "64 MiB free, and NCCL may need 192");
    expect("auto", "ipc", 1, "--shm-size");
    shm_free_mib = 1024;
}

static void so_do_different_versions(void)
{
    expect_with("STANDIN_NCCL_VERSION", "21801", false, "ipc", 1,
                "rank 1's 21801");
}

static void so_does_an_nccl_that_cannot_connect(void)
{
    setenv("RONDEL_NCCL_SECONDS", "1", 1);
    expect_with("STANDIN_NCCL_SILENT", "1", false, "ipc", 1,
                "did not connect in 1 s");
    unsetenv("RONDEL_NCCL_SECONDS");
}

static void without_peer_access_or_shared_memory_it_is_staged(void)
{
    shm_free_mib = 0;
    expect_with("STANDIN_PEER_ACCESS", "0", false, "staged", 2,
                "rank 1: cannot map the buffers of rank 0");
    expect_with("RONDEL_SHM", "0", true, "staged", 2, "no shared memory");
    shm_free_mib = 1024;
}

/* The first launch is the groundwork's, and the second the IPC path's. */
static void a_self_test_catches_work_that_vanishes(void)
{
    if (rig_rank() == 1)
        standin_inject("cuLaunchKernel", 2, CUDA_SUCCESS);
    expect("ipc", "staged", 1, "rank 1: the self-test gave");
    standin_inject("ncclAllReduce", 1, CUDA_SUCCESS);
    expect("nccl", "ipc", 1, "rank 0: the self-test gave");
    standin_inject(NULL, 0, CUDA_SUCCESS);
}

static void with_no_path_left_a_call_fails_and_the_next_tries_again(void)
{
    CUdeviceptr data = rig_filled(1);
    rondel_tensor tensor = rig_tensor(data, data);
    rondel_options options = rig_options(NULL);
    rig r;

    rig_start(&r, "RONDEL_GPU", "staged");
    r.path = "staged";
    if (r.rank == 1)
        standin_inject("cuMemcpyHtoDAsync", 1, CUDA_SUCCESS);
    CHECK_STATUS(
        rondel_allreduce(r.world, NULL, &tensor, 1, RONDEL_SUM, &options),
        RONDEL_ERR_CUDA);
    CHECK_CONTAINS(rondel_last_error(), "rank 1 cannot set up its GPU");
    CHECK_FILLED(data, 1);
    rig_check_usable(&r);
    rig_stop(&r);
    CU(cuMemFree(data));
}

static void other_groups_leave_nccl_to_the_world(void)
{
    rig r, sub;

    rig_start(&r, "RONDEL_GPU", "nccl");
    r.path = "nccl";
    rig_check_usable(&r);
    sub = r;
    CHECK_OK(rondel_group_create(r.engine, (int[]){0, 1, 2}, 3, &sub.world));
    rig_check_usable(&sub);
    CHECK_CONTAINS(rondel_gpu_path(sub.world), "ipc");
    rig_stop(&r);
}

/* Rank 1 looks as if it were a host's first, and so would take GPU 0 by custom.
 */
static void a_rank_that_joins_at_once_finds_its_gpu(void)
{
    CUdeviceptr data = rig_filled(1);
    rondel_tensor tensor = rig_tensor(data, data);
    rondel_options options = rig_options(NULL);
    CUcontext own;
    rig r;

    rig_start(&r, "RONDEL_HOST_ID", rig_rank() == 0 ? "here" : "there");
    r.path = "nccl";
    CU(cuCtxPopCurrent(&own));
    if (r.rank != 1)
        CHECK_OK(
            rondel_allreduce(r.world, NULL, &tensor, 1, RONDEL_SUM, &options));
    CHECK_OK(rondel_join(r.world, NULL));
    CU(cuCtxPushCurrent(own));
    CHECK_FILLED(data, r.rank == 1 ? 1 : 2);
    rig_check_usable(&r);
    rig_stop(&r);
    CU(cuMemFree(data));
}

static void each_rank_is_suggested_a_gpu_of_its_own(void)
{
    int ordinal = -1;
    rig r;

    rig_start(&r, NULL, NULL);
    CHECK_OK(rondel_suggest_gpu(r.engine, &ordinal));
    CHECK(ordinal == r.rank, "rank %d gets GPU %d", r.rank, ordinal);
    CHECK_STATUS(rondel_suggest_gpu(r.engine, NULL), RONDEL_ERR_INVALID);
    rig_stop(&r);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(each_path_is_taken_in_silence_if_it_works),
        TEST(a_shared_gpu_rules_nccl_out),
        TEST(so_does_a_small_dev_shm),
        TEST(so_do_different_versions),
        TEST(so_does_an_nccl_that_cannot_connect),
        TEST(without_peer_access_or_shared_memory_it_is_staged),
        TEST(a_self_test_catches_work_that_vanishes),
        TEST(with_no_path_left_a_call_fails_and_the_next_tries_again),
        TEST(other_groups_leave_nccl_to_the_world),
        TEST(a_rank_that_joins_at_once_finds_its_gpu),
        TEST(each_rank_is_suggested_a_gpu_of_its_own),
        {0}};

    return rig_main("GPU paths", tests, argc, argv);
}
