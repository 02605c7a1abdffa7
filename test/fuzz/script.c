/* Builds inputs in which the peers behave correctly, with the real encoder. */
#include "test/fuzz/script.h"

#include "core/util/status.h"
#include "core/util/util.h"

enum { MOST_CALLS = 6 };

void test_rank_open(test_rank *self, job_shape shape)
{
    int ranks = 1 + shape.ranks % MOST_RANKS;
    int hosts = shape.replicated % 4 == 0 ? 1 : 1 + shape.hosts % ranks;
    int leaders[MOST_RANKS];

    for (int rank = 0; rank < ranks; rank++)
        leaders[rank] = rank % hosts;
    self->slots = 1 + shape.slots % 8U;
    REQUIRE(!rondel__placement_init(&self->placement, shape.rank % ranks, ranks,
                                    leaders));
    REQUIRE(!(shape.replicated % 4 == 0
                  ? rondel__tree_init_replicated
                  : rondel__tree_init)(&self->tree, &self->placement));
    REQUIRE(!rondel__registry_init(&self->registry));
}

/* The registry asserts that no reference is left. */
void test_rank_close(test_rank *self)
{
    rondel__registry_destroy(&self->registry);
    rondel__tree_destroy(&self->tree);
    rondel__placement_destroy(&self->placement);
}

/* The low bits choose the name, so calls four apart have one name and
 * differ. The highest numbers are plans that make their call twice. */
rondel_entry *sample_call(test_rank *self, unsigned number)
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
    } calls[2] = {{{kind, RONDEL_SUM, .prescale = 1, .postscale = 1,
                    .count = bare ? 0 : 2},
                   {{{RONDEL_FLOAT32, 2, 0}, {rows, 3}},
                    {{RONDEL_INT64, 2, 0}, {rows, number / 52}}}}};
    rondel_bytes signature = {calls,
                              bare ? sizeof calls->header : sizeof *calls};
    rondel_refusal room;
    rondel_entry *entry;

    if (kind == RONDEL_ALLREDUCE && number % 2) {
        calls->header.op = RONDEL_ADASUM;
        calls->tensors[1].desc.dtype = RONDEL_FLOAT64;
    }
    if (number >= 56 && !bare) {
        calls[1] = calls[0];
        calls[0].header.continues = true;
        signature.size = sizeof calls;
    }
    rondel__set_error("no room");
    if (kind == 0)
        signature = rondel__refusal_write(&room, RONDEL_ERR_NOMEM);
    entry = rondel__registry_intern(
        &self->registry, (rondel_bytes){name, strlen(name)}, signature);
    REQUIRE(entry);
    return entry;
}

/* A mismatch between the first of these ranks and the others. */
static rondel_entry *mismatch_of(test_rank *self, unsigned number,
                                 rondel_range positions)
{
    rondel_entry *one = sample_call(self, number);
    rondel_entry *other = sample_call(self, number + 4);
    rondel_mismatch mismatch = {0};
    rondel_entry *entry;

    rondel__mismatch_add(&mismatch, rondel__entry_signature(one),
                         (rondel_range){positions.first, 1});
    rondel__mismatch_add(
        &mismatch, rondel__entry_signature(other),
        (rondel_range){positions.first + 1, positions.count - 1});
    entry =
        rondel__mismatch_intern(&mismatch, &self->registry,
                                (rondel_bytes){one->key->text, one->key->size});
    rondel__entry_unref(&self->registry, one);
    rondel__entry_unref(&self->registry, other);
    REQUIRE(entry);
    return entry;
}

/* A neighbour. Its own registry keeps its slots apart from the others'. */
typedef struct peer {
    test_rank test_rank;
    rondel_encoder encoder;
    rondel_range positions;
    uint8_t action;
} peer;

static void put_action(rondel_buffer *out, unsigned action, size_t length)
{
    fuzz_put(out, (uint8_t[]){(uint8_t)action, (uint8_t)length}, 2);
}

static void send_in_pieces(peer *from, uint64_t *random, rondel_buffer *out)
{
    char piece[UINT8_MAX];
    size_t bytes;

    while ((bytes = rondel__buffer_take(
                &from->encoder.out, piece,
                1 + random_below(random, sizeof piece))) > 0) {
        put_action(out, from->action, bytes);
        fuzz_put(out, piece, bytes);
    }
}

static void write_call(peer *from, unsigned number, uint64_t *random)
{
    uint64_t choice = random_below(random, 16);
    rondel_arrival last = {
        .rank = from->test_rank.placement.rank_at[from->positions.first],
        .stamp = random_below(random, 3)};
    rondel_entry *entry =
        choice < 4 && from->positions.count > 1
            ? mismatch_of(&from->test_rank, number, from->positions)
            : sample_call(&from->test_rank, number + (choice == 4 ? 4 : 0));

    last.spread_ns = random_below(random, last.stamp + 1);
    if (choice == 0)
        last.absent =
            (int)random_below(random, (uint64_t)from->positions.count);
    REQUIRE(!rondel__encoder_call(&from->encoder, entry, &last));
    rondel__entry_unref(&from->test_rank.registry, entry);
    if (from->action == ACTION_PARENT)
        rondel__encoder_cut(&from->encoder);
}

static void write_ending(peer *from, uint64_t *random)
{
    rondel_notice notice = {RONDEL_ERR_SHUTDOWN, 0, random_below(random, 2),
                            "goodbye"};

    rondel__encoder_notice(&from->encoder, &notice);
    rondel__encoder_finished(&from->encoder);
}

static int open_peers(const test_rank *self, job_shape shape, peer *peers)
{
    const rondel_tree *tree = &self->tree;
    int count = 0;

    for (int i = !tree->replicated; i < tree->branch_count; i++)
        peers[count++] = (peer){.positions = tree->branches[i].positions,
                                .action = (uint8_t)i};
    if (tree->parent >= 0)
        peers[count++] = (peer){.positions = {0, self->placement.size},
                                .action = ACTION_PARENT};
    for (peer *each = peers; each < peers + count; each++) {
        test_rank_open(&each->test_rank, shape);
        REQUIRE(!rondel__encoder_init(&each->encoder, &each->test_rank.registry,
                                      RONDEL_UP, self->slots));
    }
    return count;
}

void fuzz_example(uint64_t *random, rondel_buffer *out)
{
    uint64_t bits = random_next(random);
    peer peers[MOST_RANKS];
    test_rank self;
    job_shape shape;
    int count;

    memcpy(&shape, &bits, sizeof shape);
    shape.rank = random_below(random, 2) ? shape.rank : 0;
    fuzz_put(out, &shape, sizeof shape);
    test_rank_open(&self, shape);
    count = open_peers(&self, shape, peers);
    for (uint64_t n = 1 + random_below(random, MOST_CALLS); n > 0; n--) {
        unsigned number = (unsigned)random_below(random, SAMPLE_CALLS);
        bool joins = random_below(random, 8) == 0;

        put_action(out, ACTION_REPORT, joins ? 3 : number);
        for (peer *each = peers; each < peers + count; each++) {
            write_call(each, number, random);
            send_in_pieces(each, random, out);
        }
        put_action(out, ACTION_CUT, 0);
    }
    put_action(out, ACTION_LEAVE, 0);
    for (peer *each = peers; each < peers + count; each++) {
        write_ending(each, random);
        send_in_pieces(each, random, out);
        rondel__encoder_destroy(&each->encoder);
        test_rank_close(&each->test_rank);
    }
    put_action(out, ACTION_FINISH, 0);
    test_rank_close(&self);
}
