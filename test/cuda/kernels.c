/* Tests how the engine uses its kernels: the norms that they measure, and the
 * size of their grids. */
#include "test/cuda/fixture.h"
#include "test/cuda/standin/control.h"
#include "test/support/norm.h"

#include <stdio.h>
#include <stdlib.h>

#pragma weak standin_launches
#pragma weak standin_take_most_blocks

/* NCCL takes the last tensor whole, and the others are packed. */
static const int64_t counts[] = {1, 7, 4099, 0, 30001, (1 << 19) + 3};

enum { TENSORS = COUNT_OF(counts), MOST_BYTES = 3 << 20 };

static char host[MOST_BYTES];
static fixture f;

static CUdeviceptr address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static rondel_norm *new_norm(void)
{
    CUdeviceptr norm = device_allocate(sizeof(rondel_norm));

    device_fill(norm, 0, sizeof(rondel_norm) / sizeof(uint32_t));
    return (rondel_norm *)(uintptr_t)norm;
}

static void check_and_free_norm(rondel_norm *norm, const rondel_norm *expected)
{
    rondel_norm found;

    device_download(&found, address_of(norm), sizeof found);
    norm_check(&found, expected);
    CU(cuMemFree(address_of(norm)));
}

/* Every other tensor starts one element into its allocation. */
static size_t skew_of(rondel_dtype dtype, int index)
{
    return index % 2 * rondel_dtype_bytes(dtype);
}

static rondel_tensor new_tensor(rondel_dtype dtype, int index)
{
    size_t bytes = (size_t)counts[index] * rondel_dtype_bytes(dtype);
    CUdeviceptr at = device_allocate(bytes + 4) + skew_of(dtype, index);

    reference_fill(host, dtype, (size_t)counts[index], (uint64_t)index, f.rank);
    if (bytes > 0)
        device_upload(at, host, bytes);
    return rondel_tensor_of((void *)(uintptr_t)at, (void *)(uintptr_t)at, dtype,
                            1, &counts[index]);
}

/* Adds the result to `norm`, and frees the tensor. */
static void take_result(const rondel_tensor *tensor, int index,
                        rondel_norm *norm)
{
    size_t bytes = (size_t)counts[index] * rondel_dtype_bytes(tensor->dtype);

    if (bytes > 0)
        device_download(host, address_of(tensor->output), bytes);
    norm_add(norm, host, tensor->dtype, (size_t)counts[index]);
    CU(cuMemFree(address_of(tensor->output) - skew_of(tensor->dtype, index)));
}

/* Calls in flight together may share a batch. They have two norms, or none. */
static void measure(rondel_dtype dtype, rondel_compression compression)
{
    rondel_norm *norms[] = {new_norm(), NULL, new_norm()}, expected[3] = {0};
    rondel_options options = fixture_options(NULL);
    rondel_tensor tensors[TENSORS];
    rondel_request *requests[TENSORS];

    options.compression = compression;
    options.postscale = compression == RONDEL_COMPRESS_NONE ? 1 : 0.3;
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = new_tensor(dtype, i);
    for (int i = 0; i < TENSORS; i++) {
        options.norm = norms[(i + 1) % 3];
        CHECK_OK(rondel_allreduce_async(f.world, NULL, &tensors[i], 1,
                                        RONDEL_AVERAGE, &options,
                                        &requests[i]));
    }
    for (int i = 0; i < TENSORS; i++) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
        take_result(&tensors[i], i, &expected[(i + 1) % 3]);
    }
    check_and_free_norm(norms[0], &expected[0]);
    check_and_free_norm(norms[2], &expected[2]);
}

static void a_norm_is_that_of_the_results(void)
{
    fixture_start(&f, "RONDEL_GPU_BUFFER_BYTES", "200K");
    measure(RONDEL_FLOAT32, RONDEL_COMPRESS_NONE);
    measure(RONDEL_FLOAT32, RONDEL_COMPRESS_FLOAT16);
    measure(RONDEL_FLOAT32, RONDEL_COMPRESS_BFLOAT16);
    measure(RONDEL_FLOAT16, RONDEL_COMPRESS_NONE);
    measure(RONDEL_BFLOAT16, RONDEL_COMPRESS_NONE);
    fixture_stop(&f);
}

/* Only the last rank passes the norm. */
static void expect_refusal(rondel_tensor tensor, rondel_options options,
                           void *norm, const char *cause)
{
    options.norm = f.rank == f.size - 1 ? norm : NULL;
    CHECK_STATUS(
        rondel_allreduce(f.world, NULL, &tensor, 1, RONDEL_SUM, &options),
        RONDEL_ERR_INVALID);
    CHECK_CONTAINS(rondel_last_error(), cause);
}

