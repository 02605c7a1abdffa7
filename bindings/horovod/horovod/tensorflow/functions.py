from rondel.tensorflow._objects import *  # noqa: F403
from rondel.tensorflow._variables import *  # noqa: F403
