#include "coordinator/p2p/tag_match.h"

#include "coordinator/call/mismatch.h"
#include "coordinator/request/trace_events.h"

#include <stdlib.h>

void rondel__rts_free(rondel_rts *rts)
{
    free(rts->error);
    free(rts);
}

rondel_request *rondel__p2p_find(const struct rondel_requests *list, int peer,
                                 uint64_t number)
{
    rondel_request *at = STAILQ_FIRST(list);

    while (at && (at->local.peer != peer || at->number != number))
        at = STAILQ_NEXT(at, link);
    return at;
}

rondel_endpoint *rondel__p2p_endpoint(rondel_p2p *p2p, int peer)
{
    return &p2p->endpoints[rondel__backend_local_rank(p2p->backend_ctx, peer) <
                           0];
}

/* ---- Completion ---- */

static uint64_t bytes_of(const rondel_request *request)
{
    return request->payload.count > 0 ? request->payload.one.span.count : 0;
}

/* Only a device tensor that goes directly has a fence. */
static const char *path_of(rondel_p2p *p2p, const rondel_request *request)
{
    int peer = request->local.peer;

    if (!request->fence)
        return rondel__p2p_endpoint(p2p, peer)->backend->ops->name;
    return peer == p2p->queue->placement->rank ? "copy" : "nccl";
}

static void record(rondel_p2p *p2p, rondel_request *request)
{
    rondel_item *item = &request->payload.one;
    bool sent = request->local.role == RONDEL_ROLE_SEND;

    rondel__tracing_batch(
        p2p->queue,
        &(rondel_batch_event){.begin_ns = request->submitted_ns,
                              .number = request->number,
                              .bytes = bytes_of(request),
                              .collective = sent ? "send" : "receive",
                              .path = path_of(p2p, request),
                              .dtype = rondel_dtype_name(RONDEL_UINT8)},
        &item, 1);
}

void rondel__p2p_complete(rondel_p2p *p2p, rondel_request *request,
                          rondel_status status, const char *message)
{
    rondel_context *context = p2p->queue->context;

    if (request->submitted_ns && status == RONDEL_OK && bytes_of(request) > 0)
        record(p2p, request);
    p2p->pending--;
    rondel__lock(context);
    if (status == RONDEL_OK)
        rondel__count_batch(&context->counters, bytes_of(request));
    rondel__request_end(request, status, message);
    rondel__unlock(context);
}

void rondel__p2p_fail_list(rondel_p2p *p2p, struct rondel_requests *list,
                           const rondel_notice *why)
{
    rondel_request *request;

    while ((request = rondel__requests_pop(list)))
        rondel__p2p_complete(p2p, request, why->status, why->text);
}

void rondel__p2p_note_start(rondel_request *request)
{
    rondel__request_agree(request);
    if (request->submitted_ns)
        request->submitted_ns = rondel_clock_ns();
}

void rondel__p2p_start_data(rondel_p2p *p2p, rondel_request *request,
                            struct rondel_requests *list)
{
    rondel__p2p_note_start(request);
    request->unfinished = bytes_of(request);
    if (request->unfinished > 0)
        STAILQ_INSERT_TAIL(list, request, link);
    else
        rondel__p2p_complete(p2p, request, RONDEL_OK, NULL);
}

/* ---- Matching ---- */

static void queue_cts(rondel_p2p *p2p, rondel_rts *rts, rondel_status status,
                      const char *message)
{
    rondel_endpoint *endpoint = rondel__p2p_endpoint(p2p, rts->peer);

    rts->status = status;
    if (status != RONDEL_OK)
        rts->error = strndup(message, RONDEL_MESSAGE_BYTES - 1);
    STAILQ_INSERT_TAIL(&endpoint->cts_to_send, rts, link);
}

static rondel_status compare(const rondel_rts *rts,
                             const rondel_request *receive)
{
    const rondel_placement *placement = receive->queue->placement;
    rondel_bytes theirs = {rts->signature, rts->size};
    rondel_bytes mine = rondel__entry_signature(receive->entry);
    rondel_mismatch mismatch;

    if (rondel__bytes_equal(theirs, mine) &&
        rondel__signature_header(mine).kind != RONDEL_REFUSAL)
        return RONDEL_OK;
    mismatch = (rondel_mismatch){0};
    rondel__mismatch_add(&mismatch, theirs,
                         (rondel_range){placement->position_of[rts->peer], 1});
    rondel__mismatch_add(
        &mismatch, mine,
        (rondel_range){rondel__placement_position(placement), 1});
    return rondel__explain_mismatch(&mismatch, 0, placement);
}

