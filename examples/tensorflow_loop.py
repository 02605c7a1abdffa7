"""Train on Fashion-MNIST with a custom loop: mpirun -n 2 python tensorflow_loop.py"""

import argparse
from pathlib import Path

import fashion_mnist
import tensorflow as tf

import rondel.tensorflow as hvd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=fashion_mnist.FOLDER, help="the IDX files' folder")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch", type=int, default=128, help="images per rank and step")
parser.add_argument("--xla", action="store_true", help="compile the step with XLA")
parser.add_argument("--int8", action="store_true", help="send gradients between hosts in 8 bits")
options = parser.parse_args()

hvd.init()
if gpus := tf.config.list_physical_devices("GPU"):
    tf.config.set_visible_devices(gpus[hvd.local_rank() % len(gpus)], "GPU")

train, test = fashion_mnist.load(options.data)
shard = slice(hvd.rank(), None, hvd.size())
train_images, train_labels = (part[shard] for part in train)
test_images, test_labels = (part[shard] for part in test)

# Every rank must take the same number of steps, though shards may differ by one image.
steps = len(train[0]) // hvd.size() // max(options.batch, 1)
if options.batch < 1 or steps < 1:
    parser.error(f"--batch must be from 1 to {len(train[0]) // hvd.size()}")

model = tf.keras.Sequential(
    [
        tf.keras.Input([28, 28]),
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(256, activation="relu"),
        tf.keras.layers.Dense(10),
    ]
)
optimizer = tf.keras.optimizers.Adam(1e-3 * hvd.size() ** 0.5)
compression = hvd.Compression.int8 if options.int8 else hvd.Compression.none
cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)

# Each rank drew its own weights. Start all from rank 0's.
hvd.broadcast_variables(model.variables, root_rank=0)


@tf.function(jit_compile=options.xla)
def train_step(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    with hvd.DistributedGradientTape(tf.GradientTape(), compression=compression) as tape:
        loss = cross_entropy(labels, model(images, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


def test_accuracy() -> float:
    guesses = tf.argmax(model(test_images), axis=1, output_type=tf.int32)
    hits = hvd.allgather(guesses == test_labels, name="hits")
    return float(tf.reduce_mean(tf.cast(hits, tf.float32)))


for epoch in range(1, options.epochs + 1):
    order = tf.random.shuffle(tf.range(len(train_images)))[: steps * options.batch]
    batches = tf.reshape(order, [steps, -1]).numpy()
    losses = [train_step(train_images[batch], train_labels[batch]) for batch in batches]
    loss = float(hvd.allreduce(tf.reduce_mean(losses), name="loss"))
    accuracy = test_accuracy()
    if hvd.rank() == 0:
        print(f"epoch {epoch}: loss {loss:.4f}, test accuracy {accuracy:.4f}", flush=True)
