"""What Horovod's frameworks share."""

from horovod.common import elastic, exceptions, process_sets, util

__all__ = ["elastic", "exceptions", "process_sets", "util"]
