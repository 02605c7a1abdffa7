#include "core/elastic/orders.h"

#include "core/util/util.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char digits[] = "0123456789abcdef";

/* Returns what follows the word, or NULL unless the word ends there. */
static const char *after_word(const char *text, size_t length)
{
    if (length == 0 || (text[length] != ' ' && text[length] != '\0'))
        return NULL;
    return text + length + (text[length] == ' ');
}

static const char *read_number(const char *text, uint64_t *number)
{
    enum { MOST_DIGITS = 18 };
    size_t length = strspn(text, "0123456789");

    *number = strtoull(text, NULL, 10);
    return length <= MOST_DIGITS ? after_word(text, length) : NULL;
}

bool rondel__order_parse(const char *line, rondel_order *order)
{
    static const struct {
        const char *name;
        int numbers;
    } types[] = {
        [RONDEL_ORDER_START] = {"start", 4},
        [RONDEL_ORDER_DATA] = {"data", 1},
        [RONDEL_ORDER_CHANGE] = {"change", 1},
        [RONDEL_ORDER_END] = {"end", 1},
        [RONDEL_ORDER_DISMISS] = {"dismiss", 0},
        [RONDEL_ORDER_REFUSE] = {"refuse", 0},
    };
    uint64_t *numbers[] = {&order->generation, &order->rank, &order->size,
                           &order->job};

    *order = (rondel_order){0};
    for (size_t type = 0; type < RONDEL_COUNT_OF(types); type++) {
        size_t length = strlen(types[type].name);

        if (strncmp(line, types[type].name, length) != 0)
            continue;
        order->type = (rondel_order_type)type;
        order->text = after_word(line, length);
        for (int i = 0; order->text && i < types[type].numbers; i++)
            order->text = read_number(order->text, numbers[i]);
    }
    return order->text &&
           (order->type != RONDEL_ORDER_START ||
            (order->generation > 0 && order->rank < order->size &&
             order->size <= INT_MAX));
}

void rondel__hex_encode(const void *data, size_t bytes, char *text)
{
    for (const uint8_t *at = data; bytes > 0; bytes--, at++) {
        *text++ = digits[*at / 16];
        *text++ = digits[*at % 16];
    }
    *text = '\0';
}

bool rondel__hex_decode(const char *text, void *data, size_t bytes)
{
    if (strspn(text, digits) != 2 * bytes || text[2 * bytes] != '\0')
        return false;
    for (uint8_t *at = data; *text; text += 2)
        *at++ = (uint8_t)((strchr(digits, text[0]) - digits) * 16 +
                          (strchr(digits, text[1]) - digits));
    return true;
}
