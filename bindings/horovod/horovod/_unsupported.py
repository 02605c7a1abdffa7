"""The parts of Horovod that Rondel does not have."""

from typing import NoReturn

NO_ELASTIC = (
    "Rondel has no elastic training: run a fixed number of ranks, and resume from a checkpoint"
)


def elastic(name: str) -> type:
    """Make a class that a script can import and subclass, but that raises when called."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"elastic.{name} cannot be used. {NO_ELASTIC}")

    return type(name, (), {"__new__": refuse})


def refuse_import(module: str, what: str) -> NoReturn:
    raise ImportError(
        f"{module} cannot be used: this Horovod runs on Rondel, which does not support {what}",
        name=module,
    )
