/*
 * Finds out which ranks have made which optional calls.
 *
 * The ranks compare hashes of their lists, which is usually all. If they have
 * made different calls of the same list, they exchange a byte for each call.
 * Only if the lists themselves differ do they gather the names.
 */
#include "core/containers/buffer.h"
#include "core/containers/hash.h"
#include "core/util/status.h"

#include <stdlib.h>

/* A listing is one call in one rank's list. */
typedef struct listing {
    const char *name;
    uint64_t variant;
    bool is_made;
    rondel_optional_call *own; /* NULL if it is another rank's */
} listing;

/* A listing travels as its variant, a byte for is_made, and its name. */
enum { NAME_OFFSET = sizeof(uint64_t) + 1 };

/* A stage is what follows once a request has completed. */
typedef rondel_status (*stage)(rondel_reconciliation *self);

struct rondel_reconciliation {
    rondel_group *group;
    rondel_request *request; /* NULL once it is over */
    stage next;
    rondel_error error;
    listing *own; /* sorted by name */
    size_t own_count;

    /* The exchanges borrow these. */
    int64_t hashes[4];
    uint8_t *made;
    rondel_buffer packed;
    char *gathered;
    size_t gathered_bytes;

    listing *all; /* sorted by name, with room for all that was gathered */
    size_t all_count;
    size_t settled;      /* the listings in `all` that have been dealt with */
    size_t active_ranks; /* those that have not joined */
    char name[];
};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const listing *)a)->name, ((const listing *)b)->name);
}

static rondel_status start_maximum(rondel_reconciliation *self, void *values,
                                   rondel_dtype dtype, size_t count)
{
    int64_t extent = (int64_t)count;
    rondel_tensor tensor = rondel_tensor_of(values, values, dtype, 1, &extent);

    return rondel_allreduce_async(self->group, self->name, &tensor, 1,
                                  RONDEL_MAX, NULL, &self->request);
}

static rondel_status start_refusal(rondel_reconciliation *self,
                                   const char *name, const char *why)
{
    const rondel_tensor nothing = {.size = sizeof nothing};
    const rondel_options options = {.size = sizeof options, .refusal = why};

    return rondel_allreduce_async(self->group, name, &nothing, 1, RONDEL_MAX,
                                  &options, &self->request);
}

/* ---- Different lists ---- */

/* Take the next listings that have one name, and tell this rank's call of
 * them. Returns whether other ranks wait for this one in vain. */
static bool settle_next_name(rondel_reconciliation *self)
{
    const listing *first = &self->all[self->settled];
    rondel_optional_call *own = NULL;
    bool is_needed = false;
    bool is_common = true;
    size_t ranks = 0;

    while (self->settled < self->all_count &&
           by_name(first, first + ranks) == 0) {
        is_needed |= first[ranks].is_made;
        is_common &= first[ranks].variant == first->variant;
        own = own ? own : first[ranks].own;
        self->settled++;
        ranks++;
    }
    is_common &= ranks == self->active_ranks;
    if (own) {
        own->is_needed = is_needed;
        own->is_common = is_common;
    }
    return is_needed && !is_common && !(own && own->is_made);
}

/* All ranks go by the order of the names, so each refusal can be waited for. */
static rondel_status refuse_next_call(rondel_reconciliation *self)
{
    while (self->settled < self->all_count) {
        const char *name = self->all[self->settled].name;

        if (settle_next_name(self))
            return start_refusal(self, name,
                                 "it has skipped this call, which not all "
                                 "ranks have listed alike");
    }
    return RONDEL_OK;
}

static rondel_status after_lists(rondel_reconciliation *self)
{
    for (size_t at = 0; at < self->gathered_bytes;) {
        const char *bytes = self->gathered + at;
        listing *other = &self->all[self->all_count];

        *other =
            (listing){bytes + NAME_OFFSET, 0, bytes[NAME_OFFSET - 1], NULL};
        memcpy(&other->variant, bytes, sizeof other->variant);
        at += NAME_OFFSET + strlen(other->name) + 1;
        if (*other->name) {
            const listing *own = bsearch(other, self->own, self->own_count,
                                         sizeof *own, by_name);

            other->own = own ? own->own : NULL;
            self->all_count++;
        } else {
            self->active_ranks++;
        }
    }
    qsort(self->all, self->all_count, sizeof *self->all, by_name);
    self->next = refuse_next_call;
    return refuse_next_call(self);
}

