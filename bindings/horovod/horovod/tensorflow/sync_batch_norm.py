"""SyncBatchNormalization, under Horovod's module name."""

import tensorflow as tf

import rondel.tensorflow


@tf.keras.utils.register_keras_serializable("horovod")
class SyncBatchNormalization(rondel.tensorflow.SyncBatchNormalization):
    """This subclass exists so that saved models name the class as the script does."""
