"""Train on Fashion-MNIST while workers come and go.

rondel run -n 3 --min-np 2 python keras_elastic.py
"""

import argparse
from pathlib import Path

import fashion_mnist
import tensorflow as tf
from tensorflow import keras

import rondel.keras as hvd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=fashion_mnist.FOLDER, help="the IDX files' folder")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--commits", type=Path, help="a folder to commit to and resume from")
options = parser.parse_args()
(images, labels), _ = fashion_mnist.load(options.data)

hvd.init()
if gpus := tf.config.list_physical_devices("GPU"):
    tf.config.set_visible_devices(gpus[hvd.local_rank() % len(gpus)], "GPU")


def rate() -> float:
    return 1e-3 * hvd.size() ** 0.5


layers = [keras.layers.Flatten(), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)]
model = keras.Sequential([keras.Input([28, 28]), *layers])
model.compile(
    hvd.DistributedOptimizer(keras.optimizers.Adam(rate())),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["sparse_categorical_accuracy"],
)
state = hvd.elastic.KerasState(model, epoch=0, batch=0)
state.register_reset_callbacks([lambda: model.optimizer.learning_rate.assign(rate())])
if options.commits:
    state.use_folder(options.commits)


@hvd.elastic.run
def train(state: hvd.elastic.KerasState) -> None:
    """This is called again after each change of workers, and so shards the data again."""
    own = slice(hvd.rank(), len(images) - len(images) % hvd.size(), hvd.size())
    callbacks = [
        hvd.elastic.CommitStateCallback(state, batches_per_commit=20),
        hvd.elastic.UpdateBatchStateCallback(state),
        hvd.elastic.UpdateEpochStateCallback(state),
        hvd.callbacks.MetricAverageCallback(),
    ]
    model.fit(
        images[own],
        labels[own],
        batch_size=128,
        shuffle=False,  # The rest of an epoch is then the images that it has not had.
        initial_epoch=state.epoch,
        epochs=options.epochs,
        callbacks=callbacks,
        verbose=2 if hvd.rank() == 0 else 0,
    )


train(state)
