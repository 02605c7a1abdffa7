#include "pattern.h"

#include <stdbool.h>
#include <string.h>

typedef struct pattern_params {
    rondel_op op;
    bool is_signed;
    int size;
} pattern_params;

/* Return a pseudo-random number below the limit. */
static int hash_below(int position, int rank, int limit)
{
    uint32_t bits = ((uint32_t)position + 1) * 0x9e3779b1U;

    bits = (bits ^ (bits >> 15) ^ (uint32_t)rank) * 0x85ebca6bU;
    return (int)((bits >> 16) % (uint32_t)limit);
}

/* One rank lies above the mean and its neighbour as far below. All values are
 * from 64 to 127, where two hosts' 16-bit means round back to the mean. */
static int near_mean(const pattern_params *params, int position, int turn)
{
    int mean = 72 + hash_below(position, 0, 40);
    int distance = 1 + hash_below(position, 1, 7);

    if (params->size == 1 || turn > 1)
        return mean;
    return turn == 0 ? mean + distance : mean - distance;
}

/* To keep results small in a large job, the ranks take turns: at each position
 * a few give a value, and the rest give the identity. */
static int contribution(const pattern_params *params, int position, int rank)
{
    int turn = (rank + position) % params->size;
    int sign = params->is_signed && hash_below(position, ~rank, 2) ? -1 : 1;

    switch (params->op) {
    case RONDEL_SUM:
        return turn < 8 ? sign * (1 + hash_below(position, rank, 15)) : 0;
    case RONDEL_PRODUCT:
        return turn < 4 ? sign * (2 + hash_below(position, rank, 2)) : 1;
    case RONDEL_AVERAGE:
        return near_mean(params, position, turn);
    default:
        return sign * hash_below(position, rank, 121);
    }
}

static int combine(rondel_op op, int left, int right)
{
    switch (op) {
    case RONDEL_PRODUCT:
        return left * right;
    case RONDEL_MIN:
        return left < right ? left : right;
    case RONDEL_MAX:
        return left > right ? left : right;
    default:
        return left + right;
    }
}

static int reduction(const pattern_params *params, int position)
{
    int total = contribution(params, position, 0);

    for (int rank = 1; rank < params->size; rank++)
        total =
            combine(params->op, total, contribution(params, position, rank));
    return params->op == RONDEL_AVERAGE ? total / params->size : total;
}

/* Return the bits of a small whole number, which needs no rounding. */
static uint64_t encode(rondel_dtype dtype, int value)
{
    union {
        float value;
        uint32_t bits;
    } narrow = {(float)value};
    union {
        double value;
        uint64_t bits;
    } wide = {value};
    uint32_t magnitude = narrow.bits & 0x7fffffff;

    switch (dtype) {
    case RONDEL_FLOAT32:
        return narrow.bits;
    case RONDEL_FLOAT64:
        return wide.bits;
    case RONDEL_BFLOAT16:
        return narrow.bits >> 16;
    case RONDEL_FLOAT16: /* float16 has 13 fewer bits of mantissa, and a bias of
                            15 in place of 127. */
        if (value == 0)
            return 0;
        return (value < 0 ? 0x8000 : 0) | ((magnitude >> 13) - (112 << 10));
    default:
        return (uint64_t)value;
    }
}

static void store(unsigned char *to, uint64_t bits, size_t bytes)
{
    size_t skipped =
        __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof bits - bytes : 0;

    memcpy(to, (unsigned char *)&bits + skipped, bytes);
}

void pattern_init(bench_pattern *pattern, rondel_dtype dtype, rondel_op op,
                  int rank, int size)
{
    bool is_unsigned = dtype >= RONDEL_UINT8 && dtype <= RONDEL_UINT64;
    pattern_params params = {op, !is_unsigned, size};
    size_t bytes = rondel_dtype_bytes(dtype);
    size_t period_bytes = PATTERN_PERIOD * bytes;

    pattern->element_bytes = bytes;
    for (int i = 0; i < PATTERN_PERIOD; i++) {
        store(pattern->input + i * bytes,
              encode(dtype, contribution(&params, i, rank)), bytes);
        store(pattern->result + i * bytes, encode(dtype, reduction(&params, i)),
              bytes);
    }
    memcpy(pattern->input + period_bytes, pattern->input, period_bytes);
    memcpy(pattern->result + period_bytes, pattern->result, period_bytes);
}

void pattern_divide(bench_pattern *pattern, int size)
{
    for (size_t i = 0; i < (size_t)2 * PATTERN_PERIOD; i++) {
        float value;

        memcpy(&value, pattern->result + i * sizeof value, sizeof value);
        value /= (float)size;
        memcpy(pattern->result + i * sizeof value, &value, sizeof value);
    }
}

static size_t at_most_a_period(size_t count)
{
    return count < PATTERN_PERIOD ? count : PATTERN_PERIOD;
}

void pattern_fill(const bench_pattern *pattern, size_t phase,
                  unsigned char *data, size_t count)
{
    size_t bytes = pattern->element_bytes;
    const unsigned char *from = pattern->input + phase % PATTERN_PERIOD * bytes;

    for (size_t i = 0; i < count; i += PATTERN_PERIOD)
        memcpy(data + i * bytes, from, at_most_a_period(count - i) * bytes);
}

void pattern_poison(unsigned char *data, size_t bytes)
{
    memset(data, 0x7f, bytes);
}

static uint64_t count_different(const unsigned char *left,
                                const unsigned char *right, size_t count,
                                size_t bytes)
{
    uint64_t different = 0;

    if (memcmp(left, right, count * bytes) == 0)
        return 0;
    for (size_t i = 0; i < count; i++)
        different += memcmp(left + i * bytes, right + i * bytes, bytes) != 0;
    return different;
}

uint64_t pattern_count_wrong(const bench_pattern *pattern, size_t phase,
                             const unsigned char *data, size_t count)
{
    size_t bytes = pattern->element_bytes;
    const unsigned char *expected =
        pattern->result + phase % PATTERN_PERIOD * bytes;
    uint64_t wrong = 0;

    for (size_t i = 0; i < count; i += PATTERN_PERIOD)
        wrong += count_different(data + i * bytes, expected,
                                 at_most_a_period(count - i), bytes);
    return wrong;
}
