#include "core/util/dtype.h"

#include "core/util/util.h"

const rondel_dtype_info rondel__dtypes[] = {
    [RONDEL_FLOAT32] = {"float32", 4},
    [RONDEL_FLOAT64] = {"float64", 8},
    [RONDEL_FLOAT16] = {"float16", 2},
    [RONDEL_BFLOAT16] = {"bfloat16", 2},
    [RONDEL_INT8] = {"int8", 1},
    [RONDEL_UINT8] = {"uint8", 1},
    [RONDEL_INT16] = {"int16", 2},
    [RONDEL_UINT16] = {"uint16", 2},
    [RONDEL_INT32] = {"int32", 4},
    [RONDEL_UINT32] = {"uint32", 4},
    [RONDEL_INT64] = {"int64", 8},
    [RONDEL_UINT64] = {"uint64", 8},
    [RONDEL_OPAQUE] = {"opaque", 0},
    [RONDEL_BOOL] = {"bool", 1},
    [RONDEL_COMPLEX64] = {"complex64", 8},
    [RONDEL_COMPLEX128] = {"complex128", 16},
};

static const char *const ops[] = {
    [RONDEL_SUM] = "sum",         [RONDEL_AVERAGE] = "average",
    [RONDEL_MIN] = "min",         [RONDEL_MAX] = "max",
    [RONDEL_PRODUCT] = "product", [RONDEL_AVERAGE_ACTIVE] = "average_active",
    [RONDEL_ADASUM] = "adasum",
};

size_t rondel_dtype_bytes(rondel_dtype dtype)
{
    return (size_t)dtype < RONDEL_COUNT_OF(rondel__dtypes)
               ? rondel__dtypes[dtype].bytes
               : 0;
}

const char *rondel_dtype_name(rondel_dtype dtype)
{
    return (size_t)dtype < RONDEL_COUNT_OF(rondel__dtypes)
               ? rondel__dtypes[dtype].name
               : NULL;
}

const char *rondel_op_name(rondel_op op)
{
    return (size_t)op < RONDEL_COUNT_OF(ops) ? ops[op] : NULL;
}
