/*
 * A job for a small or full /dev/shm: allreduce MIB [kill]. It checks a sum of
 * that many MiB. With "kill", its last rank gets SIGKILL during a second one.
 */
#include "test/support/suite.h"
#include "test/support/wait.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static float value_at(int64_t i, int rank)
{
    return (float)(i % 1009 * (rank + 1));
}

static void die_in_mid_transfer(rondel_group *world,
                                const rondel_tensor *tensor)
{
    volatile const float *first = tensor->output;
    rondel_request *request;
    float before = first[1];

    REQUIRE(!rondel_allreduce_async(world, "interrupted", tensor, 1, RONDEL_SUM,
                                    NULL, &request));
    WAIT_UNTIL(first[1] != before);
    if (rondel_rank(world) == rondel_size(world) - 1)
        raise(SIGKILL);
    pause();
}

int main(int argc, char **argv)
{
    int64_t count = argc > 1 ? strtol(argv[1], NULL, 10) << 18 : 0;
    float *data = count ? malloc((size_t)count * sizeof *data) : NULL;
    rondel_tensor tensor =
        rondel_tensor_of(data, data, RONDEL_FLOAT32, 1, &count);
    rondel_engine *engine;
    rondel_group *world;
    int rank, size;

    REQUIRE(data && rondel_init(&engine) == RONDEL_OK);
    world = rondel_world(engine);
    rank = rondel_rank(world);
    size = rondel_size(world);
    for (int64_t i = 0; i < count; i++)
        data[i] = value_at(i, rank);
    REQUIRE(!rondel_allreduce(world, "sum", &tensor, 1, RONDEL_SUM, NULL));
    for (int64_t i = 0; i < count; i++)
        REQUIRE(data[i] == value_at(i, size * (size + 1) / 2 - 1));
    REQUIRE(!rondel_barrier(world, "checked"));
    if (rank == 0)
        REQUIRE(write(STDOUT_FILENO, "the sums are right\n", 19) == 19);
    if (argc > 2)
        die_in_mid_transfer(world, &tensor);
    free(data);
    return rondel_shutdown(engine) != RONDEL_OK;
}
