/* Between the stand-in, in C, and the engine's kernels, compiled as C++. */
#ifndef RONDEL_TEST_STANDIN_KERNELS_H
#define RONDEL_TEST_STANDIN_KERNELS_H

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct standin_kernel {
    const char *name;
    size_t argument_bytes;
    void (*run_thread)(const void *arguments);
} standin_kernel;

/* Ends with a NULL name. */
extern const standin_kernel standin_kernels[];

/* Run every thread of a grid, blocks in descending order. Gives the fault. */
CUresult standin_run_grid(const standin_kernel *kernel, CUcontext context,
                          unsigned blocks, unsigned threads,
                          const void *arguments);

/* Where device memory really is; NULL unless one allocation or import of the
 * context holds the whole range. */
void *standin_translate(CUcontext context, CUdeviceptr address, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
