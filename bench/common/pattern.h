/* Generates inputs whose reduction is known to the bit. Every value, partial
 * result and result is a whole number of magnitude 120 or less, which every
 * type holds exactly. */
#ifndef BENCH_COMMON_PATTERN_H
#define BENCH_COMMON_PATTERN_H

#include <rondel.h>

/* The period is prime, so data that is misplaced by whole chunks counts as
 * wrong. */
enum { PATTERN_PERIOD = 1021 };

typedef struct bench_pattern {
    size_t element_bytes;
    /* Each holds two periods, so a whole period can be read from any phase. */
    unsigned char input[sizeof(uint64_t) * 2 * PATTERN_PERIOD];
    unsigned char result[sizeof(uint64_t) * 2 * PATTERN_PERIOD];
} bench_pattern;

void pattern_init(bench_pattern *pattern, rondel_dtype dtype, rondel_op op,
                  int rank, int size);

/* Turn the pattern of a float32 sum into that of an average, whose results need
 * not be whole numbers. */
void pattern_divide(bench_pattern *pattern, int size);

/* Write this rank's input, from element `phase` of the endless pattern. */
void pattern_fill(const bench_pattern *pattern, size_t phase,
                  unsigned char *data, size_t count);

/* Write values that no result has, so that an unwritten output counts as wrong.
 */
void pattern_poison(unsigned char *data, size_t bytes);

/* Count the elements that differ from the result for the same phase. */
uint64_t pattern_count_wrong(const bench_pattern *pattern, size_t phase,
                             const unsigned char *data, size_t count);

#endif