/* All the memory is taken here, where a failure reaches every rank. */
static rondel_status allocate_lists(const rondel_output *output, void **memory,
                                    void *arg)
{
    rondel_reconciliation *self = arg;

    self->gathered_bytes = output->bytes;
    *memory = self->gathered = malloc(output->bytes);
    self->all = calloc(output->bytes / NAME_OFFSET, sizeof *self->all);
    return self->gathered && self->all ? RONDEL_OK : RONDEL_ERR_NOMEM;
}

static bool pack(rondel_buffer *packed, const listing *call)
{
    size_t name_bytes = strlen(call->name) + 1;

    if (!rondel__buffer_reserve(packed, NAME_OFFSET + name_bytes))
        return false;
    rondel__buffer_put(packed, &call->variant, sizeof call->variant);
    rondel__buffer_put(packed, &(uint8_t){call->is_made}, 1);
    rondel__buffer_put(packed, call->name, name_bytes);
    return true;
}

/* Each list begins with an empty name, by which the active ranks are counted.
 */
static rondel_status gather_lists(rondel_reconciliation *self)
{
    rondel_options options = {.size = sizeof options,
                              .allocator = allocate_lists,
                              .allocator_arg = self};
    bool is_packed = pack(&self->packed, &(listing){.name = ""});
    rondel_tensor tensor;
    int64_t bytes;

    for (size_t i = 0; is_packed && i < self->own_count; i++)
        is_packed = pack(&self->packed, &self->own[i]);
    bytes = (int64_t)rondel__buffer_size(&self->packed);
    tensor =
        rondel_tensor_of(self->packed.memory, NULL, RONDEL_UINT8, 1, &bytes);
    options.refusal = is_packed ? NULL : "out of memory for a list of calls";
    self->next = after_lists;
    return rondel_allgather_async(self->group, self->name, &tensor, 1, &options,
                                  &self->request);
}

/* ---- Equal lists ---- */

static rondel_status after_bytes(rondel_reconciliation *self)
{
    for (size_t i = 0; i < self->own_count; i++) {
        self->own[i].own->is_needed = self->made[i];
        self->own[i].own->is_common = true;
    }
    return RONDEL_OK;
}

/* The maximum of a hash and that of its complement show whether all ranks have
 * the same. A rank that has joined changes neither. */
static rondel_status after_hashes(rondel_reconciliation *self)
{
    if (self->hashes[0] != ~self->hashes[1])
        return gather_lists(self);
    if (self->hashes[2] == ~self->hashes[3])
        return after_bytes(self);
    self->next = after_bytes;
    return start_maximum(self, self->made, RONDEL_UINT8, self->own_count);
}

static rondel_status compare_hashes(rondel_reconciliation *self)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < self->own_count; i++) {
        const listing *call = &self->own[i];

        hash = rondel__hash(hash, call->name, strlen(call->name));
        hash = rondel__hash_mix(hash, call->variant);
        self->made[i] = call->is_made;
    }
    self->hashes[0] = (int64_t)hash;
    self->hashes[1] = ~self->hashes[0];
    self->hashes[2] = (int64_t)rondel__hash(0, self->made, self->own_count);
    self->hashes[3] = ~self->hashes[2];
    return start_maximum(self, self->hashes, RONDEL_INT64, 4);
}

/* ---- The public calls ---- */

static rondel_status check_names(const rondel_reconciliation *self)
{
    for (size_t i = 0; i < self->own_count; i++) {
        const char *name = self->own[i].name;

        if ((i > 0 && strcmp(name, self->own[i - 1].name) == 0) ||
            strcmp(name, self->name) == 0)
            return rondel__fail(RONDEL_ERR_INVALID,
                                "the name \"%.200s\" is used twice", name);
    }
    return RONDEL_OK;
}

