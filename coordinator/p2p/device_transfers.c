#include "coordinator/p2p/device_transfers.h"

#include "coordinator/p2p/tag_match.h"
#include "ops/cuda/p2p_pair.h"

#include <stdlib.h>

/* A step tests only so many staged calls in vain, and puts those last. So its
 * cost does not grow with the calls that wait for their streams. */
enum { MOST_VAIN_TESTS = 16 };

typedef enum transfer_state {
    OWES_STAMP,   /* Its PROPOSAL or AGREEMENT has yet to be sent. */
    AWAITS_STAMP, /* Only a receive does. */
    AWAITS_TURN
} transfer_state;

/* A send or a receive that goes directly. */
typedef struct transfer {
    TAILQ_ENTRY(transfer) link;
    rondel_request *request;
    transfer_state state; /* until its launch */
    rondel_turn turn;
} transfer;

TAILQ_HEAD(transfers, transfer);

struct rondel_device_peer {
    rondel_device_peer *next;
    int rank;
    rondel_pair *pair;
    struct rondel_rts_list matched; /* and not yet answered */
    struct transfers waiting;
    struct rondel_requests launched; /* in the order of the launches */
    size_t unfinished;               /* waiting or launched */
};

static bool is_send(const rondel_request *request)
{
    return request->local.role == RONDEL_ROLE_SEND;
}

static rondel_span span_of(const rondel_request *request)
{
    rondel_span span = request->payload.one.span;

    if (is_send(request))
        span.output = NULL;
    else
        span.input = NULL;
    return span;
}

/* ---- Peers ---- */

static rondel_device_peer *find_peer(const rondel_p2p *p2p, int rank)
{
    rondel_device_peer *peer = p2p->device_peers;

    while (peer && peer->rank != rank)
        peer = peer->next;
    return peer;
}

static rondel_status open_peer(rondel_p2p *p2p, int rank,
                               rondel_device_peer **out)
{
    rondel_device_peer *peer = *out = find_peer(p2p, rank);
    rondel_status status;

    if (peer)
        return RONDEL_OK;
    peer = calloc(1, sizeof *peer);
    status = peer
                 ? rondel__pair_open(p2p->queue->caller.cuda, rank, &peer->pair)
                 : rondel__no_memory("sends and receives");
    if (status != RONDEL_OK) {
        free(peer);
        return status;
    }
    peer->rank = rank;
    STAILQ_INIT(&peer->matched);
    TAILQ_INIT(&peer->waiting);
    STAILQ_INIT(&peer->launched);
    peer->next = p2p->device_peers;
    *out = p2p->device_peers = peer;
    return RONDEL_OK;
}

static bool write_frame(rondel_p2p *p2p, const rondel_device_peer *peer,
                        rondel_frame_type type, uint64_t number,
                        rondel_bytes body)
{
    return rondel__frame_write(
        rondel__p2p_endpoint(p2p, peer->rank), peer->rank,
        (rondel_frame_header){.type = type, .number = number}, body);
}

static void connect_peer(rondel_p2p *p2p, rondel_device_peer *peer, bool *moved)
{
    rondel_bytes message;

    *moved |= rondel__pair_connect(peer->pair);
    message.size = rondel__pair_outgoing(peer->pair, &message.data);
    if (message.size > 0 &&
        write_frame(p2p, peer, RONDEL_FRAME_SETUP, 0, message)) {
        rondel__pair_mark_sent(peer->pair);
        *moved = true;
    }
}

/* ---- Direct transfers ---- */

/* Takes over a request that is on no list, unless it returns NULL. */
static transfer *begin_transfer(rondel_device_peer *peer,
                                rondel_request *request, int sender)
{
    transfer *fresh = calloc(1, sizeof *fresh);

    if (!fresh)
        return NULL;
    fresh->request = request;
    rondel__pair_propose(peer->pair, &fresh->turn, sender, request->number);
    TAILQ_INSERT_TAIL(&peer->waiting, fresh, link);
    peer->unfinished++;
    return fresh;
}

/* From here on, its tensor may be in use until its pair has been aborted. */
static void end_waiting(rondel_device_peer *peer, transfer *done)
{
    rondel__pair_cancel(&done->turn);
    TAILQ_REMOVE(&peer->waiting, done, link);
    STAILQ_INSERT_TAIL(&peer->launched, done->request, link);
    free(done);
}

