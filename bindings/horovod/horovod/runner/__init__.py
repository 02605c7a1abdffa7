"""Starting jobs: horovodrun, and run() for a function."""

from horovod.runner._function import run

__all__ = ["run"]
