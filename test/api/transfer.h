/* A send or receive of int32 values that count up from a first one. */
#ifndef RONDEL_TEST_API_TRANSFER_H
#define RONDEL_TEST_API_TRANSFER_H

#include "test/api/common.h"

enum { TRANSFER_BLANK = -7 };

/* It points into itself, and must not be copied. */
typedef struct transfer {
    int64_t count;
    int32_t *values;
    rondel_tensor tensor;
    rondel_options options;
    int sender;
    rondel_request *request;
} transfer;

/* With TRANSFER_BLANK it is ready to receive, and otherwise to be sent. */
void transfer_init(transfer *self, int64_t count, int32_t first);

/* transfer_init() and transfer_start() in one. */
void transfer_send(transfer *self, rondel_group *group, int peer, int64_t tag,
                   int64_t count, int32_t first);
void transfer_receive(transfer *self, rondel_group *group, int peer,
                      int64_t tag, int64_t count);
void transfer_start(transfer *self, rondel_group *group, int peer, int64_t tag);

/* Wait, check that the values then count up from `first`, and free them. */
rondel_status transfer_finish(transfer *self, int32_t first);

#endif
