/* Compares the engine's own declarations of NCCL with the real nccl.h. */
#include <stdio.h>

#if __has_include(<nccl.h>)
#include <nccl.h>

#define RONDEL_NCCL_ID ncclUniqueId
#define RONDEL_NCCL_CONFIG ncclConfig_t
#ifdef NCCL_WIN_COLL_SYMMETRIC
#define RONDEL_NCCL_WINDOW ncclWindow_t
#else
#define RONDEL_NCCL_WINDOW rondel_nccl_window
#endif
#include "ops/cuda/driver/nccl_library.h"
#include "test/support/suite.h"

#include <stddef.h>

#define SAME(ours, theirs)                                                     \
    CHECK((size_t)(ours) == (size_t)(theirs), #ours " differs")

/* An enumeration is compatible with the integer type that it is passed as. */
static void every_call_has_its_type(void)
{
/* NOLINTBEGIN(bugprone-macro-parentheses): a type */
#define COMPARE(call, result, parameters)                                      \
    CHECK(__builtin_types_compatible_p(__typeof__(call), result parameters),   \
          #call " differs");
    /* NOLINTEND(bugprone-macro-parentheses) */
    RONDEL_NCCL_CALLS(COMPARE)
#ifdef NCCL_WIN_COLL_SYMMETRIC
    RONDEL_NCCL_WINDOW_CALLS(COMPARE)
    SAME(RONDEL_NCCL_SYMMETRIC, NCCL_WIN_COLL_SYMMETRIC);
#endif
}

static void every_constant_has_its_value(void)
{
    SAME(RONDEL_NCCL_SUCCESS, ncclSuccess);
    SAME(RONDEL_NCCL_IN_PROGRESS, ncclInProgress);
    SAME(RONDEL_NCCL_SUM, ncclSum);
    SAME(RONDEL_NCCL_UINT8, ncclUint8);
    SAME(RONDEL_NCCL_UINT32, ncclUint32);
    SAME(RONDEL_NCCL_FLOAT32, ncclFloat32);
    SAME(RONDEL_NCCL_FLOAT64, ncclFloat64);
    SAME(RONDEL_NCCL_INT8, ncclInt8);
    SAME(RONDEL_NCCL_INT32, ncclInt32);
    SAME(RONDEL_NCCL_INT64, ncclInt64);
    SAME(RONDEL_NCCL_UINT64, ncclUint64);
    SAME(RONDEL_NCCL_FLOAT16, ncclFloat16);
    SAME(RONDEL_NCCL_BFLOAT16, ncclBfloat16);
    SAME(RONDEL_NCCL_PRODUCT, ncclProd);
    SAME(RONDEL_NCCL_MAX, ncclMax);
    SAME(RONDEL_NCCL_MIN, ncclMin);
    SAME(RONDEL_NCCL_AVERAGE, ncclAvg);
    SAME(RONDEL_NCCL_HOST_SCALAR, ncclScalarHostImmediate);
    SAME(RONDEL_NCCL_WITH_WINDOWS, NCCL_VERSION(2, 27, 0));
    SAME(RONDEL_NCCL_OLDEST, NCCL_VERSION(2, 14, 0));
}

static void the_structs_begin_alike(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    SAME(sizeof(rondel_nccl_id), sizeof(ncclUniqueId));
    SAME(RONDEL_NCCL_MAGIC, config.magic);
    SAME(offsetof(rondel_nccl_config, magic), offsetof(ncclConfig_t, magic));
    SAME(offsetof(rondel_nccl_config, version),
         offsetof(ncclConfig_t, version));
    SAME(offsetof(rondel_nccl_config, blocking),
         offsetof(ncclConfig_t, blocking));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(every_call_has_its_type),
                                TEST(every_constant_has_its_value),
                                TEST(the_structs_begin_alike),

                                {0}};

    return suite_run("nccl.h", tests, argc, argv, false);
}
#else
int main(void)
{
    puts("SKIPPED: there is no nccl.h beside cuda.h to compare with");
    return 77;
}
#endif
