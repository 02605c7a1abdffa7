#include "coordinator/call/call.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>
#include <string.h>

#define invalid(...) rondel__fail(RONDEL_ERR_INVALID, __VA_ARGS__)

static char *write_tensor_desc(char *at, const rondel_tensor *tensor,
                               bool ragged)
{
    rondel_tensor_desc desc = {(uint16_t)tensor->dtype, (uint16_t)tensor->ndim,
                               0};

    if (tensor->dtype == RONDEL_OPAQUE)
        desc.element_bytes = (uint32_t)tensor->element_bytes;
    memcpy(at, &desc, sizeof desc);
    at += sizeof desc;
    for (int i = 0; i < tensor->ndim; i++, at += sizeof(int64_t)) {
        int64_t extent = ragged && i == 0 ? RONDEL_ANY_ROWS : tensor->shape[i];

        memcpy(at, &extent, sizeof extent);
    }
    return at;
}

size_t rondel__signature_bytes(const rondel_header *header,
                               const rondel_arguments *arguments)
{
    size_t bytes = sizeof *header + header->count * sizeof(rondel_tensor_desc) +
                   header->name_bytes;
    rondel_tensor room;

    for (size_t i = 0; i < header->count; i++)
        bytes += (size_t)rondel__arguments_tensor(arguments, i, &room)->ndim *
                 sizeof(int64_t);
    return bytes;
}

void rondel__signature_write(char *at, const rondel_header *header,
                             const rondel_arguments *arguments)
{
    bool ragged = rondel__is_ragged(rondel__traits(header->kind));
    rondel_tensor room;

    memcpy(at, header, sizeof *header);
    at += sizeof *header;
    for (size_t i = 0; i < header->count; i++)
        at = write_tensor_desc(
            at, rondel__arguments_tensor(arguments, i, &room), ragged);
    if (header->name_bytes > 0)
        memcpy(at, arguments->name, header->name_bytes);
}

static rondel_status set_signature(rondel_call *call,
                                   const rondel_header *header,
                                   const rondel_arguments *arguments)
{
    size_t bytes = rondel__signature_bytes(header, arguments);
    char *at = call->room.bytes;

    if (bytes > sizeof call->room)
        at = call->long_signature = malloc(bytes);
    if (!at)
        return rondel__no_memory("the list of tensors");
    rondel__signature_write(at, header, arguments);
    call->signature = (rondel_bytes){at, bytes};
    return RONDEL_OK;
}

rondel_status rondel__name_read(const char *given, rondel_bytes *name)
{
    const char *text = given ? given : "";
    size_t size = strnlen(text, RONDEL_MAX_NAME_BYTES + 1);

    *name = (rondel_bytes){text, rondel__min(size, RONDEL_MAX_NAME_BYTES)};
    if (size > RONDEL_MAX_NAME_BYTES)
        return invalid("the name is longer than the limit of %d bytes",
                       RONDEL_MAX_NAME_BYTES);
    return RONDEL_OK;
}

void rondel__call_init(rondel_call *call, const rondel_arguments *arguments,
                       const rondel_caller *caller)
{
    rondel_bytes name;
    rondel_header header;
    rondel_status status = rondel__name_read(arguments->name, &name);

    rondel__call_begin(call, name);
    if (rondel__arguments_are_ordered(arguments))
        call->name.size = 0;
    call->local = arguments->local;
    if (status == RONDEL_OK)
        status = rondel__arguments_check(arguments, caller->size, &header);
    if (status == RONDEL_OK && header.order && name.size > 0)
        header.name_bytes = (uint16_t)(name.size + 1);
    if (status == RONDEL_OK)
        status = set_signature(call, &header, arguments);
    if (status == RONDEL_OK)
        status = rondel__call_build_payload(call, arguments, 1, caller);
    if (status != RONDEL_OK)
        rondel__call_refuse(call, caller, status);
}

void rondel__call_refuse(rondel_call *call, const rondel_caller *caller,
                         rondel_status status)
{
    call->signature = rondel__refusal_write(&call->room.refusal, status);
    call->local.rank_out = NULL;
    call->launches_early = false;
    call->bytes = 0;
    rondel__payload_destroy(&call->payload, caller->cuda);
}

void rondel__call_destroy(rondel_call *call)
{
    if (call->long_signature)
        free(call->long_signature);
}
