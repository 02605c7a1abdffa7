/*
 * This is preloaded under the name libnccl.so.2, so that PyTorch and Rondel
 * both reach the stand-in's NCCL, to which it is linked. PyTorch does not load
 * unless all its calls exist, so the linker points the others at this function.
 */
#include <stdio.h>

enum { INVALID_USAGE = 5 };

int standin_missing_nccl_call(void);

int standin_missing_nccl_call(void)
{
    fputs("stand-in NCCL: a call was made that it does not have\n", stderr);
    return INVALID_USAGE;
}