void rondel__p2p_answer(rondel_p2p *p2p, rondel_rts *rts, rondel_status status,
                        const char *message)
{
    queue_cts(p2p, rts, status, message);
    if (status == RONDEL_OK)
        rondel__p2p_start_data(p2p, rts->receive, &p2p->awaiting_data);
    else
        rondel__p2p_complete(p2p, rts->receive, status, message);
}

static void match(rondel_p2p *p2p, rondel_rts *rts, rondel_request *receive)
{
    rondel_status status = compare(rts, receive);

    receive->number = rts->number;
    if (receive->local.peer != rts->peer) { /* a waiter may be reading it */
        rondel__lock(receive->context);
        receive->local.peer = rts->peer;
        rondel__unlock(receive->context);
    }
    if (receive->local.rank_out)
        *receive->local.rank_out = rts->peer;
    rts->receive = receive;
    if (status == RONDEL_OK && receive->payload.ready) {
        rondel__request_agree(receive);
        STAILQ_INSERT_TAIL(&p2p->matched_on_device, rts, link);
    } else {
        rondel__p2p_answer(p2p, rts, status, rondel_last_error());
    }
}

static bool matches(const rondel_rts *rts, const rondel_request *receive)
{
    const rondel_local_args *wanted = &receive->local;

    return wanted->tag == rts->tag &&
           (wanted->peer == rts->peer || wanted->peer == RONDEL_ANY_RANK);
}

void rondel__p2p_match(rondel_p2p *p2p, rondel_rts *rts)
{
    rondel_request *receive = STAILQ_FIRST(&p2p->unmatched);

    while (receive && !matches(rts, receive))
        receive = STAILQ_NEXT(receive, link);
    if (!receive) {
        STAILQ_INSERT_TAIL(&p2p->unexpected_rts, rts, link);
        return;
    }
    rondel__requests_remove(&p2p->unmatched, receive);
    match(p2p, rts, receive);
}

static void post_receive(rondel_p2p *p2p, rondel_request *receive)
{
    rondel_rts *rts = STAILQ_FIRST(&p2p->unexpected_rts);

    while (rts && !matches(rts, receive))
        rts = STAILQ_NEXT(rts, link);
    if (!rts) {
        STAILQ_INSERT_TAIL(&p2p->unmatched, receive, link);
        return;
    }
    STAILQ_REMOVE(&p2p->unexpected_rts, rts, rondel_rts, link);
    match(p2p, rts, receive);
}

void rondel__p2p_post(rondel_p2p *p2p)
{
    rondel_request *request;

    while ((request = rondel__requests_pop(&p2p->unposted))) {
        p2p->pending++;
        if (request->local.role == RONDEL_ROLE_SEND) {
            rondel_endpoint *endpoint =
                rondel__p2p_endpoint(p2p, request->local.peer);

            STAILQ_INSERT_TAIL(&endpoint->rts_to_send, request, link);
        } else {
            post_receive(p2p, request);
        }
    }
}

void rondel__p2p_reject_unmatched(rondel_p2p *p2p, const rondel_notice *why)
{
    rondel_rts *rts;
    rondel_request *request;

    while ((request = rondel__requests_pop(&p2p->unposted))) {
        p2p->pending++;
        rondel__p2p_complete(p2p, request, why->status, why->text);
    }
    rondel__p2p_fail_list(p2p, &p2p->unmatched, why);
    for (int i = 0; i < p2p->endpoint_count; i++)
        rondel__p2p_fail_list(p2p, &p2p->endpoints[i].rts_to_send, why);
    while ((rts = STAILQ_FIRST(&p2p->unexpected_rts))) {
        STAILQ_REMOVE_HEAD(&p2p->unexpected_rts, link);
        queue_cts(p2p, rts, why->status, why->text);
    }
}
