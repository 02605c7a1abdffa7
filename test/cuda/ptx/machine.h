/* A GPU whose only driver call is the launch, and which runs translated PTX. It
 * ends the test at any access that is misaligned or outside an allocation. */
#ifndef RONDEL_TEST_PTX_MACHINE_H
#define RONDEL_TEST_PTX_MACHINE_H

#include "ops/cuda/driver/launch.h"

/* Loads the shared library that was compiled from translate.py's output. Work
 * on the stream has finished when its launch returns. */
rondel_gpu_stream machine_open(const char *library);

/* Returns memory that starts `skew` bytes after a word. Its address on the host
 * is its address on the device. */
void *machine_allocate(size_t bytes, size_t skew, bool writable);
void machine_free_all(void);

/* Returns the blocks of the last launch. */
unsigned machine_blocks(void);

/* Returns the most loads that a thread of the last launch made before it first
 * stored. */
unsigned machine_leading_loads(void);

#endif
