/*
 * The module of GPU kernels. Builds use kernels.ptx, so run ./dev ptx after any
 * change here or in the headers.
 *
 * The kernels reach memory only through load() and store(), and their threads
 * never cooperate. The tests can therefore run the same source on the CPU, with
 * their own load() and store() and a loop over blocks and threads.
 */
#include <stdint.h>

/* Each byte is touched once, so accesses bypass the first-level cache. */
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
