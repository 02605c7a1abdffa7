/* Scripts in which the peers behave, written by the production encoder. */
#include "test/fuzz/script.h"

#include "core/util/status.h"
#include "core/util/util.h"

enum { MOST_CALLS = 6 };

void stage_open(stage *self, scene plan)
{
    int ranks = 1 + plan.ranks % MOST_RANKS;
    int hosts = plan.replicated % 4 == 0 ? 1 : 1 + plan.hosts % ranks;
    int leaders[MOST_RANKS];

    for (int rank = 0; rank < ranks; rank++)
        leaders[rank] = rank % hosts;
    self->slots = 1 + plan.slots % 8U;
    REQUIRE(!rondel__placement_init(&self->placement, plan.rank % ranks, ranks,
                                    leaders));
    REQUIRE(!(plan.replicated % 4 == 0
                  ? rondel__tree_init_replicated
                  : rondel__tree_init)(&self->tree, &self->placement));
    REQUIRE(!rondel__registry_init(&self->registry));
}

/* The registry asserts that no reference is left. */
void stage_close(stage *self)
{
    rondel__registry_destroy(&self->registry);
    rondel__tree_destroy(&self->tree);
    rondel__placement_destroy(&self->placement);
}

/* The low bits choose the name, so that neighbours by four disagree. */
rondel_entry *stage_call(stage *self, unsigned number)
{
    static const char *const names[] = {"", "a", "b", RONDEL_JOIN_NAME};
    const char *name = names[number % COUNT_OF(names)];
    uint8_t kind = (uint8_t)(*name == 'r' ? RONDEL_JOIN : number / 4 % 13);
    bool bare = kind == RONDEL_BARRIER || kind == RONDEL_JOIN;
    int64_t rows = rondel__is_ragged(rondel__traits(kind))
                       ? RONDEL_ANY_ROWS
                       : self->placement.size;
    struct {
        rondel_header header;
        struct {
            rondel_tensor_desc desc;
            int64_t shape[2];
        } tensors[2];
    } call = {{kind, RONDEL_SUM, .prescale = 1, .postscale = 1,
               .count = bare ? 0 : 2},
              {{{RONDEL_FLOAT32, 2, 0}, {rows, 3}},
               {{RONDEL_INT64, 2, 0}, {rows, number / 52}}}};
    rondel_bytes signature = {&call, bare ? sizeof call.header : sizeof call};
    rondel_refusal room;
    rondel_entry *entry;

    rondel__set_error("no room");
    if (kind == 0)
        signature = rondel__refusal_write(&room, RONDEL_ERR_NOMEM);
    entry = rondel__registry_intern(
        &self->registry, (rondel_bytes){name, strlen(name)}, signature);
    REQUIRE(entry);
    return entry;
}

/* Between the first of the voters and the others. */
static rondel_entry *dispute_of(stage *self, unsigned number,
                                rondel_range positions)
{
    rondel_entry *one = stage_call(self, number);
    rondel_entry *other = stage_call(self, number + 4);
    rondel_mismatch mismatch = {0};
    rondel_entry *entry;

    rondel__mismatch_add(&mismatch, rondel__entry_signature(one),
                         (rondel_range){positions.first, 1});
    rondel__mismatch_add(
        &mismatch, rondel__entry_signature(other),
        (rondel_range){positions.first + 1, positions.count - 1});
    entry = rondel__mismatch_intern(&mismatch, &self->registry,
                                    rondel__entry_name(one));
    rondel__entry_unref(&self->registry, one);
    rondel__entry_unref(&self->registry, other);
    REQUIRE(entry);
    return entry;
}

/* A neighbour. Its own registry keeps its slots apart from the others'. */
typedef struct peer {
    stage stage;
    rondel_encoder encoder;
    rondel_range positions;
    uint8_t act;
} peer;

static void put_act(rondel_buffer *out, unsigned act, size_t length)
{
    fuzz_put(out, (uint8_t[]){(uint8_t)act, (uint8_t)length}, 2);
}

static void send_in_pieces(peer *from, uint64_t *random, rondel_buffer *out)
{
    char piece[UINT8_MAX];
    size_t bytes;

    while ((bytes = rondel__buffer_take(
                &from->encoder.out, piece,
                1 + random_below(random, sizeof piece))) > 0) {
        put_act(out, from->act, bytes);
        fuzz_put(out, piece, bytes);
    }
}

static void write_call(peer *from, unsigned number, uint64_t *random)
{
    uint64_t whim = random_below(random, 16);
    rondel_arrival last = {
        .rank = from->stage.placement.rank_at[from->positions.first],
        .stamp = random_below(random, 3)};
    rondel_entry *entry =
        whim < 4 && from->positions.count > 1
            ? dispute_of(&from->stage, number, from->positions)
            : stage_call(&from->stage, number + (whim == 4 ? 4 : 0));

    last.spread_ns = random_below(random, last.stamp + 1);
    if (whim == 0)
        last.absent =
            (int)random_below(random, (uint64_t)from->positions.count);
    REQUIRE(!rondel__encoder_call(&from->encoder, entry, &last));
    rondel__entry_unref(&from->stage.registry, entry);
    if (from->act == ACT_PARENT)
        rondel__encoder_cut(&from->encoder);
}

static void write_ending(peer *from, uint64_t *random)
{
    rondel_notice notice = {RONDEL_ERR_SHUTDOWN, 0, random_below(random, 2),
                            "goodbye"};

    rondel__encoder_notice(&from->encoder, &notice);
    rondel__encoder_finished(&from->encoder);
}

static int open_peers(const stage *self, scene plan, peer *peers)
{
    const rondel_tree *tree = &self->tree;
    int count = 0;

    for (int i = !tree->replicated; i < tree->branch_count; i++)
        peers[count++] =
            (peer){.positions = tree->branches[i].positions, .act = (uint8_t)i};
    if (tree->parent >= 0)
        peers[count++] =
            (peer){.positions = {0, self->placement.size}, .act = ACT_PARENT};
    for (peer *each = peers; each < peers + count; each++) {
        stage_open(&each->stage, plan);
        REQUIRE(!rondel__encoder_init(&each->encoder, &each->stage.registry,
                                      RONDEL_UP, self->slots));
    }
    return count;
}

void fuzz_example(uint64_t *random, rondel_buffer *out)
{
    uint64_t bits = random_next(random);
    peer peers[MOST_RANKS];
    stage self;
    scene plan;
    int count;

    memcpy(&plan, &bits, sizeof plan);
    plan.rank = random_below(random, 2) ? plan.rank : 0;
    fuzz_put(out, &plan, sizeof plan);
    stage_open(&self, plan);
    count = open_peers(&self, plan, peers);
    for (uint64_t n = 1 + random_below(random, MOST_CALLS); n > 0; n--) {
        unsigned number = (unsigned)random_below(random, SAMPLE_CALLS);
        bool joins = random_below(random, 8) == 0;

        put_act(out, ACT_REPORT, joins ? 3 : number);
        for (peer *each = peers; each < peers + count; each++) {
            write_call(each, number, random);
            send_in_pieces(each, random, out);
        }
        put_act(out, ACT_CUT, 0);
    }
    put_act(out, ACT_LEAVE, 0);
    for (peer *each = peers; each < peers + count; each++) {
        write_ending(each, random);
        send_in_pieces(each, random, out);
        rondel__encoder_destroy(&each->encoder);
        stage_close(&each->stage);
    }
    put_act(out, ACT_FINISH, 0);
    stage_close(&self);
}
