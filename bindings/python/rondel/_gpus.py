"""Which GPU to use, and how its tensors travel."""

from rondel import _core


def suggest_gpu() -> int:
    """A GPU near this rank's processors. A host's ranks get theirs evenly."""
    return _core.suggest_gpu()


def gpu_path() -> str | None:
    """Which of nccl, ipc and staged the job takes; None before its first collective on a GPU."""
    return _core.gpu_path()