static void a_norm_that_cannot_be_measured_is_refused(void)
{
    CUdeviceptr data = fixture_filled(0);
    rondel_tensor integers = fixture_tensor(data, data), floats = integers,
                  on_host;
    rondel_options plain = fixture_options(NULL), options = plain;
    rondel_norm *norm = new_norm();

    floats.dtype = RONDEL_FLOAT32;
    on_host = rondel_tensor_of(host, host, RONDEL_FLOAT32, 1, counts);
    fixture_start(&f, "RONDEL_GPU_BUFFER_BYTES", "200K");
    expect_refusal(integers, plain, norm, "int32 has no norm");
    expect_refusal(floats, plain, host, "is not device memory");
    expect_refusal(floats, plain, (char *)norm + 8, "allocation ends");
    expect_refusal(floats, plain, (char *)norm + 4, "not aligned");
    expect_refusal(floats, plain, floats.output, "overlaps");
    options.flags = RONDEL_ORDERED;
    expect_refusal(floats, options, norm, "not ordered");
    options = (rondel_options)RONDEL_OPTIONS_INIT;
    CHECK_OK(rondel_allreduce(f.world, NULL, &on_host, 1, RONDEL_SUM, NULL));
    expect_refusal(on_host, options, norm, "device memory");
    plain.norm = norm;
    CHECK_STATUS(rondel_broadcast(f.world, NULL, &floats, 1, 0, &plain),
                 RONDEL_ERR_INVALID);
    fixture_check_usable(&f);
    fixture_stop(&f);
    check_and_free_norm(norm, &(rondel_norm){0});
    CU(cuMemFree(data));
}

/* Packing fills the GPU on every path. Under compression, nothing else copies,
 * and the norm takes no launch of its own. */
static void kernels_that_read_peers_have_few_blocks(void)
{
    const int64_t count = 1 << 20;
    CUdeviceptr data;
    rondel_options options = fixture_options(NULL);
    rondel_tensor tensor;
    unsigned copies, packing, reducing, unpacking;

    if (!standin_take_most_blocks) {
        printf("SKIPPED: only the stand-in can tell a grid's size ");
        return;
    }
    data = device_allocate((size_t)count * sizeof(float));
    tensor = rondel_tensor_of((void *)(uintptr_t)data, (void *)(uintptr_t)data,
                              RONDEL_FLOAT32, 1, &count);
    options.compression = RONDEL_COMPRESS_BFLOAT16;
    options.prescale = options.postscale = 0.5;
    options.norm = new_norm();
    fixture_start(&f, "RONDEL_GPU_BUFFER_BYTES", "4M");
    fixture_check_usable(&f);
    copies = standin_launches("rondel_copy") +
             standin_launches("rondel_measure_copy_float32");
    standin_take_most_blocks("rondel_reduce_bfloat16");
    standin_take_most_blocks("rondel_measure_widen_bfloat16");
    CHECK_OK(
        rondel_allreduce(f.world, NULL, &tensor, 1, RONDEL_AVERAGE, &options));
    packing = standin_take_most_blocks("rondel_narrow_bfloat16");
    reducing = standin_take_most_blocks("rondel_reduce_bfloat16");
    unpacking = standin_take_most_blocks("rondel_measure_widen_bfloat16");
    CHECK(packing > 32, "packing has %u blocks", packing);
    if (fixture_path_is("ipc") && f.size > 1)
        CHECK(reducing >= 16 && reducing <= 32 && unpacking >= 16 &&
                  unpacking <= 32,
              "reducing has %u blocks, and unpacking %u", reducing, unpacking);
    else if (!fixture_path_is("ipc"))
        CHECK(reducing == 0 && unpacking > 32,
              "reducing has %u blocks, and unpacking %u", reducing, unpacking);
    CHECK(copies == standin_launches("rondel_copy") +
                        standin_launches("rondel_measure_copy_float32"),
          "there was a second pass");
    fixture_stop(&f);
    CU(cuMemFree(address_of(options.norm)));
    CU(cuMemFree(data));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(a_norm_is_that_of_the_results),
                                TEST(a_norm_that_cannot_be_measured_is_refused),
                                TEST(kernels_that_read_peers_have_few_blocks),
                                {0}};

    /* The norms are compared with the results, however those were rounded. */
    setenv("RONDEL_GPU_ROUND_ONCE", "0", 1);
    return fixture_main("the use of kernels", tests, argc, argv);
}