static void share_fence(rondel_request *request)
{
    rondel__p2p_note_start(request);
    rondel__lock(request->context);
    rondel__request_set_fence(request, request->payload.ready);
    rondel__wake_waiters(request->context);
    rondel__unlock(request->context);
}

static bool send_stamp(rondel_p2p *p2p, rondel_device_peer *peer, transfer *at)
{
    bool sends = is_send(at->request);

    if (!write_frame(p2p, peer,
                     sends ? RONDEL_FRAME_AGREEMENT : RONDEL_FRAME_PROPOSAL,
                     at->request->number,
                     (rondel_bytes){&at->turn.stamp, sizeof at->turn.stamp}))
        return false;
    at->state = sends ? AWAITS_TURN : AWAITS_STAMP;
    return true;
}

static rondel_status launch_waiting(rondel_p2p *p2p, rondel_device_peer *peer,
                                    bool *moved)
{
    for (transfer *at = TAILQ_FIRST(&peer->waiting), *next; at; at = next) {
        rondel_status status = RONDEL_PENDING;

        next = TAILQ_NEXT(at, link);
        if (at->state == OWES_STAMP)
            *moved |= send_stamp(p2p, peer, at);
        if (at->state == AWAITS_TURN)
            status = rondel__pair_launch(peer->pair, &at->turn,
                                         span_of(at->request));
        if (status < RONDEL_OK)
            return status;
        if (status == RONDEL_OK) {
            share_fence(at->request);
            end_waiting(peer, at);
            *moved = true;
        }
    }
    return RONDEL_OK;
}

static rondel_status retire(rondel_p2p *p2p, rondel_device_peer *peer,
                            bool *moved)
{
    rondel_request *first;

    while ((first = STAILQ_FIRST(&peer->launched))) {
        rondel_status status = rondel__pair_test(peer->pair, first->fence);

        if (status != RONDEL_OK)
            return status;
        peer->unfinished--;
        rondel__p2p_complete(p2p, rondel__requests_pop(&peer->launched),
                             RONDEL_OK, NULL);
        *moved = true;
    }
    return RONDEL_OK;
}

/* ---- Frames ---- */

static rondel_status on_proposal(rondel_p2p *p2p, rondel_device_peer *peer,
                                 uint64_t number, rondel_launch_stamp stamp)
{
    rondel_request *send =
        rondel__p2p_find(&p2p->awaiting_cts, peer->rank, number);
    transfer *fresh;

    if (!send || !send->payload.ready)
        return rondel__frame_unexpected(p2p, peer->rank);
    fresh = begin_transfer(peer, send, p2p->queue->placement->rank);
    if (!fresh)
        return rondel__no_memory("a send");
    rondel__keyed_remove(&p2p->awaiting_cts, &send->keyed);
    rondel__request_agree(send);
    rondel__pair_agree(peer->pair, &fresh->turn, stamp);
    return RONDEL_OK;
}

static rondel_status on_agreement(rondel_p2p *p2p, rondel_device_peer *peer,
                                  uint64_t number, rondel_launch_stamp stamp)
{
    transfer *at = TAILQ_FIRST(&peer->waiting);

    while (at && (at->state != AWAITS_STAMP || at->request->number != number))
        at = TAILQ_NEXT(at, link);
    if (!at)
        return rondel__frame_unexpected(p2p, peer->rank);
    rondel__pair_agree(peer->pair, &at->turn, stamp);
    at->state = AWAITS_TURN;
    return RONDEL_OK;
}

static rondel_status on_setup(rondel_p2p *p2p, int rank, rondel_bytes message)
{
    rondel_device_peer *peer;
    rondel_status status = open_peer(p2p, rank, &peer);

    if (status == RONDEL_OK &&
        !rondel__pair_deliver(peer->pair, message.data, message.size))
        return rondel__frame_unexpected(p2p, rank);
    return status;
}

rondel_status rondel__transfers_read(rondel_p2p *p2p, int rank,
                                     const rondel_frame_header *head,
                                     rondel_bytes body)
{
    rondel_device_peer *peer = find_peer(p2p, rank);
    rondel_launch_stamp stamp;

    if (head->type == RONDEL_FRAME_SETUP)
        return on_setup(p2p, rank, body);
    if (!peer || rondel__pair_state(peer->pair) != RONDEL_PAIR_DIRECT ||
        body.size != sizeof stamp)
        return rondel__frame_unexpected(p2p, rank);
    memcpy(&stamp, body.data, sizeof stamp);
    return head->type == RONDEL_FRAME_PROPOSAL
               ? on_proposal(p2p, peer, head->number, stamp)
               : on_agreement(p2p, peer, head->number, stamp);
}

