import tensorflow as tf

import rondel.tensorflow


@tf.keras.utils.register_keras_serializable("horovod")
class SyncBatchNormalization(rondel.tensorflow.SyncBatchNormalization):
    """As in Horovod, each rank's statistics count the same, whatever the size of its batch."""

    _weighs_batches = False
