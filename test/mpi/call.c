#include "test/mpi/call.h"

#include "test/mpi/memory.h"
#include "test/mpi/tensor.h"
#include "test/support/random.h"
#include "test/support/reference.h"

#include <stdlib.h>
#include <string.h>

void call_add_spec(call *c, tensor_spec spec)
{
    test_tensor *t = calloc(1, sizeof *t);
    rondel_tensor *tensor = &c->tensors[c->count];

    REQUIRE(t != NULL && c->count < (c->kind == SHIFT ? 1 : CALL_MAX_TENSORS));
    c->options.memory = memory_kind();
    c->options.prescale = reference_prescale(c->options.prescale);
    t->expected =
        expected_create(c, spec, c->seed * CALL_MAX_TENSORS + c->count);
    *tensor = rondel_tensor_of(NULL, NULL, spec.dtype, spec.ndim,
                               spec.ndim ? t->expected.spec.shape : NULL);
    tensor->element_bytes = spec.element_bytes;
    c->states[c->count++] = t;
}

static void add(call *c, rondel_dtype dtype, size_t element_bytes, size_t count)
{
    int ndim = count == CALL_SCALAR ? 0 : count % 3 == 0 ? 2 : 1;
    int64_t rows = (int64_t)(ndim == 2 ? count / 3 : count);

    call_add_spec(c, (tensor_spec){dtype, element_bytes, ndim, {rows, 3}});
}

void call_add(call *c, rondel_dtype dtype, size_t count)
{
    add(c, dtype, 0, count);
}

void call_add_rows(call *c, rondel_dtype dtype, int64_t rows, int64_t width)
{
    call_add_spec(c, (tensor_spec){dtype, 0, 2, {rows, width}});
}

void call_add_opaque(call *c, size_t element_bytes, size_t count)
{
    add(c, RONDEL_OPAQUE, element_bytes, count);
}

void call_destroy(call *c)
{
    for (size_t i = 0; i < c->count; i++) {
        expected_destroy(&c->states[i]->expected);
        free(c->states[i]);
    }
    c->count = 0;
}

void call_prepare(call *c, uint64_t *random)
{
    for (size_t i = 0; i < c->count; i++)
        tensor_prepare(c->states[i], c, &c->tensors[i], random_next(random));
}

static int sender_of(const call *c)
{
    return (c->group.rank + c->group.size - c->root) % c->group.size;
}

/* No other call has the tag, so a receive from any rank finds the same send. */
static rondel_status shift(call *c, rondel_group *group,
                           rondel_request **request)
{
    int to = (c->group.rank + c->root) % c->group.size;
    int from = c->seed % 3 ? sender_of(c) : RONDEL_ANY_RANK;
    int64_t tag = (int64_t)c->seed;

    c->sender = -1;
    REQUIRE(rondel_receive_async(group, c->tensors, from, tag, &c->sender,
                                 &c->options, &c->receive) == RONDEL_OK);
    return request ? rondel_send_async(group, c->tensors, to, tag, &c->options,
                                       request)
                   : rondel_send(group, c->tensors, to, tag, &c->options);
}

/* The splits and options live only as long as this, so they must be copied. */
static rondel_status submit(call *c, const job *j, rondel_request **request)
{
    int64_t splits[CALL_MAX_TENSORS * JOB_MAX_RANKS];
    size_t ranks = (size_t)c->group.size;
    rondel_options options = c->options;
    collective_arguments arguments = {
        c->kind,  group_handle(&c->group, j),
        c->name,  c->tensors,
        c->count, c->op,
        c->root,  c->rule > BY_SENDER ? splits : NULL,
        &options};

    if (c->kind == SHIFT)
        return shift(c, arguments.group, request);
    if (c->rule != FIXED) {
        options.allocator = tensor_allocate;
        options.allocator_arg = c;
    }
    for (size_t i = 0; i < c->count; i++)
        memcpy(&splits[i * ranks], c->states[i]->expected.sent,
               ranks * sizeof *splits);
    return collective_call(&arguments, request);
}

void call_start(call *c, const job *j)
{
    REQUIRE(submit(c, j, &c->request) == RONDEL_OK);
}

void call_run(call *c, const job *j)
{
    CHECK_OK(submit(c, j, NULL));
}

static void await(rondel_request **request)
{
    if (*request)
        CHECK_OK(rondel_wait(*request));
    rondel_release(*request);
    *request = NULL;
}

void call_finish(call *c, const job *j)
{
    await(&c->request);
    await(&c->receive);
    CHECK(c->kind != SHIFT || c->sender == sender_of(c),
          "%s: \"%s\" came from rank %d", j->label, c->name, c->sender);
    for (size_t i = 0; i < c->count; i++)
        tensor_finish(c, i, j);
}
