"""The interface that a framework implements to get all of Rondel's calls on its tensors.

An adapter only describes tensors and makes new ones. The extension does the rest: it reads the
other arguments, works out the shapes of outputs, tells the peers of any exception, keeps all
memory alive, waits, and copies results back. It calls the adapter on the caller's thread.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

Shape: TypeAlias = tuple[int, ...]

Dense = TypeVar("Dense")
Input = TypeVar("Input")
Target = TypeVar("Target")  # an input that takes the result, and is given back
Input_contra = TypeVar("Input_contra", contravariant=True)

# (owner, address, dtype, shape, stream), as a plain tuple because that is the quickest.
#   owner    The tensor itself if its memory is dense and in row-major order, or else a copy
#            that is. It keeps that memory alive, and has a `dtype` to print.
#   address  Of the first element. With None, the owner's buffer gives it and the shape.
#   dtype    From _core.DTYPES. For other types, which can only be moved, minus the element's size.
#   stream   None in host memory. In CUDA memory, the stream after whose work the call runs; the
#            engine knows the device from the address.
Description: TypeAlias = tuple[Dense, int | None, int, Shape | None, int | None]


class Adapter(Protocol[Input_contra, Dense]):
    def describe(self, tensor: Input_contra, writes: bool, /) -> Description[Dense]:
        """Raise if the tensor cannot be used, or if `writes` and it cannot be written."""

    def empty(self, like: Dense, shape: Shape | None, /) -> tuple[Dense, int | None]:
        """Return a new dense tensor and its address. All but a given `shape` is as in `like`."""

    def wrap(self, block: memoryview, like: Dense, shape: Shape, /) -> Dense:
        """Make a tensor with the dtype of `like` on a host buffer, which the tensor keeps alive."""

    def assign(self, out: Input_contra, result: Dense, /) -> None:
        """Copy a result to the user's output, for which describe() had given a copy."""

    def restore(self, result: Dense, tensor: Input_contra, /) -> Dense:
        """Convert a result to the form of an input that was copied, such as to its device."""

    def counts(self, splits: Shape, /) -> Dense:
        """Make a tensor of the rows that an all-to-all has received from each rank."""


class PlanAdapter(Adapter[Input_contra, Dense], Protocol):
    """An adapter that plans can use. These methods get only tensors that are their own owners."""

    def fingerprint(self, tensors: Sequence[Input_contra], /) -> object:
        """Return a value that compares equal for as long as their descriptions stay the same."""

    def note_writes(self, tensors: Sequence[Input_contra], /) -> None:
        """Do whatever else describe() does for tensors that are about to be written."""


class Streams(Protocol):
    """The framework's part in the waits for one device call. Each method runs on a waiter's thread.

    Every wait begins with begin_wait(). The first one then makes the result and calls release(),
    and later ones call share().
    """

    gpu: int  # by CUDA's numbering

    def begin_wait(self) -> int:
        """Return the current stream of the call's GPU, which is then ordered after the call."""

    def release(self, tensors: list[Any], has_copied: bool, /) -> None:
        """Keep the memory of the call's tensors from reuse until the current stream is past here.

        They may be freed next. `has_copied` says that this stream has the copies to the result.
        """

    def share(self, result: object, /) -> None:
        """Order the current stream after those copies, and let it use a result that is not None."""

    def is_done(self) -> bool:
        """Whether those copies have run."""


class DeviceAdapter(Adapter[Input_contra, Dense], Protocol):
    """An adapter whose descriptions may have a stream."""

    ordered: bool  # All ranks make its device calls in one order: see RONDEL_ORDERED in rondel.h.

    def streams(self, like: Dense, stream: int, /) -> Streams:
        """Begin a call on the GPU of `like`, after the work on this stream."""

    def copy_from(self, address: int, like: Dense, shape: Shape, /) -> Dense:
        """Copy device memory to a new tensor on the current stream. All else is as in `like`."""
