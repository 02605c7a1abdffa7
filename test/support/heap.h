/* COUNTS_MEMORY: whether mallinfo2() tells what the heap holds. A sanitizer has
 * an allocator of its own, and finds leaks by itself. */
#ifndef RONDEL_TEST_HEAP_H
#define RONDEL_TEST_HEAP_H

#include <stdlib.h>

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) &&                    \
    !defined(__SANITIZE_THREAD__)
#include <malloc.h>
#define COUNTS_MEMORY __GLIBC_PREREQ(2, 33)
#else
#define COUNTS_MEMORY 0
#endif

#endif
