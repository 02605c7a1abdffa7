from rondel import RondelError

HorovodInternalError = RondelError


class HostsUpdatedInterrupt(RuntimeError):
    """For scripts that catch it. A job's hosts never change."""


class HorovodVersionMismatchError(ImportError):
    """For scripts that catch it. One build serves all versions of a framework."""
