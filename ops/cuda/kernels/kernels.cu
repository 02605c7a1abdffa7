/*
 * The module that nvcc builds.
 *
 * The kernels reach memory only through load() and store(), and their threads
 * never cooperate. So any other definition of the two, and a loop over blocks
 * and threads, can run the same source.
 */
#include <stdint.h>

/* Each byte is touched once, so it is of no use in the first-level cache. */
template <typename T> static __device__ T load(uint64_t address)
{
    return __ldcg(reinterpret_cast<const T *>(address));
}

template <typename T> static __device__ void store(uint64_t address, T value)
{
    __stcg(reinterpret_cast<T *>(address), value);
}

#include "ops/cuda/kernels/move.cuh"
#include "ops/cuda/kernels/reduce.cuh"
