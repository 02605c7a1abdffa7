"""Horovod's interface, on Rondel."""

from importlib.util import find_spec

if find_spec("rondel") is None:
    raise ImportError(
        "this package is Horovod's interface on Rondel, which is not installed: "
        'install its wheel, or run "pip install ." in Rondel\'s source folder. It is not on PyPI'
    )

from horovod.runner import run

__all__ = ["run"]
__version__ = "0.28.1"