/* ---- Matched receives ---- */

static rondel_rts *pop_rts(struct rondel_rts_list *list)
{
    rondel_rts *rts = STAILQ_FIRST(list);

    if (rts)
        STAILQ_REMOVE_HEAD(list, link);
    return rts;
}

/* A rank's send to itself needs no turn, and no answer. */
static rondel_status start_copy(rondel_p2p *p2p, rondel_device_peer *peer,
                                rondel_rts *rts)
{
    rondel_request *send =
        rondel__p2p_find(&p2p->awaiting_cts, peer->rank, rts->number);
    rondel_request *receive = rts->receive;
    rondel_status status;

    rondel__rts_free(rts);
    rondel__keyed_remove(&p2p->awaiting_cts, &send->keyed);
    STAILQ_INSERT_TAIL(&peer->launched, send, link);
    STAILQ_INSERT_TAIL(&peer->launched, receive, link);
    peer->unfinished += 2;
    status = rondel__pair_copy(peer->pair, span_of(send), span_of(receive));
    if (status == RONDEL_OK) {
        share_fence(send);
        share_fence(receive);
    }
    return status;
}

/* Receivers hold back while a pair has much to do, since CUDA makes a thread
 * wait once a stream is full. */
static rondel_status start_direct(rondel_p2p *p2p, rondel_device_peer *peer,
                                  bool *moved)
{
    rondel_status status = RONDEL_OK;

    while (status == RONDEL_OK && !STAILQ_EMPTY(&peer->matched) &&
           peer->unfinished < RONDEL_GPU_INFLIGHT) {
        if (peer->rank == p2p->queue->placement->rank)
            status = start_copy(p2p, peer, pop_rts(&peer->matched));
        else if (begin_transfer(peer, STAILQ_FIRST(&peer->matched)->receive,
                                peer->rank))
            rondel__rts_free(pop_rts(&peer->matched));
        else
            return rondel__no_memory("a receive");
        *moved = true;
    }
    return status;
}

static rondel_status test_ready(const rondel_request *request)
{
    return rondel__cuda_test_ready(request->queue->caller.cuda,
                                   request->payload.ready);
}

/* A group that has ended does not wait for the receiver's stream. */
static rondel_status start_staged(rondel_p2p *p2p, rondel_device_peer *peer,
                                  const rondel_notice *end, bool *moved)
{
    struct rondel_rts_list unready = STAILQ_HEAD_INITIALIZER(unready);
    rondel_status status = RONDEL_OK;
    rondel_rts *rts;

    for (int vain = 0; vain < MOST_VAIN_TESTS && status >= RONDEL_OK &&
                       (rts = pop_rts(&peer->matched));) {
        status = test_ready(rts->receive);
        if (status == RONDEL_OK) {
            rondel__p2p_answer(p2p, rts, RONDEL_OK, NULL);
        } else if (status == RONDEL_PENDING && end) {
            rondel__p2p_answer(p2p, rts, end->status, end->text);
        } else {
            STAILQ_INSERT_TAIL(&unready, rts, link);
            vain++;
            continue;
        }
        *moved = true;
    }
    STAILQ_CONCAT(&peer->matched, &unready);
    return status;
}

static rondel_status start_receives(rondel_p2p *p2p, rondel_device_peer *peer,
                                    const rondel_notice *end, bool *moved)
{
    switch (rondel__pair_state(peer->pair)) {
    case RONDEL_PAIR_DIRECT:
        return start_direct(p2p, peer, moved);
    case RONDEL_PAIR_STAGED:
        return start_staged(p2p, peer, end, moved);
    default:
        return RONDEL_PENDING;
    }
}

/* ---- Steps ---- */

static rondel_status hand_matches_to_peers(rondel_p2p *p2p)
{
    rondel_rts *rts;

    while ((rts = STAILQ_FIRST(&p2p->matched_on_device))) {
        rondel_device_peer *peer;
        rondel_status status = open_peer(p2p, rts->peer, &peer);

        if (status != RONDEL_OK)
            return status;
        pop_rts(&p2p->matched_on_device);
        STAILQ_INSERT_TAIL(&peer->matched, rts, link);
    }
    return RONDEL_OK;
}

