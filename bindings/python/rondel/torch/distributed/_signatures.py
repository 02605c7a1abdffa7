"""The calls that torch makes on a group or a backend, and the forms that their arguments take."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from torch import Tensor
from torch._C import _distributed_c10d as c10d


class Signature(NamedTuple):
    """In its full form, a call takes its tensors, then any numbers, and then its options."""

    depths: tuple[int, ...]  # For each argument of tensors, how deeply its lists are nested.
    numbers: int  # How many arguments are peers, tags or splits.
    options: Any  # Their class, or None if the call takes none.
    aliases: tuple[str, ...] = ()  # Older versions of torch, or its C++, use these names.

    def in_full(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Convert one of torch's overloads, such as reduce(tensor, root, op), to the full form."""
        values = [*args, *(kwargs[keyword] for keyword in sorted(kwargs, key=position))]
        tensors, end = len(self.depths), len(self.depths) + self.numbers
        full = *map(nested, values, self.depths), *values[tensors:end]
        return (*full, options_from(self.options(), values[end:])) if self.options else full


SIGNATURES = {
    "allreduce": Signature((1,), 0, c10d.AllreduceOptions, ("allreduce_sparse",)),
    "allreduce_coalesced": Signature((1,), 0, c10d.AllreduceCoalescedOptions),
    "reduce": Signature((1,), 0, c10d.ReduceOptions),
    "reduce_scatter": Signature((1, 2), 0, c10d.ReduceScatterOptions),
    "reduce_scatter_single": Signature(
        (0, 0), 0, c10d.ReduceScatterOptions, ("_reduce_scatter_base",)
    ),
    "reduce_scatter_single_coalesced": Signature(
        (1, 1), 0, c10d.ReduceScatterOptions, ("reduce_scatter_tensor_coalesced",)
    ),
    "broadcast": Signature((1,), 0, c10d.BroadcastOptions),
    "allgather": Signature((2, 1), 0, c10d.AllgatherOptions),
    "allgather_coalesced": Signature((2, 1), 0, c10d.AllgatherOptions),
    "all_gather_single": Signature((0, 0), 0, c10d.AllgatherOptions, ("_allgather_base",)),
    "all_gather_single_coalesced": Signature(
        (1, 1), 0, c10d.AllgatherOptions, ("allgather_into_tensor_coalesced",)
    ),
    "gather": Signature((2, 1), 0, c10d.GatherOptions),
    "gather_single": Signature((0, 0), 0, c10d.GatherOptions, ("gather_into_tensor",)),
    "scatter": Signature((1, 2), 0, c10d.ScatterOptions),
    "all_to_all_single": Signature((0, 0), 2, c10d.AllToAllOptions, ("alltoall_base",)),
    "alltoall": Signature((1, 1), 0, c10d.AllToAllOptions),
    "barrier": Signature((), 0, c10d.BarrierOptions),
    "send": Signature((1,), 2, None),
    "recv": Signature((1,), 2, None),
    "recv_anysource": Signature((1,), 1, None, ("recvAnysource",)),
}


def position(keyword: str) -> tuple[bool, ...]:
    """Sort keywords as torch orders them: tensors, splits and the rest, with outputs first."""
    is_rest = not keyword.startswith(("output", "input", "tensor"))
    return is_rest, "split" in keyword, not keyword.startswith("output"), keyword == "tag"


def nested(tensors: Any, depth: int) -> Any:
    inner = tensors
    while isinstance(inner, list | tuple) and inner:
        inner, depth = inner[0], depth - 1
    for _ in range(depth if isinstance(inner, Tensor) else 0):
        tensors = [tensors]
    return tensors


def options_from(options: Any, values: Sequence[Any]) -> Any:
    """Each value's type tells whether it is the timeout, the root, the op or all the options."""
    for value in values:
        if isinstance(value, timedelta):
            options.timeout = value
        elif isinstance(value, int):
            options.rootRank = value
        elif hasattr(value, "timeout"):
            return value
        elif value is not None:
            options.reduceOp = value
    return options