static rondel_status read_calls(rondel_reconciliation *self,
                                rondel_optional_call *calls, size_t count)
{
    if (!*self->name)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "a reconciliation needs a name");
    if ((count > 0 && !calls) || count > RONDEL_MAX_REQUESTS)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the list of %zu calls is NULL, or longer than %d",
                            count, RONDEL_MAX_REQUESTS);
    self->own = calloc(count + 1, sizeof *self->own);
    self->made = malloc(count + 1);
    if (!self->own || !self->made)
        return rondel__no_memory("a list of calls");
    for (size_t i = 0; i < count; i++) {
        if (!calls[i].name || !*calls[i].name)
            return rondel__fail(RONDEL_ERR_INVALID,
                                "optional call %zu has no name", i);
        self->own[i] = (listing){calls[i].name, calls[i].variant,
                                 calls[i].is_made != 0, &calls[i]};
    }
    self->own_count = count;
    qsort(self->own, count, sizeof *self->own, by_name);
    return check_names(self);
}

static void destroy(rondel_reconciliation *self)
{
    rondel_release(self->request);
    rondel__buffer_destroy(&self->packed);
    free(self->all);
    free(self->gathered);
    free(self->made);
    free(self->own);
    free(self);
}

/* A call without a request fails on the peers, which would otherwise wait. */
static rondel_status fail_on_peers(rondel_group *group, const char *name)
{
    return rondel_barrier_async(group, name, NULL);
}

rondel_status rondel_reconcile_start(rondel_group *group, const char *name,
                                     rondel_optional_call *calls,
                                     size_t call_count,
                                     rondel_reconciliation **reconciliation)
{
    size_t name_bytes = name ? strlen(name) : 0;
    rondel_reconciliation *self;
    rondel_status status;

    if (!reconciliation)
        return fail_on_peers(group, name);
    *reconciliation = NULL;
    if (!(self = calloc(1, sizeof *self + name_bytes + 1))) {
        fail_on_peers(group, name);
        return rondel__no_memory("a reconciliation");
    }
    memcpy(self->name, name ? name : "", name_bytes);
    self->group = group;
    self->next = after_hashes;
    if (rondel__error_keep(&self->error, read_calls(self, calls, call_count)))
        status = compare_hashes(self);
    else
        status = start_refusal(self, name, self->error.text);
    if (status == RONDEL_OK)
        *reconciliation = self;
    else
        destroy(self);
    return status;
}

/* Go on from a request that has completed. A refusal always fails. */
static void advance(rondel_reconciliation *self, rondel_status status)
{
    bool was_refusal =
        self->next == refuse_next_call &&
        (status == RONDEL_ERR_INVALID || status == RONDEL_ERR_MISMATCH);
    bool goes_on = was_refusal || rondel__error_keep(&self->error, status);

    rondel_release(self->request);
    self->request = NULL;
    if (goes_on)
        rondel__error_keep(&self->error, self->next(self));
}

rondel_status rondel_reconcile_wait(rondel_reconciliation *self,
                                    uint64_t timeout_ns)
{
    if (!self)
        return rondel__fail(RONDEL_ERR_INVALID, "the reconciliation is NULL");
    while (self->request) {
        rondel_status status = rondel_wait_for(self->request, timeout_ns);

        /* A callback may not wait, which leaves the request pending. */
        if (status == RONDEL_PENDING ||
            (status == RONDEL_ERR_STATE &&
             rondel_test(self->request) != RONDEL_ERR_STATE))
            return status;
        advance(self, status);
    }
    return rondel__error_raise(&self->error);
}

static void destroy_when_done(rondel_request *request, rondel_status status,
                              void *self)
{
    (void)request;
    (void)status;
    destroy(self);
}

void rondel_reconcile_free(rondel_reconciliation *self)
{
    if (!self)
        return;
    /* An engine that takes no callback has stopped, and has no calls left. */
    if (!self->request ||
        rondel_on_done(self->request, destroy_when_done, self) != RONDEL_OK)
        destroy(self);
}
