/* Connects the custom call to version 0 of XLA's foreign function interface,
 * which TensorFlow has from 2.19 on. */
#include "custom_call.h"

#include <string.h>

/* ---- What is used of xla/ffi/api/c_api.h. Structs grow at their ends. ---- */

typedef struct ffi_error ffi_error;

enum { EXTENSION_METADATA = 1, ATTRIBUTE_STRING = 4 };

typedef struct ffi_header {
    size_t size;
    struct ffi_extension *extension;
} ffi_header;

typedef struct ffi_version {
    ffi_header header;
    int major, minor;
} ffi_version;

typedef struct ffi_metadata {
    size_t size;
    ffi_version version;
    uint32_t traits;
} ffi_metadata;

typedef struct ffi_extension {
    size_t size;
    int type;
    struct ffi_extension *next;
    ffi_metadata *metadata; /* if that is the type */
} ffi_extension;

typedef struct ffi_buffer {
    ffi_header header;
    int dtype;
    void *data;
} ffi_buffer;

typedef struct ffi_buffers {
    ffi_header header;
    int64_t count;
    int *types;
    ffi_buffer **buffers;
} ffi_buffers;

typedef struct ffi_attributes {
    ffi_header header;
    int64_t count;
    int *types;
    graph_text **names;
    void **values;
} ffi_attributes;

typedef struct ffi_frame {
    ffi_header header;
    const struct ffi_api *api;
    void *context;
    int stage;
    ffi_buffers operands, results;
    ffi_attributes attributes;
} ffi_frame;

typedef ffi_error *ffi_handler(ffi_frame *frame);

typedef struct ffi_error_args {
    ffi_header header;
    const char *message;
    graph_code code;
} ffi_error_args;

typedef struct ffi_destroy_args {
    ffi_header header;
    ffi_error *error;
} ffi_destroy_args;

typedef struct ffi_register_args {
    ffi_header header;
    graph_text name, platform;
    ffi_handler *instantiate, *prepare, *initialize, *execute;
    /* Further stages and then the traits, whose place depends on the release.
     * All are zero, so XLA keeps the call out of its command buffers. Replaying
     * one would skip the handler, and with it the comparison between ranks. */
    void *rest[8];
} ffi_register_args;

typedef struct ffi_stream_args {
    ffi_header header;
    void *context;
    void *stream;
} ffi_stream_args;

typedef struct ffi_api {
    ffi_header header;
    ffi_version version;
    const void *internal;
    ffi_error *(*create_error)(ffi_error_args *);
    void (*describe_error)(void *);
    void (*destroy_error)(ffi_destroy_args *);
    ffi_error *(*register_handler)(ffi_register_args *);
    ffi_error *(*get_stream)(ffi_stream_args *);
} ffi_api;

/* ---- The handler ---- */

/* This is kept since the frame that asks for metadata has no `api` in 2.19. */
static ffi_version xla_version;

/* The fields above are the same in every minor version, so claim XLA's own. */
static bool answer_metadata(const ffi_frame *frame)
{
    const ffi_extension *extension = frame->header.extension;

    if (!extension || extension->type != EXTENSION_METADATA)
        return false;
    extension->metadata->version = xla_version;
    extension->metadata->traits = 0;
    return true;
}

static void *locate(const xla_frame *frame, size_t count, size_t index,
                    bool result)
{
    const ffi_buffers *list = result ? frame->results : frame->operands;

    return list->count == (int64_t)count + 1 ? list->buffers[index]->data
                                             : NULL;
}

static ffi_error *run(const ffi_frame *frame, rondel_memory memory,
                      void *stream)
{
    const ffi_attributes *attributes = &frame->attributes;
    xla_frame call = {{"", 0}, memory,           stream,
                      locate,  &frame->operands, &frame->results};
    graph_status status = {0};

    if (attributes->count == 1 && attributes->types[0] == ATTRIBUTE_STRING)
        call.description = *(const graph_text *)attributes->values[0];
    rondel__xla_run(&call, &status);
    if (status.code == GRAPH_OK)
        return NULL;
    return frame->api->create_error(&(ffi_error_args){
        {sizeof(ffi_error_args), NULL}, status.message, status.code});
}

static ffi_error *run_on_host(ffi_frame *frame)
{
    return answer_metadata(frame) ? NULL : run(frame, RONDEL_HOST, NULL);
}

static ffi_error *run_on_gpu(ffi_frame *frame)
{
    ffi_stream_args args = {{sizeof args, NULL}, frame->context, NULL};
    ffi_error *error;

    if (answer_metadata(frame))
        return NULL;
    error = frame->api->get_stream(&args);
    return error ? error : run(frame, RONDEL_CUDA, args.stream);
}

static bool register_handler(const ffi_api *api, const char *platform,
                             ffi_handler *handler)
{
    ffi_register_args args = {.header = {sizeof args, NULL},
                              .name = {XLA_TARGET, strlen(XLA_TARGET)},
                              .platform = {platform, strlen(platform)},
                              .execute = handler};
    ffi_destroy_args refusal = {{sizeof refusal, NULL},
                                api->register_handler(&args)};

    if (refusal.error)
        api->destroy_error(&refusal);
    return !refusal.error;
}

const char *rondel__xla_register_ffi(const void *xla_api)
{
    const ffi_api *api = xla_api;

    if (api->version.major != 0)
        return "its foreign function interface is newer than Rondel";
    xla_version = api->version;
    if (!register_handler(api, "Host", run_on_host) ||
        !register_handler(api, "CUDA", run_on_gpu))
        return "XLA refused Rondel's handler";
    return NULL;
}
