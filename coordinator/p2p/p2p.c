/* The half of a courier that reads and writes frames. */
#include "coordinator/p2p/tag_match.h"

#include "ops/cpu/copy.h"

#include <stdlib.h>

typedef enum frame_type { OFFER = 1, ANSWER, DATA } frame_type;

/* A frame has a header and, on the next line, a body: the signature, the
 * message of a bad answer, or data. */
enum { BODY_AT = 64 };

typedef struct header {
    frame_type type;
    rondel_status status;
    uint64_t number;
    int64_t tag;
} header;

static void discard(rondel_offer *offer)
{
    free(offer->error);
    free(offer);
}

/* ---- Frames that come ---- */

static rondel_status unexpected(const rondel_courier *courier, int peer)
{
    return rondel__fail(RONDEL_ERR_PROTOCOL,
                        "rank %d sent a frame that nothing here expects",
                        courier->queue->placement->world_rank[peer]);
}

static rondel_status on_offer(rondel_courier *courier, int peer,
                              const header *head, rondel_bytes body)
{
    rondel_offer *offer = malloc(sizeof *offer + body.size);

    if (!offer)
        return rondel__no_memory("a peer's send");
    *offer = (rondel_offer){.peer = peer,
                            .number = head->number,
                            .tag = head->tag,
                            .size = body.size};
    memcpy(offer->signature, body.data, body.size);
    rondel__courier_match(courier, offer);
    return RONDEL_OK;
}

/* The request of a list that a peer's frame is about, or NULL. */
static rondel_request *find(const struct rondel_requests *list, int peer,
                            const header *head)
{
    rondel_request *at = STAILQ_FIRST(list);

    while (at && (at->errand.peer != peer || at->number != head->number))
        at = STAILQ_NEXT(at, link);
    return at;
}

static rondel_status on_answer(rondel_courier *courier, int peer,
                               const header *head, rondel_bytes body)
{
    rondel_request *send = find(&courier->offered, peer, head);

    if (!send || head->status > 0)
        return unexpected(courier, peer);
    rondel__requests_remove(&courier->offered, send);
    if (head->status == RONDEL_OK) {
        rondel__courier_proceed(courier, send,
                                &rondel__courier_dock(courier, peer)->accepted);
        return RONDEL_OK;
    }
    rondel__set_error("%.*s", (int)body.size, (const char *)body.data);
    rondel__courier_complete(courier, send, head->status, rondel_last_error());
    return RONDEL_OK;
}

static rondel_status deliver(rondel_courier *courier, rondel_request *receive,
                             rondel_bytes body)
{
    rondel_dock *dock = rondel__courier_dock(courier, receive->errand.peer);
    const rondel_span *span = &receive->payload.one.span;
    char *to = (char *)span->output + (span->count - receive->unfinished);
    rondel_status status;

    if (!span->ready) {
        (span->count < RONDEL_UNCACHED_BYTES ? memcpy : rondel__copy_uncached)(
            to, body.data, body.size);
        return RONDEL_OK;
    }
    status =
        rondel__p2p_staging_open(courier->queue->caller.cuda, &dock->staging);
    if (status != RONDEL_OK)
        return status;
    return rondel__p2p_staging_write(dock->staging, to, body.data, body.size,
                                     body.size == receive->unfinished);
}

/* RONDEL_PENDING asks for the same frame again. */
static rondel_status on_data(rondel_courier *courier, int peer,
                             const header *head, rondel_bytes body)
{
    rondel_request *receive = find(&courier->arriving, peer, head);
    rondel_status status;

    if (!receive || body.size > receive->unfinished)
        return unexpected(courier, peer);
    status = deliver(courier, receive, body);
    if (status != RONDEL_OK)
        return status;
    receive->unfinished -= body.size;
    if (receive->unfinished == 0) {
        rondel__requests_remove(&courier->arriving, receive);
        rondel__courier_complete(courier, receive, RONDEL_OK, NULL);
    }
    return RONDEL_OK;
}

static rondel_status read_frame(rondel_courier *courier, rondel_frame frame)
{
    const header *head = (const void *)frame.data;
    rondel_bytes body = {frame.data + BODY_AT, frame.size - BODY_AT};

    if (frame.size < BODY_AT)
        return unexpected(courier, frame.peer);
    if (head->type == DATA)
        return on_data(courier, frame.peer, head, body);
    if (head->type == ANSWER)
        return on_answer(courier, frame.peer, head, body);
    return on_offer(courier, frame.peer, head, body);
}

