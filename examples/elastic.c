/* Fit a line while ranks come and go. Kill one, and the others go on:
 * rondel run -n 3 --min-np 2 ./elastic [STEPS] */
#include <rondel.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BATCH = 60, STEPS_PER_COMMIT = 10 };

/* All that a newcomer needs. */
typedef struct state {
    double slope, offset;
    int64_t step;
} state;

/* Take the state of the rank with the newest commit. A newcomer has none. */
static rondel_status synchronize(rondel_group *world, state *committed)
{
    int64_t size = rondel_size(world), bytes = sizeof *committed;
    int64_t bid = committed->step * size + rondel_rank(world);
    state newest = *committed;
    rondel_tensor bids = rondel_tensor_of(&bid, &bid, RONDEL_INT64, 0, NULL);
    rondel_tensor copy =
        rondel_tensor_of(&newest, &newest, RONDEL_UINT8, 1, &bytes);
    rondel_status status =
        rondel_allreduce(world, "newest", &bids, 1, RONDEL_MAX, NULL);

    if (status == RONDEL_OK)
        status =
            rondel_broadcast(world, "state", &copy, 1, (int)(bid % size), NULL);
    if (status == RONDEL_OK) /* A call that fails may spoil its tensor. */
        *committed = newest;
    return status;
}

/* The ranks share out one batch, whatever their number. */
static rondel_status take_step(rondel_group *world, state *now)
{
    double gradient[2] = {0, 0};
    rondel_tensor tensor =
        rondel_tensor_of(gradient, gradient, RONDEL_FLOAT64, 1, (int64_t[]){2});
    rondel_status status;

    for (int i = rondel_rank(world); i < BATCH; i += rondel_size(world)) {
        double x = (double)i / BATCH;
        double error = now->slope * x + now->offset - (3 * x + 1);

        gradient[0] += error * x / BATCH;
        gradient[1] += error / BATCH;
    }
    status = rondel_allreduce(world, "gradient", &tensor, 1, RONDEL_SUM, NULL);
    *now = (state){now->slope - gradient[0], now->offset - gradient[1],
                   now->step + 1};
    return status;
}

/* Returns RONDEL_PENDING if the ranks are to change. */
static rondel_status train(rondel_engine *engine, state *committed,
                           int64_t steps)
{
    rondel_group *world = rondel_world(engine);
    rondel_status status = synchronize(world, committed);
    state now = *committed;
    int is_changing;

    printf("process %d is rank %d of %d from step %lld\n", (int)getpid(),
           rondel_rank(world), rondel_size(world), (long long)now.step);
    fflush(stdout);
    while (status == RONDEL_OK) {
        *committed = now;
        status = rondel_commit(engine, 0, &is_changing);
        if (status == RONDEL_OK && now.step >= steps)
            return RONDEL_OK;
        if (status == RONDEL_OK && is_changing)
            return RONDEL_PENDING;
        for (int i = 0; i < STEPS_PER_COMMIT && status == RONDEL_OK; i++)
            status = take_step(world, &now);
    }
    return status;
}

int main(int argc, char **argv)
{
    int64_t steps = argc > 1 ? strtoll(argv[1], NULL, 10) : 50000000;
    rondel_generation generation = {.size = sizeof generation};
    state committed = {0};
    rondel_engine *engine;
    rondel_status status;

    while ((status = rondel_init(&engine)) == RONDEL_OK) {
        status = train(engine, &committed, steps);
        rondel_generation_read(engine, &generation);
        if (status < RONDEL_OK && !generation.has_failed)
            break;
        if (status == RONDEL_OK && rondel_rank(rondel_world(engine)) == 0)
            printf("y = %.3f x + %.3f\n", committed.slope, committed.offset);
        rondel_shutdown(engine);
        if (status == RONDEL_OK)
            return EXIT_SUCCESS;
    }
    if (status == RONDEL_ERR_DISMISSED)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", rondel_last_error());
    return EXIT_FAILURE;
}
