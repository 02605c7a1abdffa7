"""The calls on variables and objects, under Horovod's module name."""

from rondel.tensorflow import allgather_object as allgather_object
from rondel.tensorflow import broadcast_object as broadcast_object
from rondel.tensorflow import broadcast_object_fn as broadcast_object_fn
from rondel.tensorflow._variables import *  # noqa: F403
