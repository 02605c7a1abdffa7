from rondel.keras.callbacks import *  # noqa: F403
