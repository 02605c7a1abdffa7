/* The interface between the test and the C that translate.py makes of PTX. */
#ifndef RONDEL_TEST_PTX_KERNEL_H
#define RONDEL_TEST_PTX_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What one thread of a grid can see. The two functions return the address of
 * the bytes on the host, and end the test if the access is not allowed. */
typedef struct ptx_thread {
    uint32_t thread, block, blocks;
    const void *(*parameter)(uint64_t offset, size_t bytes);
    void *(*global)(uint64_t address, size_t bytes, bool writes);
} ptx_thread;

/* The translation defines one of these under the name of each kernel. */
typedef struct ptx_kernel {
    void (*run)(const ptx_thread *at);
    size_t parameter_bytes;
    unsigned most_threads; /* in a block */
} ptx_kernel;

#endif
