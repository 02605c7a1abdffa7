#include "test/unit/simulation.h"

#include "coordinator/call/mismatch.h"
#include "coordinator/protocol/channel.h"
#include "coordinator/run/fusion.h"
#include "core/containers/hash.h"
#include "core/util/util.h"
#include "test/support/random.h"
#include "test/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_CALLS = 64, MOST_SWEEPS = 100000, FUSION_BYTES = 400 };

typedef struct world world;

typedef struct member {
    world *world;
    int rank;
    rondel_placement placement;
    rondel_tree tree;
    rondel_registry registry;
    rondel_negotiator negotiator;
    rondel_channel *shm_channel;
    rondel_buffer from_parent, to_parent; /* on the wire */
    uint64_t wire_bytes, messages;

    /* A step's calls are all made, and all decided, before the next. */
    int step, made, delivered, unnamed_made, unnamed_decided;
    int order[MOST_CALLS];
    rondel_entry *calls[MOST_CALLS];
    bool has_made[MOST_CALLS];
    bool left, finished;

    rondel_fusion *fusion;
    rondel_item *items; /* one for each call of the run */
    uint64_t decision_digest, batch_digest;
    int decided, batches;
} member;

struct world {
    scenario plan;
    uint64_t random;
    member *members;
    int calls;               /* in a step, its join included */
    int *makers;             /* ranks that have made each call of the run */
    int *latest;             /* the last rank to make it, or to join instead */
    uint64_t now;            /* calls made so far, as a clock */
    int leaving_rank;        /* a rank */
    rondel_segment *segment; /* for the channel's doorbells */
    rondel_region slots_region; /* the channel's shared memory */
    outcome result;
};

/* ---- The application ---- */

static bool chance(world *job, int percent)
{
    return job->plan.deterministic ||
           (int)random_below(&job->random, 100) < percent;
}

static int deviation_of(const world *job, int rank, int step, int call)
{
    return job->plan.deviation ? job->plan.deviation(rank, step, call) : 0;
}

static int64_t elements_of(const world *job, int step, int call)
{
    return 10 + call % 7 + (job->plan.reshaping ? (step + call) / 3 : 0);
}

static rondel_dtype dtype_of(int call)
{
    return call % 3 ? RONDEL_FLOAT32 : RONDEL_INT64;
}

static bool is_join(const world *job, int call)
{
    return call == job->plan.named + job->plan.unnamed;
}

/* One rank makes every call, so that all are decided. Others may make none. */
static bool skips(world *job, const member *self, int call)
{
    return job->plan.joining && !is_join(job, call) &&
           self->rank != self->step % job->plan.ranks &&
           !chance(job, self->rank % 3 * 45);
}

static rondel_entry *intern_call(member *self, int call)
{
    const world *job = self->world;
    int deviation = deviation_of(job, self->rank, self->step, call);
    struct {
        rondel_header header;
        rondel_tensor_desc tensor;
        int64_t extent;
    } valid = {{RONDEL_ALLREDUCE, RONDEL_SUM, .prescale = 1, .postscale = 1,
                .count = 1},
               {dtype_of(call), 1, 0},
               elements_of(job, self->step, call) + deviation};
    struct {
        rondel_header header;
        char text[8];
    } refusal = {{RONDEL_REFUSAL, .status = RONDEL_ERR_NOMEM}, "no room"};
    char name[32] = "";

    if (call < job->plan.named)
        snprintf(name, sizeof name, "%d.weight", call);
    if (is_join(job, call))
        snprintf(name, sizeof name, RONDEL_JOIN_NAME);
    return rondel__registry_intern(
        &self->registry, (rondel_bytes){name, strlen(name)},
        deviation < 0 ? (rondel_bytes){&refusal, sizeof refusal}
                      : (rondel_bytes){&valid, sizeof valid});
}

static void note_arrival(member *self, int call)
{
    const world *job = self->world;
    int first = self->step * job->calls;

    job->makers[first + call]++;
    job->latest[first + call] = self->rank;
    self->has_made[call] = true;
    for (int other = 0; is_join(job, call) && other < call; other++) {
        if (!self->has_made[other])
            job->latest[first + other] = self->rank;
        self->has_made[other] = false;
    }
}

static void make_call(member *self)
{
    world *job = self->world;
    int call;

    if (self->made == 0)
        random_order(&job->random, self->order, job->calls - job->plan.joining);
    call = is_join(job, self->made) ? self->made : self->order[self->made];
    self->made++;
    if (skips(job, self, call))
        return;
    if (call >= job->plan.named && !is_join(job, call))
        call = job->plan.named + self->unnamed_made++;
    self->calls[call] = intern_call(self, call);
    REQUIRE(self->calls[call] != NULL);
    note_arrival(self, call);
    rondel__negotiator_report(&self->negotiator, self->calls[call],
                              job->plan.deterministic ? 0 : ++job->now);
}

