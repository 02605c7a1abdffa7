/* Loads NCCL at run time. Its interface is declared here, so that Rondel can
 * use it even if it was absent at build time. A test compares the declarations
 * with nccl.h. */
#ifndef RONDEL_OPS_CUDA_DRIVER_NCCL_LIBRARY_H
#define RONDEL_OPS_CUDA_DRIVER_NCCL_LIBRARY_H

#include "ops/cuda/driver/driver.h"

#include <stdbool.h>

/* Non-blocking communicators came with NCCL 2.14, and windows with 2.27. */
#define RONDEL_NCCL_OLDEST 21400
#define RONDEL_NCCL_WITH_WINDOWS 22700

typedef struct ncclComm *rondel_nccl_comm;
typedef void *rondel_nccl_window;

typedef struct rondel_nccl_id {
    char internal[128];
} rondel_nccl_id;

/* This is the layout of 2.14. Later versions default their other fields. */
#define RONDEL_NCCL_MAGIC 0xcafebeef
typedef struct rondel_nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
} rondel_nccl_config;

enum { RONDEL_NCCL_SUCCESS = 0, RONDEL_NCCL_IN_PROGRESS = 7 };
enum { RONDEL_NCCL_HOST_SCALAR = 1 };
enum { RONDEL_NCCL_SYMMETRIC = 1 };
enum {
    RONDEL_NCCL_SUM,
    RONDEL_NCCL_PRODUCT,
    RONDEL_NCCL_MAX,
    RONDEL_NCCL_MIN,
    RONDEL_NCCL_AVERAGE
};
enum {
    RONDEL_NCCL_INT8,
    RONDEL_NCCL_UINT8,
    RONDEL_NCCL_INT32,
    RONDEL_NCCL_UINT32,
    RONDEL_NCCL_INT64,
    RONDEL_NCCL_UINT64,
    RONDEL_NCCL_FLOAT16,
    RONDEL_NCCL_FLOAT32,
    RONDEL_NCCL_FLOAT64,
    RONDEL_NCCL_BFLOAT16,
    RONDEL_NCCL_TYPES
};

/* These list each call's name, result and parameters. A test redefines the next
 * three types as those of nccl.h. */
#ifndef RONDEL_NCCL_ID
#define RONDEL_NCCL_ID rondel_nccl_id
#define RONDEL_NCCL_CONFIG rondel_nccl_config
#define RONDEL_NCCL_WINDOW rondel_nccl_window
#endif
#define RONDEL_NCCL_CALLS(X)                                                   \
    X(ncclAllGather, unsigned,                                                 \
      (const void *, void *, size_t, unsigned, rondel_nccl_comm, CUstream))    \
    X(ncclAllReduce, unsigned,                                                 \
      (const void *, void *, size_t, unsigned, unsigned, rondel_nccl_comm,     \
       CUstream))                                                              \
    X(ncclBroadcast, unsigned,                                                 \
      (const void *, void *, size_t, unsigned, int, rondel_nccl_comm,          \
       CUstream))                                                              \
    X(ncclCommAbort, unsigned, (rondel_nccl_comm))                             \
    X(ncclCommGetAsyncError, unsigned, (rondel_nccl_comm, unsigned *))         \
    X(ncclCommInitRankConfig, unsigned,                                        \
      (rondel_nccl_comm *, int, RONDEL_NCCL_ID, int, RONDEL_NCCL_CONFIG *))    \
    X(ncclGetErrorString, const char *, (unsigned))                            \
    X(ncclGetLastError, const char *, (rondel_nccl_comm))                      \
    X(ncclGetUniqueId, unsigned, (RONDEL_NCCL_ID *))                           \
    X(ncclGetVersion, unsigned, (int *))                                       \
    X(ncclGroupEnd, unsigned, (void))                                          \
    X(ncclGroupStart, unsigned, (void))                                        \
    X(ncclRecv, unsigned,                                                      \
      (void *, size_t, unsigned, int, rondel_nccl_comm, CUstream))             \
    X(ncclRedOpCreatePreMulSum, unsigned,                                      \
      (unsigned *, void *, unsigned, unsigned, rondel_nccl_comm))              \
    X(ncclRedOpDestroy, unsigned, (unsigned, rondel_nccl_comm))                \
    X(ncclReduce, unsigned,                                                    \
      (const void *, void *, size_t, unsigned, unsigned, int,                  \
       rondel_nccl_comm, CUstream))                                            \
    X(ncclReduceScatter, unsigned,                                             \
      (const void *, void *, size_t, unsigned, unsigned, rondel_nccl_comm,     \
       CUstream))                                                              \
    X(ncclSend, unsigned,                                                      \
      (const void *, size_t, unsigned, int, rondel_nccl_comm, CUstream))
#define RONDEL_NCCL_WINDOW_CALLS(X)                                            \
    X(ncclCommWindowDeregister, unsigned,                                      \
      (rondel_nccl_comm, RONDEL_NCCL_WINDOW))                                  \
    X(ncclCommWindowRegister, unsigned,                                        \
      (rondel_nccl_comm, void *, size_t, RONDEL_NCCL_WINDOW *, int))           \
    X(ncclMemAlloc, unsigned, (void **, size_t))                               \
    X(ncclMemFree, unsigned, (void *))

typedef struct rondel_nccl {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define RONDEL_NCCL_FIELD(call, result, parameters) result(*call) parameters;
    RONDEL_NCCL_CALLS(RONDEL_NCCL_FIELD)
    RONDEL_NCCL_WINDOW_CALLS(RONDEL_NCCL_FIELD)
#undef RONDEL_NCCL_FIELD
    int version;
    bool has_windows; /* If not, it may lack the calls for them. */
} rondel_nccl;

/* Prefers an NCCL that the process has already loaded. It runs threads of its
 * own, so it is never unloaded. */
rondel_status rondel__nccl_load(rondel_nccl *nccl);

/* Turns a result into a status. "In progress" becomes RONDEL_PENDING. */
rondel_status rondel__nccl_check(const rondel_nccl *nccl, unsigned result,
                                 const char *call);

#define RONDEL_NCCL(nccl, call, ...)                                           \
    rondel__nccl_check(nccl, (nccl)->call(__VA_ARGS__), #call)

#endif
