"""The parts of Horovod that Rondel does not have."""

from typing import NoReturn


def refuse_import(module: str, what: str) -> NoReturn:
    raise ImportError(
        f"{module} cannot be used: this Horovod runs on Rondel, which does not support {what}",
        name=module,
    )
