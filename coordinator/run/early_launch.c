#include "coordinator/run/early_launch.h"

#include "coordinator/run/fusion.h"

#include <stdlib.h>

/* Further calls wait for the negotiation. So a rank that is far ahead of its
 * peers blocks in Rondel, which can name them, and not in CUDA. */
enum { MOST_UNDECIDED = 64 };

/* The batch that fusion will form of a call's items. */
typedef struct early_batch {
    rondel_batch batch;
    rondel_span *spans; /* allocated, if there are several */
} early_batch;

static bool is_one_even_batch(const rondel_item *items, size_t count,
                              const rondel_header *header, int ranks)
{
    bool one = count > 0 && count <= rondel__most_batch_items(
                                         rondel__traits(header->kind), ranks);

    for (size_t i = 0; one && i < count; i++)
        one = !rondel__item_is_uneven(&items[i], header, ranks) &&
              memcmp(&items[i].arithmetic, &items[0].arithmetic,
                     sizeof items[0].arithmetic) == 0;
    return one;
}

/* Returns false if memory is short. */
static bool form_batch(early_batch *self, rondel_payload *payload)
{
    rondel_item *items = rondel__payload_items(payload);

    rondel__batch_of(&self->batch, items);
    self->batch.whole = true;
    self->batch.fence = payload->ready;
    self->spans = NULL;
    if (payload->count == 1)
        return true;
    self->spans = malloc(payload->count * sizeof *self->spans);
    for (size_t i = 0; self->spans && i < payload->count; i++)
        self->spans[i] = items[i].span;
    self->batch.spans = self->spans;
    self->batch.span_count = payload->count;
    return self->spans != NULL;
}

static void refuse_capture(rondel_call *call, const rondel_caller *caller,
                           const char *reason)
{
    const rondel_header *header = call->signature.data;

    if (header->order != RONDEL_CAPTURED || call->launches_early)
        return;
    rondel__set_error("a CUDA graph cannot capture this call: %s", reason);
    rondel__call_refuse(call, caller, RONDEL_ERR_UNSUPPORTED);
}

void rondel__early_check(rondel_call *call, const rondel_caller *caller)
{
    const rondel_header *header = call->signature.data;
    const char *path = rondel__cuda_path_name(caller->cuda);
    rondel_payload *payload = &call->payload;
    early_batch early;

    if (header->op == RONDEL_ADASUM) {
        refuse_capture(call, caller, "Adasum needs the host between its steps");
        return;
    }
    if (!is_one_even_batch(rondel__payload_items(payload), payload->count,
                           header, caller->size)) {
        refuse_capture(call, caller,
                       "its tensors must have one dtype, and the same number "
                       "of rows for every rank");
        return;
    }
    rondel__payload_items(payload)->header = header;
    call->launches_early = form_batch(&early, payload) &&
                           rondel__cuda_can_launch(caller->cuda, &early.batch);
    free(early.spans);
    refuse_capture(call, caller,
                   path && strcmp(path, "nccl") != 0
                       ? "that needs the nccl path, which the group could not "
                         "take"
                       : "it must have run once before, and NCCL must have "
                         "its arithmetic (see docs/gpu.md)");
}

/* A captured call launches nothing yet, so other groups do not matter to it. */
void rondel__early_admit(rondel_call *call, const rondel_queue *queue)
{
    const rondel_header *header = call->signature.data;

    if (header->order == RONDEL_CAPTURED)
        call->launches_early &= queue->unlaunched == 0;
    else
        call->launches_early &= queue->context->unlaunched == 0 &&
                                queue->early_undecided < MOST_UNDECIDED;
    call->launches_early &= !queue->joining;
    refuse_capture(call, &queue->caller,
                   "wait for the group's earlier calls first");
}

/* The request cannot complete meanwhile. It is reported even so, because NCCL
 * may block until a peer has launched, and that peer may wait for the
 * agreement. */
rondel_status rondel__early_launch(rondel_request *request)
{
    rondel_context *context = request->context;
    rondel_cuda *cuda = request->queue->caller.cuda;
    early_batch early;
    /* Without the lock, fusion may change the items. */
    bool formed = form_batch(&early, &request->payload);
    rondel_status status;

    rondel__unlock(context);
    status = formed ? rondel__cuda_launch(cuda, &early.batch,
                                          request->payload.stream)
                    : rondel__no_memory("the list of tensors");
    free(early.spans);
    rondel__lock(context);
    request->launch = status == RONDEL_OK ? RONDEL_LAUNCHED_EARLY
                                          : RONDEL_EARLY_LAUNCH_FAILED;
    if (status == RONDEL_OK && request->outcome == RONDEL_OK)
        rondel__request_set_fence(request, request->payload.ready);
    return status;
}

void rondel__early_end_cancelled(struct rondel_requests *cancelled)
{
    rondel_request *request;
    bool ended = true;

    while (ended && (request = STAILQ_FIRST(cancelled))) {
        rondel_context *context = request->context;

        rondel__lock(context);
        ended =
            request->launch != RONDEL_LAUNCHING_EARLY &&
            rondel__cuda_test_ready(request->queue->caller.cuda,
                                    request->payload.ready) != RONDEL_PENDING;
        if (ended)
            rondel__request_complete(rondel__requests_pop(cancelled));
        rondel__unlock(context);
    }
}