static void leave(member *self)
{
    const scenario *plan = &self->world->plan;
    rondel_notice notice = {RONDEL_ERR_SHUTDOWN, self->rank, false, "done"};

    self->left = true;
    if (plan->leave_broken) {
        rondel__set_error("broken");
        rondel__negotiator_fail(&self->negotiator, RONDEL_ERR_SYSTEM);
    } else {
        rondel__negotiator_leave(&self->negotiator, &notice);
    }
}

static bool wants_to_leave(const member *self)
{
    const world *job = self->world;

    if (job->plan.leave_after == 0)
        return self->step == job->plan.steps;
    return self->rank == job->leaving_rank &&
           self->decided >= job->plan.leave_after;
}

static void run_batch(member *self)
{
    const rondel_batch *batch = rondel__fusion_next(self->fusion);

    self->batches++;
    for (size_t i = 0; i < batch->span_count; i++)
        self->batch_digest = rondel__hash_mix(
            self->batch_digest + self->batches,
            (const rondel_item *)batch->spans[i].input - self->items);
}

static void compute(member *self)
{
    world *job = self->world;
    bool running = self->negotiator.delivered == RONDEL_RUNNING;

    if (running && !self->left && wants_to_leave(self))
        leave(self);
    while (running && !self->left && self->step < job->plan.steps &&
           self->made < job->calls && chance(job, 70))
        make_call(self);
    while (rondel__fusion_ready(self->fusion) && chance(job, 70))
        run_batch(self);
    if (!running && !self->finished && !rondel__fusion_ready(self->fusion)) {
        self->finished = true;
        rondel__negotiator_finish(&self->negotiator);
    }
}

/* ---- The listener ---- */

static bool is_mismatched(const world *job, int step, int call)
{
    for (int rank = 0; rank < job->plan.ranks; rank++)
        if (deviation_of(job, rank, step, call) != 0)
            return true;
    return false;
}

static void fuse_call(member *self, int call)
{
    static const rondel_header header = {RONDEL_ALLREDUCE, .op = RONDEL_SUM};
    rondel_item *item = &self->items[self->step * self->world->calls + call];

    *item = (rondel_item){
        .header = &header,
        .span = {item, .count = elements_of(self->world, self->step, call)},
        .arithmetic.dtype = dtype_of(call)};
    rondel__fusion_add(self->fusion, item, 0);
}

/* All ranks must match rank 0, so this need only be done there. */
static void check_decision(member *self, int call, rondel_entry *entry)
{
    outcome *result = &self->world->result;
    bool mismatched = is_mismatched(self->world, self->step, call);

    CHECK(mismatched == (entry != self->calls[call]),
          "call %d of step %d is %s", call, self->step,
          mismatched ? "not mismatched" : "mismatched");
    if (!mismatched)
        return;
    result->mismatched++;
    result->last_failure = rondel__explain(entry, 0, &self->placement);
    snprintf(result->message, sizeof result->message, "%s",
             rondel_last_error());
}

static int call_of(member *self, const rondel_entry *entry)
{
    const world *job = self->world;

    if (entry->key->joins)
        return job->calls - 1;
    return rondel__entry_is_named(entry)
               ? (int)strtol(entry->key->text, NULL, 10)
               : job->plan.named + self->unnamed_decided++;
}

static rondel_status on_decided(void *context, rondel_entry *entry,
                                const rondel_arrival *last)
{
    member *self = context;
    world *job = self->world;
    int call = call_of(self, entry);
    int index = self->step * job->calls + call;

    if (!self->calls[call]) { /* this rank has joined */
        REQUIRE(job->plan.joining && self->made == job->calls);
        self->calls[call] = rondel__entry_ref(entry);
    }
    REQUIRE(job->makers[index] == job->plan.ranks - last->absent);
    REQUIRE(!entry->key->joins || self->delivered == job->calls - 1);
    REQUIRE(job->plan.deterministic || job->latest[index] == last->rank);
    if (self->rank == 0)
        check_decision(self, call, entry);
    if (entry == self->calls[call])
        fuse_call(self, call);
    self->decided++;
    self->decision_digest = rondel__hash(self->decision_digest + call,
                                         entry->signature, entry->size);

    rondel__entry_unref(&self->registry, self->calls[call]);
    self->calls[call] = NULL;
    if (++self->delivered == job->calls) {
        self->step++;
        self->made = self->delivered = 0;
        self->unnamed_made = self->unnamed_decided = 0;
    }
    return RONDEL_OK;
}

