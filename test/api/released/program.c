/*
 * A program of the first release, whose header lies beside it. Each struct ends
 * where an inaccessible page begins, so the library cannot go past it unseen.
 */
#include "rondel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

enum { LIST = 3, REPEATS = 4 };

static void expect(int holds, const char *text, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s: %s\n", line, text, rondel_last_error());
    exit(EXIT_FAILURE);
}

static void *before_guard_page(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    EXPECT(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return pages + page - bytes;
}

/* From the second time on, a call of one tensor takes the fast path. */
static void reduce(rondel_group *world, size_t count,
                   const rondel_options *options, float scale)
{
    rondel_tensor *list = before_guard_page(count * sizeof *list);
    float values[LIST];

    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (size_t i = 0; i < count; i++) {
            values[i] = (float)(i + 1);
            list[i] = rondel_tensor_of(&values[i], &values[i], RONDEL_FLOAT32,
                                       0, NULL);
        }
        EXPECT(rondel_allreduce(world, "x", list, count, RONDEL_SUM, options) ==
               RONDEL_OK);
        for (size_t i = 0; i < count; i++)
            EXPECT(values[i] == scale * (float)((i + 1) * rondel_size(world)));
    }
}

static void try_options(rondel_group *world)
{
    rondel_options *options = before_guard_page(sizeof *options);
    float value = 1;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_FLOAT32, 0, NULL);

    *options = (rondel_options){.size = sizeof *options};
    reduce(world, 1, options, 1);
    *options = (rondel_options)RONDEL_OPTIONS_INIT;
    options->postscale = 4;
    reduce(world, LIST, options, 4);
    reduce(world, 1, options, 4);

    options->prescale = 0;
    EXPECT(rondel_allreduce(world, "x", &tensor, 1, RONDEL_SUM, options) ==
           RONDEL_ERR_INVALID);
    EXPECT(strstr(rondel_last_error(), "the prescale is 0") && value == 1);
}

static void read_counters(rondel_engine *engine)
{
    rondel_counters *counters = before_guard_page(sizeof *counters);
    rondel_lateness *lateness = before_guard_page(sizeof *lateness);

    counters->size = sizeof *counters;
    EXPECT(rondel_counters_read(engine, counters) == RONDEL_OK);
    EXPECT(counters->calls == 5 * REPEATS + 1 && counters->failed_calls == 1);
    lateness->size = sizeof *lateness;
    EXPECT(rondel_lateness_read(engine, 0, lateness) == RONDEL_OK);
}

int main(void)
{
    rondel_engine *engine;

    EXPECT(rondel_init(&engine) == RONDEL_OK);
    reduce(rondel_world(engine), 1, NULL, 1);
    reduce(rondel_world(engine), LIST, NULL, 1);
    try_options(rondel_world(engine));
    read_counters(engine);
    EXPECT(rondel_shutdown(engine) == RONDEL_OK);
    return EXIT_SUCCESS;
}
