/*
 * The module that nvcc builds.
 *
 * The kernels reach memory only through load() and store(), and their threads
 * never cooperate. So any other definition of the two, and a loop over blocks
 * and threads, can run the same source.
 */
#include <stdint.h>

/* The round trip tells the compiler that the address is in global memory. */
template <typename T> static __device__ T *global(uint64_t address)
{
    return static_cast<T *>(__cvta_global_to_generic(
        __cvta_generic_to_global(reinterpret_cast<void *>(address))));
}

template <typename T> static __device__ T load(uint64_t address)
{
    return *global<T>(address);
}

template <typename T> static __device__ void store(uint64_t address, T value)
{
    *global<T>(address) = value;
}

#include "ops/cuda/move.cuh"
#include "ops/cuda/reduce.cuh"
