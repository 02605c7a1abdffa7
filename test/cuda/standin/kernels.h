/* The interface between the stand-in, in C, and the kernels, in C++. */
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

/* The list ends with a NULL name. */
extern const standin_kernel standin_kernels[];

/* Runs every thread of a grid, last block first, and returns any fault. */
CUresult standin_run_grid(const standin_kernel *kernel, CUcontext context,
                          unsigned blocks, unsigned threads,
                          const void *arguments);

/* Returns the host address of device memory, or NULL unless one allocation or
 * import of the context holds the whole range. */
void *standin_translate(CUcontext context, CUdeviceptr address, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
