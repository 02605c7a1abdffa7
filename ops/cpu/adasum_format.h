/* The constants of Adasum's arithmetic, for both host and device code. See
 * docs/numerics.md. */
#ifndef RONDEL_OPS_CPU_ADASUM_FORMAT_H
#define RONDEL_OPS_CPU_ADASUM_FORMAT_H

enum {
    RONDEL_ADASUM_LANES = 16,   /* Element i counts in lane i % 16. */
    RONDEL_ADASUM_BLOCK = 4096, /* elements that are summed by themselves */
    RONDEL_ADASUM_PIECES = 128 /* the most tensors that are worked on at once */
};

/* A tensor with a lower sum of squares gets the factor 1. */
#define RONDEL_ADASUM_LEAST_SQUARES 0x1p-511

/* The three dot products of two tensors, with a sum for each lane. */
typedef struct rondel_adasum_dots {
    double ab[RONDEL_ADASUM_LANES];
    double aa[RONDEL_ADASUM_LANES];
    double bb[RONDEL_ADASUM_LANES];
} rondel_adasum_dots;

typedef struct rondel_adasum_factors {
    double a, b;
} rondel_adasum_factors;

#endif
