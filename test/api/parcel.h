/* A send or receive of int32 values that count up from a first one. */
#ifndef RONDEL_TEST_API_PARCEL_H
#define RONDEL_TEST_API_PARCEL_H

#include "test/api/common.h"

enum { PARCEL_BLANK = -7 };

/* It points into itself, and must not be copied. */
typedef struct parcel {
    int64_t count;
    int32_t *values;
    rondel_tensor tensor;
    rondel_options options;
    int sender;
    rondel_request *request;
} parcel;

/* With PARCEL_BLANK it is ready to receive, and otherwise to be sent. */
void parcel_init(parcel *self, int64_t count, int32_t first);

/* parcel_init() and parcel_start() in one. */
void parcel_send(parcel *self, rondel_group *group, int peer, int64_t tag,
                 int64_t count, int32_t first);
void parcel_receive(parcel *self, rondel_group *group, int peer, int64_t tag,
                    int64_t count);
void parcel_start(parcel *self, rondel_group *group, int peer, int64_t tag);

/* Wait, check that the values then count up from `first`, and free them. */
rondel_status parcel_finish(parcel *self, int32_t first);

#endif
