/*
 * This is preloaded under the name libnccl.so.2, so that PyTorch and Rondel
 * both reach the stand-in's NCCL, to which it is linked. PyTorch does not load
 * unless all its calls exist, so the build lists the others in MISSING_CALLS.
 */
#include <stdio.h>

enum { INVALID_USAGE = 5 };

#define REFUSE(call)                                                           \
    int call(void)                                                             \
    {                                                                          \
        fputs("the stand-in NCCL has no " #call "\n", stderr);                 \
        return INVALID_USAGE;                                                  \
    }

#ifdef MISSING_CALLS
MISSING_CALLS
#endif
