"""The distributed Keras optimizer. Importing this package patches Keras's own classes.

rondel.keras imports it at once. rondel.tensorflow does so only for a tape or a Keras optimizer.
"""

from rondel.tensorflow._keras import patches

patches.install()
