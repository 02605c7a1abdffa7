/* Tests which path is selected, and the warnings about those that are not. It
 * needs three ranks, each with its own GPU of the stand-in. */
#include "test/cuda/fixture.h"
#include "test/cuda/standin/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

static unsigned long shm_free_mib = 1024;

/* This replaces the C library's function for the engine in this program. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int statvfs(const char *restrict path, struct statvfs *restrict found)
{
    *found = (struct statvfs){.f_frsize = 1 << 20, .f_bavail = shm_free_mib};
    return strcmp(path, "/dev/shm") == 0 ? 0 : -1;
}

/* Captures standard error while an engine runs. */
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

/* Checks that calls take `path` under the setting, and that only rank 0 warns,
 * with `lines` lines of which one contains `cause`. */
static void expect(const char *setting, const char *path, int lines,
                   const char *cause)
{
    capture warnings;
    fixture f;

    capture_begin(&warnings);
    fixture_start(&f, "RONDEL_GPU", setting);
    CHECK(!rondel_gpu_path(f.world), "there is a path before the first call");
    fixture_check_usable(&f);
    fixture_check_usable(&f);
    f.path = path;
    fixture_stop(&f);
    CHECK(capture_end(&warnings) == (f.rank == 0 ? lines : 0),
          "under %s, rank %d said: %s", setting, f.rank, warnings.text);
    if (f.rank == 0)
        CHECK_CONTAINS(warnings.text, cause);
}

/* Does the same with a variable set on rank 1, or on all ranks. */
static void expect_with(const char *variable, const char *value,
                        bool everywhere, const char *path, int lines,
                        const char *cause)
{
    if (everywhere || fixture_rank() == 1)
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
    if (fixture_rank() == 2)
        device_enter(0);
    expect("nccl", "ipc", 1, "rank 0: it shares its GPU with rank 2");
    if (fixture_rank() == 2)
        device_leave(0);
}

static void a_small_dev_shm_rules_nccl_out(void)
{
    shm_free_mib = 64;
    expect("auto", "ipc", 1, "64 MiB free, and NCCL may need 192");
    expect("auto", "ipc", 1, "--shm-size");
    shm_free_mib = 1024;
}

static void different_versions_rule_nccl_out(void)
{
    expect_with("STANDIN_NCCL_VERSION", "21801", false, "ipc", 1,
                "rank 1's 21801");
}

static void a_failure_to_connect_rules_nccl_out(void)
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

/* The first launch only tests a kernel, and the second reads the peers. */
static void a_self_test_catches_skipped_work(void)
{
    if (fixture_rank() == 1)
        standin_inject("cuLaunchKernel", 2, CUDA_SUCCESS);
    expect("ipc", "staged", 1, "rank 1: the self-test gave");
    standin_inject("ncclAllReduce", 1, CUDA_SUCCESS);
    expect("nccl", "nccl", 1, "without windows: rank 0: the self-test gave");
    standin_inject("ncclAllReduce", 0, CUDA_SUCCESS);
    expect("nccl", "ipc", 2, "(RONDEL_GPU): rank 0: the self-test gave");
    standin_inject(NULL, 0, CUDA_SUCCESS);
}

/* A driver that is older than nvcc refuses the fatbin, and compiles the PTX. */
static void a_refused_fatbin_costs_no_path(void)
{
    fixture f;

    standin_inject("cuModuleLoadData", 1, CUDA_ERROR_INVALID_IMAGE);
    fixture_start(&f, "RONDEL_GPU", "ipc");
    f.path = "ipc";
    fixture_check_usable(&f);
    CHECK(standin_has_struck(), "no module was loaded");
    standin_inject(NULL, 0, CUDA_SUCCESS);
    fixture_stop(&f);
}

static void with_no_path_left_a_call_fails_and_the_next_tries_again(void)
{
    CUdeviceptr data = fixture_filled(1);
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(NULL);
    fixture f;

    fixture_start(&f, "RONDEL_GPU", "staged");
    f.path = "staged";
    if (f.rank == 1)
        standin_inject("cuMemcpyHtoDAsync", 1, CUDA_SUCCESS);
    CHECK_STATUS(
        rondel_allreduce(f.world, NULL, &tensor, 1, RONDEL_SUM, &options),
        RONDEL_ERR_CUDA);
    CHECK_CONTAINS(rondel_last_error(), "rank 1 cannot set up its GPU");
    CHECK_FILLED(data, 1);
    fixture_check_usable(&f);
    fixture_stop(&f);
    CU(cuMemFree(data));
}

static void other_groups_take_nccl_too(void)
{
    fixture f, sub;

    fixture_start(&f, "RONDEL_GPU", "nccl");
    f.path = "nccl";
    fixture_check_usable(&f);
    sub = f;
    CHECK_OK(rondel_group_create(f.engine, (int[]){0, 1, 2}, 3, &sub.world));
    fixture_check_usable(&sub);
    CHECK_CONTAINS(rondel_gpu_path(sub.world), "nccl");
    fixture_stop(&f);
}

/* Rank 1 is local rank 0 of its host, so a tie would give it GPU 0. */
static void a_rank_that_joins_at_once_finds_its_gpu(void)
{
    CUdeviceptr data = fixture_filled(1);
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(NULL);
    CUcontext own;
    fixture f;

    fixture_start(&f, "RONDEL_HOST_ID", fixture_rank() == 0 ? "here" : "there");
    f.path = "nccl";
    CU(cuCtxPopCurrent(&own));
    if (f.rank != 1)
        CHECK_OK(
            rondel_allreduce(f.world, NULL, &tensor, 1, RONDEL_SUM, &options));
    CHECK_OK(rondel_join(f.world, NULL));
    CU(cuCtxPushCurrent(own));
    CHECK_FILLED(data, f.rank == 1 ? 1 : 2);
    fixture_check_usable(&f);
    fixture_stop(&f);
    CU(cuMemFree(data));
}

static void each_rank_is_suggested_a_gpu_of_its_own(void)
{
    int ordinal = -1;
    fixture f;

    fixture_start(&f, NULL, NULL);
    CHECK_OK(rondel_suggest_gpu(f.engine, &ordinal));
    CHECK(ordinal == f.rank, "rank %d gets GPU %d", f.rank, ordinal);
    CHECK_STATUS(rondel_suggest_gpu(f.engine, NULL), RONDEL_ERR_INVALID);
    fixture_stop(&f);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(each_path_is_taken_in_silence_if_it_works),
        TEST(a_shared_gpu_rules_nccl_out),
        TEST(a_small_dev_shm_rules_nccl_out),
        TEST(different_versions_rule_nccl_out),
        TEST(a_failure_to_connect_rules_nccl_out),
        TEST(without_peer_access_or_shared_memory_it_is_staged),
        TEST(a_self_test_catches_skipped_work),
        TEST(a_refused_fatbin_costs_no_path),
        TEST(with_no_path_left_a_call_fails_and_the_next_tries_again),
        TEST(other_groups_take_nccl_too),
        TEST(a_rank_that_joins_at_once_finds_its_gpu),
        TEST(each_rank_is_suggested_a_gpu_of_its_own),
        {0}};

    return fixture_main("GPU paths", tests, argc, argv);
}
