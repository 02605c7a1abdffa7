"""Code that runs in programs which may never use Rondel: as Python starts, or imports torch.

It lies outside the package `rondel`, since importing that loads NumPy and the engine, and can fail.
"""

import importlib
import warnings

from _rondel_hooks.environment import BACKEND_NAME, wants_takeover


def register() -> None:
    from _rondel_hooks import c10d, takeover

    c10d.install()
    if wants_takeover():  # This Python may not have run sitecustomize.
        takeover.begin()


def autoload() -> None:
    """`import torch` calls this entry point, and would fail if it raised an exception."""
    try:
        if importlib.import_module("torch.distributed").is_available():
            register()
    except Exception as error:
        with warnings.catch_warnings():
            warnings.simplefilter("always")  # This overrides -W error.
            warnings.warn(f'cannot register the backend "{BACKEND_NAME}": {error!r}', stacklevel=1)
