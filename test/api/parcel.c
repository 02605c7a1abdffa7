#include "test/api/parcel.h"

#include <stdlib.h>

/* One more value follows the last, and must stay blank. */
static int32_t value_at(const parcel *self, int32_t first, int64_t index)
{
    return first == PARCEL_BLANK || index == self->count
               ? PARCEL_BLANK
               : first + (int32_t)index;
}

void parcel_init(parcel *self, int64_t count, int32_t first)
{
    bool blank = first == PARCEL_BLANK;

    *self = (parcel){.count = count,
                     .values = malloc((size_t)(count + 1) * sizeof(int32_t)),
                     .options = RONDEL_OPTIONS_INIT,
                     .sender = PARCEL_BLANK};
    REQUIRE(self->values != NULL);
    for (int64_t i = 0; i <= count; i++)
        self->values[i] = value_at(self, first, i);
    self->tensor = rondel_tensor_of(blank ? NULL : self->values,
                                    blank ? self->values : NULL, RONDEL_INT32,
                                    1, &self->count);
}

void parcel_start(parcel *self, rondel_group *group, int peer, int64_t tag)
{
    rondel_status status =
        self->tensor.input
            ? rondel_send_async(group, &self->tensor, peer, tag, &self->options,
                                &self->request)
            : rondel_receive_async(group, &self->tensor, peer, tag,
                                   &self->sender, &self->options,
                                   &self->request);

    REQUIRE(status == RONDEL_OK);
}

void parcel_send(parcel *self, rondel_group *group, int peer, int64_t tag,
                 int64_t count, int32_t first)
{
    parcel_init(self, count, first);
    parcel_start(self, group, peer, tag);
}

void parcel_receive(parcel *self, rondel_group *group, int peer, int64_t tag,
                    int64_t count)
{
    parcel_init(self, count, PARCEL_BLANK);
    parcel_start(self, group, peer, tag);
}

rondel_status parcel_finish(parcel *self, int32_t first)
{
    rondel_status status = self->request ? finish(self->request) : RONDEL_OK;
    int64_t i = 0;

    while (i < self->count && self->values[i] == value_at(self, first, i))
        i++;
    CHECK(self->values[i] == value_at(self, first, i),
          "rank %d: value %d of %d is %d, not %d, after \"%s\"", job.rank,
          (int)i, (int)self->count, self->values[i], value_at(self, first, i),
          rondel_status_string(status));
    free(self->values);
    return status;
}
