#include "test/api/call.h"

#include <string.h>

enum { INPUT_BYTE = 0x3c, OUTPUT_BYTE = 0xa5 };

void call_init(call *self, collective kind, size_t count)
{
    *self = (call){.kind = kind,
                   .group = job.world,
                   .op = RONDEL_SUM,
                   .options = RONDEL_OPTIONS_INIT,
                   .list = self->tensors,
                   .count = count};
    memset(self->inputs, INPUT_BYTE, sizeof self->inputs);
    memset(self->outputs, OUTPUT_BYTE, sizeof self->outputs);
    for (int i = 0; i < MAX_TENSORS; i++) {
        for (int axis = 0; axis <= RONDEL_MAX_DIMS; axis++)
            self->shapes[i][axis] = 1;
        self->shapes[i][0] = kind == ALLTOALL ? 6 : 4;
        self->shapes[i][1] = 6;
        self->tensors[i] = rondel_tensor_of(self->inputs[i], self->outputs[i],
                                            RONDEL_FLOAT32, 2, self->shapes[i]);
    }
}

static rondel_status provide_output(const rondel_output *output, void **memory,
                                    void *arg)
{
    call *self = arg;

    REQUIRE(output->index < MAX_TENSORS && output->bytes <= BUFFER_BYTES);
    *memory = self->outputs[output->index];
    return RONDEL_OK;
}

void call_use_allocator(call *self)
{
    self->options.allocator = provide_output;
    self->options.allocator_arg = self;
    for (int i = 0; i < MAX_TENSORS; i++)
        self->tensors[i].output = NULL;
}

void call_use_splits(call *self)
{
    REQUIRE(job.size <= MAX_RANKS);
    call_use_allocator(self);
    self->splits = self->rows;
    for (size_t i = 0; i < COUNT_OF(self->rows); i++)
        self->rows[i] = 6 / job.size;
}

static rondel_status submit(const call *self, const char *name,
                            rondel_request **request)
{
    collective_arguments arguments = {self->kind, self->group,  name,
                                      self->list, self->count,  self->op,
                                      self->root, self->splits, &self->options};

    return collective_call(&arguments, request);
}

rondel_status call_blocking(const call *self, const char *name)
{
    return submit(self, name, NULL);
}

rondel_request *call_async(const call *self, const char *name)
{
    rondel_request *request;

    REQUIRE(submit(self, name, &request) == RONDEL_OK);
    return request;
}

bool call_untouched(const call *self)
{
    for (int i = 0; i < MAX_TENSORS; i++)
        for (int at = 0; at < BUFFER_BYTES; at++)
            if (self->inputs[i][at] != INPUT_BYTE ||
                self->outputs[i][at] != OUTPUT_BYTE)
                return false;
    return true;
}
