/* Compares the engine's own declarations of UCX with the real headers. */
#include <stdio.h>

#if __has_include(<ucp/api/ucp.h>)
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include "core/ucx/api.h"
#include "test/support/suite.h"

#define SAME(ours, theirs)                                                     \
    CHECK((long)(ours) == (long)(theirs), #ours " differs")

#define SAME_FIELD(ours, field, theirs, their_field)                           \
    CHECK(offsetof(ours, field) == offsetof(theirs, their_field) &&            \
              sizeof(__typeof__((ours){0}.field)) ==                           \
                  sizeof(__typeof__((theirs){0}.their_field)),                 \
          #ours "." #field " differs")

static void every_constant_has_its_value(void)
{
    SAME(sizeof(ucx_status), sizeof(ucs_status_t));
    SAME(UCX_OK, UCS_OK);
    SAME(UCX_IN_PROGRESS, UCS_INPROGRESS);
    SAME(UCX_NO_MEMORY, UCS_ERR_NO_MEMORY);
    SAME(UCX_INVALID_PARAMETER, UCS_ERR_INVALID_PARAM);
    SAME(UCX_TRUNCATED, UCS_ERR_MESSAGE_TRUNCATED);
    SAME(UCX_LAST_ERROR, UCS_ERR_LAST);
    SAME(UCX_FIELD_FEATURES, UCP_PARAM_FIELD_FEATURES);
    SAME(UCX_FIELD_SENDER_MASK, UCP_PARAM_FIELD_TAG_SENDER_MASK);
    SAME(UCX_FEATURE_TAG, UCP_FEATURE_TAG);
    SAME(UCX_FIELD_THREAD_MODE, UCP_WORKER_PARAM_FIELD_THREAD_MODE);
    SAME(UCX_THREADS_SERIALIZED, UCS_THREAD_MODE_SERIALIZED);
    SAME(UCX_FIELD_ADDRESS, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
    SAME(UCX_FIELD_ERROR_MODE, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
    SAME(UCX_FIELD_ERROR_HANDLER, UCP_EP_PARAM_FIELD_ERR_HANDLER);
    SAME(UCX_REPORT_PEER_ERRORS, UCP_ERR_HANDLING_MODE_PEER);
    SAME(UCX_FIELD_FLAGS, UCP_OP_ATTR_FIELD_FLAGS);
    SAME(UCX_FIELD_MEMORY_TYPE, UCP_OP_ATTR_FIELD_MEMORY_TYPE);
    SAME(UCX_ALWAYS_MAKE_REQUEST, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    SAME(UCX_CLOSE_BY_FORCE, UCP_EP_CLOSE_FLAG_FORCE);
    SAME(UCX_HOST_MEMORY, UCS_MEMORY_TYPE_HOST);
    SAME(UCX_LOG_FATAL, UCS_LOG_LEVEL_FATAL);
    SAME(UCX_LOG_ERROR, UCS_LOG_LEVEL_ERROR);
    SAME(UCX_LOG_HANDLED, UCS_LOG_FUNC_RC_STOP);
    SAME(UCX_LOG_NOT_HANDLED, UCS_LOG_FUNC_RC_CONTINUE);
}

static void every_field_has_its_place(void)
{
    SAME_FIELD(ucx_context_params, features, ucp_params_t, features);
    SAME_FIELD(ucx_context_params, tag_sender_mask, ucp_params_t,
               tag_sender_mask);
    SAME_FIELD(ucx_worker_params, thread_mode, ucp_worker_params_t,
               thread_mode);
    SAME_FIELD(ucx_endpoint_params, address, ucp_ep_params_t, address);
    SAME_FIELD(ucx_endpoint_params, error_mode, ucp_ep_params_t, err_mode);
    SAME_FIELD(ucx_endpoint_params, on_error, ucp_ep_params_t, err_handler.cb);
    SAME_FIELD(ucx_endpoint_params, arg, ucp_ep_params_t, err_handler.arg);
    SAME_FIELD(ucx_request_params, flags, ucp_request_param_t, flags);
    SAME_FIELD(ucx_request_params, memory_type, ucp_request_param_t,
               memory_type);
    SAME_FIELD(ucx_message_info, tag, ucp_tag_recv_info_t, sender_tag);
    SAME_FIELD(ucx_message_info, bytes, ucp_tag_recv_info_t, length);
    SAME(sizeof(ucx_message_info), sizeof(ucp_tag_recv_info_t));
}

/* With UCX's types in place of the engine's, the calls can be compared. */
#define ucx_status ucs_status_t
#define ucx_context_params ucp_params_t
#define ucx_worker_params ucp_worker_params_t
#define ucx_endpoint_params ucp_ep_params_t
#define ucx_request_params ucp_request_param_t
#define ucx_message_info ucp_tag_recv_info_t
#define ucx_log_handler __typeof__(*(ucs_log_func_t)0)

static void every_call_has_its_type(void)
{
/* NOLINTBEGIN(bugprone-macro-parentheses): a type */
#define COMPARE(call, result, parameters)                                      \
    CHECK(__builtin_types_compatible_p(__typeof__(call), result parameters),   \
          #call " differs");
    /* NOLINTEND(bugprone-macro-parentheses) */
    RONDEL_UCX_CALLS(COMPARE)
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(every_constant_has_its_value),
                                TEST(every_field_has_its_place),
                                TEST(every_call_has_its_type),
                                {0}};

    return suite_run("ucp.h", tests, argc, argv, false);
}
#else
int main(void)
{
    puts("SKIPPED: UCX's headers are not installed");
    return 77;
}
#endif
