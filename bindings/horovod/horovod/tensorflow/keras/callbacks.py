from horovod._keras_callbacks import *  # noqa: F403
