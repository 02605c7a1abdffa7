/* Reads an uncompressed fatbin. NVIDIA does not document the container: this
 * is the layout that nvcc writes, and anything else is turned down. */
#ifndef RONDEL_TEST_FATBIN_H
#define RONDEL_TEST_FATBIN_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fatbin_entry {
    bool is_cubin; /* an ELF file for the GPU; otherwise PTX text */
    unsigned arch; /* 90 for sm_90 */
    const char *data;
    size_t bytes;
} fatbin_entry;

/* Returns false if there is no such entry. */
bool fatbin_entry_at(const void *image, int index, fatbin_entry *entry);

/* Tells whether a cubin has machine code for the kernel. */
bool fatbin_has_kernel(const fatbin_entry *cubin, const char *name);

#endif
