/* Reads and writes the frames of sends and receives. */
#include "coordinator/p2p/device_transfers.h"
#include "coordinator/p2p/tag_match.h"
#include "ops/cpu/copy.h"

#include <stdlib.h>

/* ---- Receiving frames ---- */

static rondel_status on_rts(rondel_p2p *p2p, int peer,
                            const rondel_frame_header *head, rondel_bytes body)
{
    rondel_rts *rts = malloc(sizeof *rts + body.size);

    if (!rts)
        return rondel__no_memory("a peer's send");
    *rts = (rondel_rts){.peer = peer,
                        .number = head->number,
                        .tag = head->tag,
                        .size = body.size};
    memcpy(rts->signature, body.data, body.size);
    rondel__p2p_match(p2p, rts);
    return RONDEL_OK;
}

static rondel_status on_cts(rondel_p2p *p2p, int peer,
                            const rondel_frame_header *head, rondel_bytes body)
{
    rondel_request *send =
        rondel__p2p_find(&p2p->awaiting_cts, peer, head->number);

    if (!send || head->status > 0)
        return rondel__frame_unexpected(p2p, peer);
    rondel__keyed_remove(&p2p->awaiting_cts, &send->keyed);
    if (head->status == RONDEL_OK && send->payload.ready) {
        rondel__request_agree(send);
        STAILQ_INSERT_TAIL(&p2p->awaiting_stream, send, link);
        return RONDEL_OK;
    }
    if (head->status == RONDEL_OK) {
        rondel__p2p_start_data(p2p, send);
        return RONDEL_OK;
    }
    rondel__set_error("%.*s", (int)body.size, (const char *)body.data);
    rondel__p2p_complete(p2p, send, head->status, rondel_last_error());
    return RONDEL_OK;
}

static rondel_status deliver(rondel_p2p *p2p, rondel_request *receive,
                             rondel_bytes body)
{
    rondel_endpoint *endpoint = rondel__p2p_endpoint(p2p, receive->local.peer);
    const rondel_span *span = &receive->payload.one.span;
    char *to = (char *)span->output + (span->count - receive->unfinished);
    rondel_status status;

    if (!span->ready) {
        (span->count < RONDEL_UNCACHED_BYTES ? memcpy : rondel__copy_uncached)(
            to, body.data, body.size);
        return RONDEL_OK;
    }
    status =
        rondel__p2p_staging_open(p2p->queue->caller.cuda, &endpoint->staging);
    if (status != RONDEL_OK)
        return status;
    return rondel__p2p_staging_write(endpoint->staging, to, body.data,
                                     body.size,
                                     body.size == receive->unfinished);
}

/* If it returns RONDEL_PENDING, pass it the same frame again later. */
static rondel_status on_data(rondel_p2p *p2p, int peer,
                             const rondel_frame_header *head, rondel_bytes body)
{
    rondel_request *receive =
        rondel__p2p_find(&p2p->awaiting_data, peer, head->number);
    rondel_status status;

    if (!receive || body.size > receive->unfinished)
        return rondel__frame_unexpected(p2p, peer);
    status = deliver(p2p, receive, body);
    if (status != RONDEL_OK)
        return status;
    receive->unfinished -= body.size;
    if (receive->unfinished == 0) {
        rondel__keyed_remove(&p2p->awaiting_data, &receive->keyed);
        rondel__p2p_complete(p2p, receive, RONDEL_OK, NULL);
    }
    return RONDEL_OK;
}

static rondel_status read_frame(rondel_p2p *p2p, rondel_frame frame)
{
    const rondel_frame_header *head = (const void *)frame.data;
    rondel_bytes body = {frame.data + RONDEL_FRAME_BODY_AT,
                         frame.size - RONDEL_FRAME_BODY_AT};

    if (frame.size < RONDEL_FRAME_BODY_AT)
        return rondel__frame_unexpected(p2p, frame.peer);
    if (head->type == RONDEL_FRAME_DATA)
        return on_data(p2p, frame.peer, head, body);
    if (head->type == RONDEL_FRAME_CTS)
        return on_cts(p2p, frame.peer, head, body);
    if (head->type == RONDEL_FRAME_RTS)
        return on_rts(p2p, frame.peer, head, body);
    return rondel__transfers_read(p2p, frame.peer, head, body);
}

/* ---- Sending frames ---- */

static bool send_cts(rondel_endpoint *endpoint)
{
    rondel_rts *rts = STAILQ_FIRST(&endpoint->cts_to_send);
    rondel_status status = rts->status;
    const char *text = rts->error ? rts->error : rondel_status_string(status);

    if (!rondel__frame_write(endpoint, rts->peer,
                             (rondel_frame_header){RONDEL_FRAME_CTS, status,
                                                   rts->number, rts->tag},
                             (rondel_bytes){text, status ? strlen(text) : 0}))
        return false;
    STAILQ_REMOVE_HEAD(&endpoint->cts_to_send, link);
    rondel__rts_free(rts);
    return true;
}

