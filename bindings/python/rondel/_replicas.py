"""Check that ranks hold the same values in tensors that each has a replica of, such as weights.

Ranks first exchange checksums. Only a tensor whose checksums differ is compared element by
element, since processors of different kinds may round an update differently.
"""

import itertools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rondel._arrays import Array, as_array, collectives
from rondel._core import RondelError
from rondel._newcomers import is_waiting
from rondel._objects import allgather_object
from rondel._placement import rank
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Max, Min

PERIOD = 256

# A relative difference up to this counts as rounding. Other dtypes must be equal.
ROUNDING = {
    "bfloat16": 2**-6,
    "float16": 2**-9,
    "float32": 2**-16,
    "complex64": 2**-16,
    "float64": 2**-45,
    "complex128": 2**-45,
}


@dataclass(frozen=True)
class Replica:
    """This rank's copy of a tensor. `load` copies it to the host, and may widen its dtype."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    checksum: int
    load: Callable[[], Array]


def is_due(updates: Any, period: Any = PERIOD) -> Any:
    """Whether an optimizer that has made this many updates checks before the next.

    It takes numbers or tensors. There is no check before the first update, since Horovod's
    scripts broadcast the weights after it.
    """
    return (updates > 0) & (((updates & (updates - 1)) < 1) | (updates % period < 1))


def period_for(weight_elements: Any, gradient_elements: Any) -> Any:
    """Check less often if gradients are sparse, since a step is then cheaper than a check."""
    return PERIOD * (1 + weight_elements // (gradient_elements + 1))


def cause_after(updates: int) -> str:
    cause = (
        "The likely cause is that the ranks started from different weights or optimizer state: "
        "broadcast both after making or loading them, and give all ranks the same learning rate"
        if updates <= 1
        else "The likely cause is that some ranks changed the learning rate, the gradients or the "
        "weights by themselves, or went on after a join without a broadcast"
    )
    return f"{cause}. If they are meant to differ, pass check_replicas=False"


def rank_ranges(ranks: Iterable[int], most_ranges: int | None = None) -> str:
    """List ranks, as in "ranks 0, 2-6 and 3 more"."""
    ordered = sorted(ranks)
    groups = itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    runs = [[member for _, member in run] for _, run in groups][:most_ranges]
    text = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
    if more := len(ordered) - sum(map(len, runs)):
        text += f" and {more} more"
    return f"ranks {text}" if ordered[1:] else f"rank {text}"


def difference(name: str, what: str, values: Mapping[int, object], step: int | None) -> str:
    """Describe how `what` of a tensor differs, given its `values` by rank."""
    holders: dict[str, list[int]] = {}
    for holder, value in values.items():
        holders.setdefault(str(value), []).append(holder)
    parts = [f"{value} on {rank_ranges(ranks)}" for value, ranks in holders.items()]
    listed = "; ".join(parts[:6]) + (f"; and {len(parts) - 6} more values" if parts[6:] else "")
    when = "" if step is None else f" after step {step}"
    return f'"{name}" differs between ranks{when}: {what} is {listed}'


def _comparable(values: Array) -> Array:
    """Convert to real numbers without NaN, for Min and Max. Each element becomes one row."""
    flat = np.ascontiguousarray(values).reshape(-1, 1)
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    if flat.dtype.name not in ROUNDING:
        return flat if flat.dtype.kind in "iu" else flat.view(np.uint8)
    flat = flat.astype(np.promote_types(flat.dtype, np.float32))
    limit = np.finfo(flat.dtype).max / 4
    np.nan_to_num(flat, copy=False, nan=limit, posinf=limit / 2, neginf=-limit / 2)
    return flat


def _worst_element(
    values: Array, tolerance: float, name: str, process_set: ProcessSet
) -> int | None:
    """Return the element that differs most between ranks, or None if it is only rounding."""
    own = _comparable(values)
    low = collectives.allreduce(own, name=name, op=Min, process_set=process_set)
    high = collectives.allreduce(own, name=name, op=Max, process_set=process_set)
    if tolerance:
        magnitude = np.maximum(np.abs(low), np.abs(high))
        # An element near 0 carries the rounding of updates that are as large as its neighbours.
        typical = np.quantile(magnitude, 0.5, method="lower")
        excess = (high - low) - tolerance * (magnitude + typical)
    else:
        excess = high != low
    worst = int(excess.argmax())
    return worst // own.shape[1] if excess.flat[worst] > 0 else None


def compare(
    replicas: Sequence[Replica],
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    updates: int | None = None,
    cause: str | None = None,
) -> None:
    """Raise the same RondelError on all ranks if theirs differ. Tensors match by position.

    An optimizer passes the `updates` that it has made, and the `cause` if it knows better than
    cause_after(). Ranks that have joined take no part.
    """
    if process_set.included() is False or is_waiting():
        return
    name = name or "check_replicas"

    def gather(value: object) -> dict[int, Any]:
        return dict(allgather_object((rank(), value), name, process_set))

    def fail(tensor: str, what: str, value: object) -> RondelError:
        found = gather((tensor, updates, value))
        tensor, step, _ = found[min(found)]
        message = difference(tensor, what, {r: x[2] for r, x in found.items()}, step)
        return RondelError(message if step is None else f"{message}. {cause or cause_after(step)}")

    tables = gather([(each.dtype, each.shape, each.checksum) for each in replicas]).values()
    if len({len(table) for table in tables}) > 1:
        raise fail(name, "the number of tensors", len(replicas))
    for replica, *rows in zip(replicas, *tables, strict=True):
        if len(set(rows)) == 1:
            continue
        if len({row[:2] for row in rows}) > 1:
            raise fail(replica.name, "it", f"{replica.dtype}{list(replica.shape)}")
        values = replica.load()
        worst = _worst_element(values, ROUNDING.get(replica.dtype, 0), name, process_set)
        if worst is not None:
            index = [int(i) for i in np.unravel_index(worst, values.shape)]
            raise fail(replica.name, f"element {index}" if index else "it", values.flat[worst])


def named(tensors: Any, is_tensor: Callable[[Any], bool]) -> list[tuple[str, Any]]:
    """List (name, tensor) pairs, given one tensor, a mapping, such pairs, or several tensors."""
    if is_tensor(tensors) or not isinstance(tensors, Iterable):
        return [("tensor", tensors)]
    items = tensors.items() if isinstance(tensors, Mapping) else tensors
    return [
        (str(item[0]), item[1])
        if isinstance(tensors, Mapping) or _is_named(item)
        else (f"tensor {position}", item)
        for position, item in enumerate(items)
    ]


def _is_named(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def replica_of(name: str, tensor: object) -> Replica:
    """Describe anything that NumPy can view or convert."""
    values = as_array(tensor, writes=False)
    if values.dtype.hasobject:  # The bytes of objects, such as strings, lie outside the array.
        values = np.vectorize(lambda x: zlib.crc32(ascii(x).encode()), [np.uint32])(values)
    values = values.astype(values.dtype.newbyteorder("="), order="C", copy=False)
    checksum = zlib.crc32(values.reshape(-1).view(np.uint8).data)
    return Replica(name, values.dtype.name, values.shape, checksum, lambda: values)


def check_replicas(
    tensors: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> None:
    """Raise RondelError on all ranks if any tensor differs between them by more than rounding.

    `tensors` is one array, several, a mapping of names to arrays, or pairs of a name and an array.
    """
    pairs = named(tensors, lambda value: hasattr(value, "shape"))
    compare([replica_of(*pair) for pair in pairs], name, process_set)
