#include "coordinator/p2p/tag_match.h"

#include "coordinator/call/mismatch.h"
#include "coordinator/request/trace_events.h"

#include <stdlib.h>

void rondel__rts_free(rondel_rts *rts)
{
    free(rts->error);
    free(rts);
}

static rondel_queue_key key_of(int peer, uint64_t tag_or_number)
{
    return (rondel_queue_key){(uint64_t)peer, tag_or_number};
}

static rondel_request *request_of(rondel_keyed_link *link)
{
    return link ? RONDEL_CONTAINER_OF(link, rondel_request, keyed) : NULL;
}

void rondel__p2p_await_frame(rondel_keyed_queue *queue, rondel_request *request)
{
    rondel__keyed_push(queue, &request->keyed,
                       key_of(request->local.peer, request->number));
}

rondel_request *rondel__p2p_find(const rondel_keyed_queue *queue, int peer,
                                 uint64_t number)
{
    return request_of(rondel__keyed_find(queue, key_of(peer, number)));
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

void rondel__p2p_fail_queue(rondel_p2p *p2p, rondel_keyed_queue *queue,
                            const rondel_notice *why)
{
    rondel_request *request;

    while ((request = request_of(rondel__keyed_first(queue)))) {
        rondel__keyed_remove(queue, &request->keyed);
        rondel__p2p_complete(p2p, request, why->status, why->text);
    }
}

void rondel__p2p_note_start(rondel_request *request)
{
    rondel__request_agree(request);
    if (request->submitted_ns)
        request->submitted_ns = rondel_clock_ns();
}

void rondel__p2p_start_data(rondel_p2p *p2p, rondel_request *request)
{
    rondel_endpoint *endpoint = rondel__p2p_endpoint(p2p, request->local.peer);

    rondel__p2p_note_start(request);
    request->unfinished = bytes_of(request);
    if (request->unfinished == 0)
        rondel__p2p_complete(p2p, request, RONDEL_OK, NULL);
    else if (request->local.role == RONDEL_ROLE_SEND)
        STAILQ_INSERT_TAIL(&endpoint->data_to_send, request, link);
    else
        rondel__p2p_await_frame(&p2p->awaiting_data, request);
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
        rondel__p2p_start_data(p2p, rts->receive);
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

/* The oldest receive that the RTS matches, or NULL. */
static rondel_request *find_receive(const rondel_p2p *p2p,
                                    const rondel_rts *rts)
{
    uint64_t tag = (uint64_t)rts->tag;
    rondel_keyed_link *exact =
        rondel__keyed_find(&p2p->unmatched, key_of(rts->peer, tag));
    rondel_keyed_link *any =
        rondel__keyed_find(&p2p->unmatched, key_of(RONDEL_ANY_RANK, tag));

    return request_of(exact && (!any || exact->position < any->position) ? exact
                                                                         : any);
}

void rondel__p2p_match(rondel_p2p *p2p, rondel_rts *rts)
{
    rondel_request *receive = find_receive(p2p, rts);

    if (receive) {
        rondel__keyed_remove(&p2p->unmatched, &receive->keyed);
        match(p2p, rts, receive);
        return;
    }
    rondel__keyed_push(&p2p->unexpected_rts, &rts->by_sender,
                       key_of(rts->peer, (uint64_t)rts->tag));
    rondel__keyed_push(&p2p->unexpected_rts, &rts->by_any_rank,
                       key_of(RONDEL_ANY_RANK, (uint64_t)rts->tag));
}

/* The link is either of an RTS's two. */
static rondel_rts *take_unexpected(rondel_p2p *p2p, rondel_keyed_link *link)
{
    rondel_rts *rts = link->key.first == (uint64_t)RONDEL_ANY_RANK
                          ? RONDEL_CONTAINER_OF(link, rondel_rts, by_any_rank)
                          : RONDEL_CONTAINER_OF(link, rondel_rts, by_sender);

    rondel__keyed_remove(&p2p->unexpected_rts, &rts->by_sender);
    rondel__keyed_remove(&p2p->unexpected_rts, &rts->by_any_rank);
    return rts;
}

rondel_rts *rondel__p2p_pop_unexpected(rondel_p2p *p2p)
{
    rondel_keyed_link *link = rondel__keyed_first(&p2p->unexpected_rts);

    return link ? take_unexpected(p2p, link) : NULL;
}

static void post_receive(rondel_p2p *p2p, rondel_request *receive)
{
    rondel_queue_key key =
        key_of(receive->local.peer, (uint64_t)receive->local.tag);
    rondel_keyed_link *link = rondel__keyed_find(&p2p->unexpected_rts, key);

    if (link)
        match(p2p, take_unexpected(p2p, link), receive);
    else
        rondel__keyed_push(&p2p->unmatched, &receive->keyed, key);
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
    rondel__p2p_fail_queue(p2p, &p2p->unmatched, why);
    for (int i = 0; i < p2p->endpoint_count; i++)
        rondel__p2p_fail_list(p2p, &p2p->endpoints[i].rts_to_send, why);
    while ((rts = rondel__p2p_pop_unexpected(p2p)))
        queue_cts(p2p, rts, why->status, why->text);
}