static bool send_rts(rondel_p2p *p2p, rondel_endpoint *endpoint)
{
    rondel_request *send = STAILQ_FIRST(&endpoint->rts_to_send);
    rondel_frame_header head = {RONDEL_FRAME_RTS, RONDEL_OK, p2p->next_number,
                                send->local.tag};

    if (!rondel__frame_write(endpoint, send->local.peer, head,
                             rondel__entry_signature(send->entry)))
        return false;
    send->number = p2p->next_number++;
    rondel__requests_pop(&endpoint->rts_to_send);
    rondel__p2p_await_frame(&p2p->awaiting_cts, send);
    return true;
}

/* Get the next piece of a send's data in host memory. Returns RONDEL_PENDING
 * while that is copied from the GPU. */
static rondel_status fetch(rondel_p2p *p2p, rondel_endpoint *endpoint,
                           const rondel_request *send, rondel_bytes *piece)
{
    const rondel_span *span = &send->payload.one.span;
    const char *data =
        (const char *)span->input + (span->count - send->unfinished);
    size_t bytes = send->unfinished;
    rondel_status status = RONDEL_OK;

    if (span->ready)
        status = rondel__p2p_staging_open(p2p->queue->caller.cuda,
                                          &endpoint->staging);
    if (span->ready && status == RONDEL_OK)
        status = rondel__p2p_staging_read(endpoint->staging, data, bytes, &data,
                                          &bytes);
    *piece =
        (rondel_bytes){data, rondel__min(bytes, endpoint->backend->frame_bytes -
                                                    RONDEL_FRAME_BODY_AT)};
    return status;
}

static rondel_status send_data(rondel_p2p *p2p, rondel_endpoint *endpoint,
                               bool *moved)
{
    rondel_request *send = STAILQ_FIRST(&endpoint->data_to_send);
    rondel_bytes piece;
    rondel_status status = fetch(p2p, endpoint, send, &piece);

    if (status != RONDEL_OK ||
        !rondel__frame_write(endpoint, send->local.peer,
                             (rondel_frame_header){.type = RONDEL_FRAME_DATA,
                                                   .number = send->number},
                             piece))
        return status;
    *moved = true;
    send->unfinished -= piece.size;
    if (send->unfinished > 0)
        return RONDEL_OK;
    if (send->payload.ready)
        rondel__p2p_staging_end_read(endpoint->staging);
    rondel__p2p_complete(p2p, rondel__requests_pop(&endpoint->data_to_send),
                         RONDEL_OK, NULL);
    return RONDEL_OK;
}

static bool has_control_frames(const rondel_endpoint *endpoint)
{
    return !STAILQ_EMPTY(&endpoint->cts_to_send) ||
           !STAILQ_EMPTY(&endpoint->rts_to_send);
}

/* RTS and CTS go before data, so that both directions can move data at once. */
static rondel_status send_frames(rondel_p2p *p2p, rondel_endpoint *endpoint,
                                 bool *moved)
{
    while (!STAILQ_EMPTY(&endpoint->cts_to_send) && send_cts(endpoint))
        *moved = true;
    while (!STAILQ_EMPTY(&endpoint->rts_to_send) && send_rts(p2p, endpoint))
        *moved = true;
    if (has_control_frames(endpoint) || STAILQ_EMPTY(&endpoint->data_to_send))
        return RONDEL_OK;
    return send_data(p2p, endpoint, moved);
}

/* ---- Steps ---- */

static rondel_status receive_frame(rondel_p2p *p2p, rondel_endpoint *endpoint,
                                   bool *moved)
{
    rondel_p2p_backend *backend = endpoint->backend;
    rondel_frame frame = endpoint->held;
    rondel_status status;

    if (!frame.data && !backend->ops->peek(backend, &frame))
        return RONDEL_OK;
    status = read_frame(p2p, frame);
    endpoint->held = status == RONDEL_PENDING ? frame : (rondel_frame){0};
    if (status != RONDEL_PENDING) {
        backend->ops->consume(backend);
        *moved = true;
    }
    return status;
}

/* Returns false for a failure. RONDEL_PENDING always means a wait for the
 * GPU or for NCCL. */
static bool check_outcome(rondel_p2p *p2p, rondel_status outcome,
                          rondel_status *status)
{
    p2p->awaits_gpu |= outcome == RONDEL_PENDING;
    if (outcome < RONDEL_OK)
        *status = outcome;
    return outcome >= RONDEL_OK;
}

static bool step_endpoint(rondel_p2p *p2p, rondel_endpoint *endpoint,
                          const rondel_notice *end, bool *moved,
                          rondel_status *status)
{
    rondel_p2p_backend *backend = endpoint->backend;

    if (!check_outcome(p2p, receive_frame(p2p, endpoint, moved), status))
        return false;
    if (end)
        rondel__p2p_reject_unmatched(p2p, end);
    if (!check_outcome(p2p, send_frames(p2p, endpoint, moved), status))
        return false;
    p2p->active |= backend->busy || has_control_frames(endpoint);
    if (backend->error.status != RONDEL_OK)
        *status =
            rondel__fail(backend->error.status,
                         "a send or a receive failed: %s", backend->error.text);
    return backend->error.status == RONDEL_OK;
}

