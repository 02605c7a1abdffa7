/* Implements a multilayer perceptron with ReLU, softmax and momentum. It makes
 * no calls to Rondel. */
#ifndef TRAIN_NETWORK_H
#define TRAIN_NETWORK_H

#include "dataset.h"

#include <stddef.h>

enum { LAYERS = 3 };

typedef struct dense_layer {
    const char *name;
    int inputs;
    int outputs;
    size_t weight_count;
    /* Each of these has inputs + 1 rows of outputs. The last row is the bias.
     */
    float *weights;
    float *gradient;
    float *residual; /* what 8-bit compression has left of earlier gradients */
    float *velocity;
    /* Each of these has one row for each image of the batch. */
    const float *input;
    float *output;
    float *error; /* the derivative of the loss by the output */
} dense_layer;

typedef struct network {
    dense_layer layers[LAYERS];
    int images; /* in the current batch */
    float *pixels;
    uint8_t *labels;
} network;

void network_init(network *net, int max_images, uint64_t seed);
void network_free(network *net);

/* Make the chosen images the current batch, and classify them. */
void network_forward(network *net, const image_set *set, const int *chosen,
                     int count);
int network_count_correct(const network *net);

/* Return the batch's summed loss times `weight`, and begin backpropagation. */
double network_loss(network *net, float weight);

/* Compute one layer's gradient. Call it for each, from the last layer. */
void network_backward(network *net, int index);

void layer_update(dense_layer *layer, float learning_rate);

#endif
