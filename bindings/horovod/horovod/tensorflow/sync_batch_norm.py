import tensorflow as tf

import rondel.tensorflow


@tf.keras.utils.register_keras_serializable("horovod")
class SyncBatchNormalization(rondel.tensorflow.SyncBatchNormalization):
    """A class of its own, so that saved models name it as the script does."""
