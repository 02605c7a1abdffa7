"""Collectives on pickled objects. An object that cannot be pickled fails on all ranks."""

import pickle
import struct
from typing import Any, TypeVar

import numpy as np

from rondel._arrays import collectives
from rondel._core import RondelError
from rondel._newcomers import root_for
from rondel._placement import rank
from rondel._process_set import ProcessSet, global_process_set

T = TypeVar("T")

# The header has the body's length, and whether the body is an error message and not a pickle.
HEADER = struct.Struct("<Q?")


def dumps(obj: object) -> bytes:
    try:
        return pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError) as error:
        try:
            import cloudpickle  # It can pickle lambdas and local classes.
        except ImportError:
            raise error from None
        return bytes(cloudpickle.dumps(obj))


def pack(obj: object) -> tuple[bytes, Exception | None]:
    try:
        return dumps(obj), None
    except Exception as error:
        message = f"rank {rank()} cannot pickle its {type(obj).__name__}: {error}"
        return message.encode(errors="backslashreplace"), error


def unpack(body: memoryview, is_error: bool) -> object:
    if is_error:
        raise RondelError(str(body, "utf-8"))
    return pickle.loads(body)


def broadcast_object(
    obj: T,
    root_rank: int = 0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> T:
    """Give every rank the root's object. What the others pass is not used."""
    root_rank = root_for(root_rank, process_set)
    is_root = rank() == root_rank
    body, error = pack(obj) if is_root else (b"", None)
    header = collectives.broadcast(
        HEADER.pack(len(body), error is not None), root_rank, name, process_set
    )
    size, is_error = HEADER.unpack(header.data)
    # The root needs a copy, since even there a broadcast has an output.
    buffer = np.frombuffer(bytearray(body), np.uint8) if is_root else np.empty(size, np.uint8)
    collectives.broadcast_(buffer, root_rank, name, process_set)
    if error:
        raise error
    return obj if is_root else unpack(buffer.data, is_error)  # type: ignore[return-value]


def allgather_object(
    obj: object, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Any]:
    """Give every rank the list of all ranks' objects."""
    body, error = pack(obj)
    rest = collectives.allgather(
        HEADER.pack(len(body), error is not None) + body, name, process_set
    ).data
    if error:
        raise error
    objects = []
    while rest:
        size, is_error = HEADER.unpack_from(rest)
        objects.append(unpack(rest[HEADER.size : HEADER.size + size], is_error))
        rest = rest[HEADER.size + size :]
    return objects