static rondel_status start_staged_sends(rondel_p2p *p2p, bool *moved)
{
    struct rondel_requests unready = STAILQ_HEAD_INITIALIZER(unready);
    rondel_status status = RONDEL_OK;
    rondel_request *send;

    for (int vain = 0; vain < MOST_VAIN_TESTS && status >= RONDEL_OK &&
                       (send = rondel__requests_pop(&p2p->awaiting_stream));) {
        status = test_ready(send);
        if (status == RONDEL_OK) {
            rondel__p2p_start_data(p2p, send);
            *moved = true;
        } else {
            STAILQ_INSERT_TAIL(&unready, send, link);
            vain++;
        }
    }
    STAILQ_CONCAT(&p2p->awaiting_stream, &unready);
    return status;
}

static rondel_status step_peer(rondel_p2p *p2p, rondel_device_peer *peer,
                               const rondel_notice *end, bool *moved)
{
    rondel_status status = start_receives(p2p, peer, end, moved);

    if (status < RONDEL_OK)
        return status;
    connect_peer(p2p, peer, moved);
    status = launch_waiting(p2p, peer, moved);
    return status == RONDEL_OK ? retire(p2p, peer, moved) : status;
}

static bool has_work(const rondel_p2p *p2p)
{
    for (const rondel_device_peer *at = p2p->device_peers; at; at = at->next)
        if (at->unfinished > 0 || !STAILQ_EMPTY(&at->matched) ||
            rondel__pair_state(at->pair) == RONDEL_PAIR_CONNECTING)
            return true;
    return !STAILQ_EMPTY(&p2p->awaiting_stream);
}

rondel_status rondel__transfers_step(rondel_p2p *p2p, const rondel_notice *end,
                                     bool *moved)
{
    rondel_status status = hand_matches_to_peers(p2p);

    if (status >= RONDEL_OK)
        status = start_staged_sends(p2p, moved);
    for (rondel_device_peer *at = p2p->device_peers; at && status >= RONDEL_OK;
         at = at->next)
        status = step_peer(p2p, at, end, moved);
    if (status < RONDEL_OK)
        return status;
    return has_work(p2p) ? RONDEL_PENDING : RONDEL_OK;
}

/* ---- The end ---- */

/* Turns are given up at once, as other groups' launches wait for them. */
static bool fail_peer(rondel_p2p *p2p, rondel_device_peer *peer,
                      const rondel_notice *why, bool wait)
{
    for (transfer *at = TAILQ_FIRST(&peer->waiting), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        end_waiting(peer, at);
    }
    if (!rondel__pair_abort(peer->pair, wait))
        return false;
    rondel__p2p_fail_list(p2p, &peer->launched, why);
    peer->unfinished = 0;
    return true;
}

static bool fail_peers(rondel_p2p *p2p, const rondel_notice *why, bool wait)
{
    bool over = true;

    for (rondel_device_peer *at = p2p->device_peers; at; at = at->next)
        over &= fail_peer(p2p, at, why, wait);
    return over;
}

/* One pair's kernel may be queued behind another's, so all aborts begin before
 * any is waited for. */
bool rondel__transfers_fail_all(rondel_p2p *p2p, const rondel_notice *why,
                                bool wait)
{
    rondel_rts *rts;

    for (rondel_device_peer *at = p2p->device_peers; at; at = at->next)
        STAILQ_CONCAT(&p2p->matched_on_device, &at->matched);
    while ((rts = pop_rts(&p2p->matched_on_device))) {
        rondel__p2p_complete(p2p, rts->receive, why->status, why->text);
        rondel__rts_free(rts);
    }
    rondel__p2p_fail_list(p2p, &p2p->awaiting_stream, why);
    return fail_peers(p2p, why, false) || (wait && fail_peers(p2p, why, true));
}

bool rondel__transfers_close(rondel_p2p *p2p, bool wait)
{
    rondel_device_peer *first;

    while ((first = p2p->device_peers) &&
           rondel__pair_close(first->pair, wait)) {
        p2p->device_peers = first->next;
        free(first);
    }
    return !first;
}
