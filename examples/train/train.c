/*
 * Data-parallel training. Every rank holds the whole network and takes a share
 * of each batch. The shares' gradients are added up, so all ranks make the
 * update that one rank would make on the whole batch. Start at train_step().
 */
#include "network.h"
#include "options.h"
#include "util.h"

#include <errno.h>
#include <rondel.h>
#include <stdarg.h>
#include <string.h>

#define FIRST_LEARNING_RATE 0.08F

typedef struct trainer {
    rondel_engine *engine;
    rondel_group *world;
    int rank;
    int size;
    train_options options;
    dataset data;
    network net;
    int epoch_steps;
    uint64_t step;
} trainer;

static void check(rondel_status status)
{
    if (status != RONDEL_OK) {
        fprintf(stderr, "train: %s\n", rondel_last_error());
        exit(EXIT_FAILURE);
    }
}

__attribute__((format(printf, 2, 3))) static void
print_once(const trainer *t, const char *format, ...)
{
    va_list args;

    if (t->rank != 0)
        return;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    fflush(stdout);
}

static double reduce(const trainer *t, const char *name, double value,
                     rondel_op op)
{
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_FLOAT64, 0, NULL);

    check(rondel_allreduce(t->world, name, &tensor, 1, op, NULL));
    return value;
}

/* If any rank has a problem, the lowest such rank prints it and all exit. */
static void exit_on_problem(const trainer *t, const char *problem)
{
    double first =
        reduce(t, "problem", problem ? t->rank : t->size, RONDEL_MIN);

    if (first == t->size)
        return;
    if (first == t->rank)
        fprintf(stderr, "train: %s\n", problem);
    check(rondel_barrier(t->world, "problem printed"));
    check(rondel_shutdown(t->engine));
    exit(EXIT_FAILURE);
}

/* Return where a rank's share of `count` items begins. The shares differ in
 * size by one at most. */
static int share_start(const trainer *t, int rank, int count)
{
    return (int)((int64_t)count * rank / t->size);
}

static void broadcast_weights(const trainer *t, const dense_layer *layer,
                              float *output)
{
    int64_t shape[] = {layer->inputs + 1, layer->outputs};
    rondel_tensor tensor =
        rondel_tensor_of(layer->weights, output, RONDEL_FLOAT32, 2, shape);

    check(rondel_broadcast(t->world, "weights", &tensor, 1, 0, NULL));
}

static rondel_request *submit_gradient(const trainer *t, dense_layer *layer)
{
    int64_t shape[] = {layer->inputs + 1, layer->outputs};
    rondel_tensor tensor = rondel_tensor_of(layer->gradient, layer->gradient,
                                            RONDEL_FLOAT32, 2, shape);
    rondel_options options = RONDEL_OPTIONS_INIT;
    rondel_request *request;

    if (t->options.bits == 8) {
        options.compression = RONDEL_COMPRESS_INT8;
        tensor.residual = layer->residual;
    }
    check(rondel_allreduce_async(t->world, layer->name, &tensor, 1, RONDEL_SUM,
                                 &options, &request));
    return request;
}

/* Return this rank's part of the batch's mean loss. */
static double train_step(trainer *t, const int *batch, float learning_rate)
{
    int first = share_start(t, t->rank, t->options.batch);
    int count = share_start(t, t->rank + 1, t->options.batch) - first;
    rondel_request *requests[LAYERS];
    uint64_t began_ns;
    double loss;

    rondel_timeline_step(t->engine, t->step++);
    began_ns = rondel_clock_ns();
    network_forward(&t->net, &t->data.train, batch + first, count);
    /* Each rank divides by the size of the whole batch, and the gradients are
     * summed. An average would be right only for equal shares. */
    loss = network_loss(&t->net, 1.0F / t->options.batch);
    rondel_timeline_span(t->engine, "forward", began_ns);

    /* Each gradient travels while the next one is computed. */
    for (int i = LAYERS - 1; i >= 0; i--) {
        began_ns = rondel_clock_ns();
        network_backward(&t->net, i);
        rondel_timeline_span(t->engine, "backward", began_ns);
        requests[i] = submit_gradient(t, &t->net.layers[i]);
    }

    for (int i = LAYERS - 1; i >= 0; i--) {
        check(rondel_wait(requests[i]));
        rondel_release(requests[i]);
        began_ns = rondel_clock_ns();
        layer_update(&t->net.layers[i], learning_rate);
        rondel_timeline_span(t->engine, "update", began_ns);
    }
    return loss;
}

