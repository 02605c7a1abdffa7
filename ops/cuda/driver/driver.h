/* Loads the CUDA driver at run time, so that one binary also runs without. */
#ifndef RONDEL_OPS_CUDA_DRIVER_DRIVER_H
#define RONDEL_OPS_CUDA_DRIVER_DRIVER_H

#include "core/os/symbols.h"
#include "core/util/status.h"
#include "ops/cuda/driver/cuda_api.h"

typedef struct rondel_cuda_driver {
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator */
#define RONDEL_DRIVER_FIELD(call, suffix, parameters)                          \
    CUresult(*call) parameters;
    /* NOLINTEND(bugprone-macro-parentheses) */
    RONDEL_DRIVER_CALLS(RONDEL_DRIVER_FIELD)
#undef RONDEL_DRIVER_FIELD
} rondel_cuda_driver;

/* Loads and initialises the driver. It has threads, so is never unloaded. */
rondel_status rondel__cuda_load(rondel_cuda_driver *driver);

/* Turns a result into a status, and names the call if it failed. A query's "not
 * ready" becomes RONDEL_PENDING. */
rondel_status rondel__cuda_check(const rondel_cuda_driver *driver,
                                 CUresult result, const char *call);

/* Makes a driver call and yields its status. */
#define RONDEL_CU(driver, call, ...)                                           \
    rondel__cuda_check(driver, (driver)->call(__VA_ARGS__), #call)

#endif
