"""Horovod's exceptions."""

from rondel import RondelError

HorovodInternalError = RondelError


class HostsUpdatedInterrupt(RuntimeError):
    """Scripts catch this, but it is never raised: a job's hosts do not change."""


class HorovodVersionMismatchError(ImportError):
    """Scripts catch this, but it is never raised: one build serves all framework versions."""