static void on_cut(void *context)
{
    rondel__fusion_cut(((member *)context)->fusion);
}

static void on_ended(void *context, const rondel_notice *notice)
{
    const member *self = context;

    REQUIRE(notice->broken == self->world->plan.leave_broken);
    REQUIRE(strstr(notice->text, notice->broken ? "broken" : "done") != NULL);
}

/* ---- The network ---- */

/* Some of the bytes: often all, and sometimes a few bytes of one message. */
static rondel_bytes take_piece(world *job, rondel_buffer *bytes, char *room,
                               size_t room_bytes)
{
    size_t most = chance(job, 70) ? room_bytes : random_below(&job->random, 40);

    return (rondel_bytes){room, rondel__buffer_take(bytes, room, most)};
}

static void transmit(member *sender, rondel_buffer *wire, rondel_bytes piece)
{
    if (piece.size == 0)
        return;
    REQUIRE(rondel__buffer_reserve(wire, piece.size));
    rondel__buffer_put(wire, piece.data, piece.size);
    sender->wire_bytes += piece.size;
    sender->messages++;
}

static void use_tree(member *self)
{
    rondel_negotiator *negotiator = &self->negotiator;
    world *job = self->world;
    char room[RONDEL_FRAME_BYTES];
    rondel_bytes piece;

    for (int link = 0; link < self->tree.branch_count; link++) {
        member *child = &job->members[self->tree.branches[link].rank];

        piece = take_piece(job, link ? &child->to_parent : &self->from_parent,
                           room, sizeof room);
        self->wire_bytes += piece.size;
        self->messages += piece.size > 0;
        rondel__negotiator_receive(negotiator, link ? link : RONDEL_FROM_PARENT,
                                   piece);
    }
    if (chance(job, 60))
        rondel__negotiator_cut(negotiator);

    transmit(self, &self->to_parent,
             take_piece(job, &negotiator->up.out, room, sizeof room));
    piece = take_piece(job, &negotiator->down.out, room, sizeof room);
    for (int link = 1; link < self->tree.branch_count; link++)
        transmit(self,
                 &job->members[self->tree.branches[link].rank].from_parent,
                 piece);
}

static void use_shm_channel(member *self)
{
    if (self->negotiator.closed)
        return;
    if (chance(self->world, 80))
        self->shm_channel->ops->poll(self->shm_channel);
    self->shm_channel->ops->exchange(self->shm_channel, &self->negotiator);
}

/* ---- The job ---- */

static void open_member(world *job, int rank, const int *leaders)
{
    member *self = &job->members[rank];
    rondel_listener listener = {on_decided, on_cut, on_ended, self};

    self->world = job;
    self->rank = rank;
    self->fusion = malloc(sizeof *self->fusion);
    self->items =
        calloc((size_t)job->plan.steps * job->calls, sizeof *self->items);
    REQUIRE(self->fusion && self->items);
    rondel__fusion_init(self->fusion, FUSION_BYTES, job->plan.ranks);
    REQUIRE(!rondel__placement_init(&self->placement, rank, job->plan.ranks,
                                    leaders));
    if (rank > 0) { /* every rank's lists are the same, and large */
        rondel__placement_destroy(&self->placement);
        self->placement.rank_at = job->members[0].placement.rank_at;
        self->placement.position_of = job->members[0].placement.position_of;
        self->placement.world_rank = job->members[0].placement.world_rank;
        self->placement.node_start = job->members[0].placement.node_start;
    }
    REQUIRE(!rondel__registry_init(&self->registry));
    if (job->plan.shm_channel) {
        REQUIRE(!rondel__tree_init_replicated(&self->tree, &self->placement));
        REQUIRE(!rondel__shm_channel_open(
            &self->tree, job->segment, job->slots_region, &self->shm_channel));
    } else {
        REQUIRE(!rondel__tree_init(&self->tree, &self->placement));
    }
    REQUIRE(!rondel__negotiator_init(&self->negotiator, &self->tree,
                                     &self->registry, job->plan.slots,
                                     listener));
}

