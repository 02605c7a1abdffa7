#include "test/api/call.h"

#include <string.h>

enum { INPUT_BYTE = 0x3c, OUTPUT_BYTE = 0xa5 };

void call_init(call *self, collective kind, size_t count)
{
    *self = (call){.kind = kind,
                   .op = RONDEL_SUM,
                   .options = RONDEL_OPTIONS_INIT,
                   .list = self->tensors,
                   .count = count};
    memset(self->inputs, INPUT_BYTE, sizeof self->inputs);
    memset(self->outputs, OUTPUT_BYTE, sizeof self->outputs);
    for (int i = 0; i < MEMBERS; i++) {
        for (int axis = 0; axis <= RONDEL_MAX_DIMS; axis++)
            self->shapes[i][axis] = 1;
        self->shapes[i][0] = 4;
        self->shapes[i][1] = 6;
        self->tensors[i] = rondel_tensor_of(self->inputs[i], self->outputs[i],
                                            RONDEL_FLOAT32, 2, self->shapes[i]);
    }
}

rondel_status call_blocking(const call *self, const char *name)
{
    if (self->kind == ALLREDUCE)
        return rondel_allreduce(job.world, name, self->list, self->count,
                                self->op, &self->options);
    if (self->kind == BROADCAST)
        return rondel_broadcast(job.world, name, self->list, self->count,
                                self->root, &self->options);
    return rondel_barrier(job.world, name);
}

rondel_request *call_async(const call *self, const char *name)
{
    rondel_request *request;
    rondel_status status;

    if (self->kind == ALLREDUCE)
        status =
            rondel_allreduce_async(job.world, name, self->list, self->count,
                                   self->op, &self->options, &request);
    else if (self->kind == BROADCAST)
        status =
            rondel_broadcast_async(job.world, name, self->list, self->count,
                                   self->root, &self->options, &request);
    else
        status = rondel_barrier_async(job.world, name, &request);
    REQUIRE(status == RONDEL_OK);
    return request;
}

bool call_untouched(const call *self)
{
    for (int i = 0; i < MEMBERS; i++)
        for (int at = 0; at < BUFFER_BYTES; at++)
            if (self->inputs[i][at] != INPUT_BYTE ||
                self->outputs[i][at] != OUTPUT_BYTE)
                return false;
    return true;
}
