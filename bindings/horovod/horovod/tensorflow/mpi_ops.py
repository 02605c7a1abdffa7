"""The collectives, under Horovod's module name."""

from horovod._basics import *  # noqa: F403
from rondel.tensorflow._calls.queries import *  # noqa: F403
from rondel.tensorflow._calls.retracing import *  # noqa: F403
from rondel.tensorflow._collectives import *  # noqa: F403
