/*
 * Vector types, for a file that has defined VECTOR_BYTES and TARGET.
 *
 * TARGET is the attribute that enables an instruction set for one function.
 * Unlike a compiler flag, it cannot leak into code that runs on any processor.
 */
#ifndef RONDEL_OPS_CPU_VECTOR_H
#define RONDEL_OPS_CPU_VECTOR_H

#include <stdint.h>

/* Inlining is what turns dtypes and ops into constants. Without optimisation it
 * would only copy every case into every kernel. */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline)) TARGET
#else
#define INLINE static inline TARGET
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))

/* A cast between two of these keeps the bits. */
typedef VECTOR_OF(int8_t) vi8;
typedef VECTOR_OF(int16_t) vi16;
typedef VECTOR_OF(int32_t) vi32;
typedef VECTOR_OF(int64_t) vi64;
typedef VECTOR_OF(uint8_t) vu8;
typedef VECTOR_OF(uint16_t) vu16;
typedef VECTOR_OF(uint32_t) vu32;
typedef VECTOR_OF(uint64_t) vu64;
typedef VECTOR_OF(float) vf32;
typedef VECTOR_OF(double) vf64;

/* Lanes of whatever the working type is. */
typedef vu32 vector;

/* As many 16-bit values as a vector has floats. */
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Each lane of the mask is all ones, which picks `yes`, or all zeros. */
INLINE vector blend(vector mask, vector yes, vector no)
{
    return (mask & yes) | (~mask & no);
}

/* The conversions that each set defines, since compilers do them poorly. */
INLINE vu32 widen_bits(halves x);
INLINE halves narrow_bits(vu32 x); /* each lane is below 2^16 */
INLINE vf32 widen_float16(halves x);
INLINE halves narrow_float16(vf32 x); /* each NaN is canonical */

#endif
