"""Builds the models of the training steps in Keras, each with the loss of one rank's batch."""

from collections.abc import Callable

import model_sizes as sizes
import numpy as np
import tensorflow as tf

layers = tf.keras.layers
Training = tuple[list[tf.Variable], Callable[[], tf.Tensor]]


def resnet50(random: np.random.Generator) -> Training:
    shape = (sizes.SIDE, sizes.SIDE, 3)
    model = tf.keras.applications.ResNet50(weights=None, input_shape=shape)
    images = tf.constant(random.standard_normal((sizes.IMAGES, *shape), np.float32))
    labels = tf.constant(random.integers(sizes.CLASSES, size=sizes.IMAGES))

    def loss() -> tf.Tensor:
        guesses = model(images, training=True)
        return tf.reduce_mean(tf.keras.losses.sparse_categorical_crossentropy(labels, guesses))

    return model.trainable_variables, loss


def regression(
    random: np.random.Generator, model: Callable[[tf.Tensor], tf.Tensor], *shape: int
) -> Callable[[], tf.Tensor]:
    inputs, targets = map(tf.constant, random.standard_normal((2, *shape), np.float32))
    return lambda: tf.reduce_mean(tf.square(model(inputs) - targets))


def transformer(random: np.random.Generator) -> Training:
    x = inputs = tf.keras.Input((sizes.TOKENS, sizes.WIDTH))
    for _ in range(sizes.BLOCKS):
        attention = layers.MultiHeadAttention(sizes.HEADS, sizes.WIDTH // sizes.HEADS)
        x = layers.LayerNormalization()(x + attention(x, x))
        hidden = layers.Dense(4 * sizes.WIDTH, "relu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(sizes.WIDTH)(hidden))
    model = tf.keras.Model(inputs, x)
    return model.trainable_variables, regression(random, model, 1, sizes.TOKENS, sizes.WIDTH)


def small_layers(random: np.random.Generator) -> Training:
    """The kernels start as identities, so that no gradient vanishes into denormal numbers."""
    width = sizes.SMALL_WIDTH
    pairs = [
        (tf.Variable(tf.eye(width)), tf.Variable(tf.zeros(width)))
        for _ in range(sizes.SMALL_LAYERS)
    ]

    def model(x: tf.Tensor) -> tf.Tensor:
        for kernel, bias in pairs:
            x = tf.nn.bias_add(x @ kernel, bias)
        return x

    loss = regression(random, model, sizes.SMALL_BATCH, width)
    return [weight for pair in pairs for weight in pair], loss


def build(model: str, rank: int) -> Training:
    """All ranks get the same weights, and each its own batch."""
    tf.keras.utils.set_random_seed(0)
    make = {sizes.RESNET: resnet50, sizes.TRANSFORMER: transformer, sizes.SMALL: small_layers}
    return make[model](np.random.default_rng(rank))
