/* Tests that without a GPU, device calls are refused and host calls work. The
 * refusal must contain the text in the variable EXPECTED. */
#include "test/support/suite.h"

#include <dlfcn.h>
#include <stdlib.h>

static rondel_engine *engine;

static rondel_status sum(int32_t *value, int64_t count, rondel_memory memory)
{
    rondel_tensor tensor =
        rondel_tensor_of(value, value, RONDEL_INT32, 1, &count);
    rondel_options options = RONDEL_OPTIONS_INIT;

    options.memory = memory;
    return rondel_allreduce(rondel_world(engine), NULL, &tensor, 1, RONDEL_SUM,
                            &options);
}

static void check_host_call(void)
{
    int32_t value = 1;

    CHECK_OK(sum(&value, 1, RONDEL_HOST));
    CHECK(value == rondel_size(rondel_world(engine)), "the sum is %d", value);
}

static void host_and_empty_calls_load_no_driver(void)
{
    check_host_call();
    CHECK_OK(sum(NULL, 0, RONDEL_CUDA));
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "it is loaded");
}

static void a_device_call_says_what_is_missing(void)
{
    const char *expected = getenv("EXPECTED");
    int32_t value = 1;

    REQUIRE(expected != NULL);
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_STATUS(sum(&value, 1, RONDEL_CUDA), RONDEL_ERR_UNSUPPORTED);
        CHECK_CONTAINS(rondel_last_error(), expected);
    }
    CHECK_STATUS(rondel_suggest_gpu(engine, &value), RONDEL_ERR_UNSUPPORTED);
    CHECK_CONTAINS(rondel_last_error(), expected);
    CHECK(!rondel_gpu_path(rondel_world(engine)), "there is a path");
    check_host_call();
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(host_and_empty_calls_load_no_driver),
                                TEST(a_device_call_says_what_is_missing),
                                {0}};
    int status;

    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    status = suite_run("no GPU", tests, argc, argv,
                       rondel_rank(rondel_world(engine)) != 0);
    rondel_barrier(rondel_world(engine), NULL);
    REQUIRE(rondel_shutdown(engine) == RONDEL_OK);
    return status;
}
