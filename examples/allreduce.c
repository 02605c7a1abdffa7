/* Average a gradient over all ranks: mpirun -n 2 ./allreduce */
#include <rondel.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rondel_status status)
{
    if (status != RONDEL_OK) {
        fprintf(stderr, "%s\n", rondel_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    rondel_engine *engine;
    check(rondel_init(&engine));
    rondel_group *world = rondel_world(engine);
    int rank = rondel_rank(world);

    float gradient[] = {rank, 10 * rank, 100 * rank};
    int64_t shape[] = {3};
    rondel_tensor tensor =
        rondel_tensor_of(gradient, gradient, RONDEL_FLOAT32, 1, shape);
    check(rondel_allreduce(world, "layer1", &tensor, 1, RONDEL_AVERAGE, NULL));

    printf("rank %d: %g %g %g\n", rank, gradient[0], gradient[1], gradient[2]);
    check(rondel_shutdown(engine));
    return 0;
}
