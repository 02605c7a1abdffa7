/*
 * What a supervisor tells a worker: one line for each order. Words are
 * separated by one space, G is a generation, and TEXT takes the rest.
 *
 *     start G RANK SIZE JOB TEXT   answers "ready"; TEXT says what has changed
 *     data G HEX                   the result of an allgather
 *     change G                     end G at the next commit
 *     end G TEXT                   G has failed
 *     dismiss TEXT                 answers "ready": the worker is to exit
 *     refuse TEXT                  answers "hello" or "ready"
 */
#ifndef RONDEL_CORE_ELASTIC_ORDERS_H
#define RONDEL_CORE_ELASTIC_ORDERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum rondel_order_type {
    RONDEL_ORDER_START,
    RONDEL_ORDER_DATA,
    RONDEL_ORDER_CHANGE,
    RONDEL_ORDER_END,
    RONDEL_ORDER_DISMISS,
    RONDEL_ORDER_REFUSE
} rondel_order_type;

/* The numbers that a type does not have are zero. */
typedef struct rondel_order {
    rondel_order_type type;
    uint64_t generation, rank, size, job;
    const char *text; /* within the line */
} rondel_order;

/* The line has no newline. Returns false if it is no order. */
bool rondel__order_parse(const char *line, rondel_order *order);

/* Write two digits for each byte, and a terminator. */
void rondel__hex_encode(const void *data, size_t bytes, char *text);

/* Returns false unless the text is the digits of exactly that many bytes. */
bool rondel__hex_decode(const char *text, void *data, size_t bytes);

#endif