/* The order is the same on all ranks, however many there are. */
static int *shuffled(int count, uint64_t seed)
{
    int *order = allocate(count, sizeof *order);

    for (int i = 0; i < count; i++) {
        uint32_t other = random_below(&seed, i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

/* Return the mean loss. The learning rate falls to 0 over the whole run. */
static double train_epoch(trainer *t, int epoch)
{
    int *order = shuffled(t->data.train.count, epoch);
    float all_steps = (float)t->options.epochs * t->epoch_steps;
    double loss = 0;

    for (int i = 0; i < t->epoch_steps; i++)
        loss += train_step(t, order + i * t->options.batch,
                           FIRST_LEARNING_RATE * (1 - t->step / all_steps));
    free(order);
    return reduce(t, "loss", loss, RONDEL_SUM) / t->epoch_steps;
}

static double test_accuracy(trainer *t)
{
    const image_set *test = &t->data.test;
    int correct = 0;

    for (int image = t->rank; image < test->count; image += t->size) {
        network_forward(&t->net, test, &image, 1);
        correct += network_count_correct(&t->net);
    }
    return 100 * reduce(t, "correct", correct, RONDEL_SUM) / test->count;
}

static void train(trainer *t)
{
    uint64_t began_ns = rondel_clock_ns();
    double accuracy = 0;

    if (t->options.trace)
        exit_on_problem(t, rondel_timeline_start(t->engine, t->options.trace)
                               ? rondel_last_error()
                               : NULL);
    for (int epoch = 1; epoch <= t->options.epochs; epoch++) {
        double loss = train_epoch(t, epoch);

        if (t->options.trace && epoch == 1)
            check(rondel_timeline_stop(t->engine));
        accuracy = test_accuracy(t);
        print_once(t, "epoch %d/%d  loss %.6f  test accuracy %.2f%%  %.1f s\n",
                   epoch, t->options.epochs, loss, accuracy,
                   (rondel_clock_ns() - began_ns) / 1e9);
    }
    print_once(t, "Test accuracy: %.2f%%\n", accuracy);
}

static void load_data(trainer *t)
{
    const char *folder = t->options.data;

    /* If one rank has the files, it is an error for another to lack them. */
    if (reduce(t, "found", dataset_exists(folder), RONDEL_MAX) > 0) {
        exit_on_problem(t, dataset_read(&t->data, folder));
        print_once(t, "Data: Fashion-MNIST from %s\n", folder);
    } else {
        dataset_generate(&t->data);
        print_once(
            t,
            "Data: GENERATED images, since Fashion-MNIST is not in %s\n"
            "      (Debian and Ubuntu have it as dataset-fashion-mnist)\n",
            folder);
    }
    t->epoch_steps = t->data.train.count / t->options.batch;
    if (t->epoch_steps > t->options.steps)
        t->epoch_steps = t->options.steps;
    exit_on_problem(t, t->epoch_steps ? NULL
                                      : "--batch exceeds the training images");
}

/* Each rank draws its own weights, as in a framework, and then takes rank 0's.
 */
static void build_network(trainer *t)
{
    network_init(&t->net, t->options.batch / t->size + 1, t->rank);
    for (int i = 0; i < LAYERS; i++)
        broadcast_weights(t, &t->net.layers[i], t->net.layers[i].weights);
}

static void compare_weights(const trainer *t)
{
    bool differs = false;

    for (int i = 0; i < LAYERS; i++) {
        const dense_layer *layer = &t->net.layers[i];
        size_t bytes = layer->weight_count * sizeof(float);
        void *rank0 = allocate(1, bytes);

        broadcast_weights(t, layer, rank0);
        differs |= memcmp(rank0, layer->weights, bytes) != 0;
        free(rank0);
    }
    exit_on_problem(t, differs ? "the weights differ between ranks" : NULL);
    print_once(t, "Weights: bit-identical on all ranks\n");
}

static void save_weights(const trainer *t)
{
    FILE *file = fopen(t->options.save, "wb");
    bool good = file != NULL;

    for (int i = 0; good && i < LAYERS; i++) {
        const dense_layer *layer = &t->net.layers[i];

        good = fwrite(layer->weights, sizeof(float), layer->weight_count,
                      file) == layer->weight_count;
    }
    if (!file || fclose(file) != 0 || !good) {
        fprintf(stderr, "train: %s: %s\n", t->options.save, strerror(errno));
        exit(EXIT_FAILURE);
    }
}

static void run(trainer *t)
{
    print_once(t, "Rondel: %s\n", rondel_describe(t->engine));
    load_data(t);
    build_network(t);
    train(t);
    compare_weights(t);
    if (t->options.save && t->rank == 0)
        save_weights(t);
    if (t->options.trace)
        print_once(t, "Trace of the first epoch, for ui.perfetto.dev: %s\n",
                   t->options.trace);
    network_free(&t->net);
    dataset_free(&t->data);
}

int main(int argc, char **argv)
{
    trainer t = {0};

    check(rondel_init(&t.engine));
    t.world = rondel_world(t.engine);
    t.rank = rondel_rank(t.world);
    t.size = rondel_size(t.world);
    exit_on_problem(&t, options_parse(&t.options, argc, argv));
    if (t.options.help)
        print_once(&t, "%s", train_usage);
    else
        run(&t);
    check(rondel_shutdown(t.engine));
    return EXIT_SUCCESS;
}
