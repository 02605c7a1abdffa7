"""Name the calls in a graph that is being traced, and keep AutoGraph away from Rondel's code."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import tensorflow as tf

from rondel.tensorflow._calls.call import Call, Tensor

Method = Callable[..., Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def unconverted(function: Function) -> Function:
    """Keep AutoGraph from converting this function and its callees. None branches on a tensor."""
    return cast(Function, tf.autograph.experimental.do_not_convert(function))


def patch(kind: Any, name: str, hook: Method) -> None:
    """Make a method call `hook(original, self, ...)`."""
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return hook(original, self, *args, **kwargs)

    setattr(kind, name, unconverted(method))


@dataclass
class Trace:
    uses: Counter[tuple[str | None, str]] = field(default_factory=Counter)
    fence: list[Any] = field(default_factory=list)  # the last barrier or join
    since_fence: list[Any] = field(default_factory=list)
    token_writes: list[Any] = field(default_factory=list)  # under XLA
    tokens: list[Any] = field(default_factory=list)  # The graph keeps these variables alive.


def _trace_of(graph: Any) -> Trace:
    """Keep the record on the graph, since a table of graphs would keep them all alive."""
    if not hasattr(graph, "_rondel_trace"):
        graph._rondel_trace = Trace()
    trace: Trace = graph._rondel_trace
    return trace


def current_trace() -> Trace:
    return _trace_of(tf.compat.v1.get_default_graph())


def _function_trace() -> Trace:
    """Return the enclosing function's record, whose names its branches and loops share."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return _trace_of(graph)


def in_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def in_session_graph() -> bool:
    """Whether this is a TensorFlow 1 graph, where an op runs only if it is fetched."""
    return not tf.executing_eagerly() and not tf.inside_function()


def _default_name(call: Call, tensors: list[Tensor]) -> str:
    kind = call.collective.name.lower()
    source = tensors[0].op.name if tensors and tf.is_symbolic_tensor(tensors[0]) else ""
    # A captured tensor is named by a counter of the process, on which ranks need not agree.
    return f"{kind}.{source}" if source and not source[0].isdigit() else kind


def label_for(call: Call, tensors: list[Tensor]) -> str:
    """Name a call within its scope. A graph's calls run in any order, so each name is unique."""
    if call.name is not None and (not isinstance(call.name, str) or "\0" in call.name):
        raise ValueError(f"a name must be a string with no null character, not {call.name!r}")
    if tf.executing_eagerly():
        return call.name or ""
    name = call.name or _default_name(call, tensors)
    scope = None if call.ignore_name_scope else tf.get_current_name_scope()
    uses = (current_trace() if call.ignore_name_scope else _function_trace()).uses
    uses[scope, name] += 1
    return name if uses[scope, name] == 1 else f"{name}#{uses[scope, name]}"


@contextmanager
def outside_name_scopes() -> Iterator[None]:
    """Leave all name scopes, since Keras numbers them by counts that may differ between ranks."""
    if tf.executing_eagerly():
        yield
    else:
        with tf.compat.v1.get_default_graph().name_scope(None):
            yield


def run_independently(op: Any) -> None:
    """Make a function run this op without ordering it after its other side effects."""
    if manager := getattr(op.graph, "experimental_acd_manager", None):
        manager.run_independently(op)
