/* Helpers for a test's own calls to CUDA, on the stand-in or a real driver. */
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

/* Makes a GPU's primary context current on this thread, or undoes that. */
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

/* A gate blocks a stream until it is opened, like a producer that is as slow as
 * the test needs. It must outlive the stream's work. */
typedef struct gate {
    atomic_bool open;
} gate;

void gate_close(gate *held, CUstream stream);
void gate_open(gate *held);

/* Only the stand-in can tell that work has stalled. On a real driver, a test
 * gives the work this long to finish wrongly. */
#define REAL_DRIVER_STALL_US 50000

#endif
