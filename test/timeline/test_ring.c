/* The ring, alone. */
#include "timeline/ring.h"

#include "core/util/clock.h"
#include "test/support/random.h"
#include "test/support/suite.h"

#include <stdatomic.h>
#include <string.h>

enum { CELLS = 100, LARGEST_BYTES = 1000, PRODUCERS = 4, RECORDS = 20000 };

/* The number's low byte follows, up to `bytes` in all. */
typedef struct message {
    uint32_t producer, number, bytes;
} message;

typedef struct tally {
    uint32_t next[PRODUCERS]; /* the least number that may still come */
    uint64_t seen;
} tally;

typedef struct producer {
    rondel_ring *ring;
    uint32_t index;
    uint64_t refused;
    atomic_int *finished;
} producer;

static rondel_ring *new_ring(void)
{
    rondel_ring *ring;

    REQUIRE(rondel__ring_create(CELLS, LARGEST_BYTES, &ring) == RONDEL_OK);
    return ring;
}

static void fill(const rondel_claim *claim, message header)
{
    message *record = claim->data;

    *record = header;
    memset(record + 1, (int)(header.number & 0xff),
           header.bytes - sizeof header);
}

static bool put(rondel_ring *ring, message header)
{
    rondel_claim claim;

    if (!rondel__ring_claim(ring, header.bytes, &claim))
        return false;
    fill(&claim, header);
    rondel__ring_publish(ring, &claim);
    return true;
}

static void count_message(void *context, const void *data)
{
    const message *record = data;
    const unsigned char *filling = (const unsigned char *)(record + 1);
    tally *total = context;

    REQUIRE(record->producer < PRODUCERS);
    REQUIRE(record->number >= total->next[record->producer]);
    for (size_t i = 0; i < record->bytes - sizeof *record; i++)
        REQUIRE(filling[i] == (record->number & 0xff));
    total->next[record->producer] = record->number + 1;
    total->seen++;
}

static void records_of_every_size_survive_the_wrap(void)
{
    rondel_ring *ring = new_ring();
    tally total = {0};
    uint32_t number = 0;

    for (uint32_t bytes = sizeof(message); bytes <= LARGEST_BYTES; bytes++) {
        for (int i = 0; i < 3; i++)
            REQUIRE(put(ring, (message){0, number++, bytes}));
        REQUIRE(rondel__ring_drain(ring, count_message, &total));
    }
    CU_ASSERT_EQUAL(total.seen, number);
    CU_ASSERT_EQUAL(rondel__ring_take_refused(ring), 0);
    rondel__ring_destroy(ring);
}

static void a_full_ring_refuses_and_counts(void)
{
    rondel_ring *ring = new_ring();
    tally total = {0};

    for (uint32_t i = 0; i < CELLS + 7; i++)
        CU_ASSERT_EQUAL(put(ring, (message){0, i, RONDEL_CELL_BYTES}),
                        i < CELLS);
    CU_ASSERT_EQUAL(rondel__ring_take_refused(ring), 7);
    CU_ASSERT(rondel__ring_drain(ring, count_message, &total));
    CU_ASSERT_EQUAL(total.seen, CELLS);

    CU_ASSERT(put(ring, (message){0, 500, LARGEST_BYTES}));
    CU_ASSERT_FALSE(put(ring, (message){0, 501, LARGEST_BYTES + 1}));
    CU_ASSERT_EQUAL(rondel__ring_take_refused(ring), 1);
    rondel__ring_destroy(ring);
}

static void an_unpublished_record_holds_up_only_the_reader(void)
{
    rondel_ring *ring = new_ring();
    tally total = {0};
    rondel_claim claim;

    /* A lap first, so that the cells have been used before. */
    for (uint32_t i = 0; i < CELLS; i++)
        REQUIRE(put(ring, (message){1, i, RONDEL_CELL_BYTES}));
    CU_ASSERT(rondel__ring_drain(ring, count_message, &total));

    REQUIRE(rondel__ring_claim(ring, 64, &claim));
    CU_ASSERT(put(ring, (message){0, 1, 64}));
    CU_ASSERT_FALSE(rondel__ring_drain(ring, count_message, &total));
    CU_ASSERT_EQUAL(total.seen, CELLS);
    fill(&claim, (message){0, 0, 64});
    rondel__ring_publish(ring, &claim);
    CU_ASSERT(rondel__ring_drain(ring, count_message, &total));
    CU_ASSERT_EQUAL(total.seen, CELLS + 2);
    rondel__ring_destroy(ring);
}

static void filling_up_wakes_the_reader(void)
{
    enum { LONG_MS = 60000, SHORT_MS = 20 };
    rondel_ring *ring = new_ring();
    uint64_t begin_ns = rondel_clock_ns();

    REQUIRE(put(ring, (message){0, 0, RONDEL_CELL_BYTES}));
    rondel__ring_sleep(ring, SHORT_MS);
    CHECK(rondel_clock_ns() - begin_ns >= SHORT_MS * RONDEL_MS,
          "one record woke the reader");

    for (uint32_t i = 1; i < CELLS / 10; i++)
        REQUIRE(put(ring, (message){0, i, RONDEL_CELL_BYTES}));
    rondel__ring_sleep(ring, LONG_MS);
    CHECK(rondel_clock_ns() - begin_ns < LONG_MS * RONDEL_MS,
          "the reader slept on");
    rondel__ring_destroy(ring);
}

static void *produce(void *context)
{
    producer *self = context;
    uint64_t seed = self->index;

    for (uint32_t i = 0; i < RECORDS; i++) {
        uint32_t bytes = (uint32_t)(sizeof(message) + random_below(&seed, 200));

        if (!put(self->ring, (message){self->index, i, bytes})) {
            self->refused++;
            rondel__sleep(RONDEL_US);
        }
    }
    ++*self->finished;
    return NULL;
}

static void each_record_of_many_producers_is_read_or_counted(void)
{
    rondel_ring *ring = new_ring();
    producer producers[PRODUCERS];
    pthread_t threads[PRODUCERS];
    atomic_int finished = 0;
    uint64_t refused = 0;
    tally total = {0};

    for (uint32_t i = 0; i < PRODUCERS; i++) {
        producers[i] = (producer){ring, i, 0, &finished};
        REQUIRE(pthread_create(&threads[i], NULL, produce, &producers[i]) == 0);
    }
    while (finished < PRODUCERS) {
        rondel__ring_sleep(ring, 1);
        rondel__ring_drain(ring, count_message, &total);
    }
    for (int i = 0; i < PRODUCERS; i++) {
        pthread_join(threads[i], NULL);
        refused += producers[i].refused;
    }
    CU_ASSERT(rondel__ring_drain(ring, count_message, &total));
    CU_ASSERT_EQUAL(rondel__ring_take_refused(ring), refused);
    CU_ASSERT_EQUAL(total.seen + refused, (uint64_t)PRODUCERS * RECORDS);
    CU_ASSERT(total.seen > CELLS);
    rondel__ring_destroy(ring);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(records_of_every_size_survive_the_wrap),
        TEST(a_full_ring_refuses_and_counts),
        TEST(an_unpublished_record_holds_up_only_the_reader),
        TEST(filling_up_wakes_the_reader),
        TEST(each_record_of_many_producers_is_read_or_counted),
        {0}};

    return suite_run("ring", tests, argc, argv, false);
}
