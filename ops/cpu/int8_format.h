/* The constants of the 8-bit format, for the kernels of the CPU and the GPU.
 * A block has a code for each element, and the biased exponent of its scale. */
#ifndef RONDEL_OPS_CPU_INT8_FORMAT_H
#define RONDEL_OPS_CPU_INT8_FORMAT_H

enum {
    RONDEL_INT8_BLOCK = 32, /* elements */
    RONDEL_INT8_BLOCK_BYTES = RONDEL_INT8_BLOCK + 1,

    /* The codes of finite values go from -126 to 126. */
    RONDEL_INT8_INFINITY = 127,
    RONDEL_INT8_NAN = -128,

    /* The bits of 126 * 2^121. With a larger scale, some codes would overflow
     * float32. */
    RONDEL_INT8_LIMIT_BITS = 0x7f7c0000,
    RONDEL_INT8_LEAST_BITS = 0x03fc0000 /* of 126 * 2^-126 */
};

/* Takes the bits of a block's largest magnitude, up to the limit. Gives the
 * exponent of the least normal power of two that is at least 1/126 of it. */
#define RONDEL_INT8_EXPONENT(bits)                                             \
    ((bits) <= RONDEL_INT8_LEAST_BITS                                          \
         ? 1                                                                   \
         : 2 + (((bits)-RONDEL_INT8_LEAST_BITS - 1) >> 23))

#endif
