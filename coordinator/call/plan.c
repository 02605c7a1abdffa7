#include "coordinator/call/plan.h"

#include "core/util/status.h"

#include <stdlib.h>

#define invalid(...) rondel__fail(RONDEL_ERR_INVALID, __VA_ARGS__)

#define LEAST_CALL_BYTES (offsetof(rondel_plan_call, options) + sizeof(void *))

/* ---- Describing the calls ---- */

static rondel_status read_call(const rondel_plan_call *calls, size_t index,
                               rondel_arguments *arguments)
{
    static const rondel_collective collectives[] = {
        [RONDEL_PLAN_ALLREDUCE] = RONDEL_ALLREDUCE,
        [RONDEL_PLAN_REDUCE] = RONDEL_REDUCE,
        [RONDEL_PLAN_REDUCE_SCATTER] = RONDEL_REDUCE_SCATTER,
        [RONDEL_PLAN_BROADCAST] = RONDEL_BROADCAST,
        [RONDEL_PLAN_ALLGATHER] = RONDEL_ALLGATHER,
        [RONDEL_PLAN_GATHER] = RONDEL_GATHER,
        [RONDEL_PLAN_SCATTER] = RONDEL_SCATTER,
        [RONDEL_PLAN_ALLTOALL] = RONDEL_ALLTOALL};
    const rondel_plan_call *call =
        (const void *)((const char *)calls + index * calls->size);
    rondel_collective collective;
    rondel_status status;

    if (call->size != calls->size)
        return invalid(
            "rondel_plan_call.size is %zu, but the list's stride is %zu",
            call->size, calls->size);
    status =
        rondel__struct_check("rondel_plan_call", &call->size, LEAST_CALL_BYTES,
                             sizeof *call, "{.size = sizeof call}");
    if (status != RONDEL_OK)
        return status;
    if (call->kind < RONDEL_PLAN_ALLREDUCE || call->kind > RONDEL_PLAN_ALLTOALL)
        return invalid("the kind is %d, which is no rondel_plan_kind",
                       (int)call->kind);
    collective = collectives[call->kind];
    *arguments = (rondel_arguments){
        collective,
        NULL,
        call->tensors,
        call->tensor_count,
        call->options,
        call->op,
        .root = rondel__is_rooted(rondel__traits(collective)) ? call->root : 0};
    return RONDEL_OK;
}

static rondel_status add_signature(rondel_plan *plan, size_t index, int ranks)
{
    rondel_arguments *arguments = &plan->calls[index];
    rondel_options *options = &plan->options[index];
    rondel_buffer *signature = &plan->signature;
    rondel_header header;
    rondel_status status = rondel__arguments_check(arguments, ranks, &header);
    size_t bytes;

    if (status == RONDEL_OK)
        status = rondel__plan_check_header(
            &header, index ? (void *)signature->memory : &header);
    if (status != RONDEL_OK)
        return status;
    *options = *rondel__arguments_options(arguments, &(rondel_options){0});
    options->size = sizeof *options;
    arguments->options = options;
    if (header.memory == RONDEL_CUDA &&
        options->stream != plan->options->stream)
        return invalid("the calls of a plan must have one stream");

    header.continues = index + 1 < plan->call_count;
    bytes = rondel__signature_bytes(&header, arguments);
    if (!rondel__buffer_reserve(signature, bytes))
        return rondel__no_memory("a plan");
    rondel__signature_write(signature->memory + signature->tail, &header,
                            arguments);
    signature->tail += bytes;
    plan->tensor_count += arguments->count;
    return RONDEL_OK;
}

static rondel_bytes signature_of(const rondel_plan *plan)
{
    return (rondel_bytes){plan->signature.memory,
                          rondel__buffer_size(&plan->signature)};
}

static rondel_status copy_tensors(rondel_plan *plan)
{
    rondel_bytes rest = signature_of(plan);
    rondel_tensor *copy;

    if (plan->tensor_count > RONDEL_MAX_TENSORS)
        return invalid("the plan has %zu tensors, but the limit is %d",
                       plan->tensor_count, RONDEL_MAX_TENSORS);
    copy = plan->tensors = calloc(plan->tensor_count + 1, sizeof *copy);
    if (!copy)
        return rondel__no_memory("a plan");
    for (rondel_arguments *call = plan->calls; rest.size > 0; call++) {
        const rondel_header *header = rondel__signature_take_call(&rest).data;
        const rondel_tensor_desc *desc = (const void *)(header + 1);
        rondel_tensor room;

        for (size_t i = 0; i < call->count;
             i++, desc = rondel__desc_next(desc)) {
            copy[i] = *rondel__arguments_tensor(call, i, &room);
            copy[i].size = sizeof *copy;
            copy[i].shape = rondel__desc_shape(desc);
        }
        call->tensors = copy;
        copy += call->count;
    }
    return RONDEL_OK;
}