/* ---- Frames that go ---- */

/* False if there is no room for it yet. */
static bool write_frame(rondel_dock *dock, int peer, header head,
                        rondel_bytes body)
{
    rondel_p2p_backend *backend = dock->backend;
    char *frame = backend->ops->claim(backend);

    if (!frame)
        return false;
    memcpy(frame, &head, sizeof head);
    memcpy(frame + BODY_AT, body.data, body.size);
    backend->ops->send(backend, peer, BODY_AT + body.size);
    return true;
}

static bool send_answer(rondel_dock *dock)
{
    rondel_offer *offer = STAILQ_FIRST(&dock->answers);
    rondel_status status = offer->status;
    const char *text =
        offer->error ? offer->error : rondel_status_string(status);

    if (!write_frame(dock, offer->peer,
                     (header){ANSWER, status, offer->number, offer->tag},
                     (rondel_bytes){text, status ? strlen(text) : 0}))
        return false;
    STAILQ_REMOVE_HEAD(&dock->answers, link);
    discard(offer);
    return true;
}

static bool send_offer(rondel_courier *courier, rondel_dock *dock)
{
    rondel_request *send = STAILQ_FIRST(&dock->unoffered);
    header head = {OFFER, RONDEL_OK, courier->next_number, send->errand.tag};

    if (!write_frame(dock, send->errand.peer, head,
                     rondel__entry_signature(send->entry)))
        return false;
    send->number = courier->next_number++;
    rondel__requests_pop(&dock->unoffered);
    STAILQ_INSERT_TAIL(&courier->offered, send, link);
    return true;
}

/* The next of a send's data that is in host memory, or RONDEL_PENDING. */
static rondel_status fetch(rondel_courier *courier, rondel_dock *dock,
                           const rondel_request *send, rondel_bytes *piece)
{
    const rondel_span *span = &send->payload.one.span;
    const char *data =
        (const char *)span->input + (span->count - send->unfinished);
    size_t bytes = send->unfinished;
    rondel_status status = RONDEL_OK;

    if (span->ready)
        status = rondel__p2p_staging_open(courier->queue->caller.cuda,
                                          &dock->staging);
    if (span->ready && status == RONDEL_OK)
        status =
            rondel__p2p_staging_read(dock->staging, data, bytes, &data, &bytes);
    *piece = (rondel_bytes){
        data, rondel__min(bytes, dock->backend->frame_bytes - BODY_AT)};
    return status;
}

static rondel_status send_data(rondel_courier *courier, rondel_dock *dock,
                               bool *moved)
{
    rondel_request *send = STAILQ_FIRST(&dock->accepted);
    rondel_bytes piece;
    rondel_status status = fetch(courier, dock, send, &piece);

    if (status != RONDEL_OK ||
        !write_frame(dock, send->errand.peer,
                     (header){.type = DATA, .number = send->number}, piece))
        return status;
    *moved = true;
    send->unfinished -= piece.size;
    if (send->unfinished > 0)
        return RONDEL_OK;
    if (send->payload.ready)
        rondel__p2p_staging_end_read(dock->staging);
    rondel__courier_complete(courier, rondel__requests_pop(&dock->accepted),
                             RONDEL_OK, NULL);
    return RONDEL_OK;
}

static bool has_letters(const rondel_dock *dock)
{
    return !STAILQ_EMPTY(&dock->answers) || !STAILQ_EMPTY(&dock->unoffered);
}

/* Letters go first, so that both directions can stream at once. */
static rondel_status send_frames(rondel_courier *courier, rondel_dock *dock,
                                 bool *moved)
{
    while (!STAILQ_EMPTY(&dock->answers) && send_answer(dock))
        *moved = true;
    while (!STAILQ_EMPTY(&dock->unoffered) && send_offer(courier, dock))
        *moved = true;
    if (has_letters(dock) || STAILQ_EMPTY(&dock->accepted))
        return RONDEL_OK;
    return send_data(courier, dock, moved);
}

/* ---- Steps ---- */

