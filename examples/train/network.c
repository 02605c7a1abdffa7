#include "network.h"

#include "util.h"

#include <math.h>
#include <string.h>

#define MOMENTUM 0.9F

static const int widths[LAYERS + 1] = {PIXELS, 256, 128, CLASSES};
static const char *const names[LAYERS] = {"dense1", "dense2", "dense3"};

static void layer_init(dense_layer *layer, int max_images, uint64_t *seed)
{
    size_t outputs = (size_t)max_images * layer->outputs;
    /* This range keeps the variance the same from layer to layer. */
    float range = sqrtf(6.0F / layer->inputs);

    layer->weight_count = (size_t)(layer->inputs + 1) * layer->outputs;
    layer->weights = allocate(layer->weight_count, sizeof(float));
    layer->gradient = allocate(layer->weight_count, sizeof(float));
    layer->residual = allocate(layer->weight_count, sizeof(float));
    layer->velocity = allocate(layer->weight_count, sizeof(float));
    layer->output = allocate(outputs, sizeof(float));
    layer->error = allocate(outputs, sizeof(float));
    for (int i = 0; i < layer->inputs * layer->outputs; i++)
        layer->weights[i] = range * (random_below(seed, 20001) / 1e4F - 1);
}

void network_init(network *net, int max_images, uint64_t seed)
{
    net->pixels = allocate((size_t)max_images * PIXELS, sizeof(float));
    net->labels = allocate(max_images, 1);
    for (int i = 0; i < LAYERS; i++) {
        net->layers[i] =
            (dense_layer){.name = names[i],
                          .inputs = widths[i],
                          .outputs = widths[i + 1],
                          .input = i ? net->layers[i - 1].output : net->pixels};
        layer_init(&net->layers[i], max_images, &seed);
    }
}

void network_free(network *net)
{
    for (int i = 0; i < LAYERS; i++) {
        free(net->layers[i].weights);
        free(net->layers[i].gradient);
        free(net->layers[i].residual);
        free(net->layers[i].velocity);
        free(net->layers[i].output);
        free(net->layers[i].error);
    }
    free(net->pixels);
    free(net->labels);
}

/* Half of all pixels and activations are zero, so skipping them pays. */
static void add_scaled(float *restrict sum, const float *restrict row,
                       float scale, int count)
{
    if (scale != 0)
        for (int i = 0; i < count; i++)
            sum[i] += scale * row[i];
}

static float dot(const float *left, const float *right, int count)
{
    float sum = 0;

    for (int i = 0; i < count; i++)
        sum += left[i] * right[i];
    return sum;
}

static void layer_forward(dense_layer *layer, int image, bool relu)
{
    int width = layer->outputs;
    const float *input = layer->input + image * layer->inputs;
    float *output = layer->output + image * width;

    memcpy(output, layer->weights + layer->inputs * width,
           width * sizeof *output);
    for (int i = 0; i < layer->inputs; i++)
        add_scaled(output, layer->weights + i * width, input[i], width);
    for (int i = 0; relu && i < width; i++)
        output[i] = output[i] > 0 ? output[i] : 0;
}

void network_forward(network *net, const image_set *set, const int *chosen,
                     int count)
{
    net->images = count;
    for (int image = 0; image < count; image++) {
        const uint8_t *pixels = set->pixels + chosen[image] * PIXELS;

        net->labels[image] = set->labels[chosen[image]];
        for (int i = 0; i < PIXELS; i++)
            net->pixels[image * PIXELS + i] = pixels[i] / 255.0F;
        for (int i = 0; i < LAYERS; i++)
            layer_forward(&net->layers[i], image, i < LAYERS - 1);
    }
}

static int best_class(const float *scores)
{
    int best = 0;

    for (int i = 1; i < CLASSES; i++)
        if (scores[i] > scores[best])
            best = i;
    return best;
}

int network_count_correct(const network *net)
{
    const float *scores = net->layers[LAYERS - 1].output;
    int correct = 0;

    for (int image = 0; image < net->images; image++)
        correct += best_class(scores + image * CLASSES) == net->labels[image];
    return correct;
}

/* Return the cross-entropy of the softmax, and store its derivative by the
 * scores. */
static float image_loss(const float *scores, int label, float weight,
                        float *error)
{
    float top = scores[best_class(scores)];
    float total = 0;

    for (int i = 0; i < CLASSES; i++)
        total += expf(scores[i] - top);
    for (int i = 0; i < CLASSES; i++)
        error[i] = weight * (expf(scores[i] - top) / total - (i == label));
    return weight * (logf(total) + top - scores[label]);
}

double network_loss(network *net, float weight)
{
    dense_layer *last = &net->layers[LAYERS - 1];
    double loss = 0;

    for (int image = 0; image < net->images; image++)
        loss += image_loss(last->output + image * CLASSES, net->labels[image],
                           weight, last->error + image * CLASSES);
    return loss;
}

static void add_to_gradient(dense_layer *layer, int image)
{
    int width = layer->outputs;
    const float *input = layer->input + image * layer->inputs;
    const float *error = layer->error + image * width;

    for (int i = 0; i < layer->inputs; i++)
        add_scaled(layer->gradient + i * width, error, input[i], width);
    add_scaled(layer->gradient + layer->inputs * width, error, 1, width);
}

/* Propagate the error through the weights of the next layer and through the
 * ReLU. */
static void propagate_error(dense_layer *layer, const dense_layer *above,
                            int image)
{
    int width = above->outputs;
    const float *output = layer->output + image * layer->outputs;
    const float *from = above->error + image * width;
    float *error = layer->error + image * layer->outputs;

    for (int i = 0; i < layer->outputs; i++)
        error[i] =
            output[i] > 0 ? dot(above->weights + i * width, from, width) : 0;
}

void network_backward(network *net, int index)
{
    dense_layer *layer = &net->layers[index];

    memset(layer->gradient, 0, layer->weight_count * sizeof(float));
    for (int image = 0; image < net->images; image++) {
        if (index < LAYERS - 1)
            propagate_error(layer, layer + 1, image);
        add_to_gradient(layer, image);
    }
}

void layer_update(dense_layer *layer, float learning_rate)
{
    for (size_t i = 0; i < layer->weight_count; i++) {
        float velocity = MOMENTUM * layer->velocity[i] + layer->gradient[i];

        /* An unused weight's velocity would decay into slow denormals. */
        layer->velocity[i] = fabsf(velocity) > 1e-20F ? velocity : 0;
        layer->weights[i] -= learning_rate * layer->velocity[i];
    }
}
