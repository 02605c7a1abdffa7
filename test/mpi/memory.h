/* Where the tests' tensors are. A program is linked with host_memory.c, or with
 * cuda/device_memory.c, and so runs on either. test_shared.c has its own. */
#ifndef RONDEL_TEST_MPI_MEMORY_H
#define RONDEL_TEST_MPI_MEMORY_H

#include "core/rondel.h"

#include <stdbool.h>

/* Once MPI is up. */
void memory_start(void);
rondel_memory memory_kind(void);

/* Whether the world's reductions take no notice of hosts. */
bool memory_is_flat(void);

/* Check that the world has taken the path that is being tested, if any. */
void memory_check_path(const rondel_group *world);

/* The block that the engine gets for one in host memory: itself, or a mirror
 * that is aligned as it is. Any thread may call these. */
unsigned char *memory_mirror(unsigned char *block, size_t bytes);
void memory_upload(unsigned char *mirror, const unsigned char *block,
                   size_t bytes);
/* It also frees the mirror. */
void memory_download(unsigned char *block, unsigned char *mirror, size_t bytes);

#endif
