#include "coordinator/p2p/tag_match.h"

#include "coordinator/call/mismatch.h"
#include "coordinator/request/trace_events.h"

rondel_dock *rondel__courier_dock(rondel_courier *courier, int peer)
{
    return &courier->docks[rondel__backend_local_rank(courier->backend_ctx,
                                                      peer) < 0];
}

/* ---- Completion ---- */

static uint64_t bytes_of(const rondel_request *request)
{
    return request->payload.count > 0 ? request->payload.one.span.count : 0;
}

static void record(rondel_courier *courier, rondel_request *request)
{
    rondel_item *item = &request->payload.one;
    bool sent = request->errand.role == RONDEL_ROLE_SEND;

    rondel__tracing_batch(
        courier->queue,
        &(rondel_batch_event){
            .begin_ns = request->submitted_ns,
            .number = request->number,
            .bytes = bytes_of(request),
            .collective = sent ? "send" : "receive",
            .path = rondel__courier_dock(courier, request->errand.peer)
                        ->backend->ops->name,
            .dtype = rondel_dtype_name(RONDEL_UINT8)},
        &item, 1);
}

void rondel__courier_complete(rondel_courier *courier, rondel_request *request,
                              rondel_status status, const char *message)
{
    rondel_context *context = courier->queue->context;

    if (request->submitted_ns && status == RONDEL_OK && bytes_of(request) > 0)
        record(courier, request);
    courier->pending--;
    rondel__lock(context);
    if (status == RONDEL_OK)
        rondel__count_batch(&context->counters, bytes_of(request));
    rondel__request_end(request, status, message);
    rondel__unlock(context);
}

static void fail_all(rondel_courier *courier, struct rondel_requests *list,
                     const rondel_notice *why)
{
    rondel_request *request;

    while ((request = rondel__requests_pop(list)))
        rondel__courier_complete(courier, request, why->status, why->text);
}

void rondel__courier_proceed(rondel_courier *courier, rondel_request *request,
                             struct rondel_requests *list)
{
    rondel__request_agree(request);
    request->unfinished = bytes_of(request);
    if (request->submitted_ns)
        request->submitted_ns = rondel_clock_ns();
    if (request->unfinished > 0)
        STAILQ_INSERT_TAIL(list, request, link);
    else
        rondel__courier_complete(courier, request, RONDEL_OK, NULL);
}

/* ---- Matching ---- */

static void answer(rondel_courier *courier, rondel_offer *offer,
                   rondel_status status, const char *message)
{
    rondel_dock *dock = rondel__courier_dock(courier, offer->peer);

    offer->status = status;
    if (status != RONDEL_OK)
        offer->error = strndup(message, RONDEL_MESSAGE_BYTES - 1);
    STAILQ_INSERT_TAIL(&dock->answers, offer, link);
}

static rondel_status compare(const rondel_offer *offer,
                             const rondel_request *receive)
{
    const rondel_placement *placement = receive->queue->placement;
    rondel_bytes theirs = {offer->signature, offer->size};
    rondel_bytes mine = rondel__entry_signature(receive->entry);
    rondel_dispute dispute;

    if (rondel__bytes_equal(theirs, mine) &&
        rondel__signature_head(mine).kind != RONDEL_REFUSAL)
        return RONDEL_OK;
    dispute = (rondel_dispute){0};
    rondel__dispute_add(&dispute, theirs,
                        (rondel_range){placement->position_of[offer->peer], 1});
    rondel__dispute_add(
        &dispute, mine,
        (rondel_range){rondel__placement_position(placement), 1});
    return rondel__explain_dispute(&dispute, 0, placement);
}

