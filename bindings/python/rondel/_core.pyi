from typing import Any, Final, Generic, TypeVar, final

from rondel._adapter import Adapter, Shape

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

DTYPES: dict[str, int]
VERSION: str
WITH_CUDA: bool

# Kinds of call. With GROUPED, `tensor` is a list, which works in place unless `out` is None.
ALLREDUCE: Final[int]
REDUCE: Final[int]
REDUCE_SCATTER: Final[int]
BROADCAST: Final[int]
ALLGATHER: Final[int]
GATHER: Final[int]
SCATTER: Final[int]
ALLTOALL: Final[int]
BARRIER: Final[int]
JOIN: Final[int]
SEND: Final[int]
RECEIVE: Final[int]
GROUPED: Final[int]

class RondelError(RuntimeError): ...

@final
class Handle(Generic[_T_co]):
    def wait(self, timeout: float | None = None) -> _T_co: ...
    def done(self) -> bool: ...

# After the process set come these, as far as needed: the root, peer or splits, op, average,
# prescale, postscale and compression. Passing `tensor` as `out` works in place.
def run(  # type: ignore[type-var]
    adapter: Adapter[Any, Any] | None,
    kind: int,
    tensor: object,
    out: object,
    name_or_tag: str | int | None,
    process_set: object,
    /,
    *options: object,
) -> _T: ...
def submit(
    adapter: Adapter[Any, Any] | None,
    kind: int,
    tensor: object,
    out: object,
    name_or_tag: str | int | None,
    process_set: object,
    /,
    *options: object,
) -> Handle[Any]: ...
def read_dlpack(
    capsule: object, /
) -> tuple[int, Shape, Shape, tuple[int, int, int], int, bool]: ...
def start(fortran_comm: int = ..., /) -> None: ...
def start_on_ranks(ranks: tuple[int, ...], /) -> None: ...
def mpi_world() -> tuple[int, int] | None: ...
def mpi_files() -> tuple[bytes | None, bytes | None]: ...  # linked, and loaded globally
def forked() -> bool: ...
def placement() -> tuple[int, list[int], str]: ...
def stop() -> None: ...
def abort(reason: bytes, /) -> None: ...
def close() -> bool: ...
def timeline_start(path: bytes, /) -> None: ...
def timeline_stop() -> None: ...
def timeline_span(name: str, begin_ns: int, /) -> None: ...
def steps_mark(step: int, /) -> None: ...
def steps_report(source: int, /) -> None: ...
def clock_ns() -> int: ...
def add_set(set_id: int, ranks: tuple[int, ...], /) -> None: ...
def remove_set(set_id: int, /) -> None: ...
