#include "test/api/transfer.h"

#include <stdlib.h>

/* A guard value follows the last one, and must stay blank. */
static int32_t value_at(const transfer *self, int32_t first, int64_t index)
{
    return first == TRANSFER_BLANK || index == self->count
               ? TRANSFER_BLANK
               : first + (int32_t)index;
}

void transfer_init(transfer *self, int64_t count, int32_t first)
{
    bool blank = first == TRANSFER_BLANK;

    *self = (transfer){.count = count,
                       .values = malloc((size_t)(count + 1) * sizeof(int32_t)),
                       .options = RONDEL_OPTIONS_INIT,
                       .sender = TRANSFER_BLANK};
    REQUIRE(self->values != NULL);
    for (int64_t i = 0; i <= count; i++)
        self->values[i] = value_at(self, first, i);
    self->tensor = rondel_tensor_of(blank ? NULL : self->values,
                                    blank ? self->values : NULL, RONDEL_INT32,
                                    1, &self->count);
}

void transfer_start(transfer *self, rondel_group *group, int peer, int64_t tag)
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

void transfer_send(transfer *self, rondel_group *group, int peer, int64_t tag,
                   int64_t count, int32_t first)
{
    transfer_init(self, count, first);
    transfer_start(self, group, peer, tag);
}

void transfer_receive(transfer *self, rondel_group *group, int peer,
                      int64_t tag, int64_t count)
{
    transfer_init(self, count, TRANSFER_BLANK);
    transfer_start(self, group, peer, tag);
}

rondel_status transfer_finish(transfer *self, int32_t first)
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
