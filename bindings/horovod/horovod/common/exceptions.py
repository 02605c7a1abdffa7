"""Horovod's exceptions."""

from rondel import RondelError
from rondel.elastic import HostsUpdatedInterrupt as HostsUpdatedInterrupt

HorovodInternalError = RondelError


class HorovodVersionMismatchError(ImportError):
    """Scripts catch this, but it is never raised: one build serves all framework versions."""