static void close_member(member *self)
{
    for (int call = 0; call < MOST_CALLS; call++)
        rondel__entry_unref(&self->registry, self->calls[call]);
    if (self->shm_channel)
        self->shm_channel->ops->close(self->shm_channel);
    rondel__negotiator_destroy(&self->negotiator);
    REQUIRE(self->registry.entries.count == 0);
    rondel__registry_destroy(&self->registry);
    rondel__tree_destroy(&self->tree);
    if (self->rank == 0)
        rondel__placement_destroy(&self->placement);
    rondel__buffer_destroy(&self->from_parent);
    rondel__buffer_destroy(&self->to_parent);
    free(self->items);
    free(self->fusion);
}

static void open_world(world *job)
{
    size_t ranks = (size_t)job->plan.ranks;
    size_t calls = (size_t)job->plan.steps * job->calls;
    int *leaders = calloc(ranks, sizeof *leaders);
    int *leader_of_node = calloc((size_t)job->plan.nodes, sizeof(int));

    job->members = calloc(ranks, sizeof *job->members);
    job->makers = calloc(calls, sizeof(int));
    job->latest = calloc(calls, sizeof(int));
    job->slots_region.stride = rondel__shm_channel_bytes();
    job->slots_region.base =
        mmap(NULL, ranks * job->slots_region.stride, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(leaders && leader_of_node && job->members && job->makers &&
            job->latest && job->slots_region.base != MAP_FAILED);
    REQUIRE(!rondel__segment_open_private(rondel__os_select(false), 0,
                                          &job->segment));

    for (int rank = 0; rank < job->plan.ranks; rank++) {
        uint64_t nodes = (uint64_t)job->plan.nodes;
        int *leader = &leader_of_node[job->plan.deterministic
                                          ? rank * nodes / ranks
                                          : random_below(&job->random, nodes)];

        if (*leader == 0)
            *leader = rank + 1;
        leaders[rank] = *leader - 1;
    }
    for (int rank = 0; rank < job->plan.ranks; rank++)
        open_member(job, rank, leaders);
    job->leaving_rank = (int)random_below(&job->random, ranks);
    free(leader_of_node);
    free(leaders);
}

static void close_world(world *job)
{
    for (int rank = 0; rank < job->plan.ranks; rank++)
        close_member(&job->members[rank]);
    rondel__segment_close(job->segment);
    munmap(job->slots_region.base,
           (size_t)job->plan.ranks * job->slots_region.stride);
    free(job->latest);
    free(job->makers);
    free(job->members);
}

/* Gives some ranks a turn, and says whether all have closed. */
static bool sweep(world *job)
{
    bool closed = true;

    for (int turn = 0; turn < job->plan.ranks; turn++) {
        uint64_t pick = random_below(&job->random, (uint64_t)job->plan.ranks);
        member *self =
            &job->members[job->plan.deterministic ? (uint64_t)turn : pick];

        compute(self);
        (job->plan.shm_channel ? use_shm_channel : use_tree)(self);
    }
    for (int rank = 0; rank < job->plan.ranks; rank++)
        closed &= job->members[rank].negotiator.closed;
    return closed;
}

static void check_member(world *job, const member *self)
{
    const member *first = &job->members[0];
    outcome *result = &job->result;

    CHECK(rondel__buffer_size(&self->from_parent) == 0 &&
              rondel__buffer_size(&self->to_parent) == 0 &&
              rondel__buffer_size(&self->negotiator.up.out) == 0 &&
              rondel__buffer_size(&self->negotiator.down.out) == 0,
          "rank %d closed with messages in flight", self->rank);
    CHECK(job->plan.leave_broken ||
              (self->decision_digest == first->decision_digest &&
               self->batch_digest == first->batch_digest &&
               STAILQ_EMPTY(&self->fusion->queue)),
          "rank %d and rank 0 ran different batches (seed %llu)", self->rank,
          (unsigned long long)job->plan.seed);
    result->busiest_bytes =
        rondel__max(result->busiest_bytes, self->wire_bytes);
    result->busiest_messages =
        rondel__max(result->busiest_messages, self->messages);
    result->most_entries =
        rondel__max(result->most_entries, self->registry.entries.count);
}

outcome simulate(scenario plan)
{
    world job = {.plan = plan,
                 .random = plan.seed,
                 .calls = plan.named + plan.unnamed + plan.joining};
    int sweeps = 0;

    REQUIRE(job.calls <= MOST_CALLS);
    open_world(&job);
    while (!sweep(&job))
        REQUIRE(++sweeps < MOST_SWEEPS);
    for (int rank = 0; rank < plan.ranks; rank++)
        check_member(&job, &job.members[rank]);
    job.result.decided = job.members[0].decided;
    job.result.batches = job.members[0].batches;
    close_world(&job);
    return job.result;
}