static rondel_status receive_frame(rondel_courier *courier, rondel_dock *dock,
                                   bool *moved)
{
    rondel_p2p_backend *backend = dock->backend;
    rondel_frame frame = dock->held;
    rondel_status status;

    if (!frame.data && !backend->ops->peek(backend, &frame))
        return RONDEL_OK;
    status = read_frame(courier, frame);
    dock->held = status == RONDEL_PENDING ? frame : (rondel_frame){0};
    if (status != RONDEL_PENDING) {
        backend->ops->consume(backend);
        *moved = true;
    }
    return status;
}

/* False after a failure. RONDEL_PENDING always means the GPU. */
static bool note(rondel_courier *courier, rondel_status outcome,
                 rondel_status *status)
{
    courier->awaits_gpu |= outcome == RONDEL_PENDING;
    if (outcome < RONDEL_OK)
        *status = outcome;
    return outcome >= RONDEL_OK;
}

static bool serve(rondel_courier *courier, rondel_dock *dock,
                  const rondel_notice *end, bool *moved, rondel_status *status)
{
    rondel_p2p_backend *backend = dock->backend;

    if (!note(courier, receive_frame(courier, dock, moved), status))
        return false;
    if (end)
        rondel__courier_turn_away(courier, end);
    if (!note(courier, send_frames(courier, dock, moved), status))
        return false;
    courier->active |= backend->busy || has_letters(dock);
    return note(courier,
                rondel__mpi_check(backend->error, "a send or a receive"),
                status);
}

rondel_progress rondel__courier_step(rondel_courier *courier,
                                     const rondel_notice *end,
                                     rondel_status *status)
{
    const rondel_request *first = STAILQ_FIRST(&courier->fresh);
    bool moved;

    courier->active = courier->awaits_gpu = false;
    if (end)
        rondel__courier_turn_away(courier, end);
    if (!note(courier, rondel__courier_sort(courier), status))
        return RONDEL_BROKEN;
    moved = first != STAILQ_FIRST(&courier->fresh);
    for (int i = 0; i < courier->dock_count; i++)
        if (!serve(courier, &courier->docks[i], end, &moved, status))
            return RONDEL_BROKEN;
    courier->active |= courier->pending > 0 || courier->awaits_gpu;
    if (moved)
        return RONDEL_MOVED;
    if (!courier->active)
        return RONDEL_DONE;
    return courier->dock_count > 1 || courier->awaits_gpu ? RONDEL_POLLING
                                                          : RONDEL_BLOCKED;
}

/* ---- Life ---- */

static rondel_status
add_dock(rondel_courier *courier,
         rondel_status (*open)(const rondel_backend_context *,
                               rondel_p2p_backend **))
{
    rondel_dock *dock = &courier->docks[courier->dock_count];
    rondel_status status = open(courier->backend_ctx, &dock->backend);

    STAILQ_INIT(&dock->answers);
    STAILQ_INIT(&dock->unoffered);
    STAILQ_INIT(&dock->accepted);
    courier->dock_count += status == RONDEL_OK;
    return status;
}

rondel_status rondel__courier_open(rondel_courier *courier, rondel_queue *queue,
                                   const rondel_backend_context *backend_ctx)
{
    rondel_status status;

    courier->queue = queue;
    courier->backend_ctx = backend_ctx;
    STAILQ_INIT(&courier->fresh);
    STAILQ_INIT(&courier->offered);
    STAILQ_INIT(&courier->unmatched);
    STAILQ_INIT(&courier->arriving);
    STAILQ_INIT(&courier->unclaimed);
    status = add_dock(courier, rondel__shm_p2p_open);
    if (status == RONDEL_OK && !backend_ctx->shared)
        status = add_dock(courier, rondel__mpi_p2p_open);
    return status;
}

static void discard_all(struct rondel_offers *list)
{
    for (rondel_offer *at = STAILQ_FIRST(list), *next; at; at = next) {
        next = STAILQ_NEXT(at, link);
        discard(at);
    }
    STAILQ_INIT(list);
}

void rondel__courier_close(rondel_courier *courier)
{
    discard_all(&courier->unclaimed);
    while (courier->dock_count > 0) {
        rondel_dock *dock = &courier->docks[--courier->dock_count];

        discard_all(&dock->answers);
        rondel__p2p_staging_close(dock->staging);
        dock->backend->ops->close(dock->backend);
    }
}