rondel_progress rondel__p2p_step(rondel_p2p *p2p, const rondel_notice *end,
                                 rondel_status *status)
{
    bool moved = false;

    p2p->active = p2p->awaits_gpu = false;
    if (end)
        rondel__p2p_reject_unmatched(p2p, end);
    moved |= !STAILQ_EMPTY(&p2p->unposted);
    rondel__p2p_post(p2p);
    if (!check_outcome(p2p, rondel__transfers_step(p2p, end, &moved), status))
        return RONDEL_BROKEN;
    for (int i = 0; i < p2p->endpoint_count; i++)
        if (!step_endpoint(p2p, &p2p->endpoints[i], end, &moved, status))
            return RONDEL_BROKEN;
    /* A frame that has arrived may be the first of many. */
    p2p->active |= moved || p2p->pending > 0 || p2p->awaits_gpu;
    if (moved)
        return RONDEL_MOVED;
    if (!p2p->active)
        return RONDEL_DONE;
    return p2p->endpoint_count > 1 || p2p->awaits_gpu ? RONDEL_POLLING
                                                      : RONDEL_BLOCKED;
}

bool rondel__p2p_pause(rondel_p2p *p2p)
{
    for (int i = 0; i < p2p->endpoint_count; i++) {
        rondel_p2p_backend *backend = p2p->endpoints[i].backend;

        if (backend->ops->pause && !backend->ops->pause(backend))
            return false;
    }
    return true;
}

void rondel__p2p_fail_all(rondel_p2p *p2p, const rondel_notice *why, bool wait)
{
    /* Closing the staging may wait for all kernels, so NCCL's go first. */
    p2p->active = !rondel__transfers_fail_all(p2p, why, wait);
    rondel__p2p_reject_unmatched(p2p, why);
    rondel__p2p_fail_queue(p2p, &p2p->awaiting_cts, why);
    if (p2p->active)
        return;
    for (int i = 0; i < p2p->endpoint_count; i++) {
        rondel__p2p_staging_close(p2p->endpoints[i].staging);
        p2p->endpoints[i].staging = NULL;
        rondel__p2p_fail_list(p2p, &p2p->endpoints[i].data_to_send, why);
    }
    rondel__p2p_fail_queue(p2p, &p2p->awaiting_data, why);
}

/* ---- Opening and closing ---- */

static rondel_status
add_endpoint(rondel_p2p *p2p,
             rondel_status (*open)(const rondel_backend_context *,
                                   rondel_p2p_backend **))
{
    rondel_endpoint *endpoint = &p2p->endpoints[p2p->endpoint_count];
    rondel_status status = open(p2p->backend_ctx, &endpoint->backend);

    STAILQ_INIT(&endpoint->cts_to_send);
    STAILQ_INIT(&endpoint->rts_to_send);
    STAILQ_INIT(&endpoint->data_to_send);
    p2p->endpoint_count += status == RONDEL_OK;
    return status;
}

rondel_status rondel__p2p_open(rondel_p2p *p2p, rondel_queue *queue,
                               const rondel_backend_context *backend_ctx)
{
    rondel_status status;

    p2p->queue = queue;
    p2p->backend_ctx = backend_ctx;
    STAILQ_INIT(&p2p->unposted);
    STAILQ_INIT(&p2p->matched_on_device);
    STAILQ_INIT(&p2p->awaiting_stream);
    if (!rondel__keyed_init(&p2p->unmatched) ||
        !rondel__keyed_init(&p2p->unexpected_rts) ||
        !rondel__keyed_init(&p2p->awaiting_cts) ||
        !rondel__keyed_init(&p2p->awaiting_data))
        return rondel__no_memory("sends and receives");
    status = add_endpoint(p2p, rondel__shm_p2p_open);
    if (status == RONDEL_OK && !backend_ctx->shm_collectives &&
        backend_ctx->placement->size > 1)
        status = add_endpoint(p2p, rondel__mpi_p2p_open);
    return status;
}

static void free_rts_list(struct rondel_rts_list *list)
{
    for (rondel_rts *at = STAILQ_FIRST(list), *next; at; at = next) {
        next = STAILQ_NEXT(at, link);
        rondel__rts_free(at);
    }
    STAILQ_INIT(list);
}

bool rondel__p2p_release(rondel_p2p *p2p)
{
    return rondel__transfers_close(p2p, false);
}

void rondel__p2p_close(rondel_p2p *p2p)
{
    rondel_rts *rts;

    while ((rts = rondel__p2p_pop_unexpected(p2p)))
        rondel__rts_free(rts);
    rondel__keyed_destroy(&p2p->unmatched);
    rondel__keyed_destroy(&p2p->unexpected_rts);
    rondel__keyed_destroy(&p2p->awaiting_cts);
    rondel__keyed_destroy(&p2p->awaiting_data);
    rondel__transfers_close(p2p, true);
    while (p2p->endpoint_count > 0) {
        rondel_endpoint *endpoint = &p2p->endpoints[--p2p->endpoint_count];

        free_rts_list(&endpoint->cts_to_send);
        rondel__p2p_staging_close(endpoint->staging);
        endpoint->backend->ops->close(endpoint->backend);
    }
}
