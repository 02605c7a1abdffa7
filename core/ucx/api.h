/*
 * What the engine uses of UCX, so that no build needs its headers. A test
 * compares this with them.
 *
 * UCX reads only the fields that a struct's mask names, and adds new ones at
 * the end. So each struct here ends with the last field that the engine sets.
 */
#ifndef RONDEL_CORE_UCX_API_H
#define RONDEL_CORE_UCX_API_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

enum { RONDEL_UCX_MAJOR = 1, RONDEL_UCX_OLDEST_MINOR = 12 };

typedef int8_t ucx_status;

enum {
    UCX_OK = 0,
    UCX_IN_PROGRESS = 1,
    UCX_NO_MEMORY = -4,
    UCX_INVALID_PARAMETER = -5,
    UCX_TRUNCATED = -9,
    UCX_LAST_ERROR = -100
};

/* A call that starts a request returns NULL if that has completed, or an error
 * in place of the pointer. This is UCX_IN_PROGRESS if there is a request. */
static inline ucx_status ucx_status_of(const void *request)
{
    if (request && (uintptr_t)request < (uintptr_t)UCX_LAST_ERROR)
        return UCX_IN_PROGRESS;
    return (ucx_status)(intptr_t)request;
}

struct ucp_config;
struct ucp_context;
struct ucp_worker;
struct ucp_address;
struct ucp_ep;
struct ucp_recv_desc;

enum { UCX_FIELD_FEATURES = 1, UCX_FIELD_SENDER_MASK = 16 };
enum { UCX_FEATURE_TAG = 1 };

typedef struct ucx_context_params {
    uint64_t field_mask, features;
    size_t request_size;
    void (*request_init)(void *), (*request_cleanup)(void *);
    uint64_t tag_sender_mask;
} ucx_context_params;

enum { UCX_FIELD_THREAD_MODE = 1 };
enum { UCX_THREADS_SERIALIZED = 1 };

typedef struct ucx_worker_params {
    uint64_t field_mask;
    unsigned thread_mode;
} ucx_worker_params;

enum {
    UCX_FIELD_ADDRESS = 1,
    UCX_FIELD_ERROR_MODE = 2,
    UCX_FIELD_ERROR_HANDLER = 4
};
enum { UCX_REPORT_PEER_ERRORS = 1 };

typedef struct ucx_endpoint_params {
    uint64_t field_mask;
    const struct ucp_address *address;
    unsigned error_mode;
    void (*on_error)(void *arg, struct ucp_ep *endpoint, ucx_status status);
    void *arg;
} ucx_endpoint_params;

enum {
    UCX_FIELD_FLAGS = 1 << 4,
    UCX_FIELD_MEMORY_TYPE = 1 << 6,
    UCX_ALWAYS_MAKE_REQUEST = 1 << 16
};
enum { UCX_CLOSE_BY_FORCE = 1 };
enum { UCX_HOST_MEMORY = 0 };

typedef struct ucx_request_params {
    uint32_t field_mask, flags;
    void *request;
    void (*callback)(void);
    uint64_t datatype;
    void *user_data, *reply_buffer;
    unsigned memory_type;
} ucx_request_params;

typedef struct ucx_message_info {
    uint64_t tag;
    size_t bytes;
} ucx_message_info;

enum { UCX_LOG_FATAL, UCX_LOG_ERROR };
enum { UCX_LOG_HANDLED, UCX_LOG_NOT_HANDLED };

typedef unsigned ucx_log_handler(const char *file, unsigned line,
                                 const char *function, unsigned level,
                                 const void *component, const char *format,
                                 va_list args);

#define RONDEL_UCX_CALLS(X)                                                    \
    X(ucp_get_version, void, (unsigned *, unsigned *, unsigned *))             \
    X(ucp_get_version_string, const char *, (void))                            \
    X(ucs_status_string, const char *, (ucx_status))                           \
    X(ucs_log_push_handler, void, (ucx_log_handler *))                         \
    X(ucp_config_read, ucx_status,                                             \
      (const char *, const char *, struct ucp_config **))                      \
    X(ucp_config_release, void, (struct ucp_config *))                         \
    X(ucp_init_version, ucx_status,                                            \
      (unsigned, unsigned, const ucx_context_params *,                         \
       const struct ucp_config *, struct ucp_context **))                      \
    X(ucp_context_print_info, void, (struct ucp_context *, FILE *))            \
    X(ucp_cleanup, void, (struct ucp_context *))                               \
    X(ucp_worker_create, ucx_status,                                           \
      (struct ucp_context *, const ucx_worker_params *, struct ucp_worker **)) \
    X(ucp_worker_get_address, ucx_status,                                      \
      (struct ucp_worker *, struct ucp_address **, size_t *))                  \
    X(ucp_worker_release_address, void,                                        \
      (struct ucp_worker *, struct ucp_address *))                             \
    X(ucp_worker_progress, unsigned, (struct ucp_worker *))                    \
    X(ucp_worker_destroy, void, (struct ucp_worker *))                         \
    X(ucp_ep_create, ucx_status,                                               \
      (struct ucp_worker *, const ucx_endpoint_params *, struct ucp_ep **))    \
    X(ucp_ep_close_nbx, void *, (struct ucp_ep *, const ucx_request_params *)) \
    X(ucp_tag_send_nbx, void *,                                                \
      (struct ucp_ep *, const void *, size_t, uint64_t,                        \
       const ucx_request_params *))                                            \
    X(ucp_tag_send_sync_nbx, void *,                                           \
      (struct ucp_ep *, const void *, size_t, uint64_t,                        \
       const ucx_request_params *))                                            \
    X(ucp_tag_recv_nbx, void *,                                                \
      (struct ucp_worker *, void *, size_t, uint64_t, uint64_t,                \
       const ucx_request_params *))                                            \
    X(ucp_tag_probe_nb, struct ucp_recv_desc *,                                \
      (struct ucp_worker *, uint64_t, uint64_t, int, ucx_message_info *))      \
    X(ucp_tag_recv_request_test, ucx_status, (void *, ucx_message_info *))     \
    X(ucp_request_check_status, ucx_status, (void *))                          \
    X(ucp_request_cancel, void, (struct ucp_worker *, void *))                 \
    X(ucp_request_free, void, (void *))

#endif
