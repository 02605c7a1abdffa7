"""What each framework's module offers alike."""

from horovod import _start
from rondel._basics import *  # noqa: F403
from rondel._basics import __all__ as __all__

init = _start.init
