/* Runs a target on seeded mutations of its examples. Given a folder, it writes
 * the examples there instead. */
#include "core/util/util.h"
#include "test/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>

enum { EXAMPLES = 256, MOST_MUTATIONS = 4, LONGEST_PIECE = 48 };

static void mutate(uint64_t *random, rondel_buffer *input)
{
    static const int32_t edges[] = {0,    1,     -1,        64,       65,
                                    1025, 65537, INT32_MAX, INT32_MIN};
    size_t at = random_below(random, input->tail);
    size_t from = random_below(random, input->tail);
    size_t room = input->tail - rondel__max(at, from);
    size_t bytes = rondel__min(1 + random_below(random, LONGEST_PIECE), room);
    char *memory = input->memory;

    switch (random_below(random, 5)) {
    case 0:
        memory[at] = (char)(memory[at] ^ 1 << random_below(random, 8));
        break;
    case 1:
        memory[at] = (char)random_next(random);
        break;
    case 2:
        memcpy(memory + at, &edges[random_below(random, COUNT_OF(edges))],
               rondel__min(sizeof *edges, room));
        break;
    case 3:
        memmove(memory + at, memory + from, bytes);
        break;
    default:
        memmove(memory + at, memory + at + bytes, input->tail - at - bytes);
        input->tail -= bytes;
    }
}

/* In a block of its exact size, so that a sanitizer sees a read past it. */
static void run(const rondel_buffer *input)
{
    uint8_t *copy = malloc(input->tail);

    REQUIRE(copy);
    LLVMFuzzerTestOneInput(memcpy(copy, input->memory, input->tail),
                           input->tail);
    free(copy);
}

static void try_seed(uint64_t seed)
{
    rondel_buffer input = {0};

    fuzz_example(&seed, &input);
    for (int i = 0; i <= MOST_MUTATIONS && input.tail > 0; i++) {
        run(&input);
        mutate(&seed, &input);
    }
    rondel__buffer_destroy(&input);
}

static void write_example(const char *folder, uint64_t seed)
{
    rondel_buffer input = {0};
    char path[4096];
    FILE *file;

    snprintf(path, sizeof path, "%s/example%d", folder, (int)seed);
    fuzz_example(&seed, &input);
    REQUIRE((file = fopen(path, "wb")) != NULL);
    REQUIRE(fwrite(input.memory, 1, input.tail, file) == input.tail);
    REQUIRE(fclose(file) == 0);
    rondel__buffer_destroy(&input);
}

int main(int argc, char **argv)
{
#ifdef __SANITIZE_ADDRESS__
    uint64_t seeds = suite_is_slow() ? 20000 : 500;
#else
    uint64_t seeds = suite_is_slow() ? 200000 : 5000;
#endif

    for (uint64_t seed = 0; seed < (argc > 1 ? EXAMPLES : seeds); seed++) {
        if (argc > 1)
            write_example(argv[1], seed);
        else
            try_seed(seed);
    }
    REQUIRE(argc > 1 || fuzz_reached_all());
    return EXIT_SUCCESS;
}
