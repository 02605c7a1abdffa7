"""Train on Fashion-MNIST with Keras: mpirun -n 2 python keras_fit.py"""

import argparse
from pathlib import Path

import fashion_mnist
import tensorflow as tf
from tensorflow import keras

import rondel.keras as hvd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=fashion_mnist.FOLDER, help="the IDX files' folder")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch", type=int, default=128, help="images per rank and step")
parser.add_argument("--checkpoint", type=Path, help="a .keras file to save to and resume from")
parser.add_argument("--int8", action="store_true", help="send gradients between hosts in 8 bits")
options = parser.parse_args()

hvd.init()
is_root = hvd.rank() == 0
if gpus := tf.config.list_physical_devices("GPU"):
    tf.config.set_visible_devices(gpus[hvd.local_rank() % len(gpus)], "GPU")


def shard(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Shards are equally long, since every rank must take the same number of steps."""
    own = slice(hvd.rank(), len(images) - len(images) % hvd.size(), hvd.size())
    return images[own], labels[own]


(images, labels), test = (shard(*part) for part in fashion_mnist.load(options.data))
if options.batch < 1:
    parser.error("--batch must be at least 1")
rate = 1e-3 * hvd.size() ** 0.5
compression = hvd.Compression.int8 if options.int8 else hvd.Compression.none

# Only rank 0 needs the checkpoint: the broadcast gives the others its weights and optimizer.
if is_root and options.checkpoint and options.checkpoint.exists():
    model = hvd.load_model(str(options.checkpoint))
else:
    layers = [keras.layers.Flatten(), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input([28, 28]), *layers])
    model.compile(
        hvd.DistributedOptimizer(keras.optimizers.Adam(rate), compression=compression),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["sparse_categorical_accuracy"],
    )
steps_done = int(hvd.broadcast(model.optimizer.iterations, root_rank=0, name="steps"))
steps_per_epoch = -(-len(images) // options.batch)

callbacks = [
    hvd.callbacks.BroadcastGlobalVariablesCallback(root_rank=0),
    hvd.callbacks.MetricAverageCallback(),
    hvd.callbacks.LearningRateWarmupCallback(rate, warmup_epochs=1),
]
if is_root and options.checkpoint:
    callbacks.append(keras.callbacks.ModelCheckpoint(str(options.checkpoint)))

model.fit(
    images,
    labels,
    batch_size=options.batch,
    initial_epoch=steps_done // steps_per_epoch,
    epochs=options.epochs,
    validation_data=test,
    callbacks=callbacks,
    verbose=2 if is_root else 0,
)
