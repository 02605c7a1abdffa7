"""Names and order for the calls in a graph that is being traced."""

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
    """Spare AutoGraph this function and all that it calls. None branches on a tensor."""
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
    tokens: list[Any] = field(default_factory=list)  # which last as long as the graph


def _trace_of(graph: Any) -> Trace:
    """It is kept on the graph, since a table of graphs would keep them alive through the ops."""
    if not hasattr(graph, "_rondel_trace"):
        graph._rondel_trace = Trace()
    trace: Trace = graph._rondel_trace
    return trace


def current_trace() -> Trace:
    return _trace_of(tf.compat.v1.get_default_graph())


def _function_trace() -> Trace:
    """The branches and loops of one function can run at once, so they share its names."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return _trace_of(graph)


def in_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def in_session_graph() -> bool:
    """Whether an op runs only if it is fetched."""
    return not tf.executing_eagerly() and not tf.inside_function()


def _default_name(call: Call, tensors: list[Tensor]) -> str:
    kind = call.collective.name.lower()
    source = tensors[0].op.name if tensors and tf.is_symbolic_tensor(tensors[0]) else ""
    # A captured tensor is named by a counter of the process, on which ranks need not agree.
    return f"{kind}.{source}" if source and not source[0].isdigit() else kind


def label_for(call: Call, tensors: list[Tensor]) -> str:
    """The engine's name for a call, after the scope. A graph's calls run in any order."""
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
    """Keras numbers scopes by the layers that a process has made, on which ranks may differ."""
    if tf.executing_eagerly():
        yield
    else:
        with tf.compat.v1.get_default_graph().name_scope(None):
            yield


def run_independently(op: Any) -> None:
    """A function must run this op, but not in line with its other side effects."""
    if manager := getattr(op.graph, "experimental_acd_manager", None):
        manager.run_independently(op)
