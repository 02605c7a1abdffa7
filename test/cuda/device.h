/* A test's own use of whichever libcuda.so.1 it runs with. */
#ifndef RONDEL_TEST_DEVICE_H
#define RONDEL_TEST_DEVICE_H

#include "test/support/suite.h"

#include <cuda.h>
#include <stdatomic.h>
#include <stdint.h>

#define CU(call) REQUIRE((call) == CUDA_SUCCESS)

#define CHECK_CU(call, expected)                                               \
    device_check((call), (expected), __FILE__, __LINE__)
bool device_check(CUresult result, CUresult expected, const char *file,
                  unsigned line);

int device_count(void);

/* Make a GPU's primary context current on this thread, and undo that. */
void device_enter(int ordinal);
void device_leave(int ordinal);

CUdeviceptr device_allocate(size_t bytes);
CUstream device_stream(unsigned flags);
CUevent device_event(void);

/* These four have finished when they return, and wait only for the default
 * stream. A word has 32 bits. */
void device_upload(CUdeviceptr to, const void *from, size_t bytes);
void device_download(void *to, CUdeviceptr from, size_t bytes);
void device_fill(CUdeviceptr to, uint32_t word, size_t count);
uint32_t device_word(CUdeviceptr from);

/* Holds a stream up until it is opened: a producer as slow as a test needs. It
 * must outlive the stream's work. */
typedef struct gate {
    atomic_bool open;
} gate;

void gate_close(gate *held, CUstream stream);
void gate_open(gate *held);

#endif