/* A plan without calls is an allreduce of no tensors, so it is still matched.
 */
static rondel_status describe(rondel_plan *plan, const rondel_plan_call *calls,
                              size_t count, int ranks)
{
    static const rondel_plan_call empty = {sizeof empty, RONDEL_PLAN_ALLREDUCE,
                                           .op = RONDEL_SUM};

    if (count == 0) {
        calls = &empty;
        count = 1;
    }
    if (!calls)
        return invalid("the list of calls is NULL");
    if (count > RONDEL_MAX_TENSORS)
        return invalid("the plan has %zu calls, but the limit is %d", count,
                       RONDEL_MAX_TENSORS);
    plan->call_count = count;
    plan->calls = calloc(count, sizeof *plan->calls);
    plan->options = calloc(count, sizeof *plan->options);
    if (!plan->calls || !plan->options)
        return rondel__no_memory("a plan");
    for (size_t i = 0; i < count; i++) {
        rondel_status status = read_call(calls, i, &plan->calls[i]);

        if (status == RONDEL_OK)
            status = add_signature(plan, i, ranks);
        if (status != RONDEL_OK)
            return rondel__name_call(count, i, status);
    }
    return copy_tensors(plan);
}

/* The signature has had room for this from the start. */
static void refuse(rondel_plan *plan, rondel_status status)
{
    rondel_refusal room;
    rondel_bytes refusal = rondel__refusal_write(&room, status);

    plan->signature.tail = 0;
    rondel__buffer_put(&plan->signature, refusal.data, refusal.size);
    plan->is_refusal = true;
    plan->call_count = plan->tensor_count = 0;
}

rondel_status rondel__plan_create(rondel_group *group, int ranks,
                                  const char *name,
                                  const rondel_plan_call *calls,
                                  size_t call_count, rondel_plan **out)
{
    rondel_bytes given;
    rondel_status status = rondel__name_read(name, &given);
    rondel_plan *plan = calloc(1, sizeof *plan + given.size + 1);

    if (!plan ||
        !rondel__buffer_reserve(&plan->signature, sizeof(rondel_refusal))) {
        free(plan);
        return rondel__no_memory("a plan");
    }
    plan->group = group;
    plan->name = (rondel_bytes){memcpy(plan->name_text, given.data, given.size),
                                given.size};
    plan->start =
        (rondel_arguments){RONDEL_BARRIER, plan->name_text, .plan = plan};
    if (status == RONDEL_OK)
        status = describe(plan, calls, call_count, ranks);
    if (status != RONDEL_OK)
        refuse(plan, status);
    *out = plan;
    return RONDEL_OK;
}

void rondel_plan_free(rondel_plan *plan)
{
    if (!plan)
        return;
    rondel__payload_destroy(&plan->payload, NULL);
    rondel__buffer_destroy(&plan->signature);
    free(plan->tensors);
    free(plan->options);
    free(plan->calls);
    free(plan);
}

/* ---- Addresses ---- */

rondel_status rondel_plan_bind(rondel_plan *plan, size_t index,
                               const void *input, void *output)
{
    rondel_tensor *tensor;

    if (!plan)
        return invalid("the plan is NULL");
    if (plan->is_refusal) /* Its start reports the cause on all ranks. */
        return RONDEL_OK;
    if (index >= plan->tensor_count)
        return invalid("the index is %zu, but the plan has %zu tensors", index,
                       plan->tensor_count);
    tensor = &plan->tensors[index];
    plan->is_bound &= tensor->input == input && tensor->output == output;
    tensor->input = input;
    tensor->output = output;
    return RONDEL_OK;
}

void rondel_plan_bind_stream(rondel_plan *plan, void *stream)
{
    for (size_t i = 0; plan && i < plan->call_count; i++)
        plan->options[i].stream = stream;
}

static rondel_status build_payload(rondel_plan *plan, rondel_call *call,
                                   const rondel_caller *caller)
{
    rondel_status status =
        rondel__call_build_payload(call, plan->calls, plan->call_count, caller);

    plan->is_bound = false;
    if (status != RONDEL_OK || plan->options->memory != RONDEL_HOST)
        return status;
    rondel__payload_destroy(&plan->payload, NULL);
    plan->bytes = call->bytes;
    plan->is_bound =
        rondel__payload_copy(&plan->payload, &call->payload) == RONDEL_OK;
    return RONDEL_OK;
}

void rondel__plan_init_call(rondel_plan *plan, rondel_call *call,
                            const rondel_caller *caller)
{
    rondel_status status = RONDEL_OK;

    rondel__call_begin(call, plan->name);
    call->signature = signature_of(plan);
    if (!plan->is_refusal)
        status = build_payload(plan, call, caller);
    if (status != RONDEL_OK)
        rondel__call_refuse(call, caller, status);
}
