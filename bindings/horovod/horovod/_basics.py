"""The names that every framework's module offers, with an init() that reads HOROVOD_* too."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import rondel
from horovod._settings import note_ignored, translate
from rondel._basics import *  # noqa: F403
from rondel._basics import __all__ as __all__
from rondel._process_set import Ranks


@contextmanager
def exported(settings: dict[str, str]) -> Iterator[None]:
    """Set variables for a while only, or the next init() would take them for the user's own."""
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]


def check_launcher() -> None:
    """Raise under Horovod's Gloo launcher, whose ranks MPI would not connect."""
    size = os.environ.get("HOROVOD_SIZE", "1")
    if "HOROVOD_GLOO_RENDEZVOUS_ADDR" in os.environ and size != "1" and rondel.size() == 1:
        rondel.shutdown()
        raise rondel.RondelError(
            f"a Gloo launcher has started this process as one of {size}, but Rondel connects "
            "ranks by MPI: start them with this package's horovodrun, or with mpirun"
        )


def init(  # type: ignore[no-redef]
    comm: Ranks | None = None,
    process_sets: Iterable[rondel.ProcessSet] | Literal["dynamic"] | None = None,
) -> None:
    """As rondel.init(), with the settings that HOROVOD_* variables stand for."""
    if rondel.is_initialized():
        return
    translation = translate(os.environ)
    with exported(translation.settings):
        rondel.init(comm, process_sets)
        quiet = os.environ.get("RONDEL_LOG") == "error"
    check_launcher()
    if translation.ignored and rondel.rank() == 0 and not quiet:
        note_ignored(", ".join(translation.ignored))