static void match(rondel_courier *courier, rondel_offer *offer,
                  rondel_request *receive)
{
    rondel_status status = compare(offer, receive);

    receive->number = offer->number;
    if (receive->errand.peer != offer->peer) { /* a waiter may be reading it */
        rondel__lock(receive->context);
        receive->errand.peer = offer->peer;
        rondel__unlock(receive->context);
    }
    if (receive->errand.rank_out)
        *receive->errand.rank_out = offer->peer;
    answer(courier, offer, status, rondel_last_error());
    if (status == RONDEL_OK)
        rondel__courier_proceed(courier, receive, &courier->arriving);
    else
        rondel__courier_complete(courier, receive, status, rondel_last_error());
}

static bool suits(const rondel_offer *offer, const rondel_request *receive)
{
    const rondel_errand *wanted = &receive->errand;

    return wanted->tag == offer->tag &&
           (wanted->peer == offer->peer || wanted->peer == RONDEL_ANY_RANK);
}

void rondel__courier_match(rondel_courier *courier, rondel_offer *offer)
{
    rondel_request *receive = STAILQ_FIRST(&courier->unmatched);

    while (receive && !suits(offer, receive))
        receive = STAILQ_NEXT(receive, link);
    if (!receive) {
        STAILQ_INSERT_TAIL(&courier->unclaimed, offer, link);
        return;
    }
    rondel__requests_remove(&courier->unmatched, receive);
    match(courier, offer, receive);
}

static void post_receive(rondel_courier *courier, rondel_request *receive)
{
    rondel_offer *offer = STAILQ_FIRST(&courier->unclaimed);

    while (offer && !suits(offer, receive))
        offer = STAILQ_NEXT(offer, link);
    if (!offer) {
        STAILQ_INSERT_TAIL(&courier->unmatched, receive, link);
        return;
    }
    STAILQ_REMOVE(&courier->unclaimed, offer, rondel_offer, link);
    match(courier, offer, receive);
}

rondel_status rondel__courier_sort(rondel_courier *courier)
{
    rondel_request *request;

    while ((request = STAILQ_FIRST(&courier->fresh))) {
        void *ready = request->payload.ready;
        rondel_status status =
            ready ? rondel__cuda_test_ready(courier->queue->caller.cuda, ready)
                  : RONDEL_OK;

        if (status != RONDEL_OK)
            return status;
        STAILQ_REMOVE_HEAD(&courier->fresh, link);
        courier->pending++;
        if (request->errand.role == RONDEL_ROLE_SEND) {
            rondel_dock *dock =
                rondel__courier_dock(courier, request->errand.peer);

            STAILQ_INSERT_TAIL(&dock->unoffered, request, link);
        } else {
            post_receive(courier, request);
        }
    }
    return RONDEL_OK;
}

void rondel__courier_turn_away(rondel_courier *courier,
                               const rondel_notice *why)
{
    rondel_offer *offer;
    rondel_request *request;

    while ((request = rondel__requests_pop(&courier->fresh))) {
        courier->pending++;
        rondel__courier_complete(courier, request, why->status, why->text);
    }
    fail_all(courier, &courier->unmatched, why);
    for (int i = 0; i < courier->dock_count; i++)
        fail_all(courier, &courier->docks[i].unoffered, why);
    while ((offer = STAILQ_FIRST(&courier->unclaimed))) {
        STAILQ_REMOVE_HEAD(&courier->unclaimed, link);
        answer(courier, offer, why->status, why->text);
    }
}

void rondel__courier_drop(rondel_courier *courier, const rondel_notice *why)
{
    /* A staging buffer's copies wait for nothing, so neither does this for
     * long. */
    for (int i = 0; i < courier->dock_count; i++) {
        rondel__p2p_staging_close(courier->docks[i].staging);
        courier->docks[i].staging = NULL;
    }
    rondel__courier_turn_away(courier, why);
    fail_all(courier, &courier->offered, why);
    fail_all(courier, &courier->arriving, why);
    for (int i = 0; i < courier->dock_count; i++)
        fail_all(courier, &courier->docks[i].accepted, why);
    courier->active = false;
}
