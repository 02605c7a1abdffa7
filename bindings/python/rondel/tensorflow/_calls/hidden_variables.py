"""Variables that Rondel's part of a graph uses, and that no model or checkpoint lists."""

import functools
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.ops import cond_v2, while_v2
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from rondel._lifecycle import engine
from rondel.tensorflow._calls.tracing import Method, patch

_by_handle: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_between_steps: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def hidden_zeros(name: str, shape: Any, dtype: Any, *, grows: bool = False) -> Any:
    """Make a hidden variable of zeros, whose first extent may change if it `grows`.

    In a TensorFlow 1 graph it is in no collection, so nothing initializes it.
    """
    with tf.init_scope():
        zeros = tf.zeros(shape, dtype)
        free = tf.TensorShape([None, *zeros.shape[1:]]) if grows else None
        # A tf.function refuses a tf.Variable after its first trace, but does not see this class.
        variable = ResourceVariable(zeros, trainable=False, collections=[], name=name, shape=free)
    _save_with_functions()
    _capture_in_gradients()
    _by_handle[id(variable.handle)] = variable
    return variable


def clear_for_each_engine(variable: Any) -> None:
    """Mark what a rank carries from step to step, which would not fit the next engine's ranks."""
    _between_steps[id(variable)] = variable


def clear_carried(session: Any = None) -> None:
    """Set those variables to zero: the ones of this session's graph, or else the eager ones."""
    variables = list(_between_steps.values())
    if session is not None:
        session.run(
            [x.initializer for x in variables if x._in_graph_mode and x.graph is session.graph]
        )
        return
    with context.eager_mode():
        for variable in (x for x in variables if not x._in_graph_mode):
            variable.assign(tf.zeros(variable.shape, variable.dtype))


engine.before_start.append(clear_carried)


class _Saved(tf.saved_model.experimental.TrackableResource):  # type: ignore[misc]
    """Stands for a hidden variable in a SavedModel, which makes it anew when it is loaded."""

    def __init__(self, variable: Any) -> None:
        super().__init__()
        self._resource_handle = variable.handle
        self._spec = tf.TensorSpec(variable.shape, variable.dtype)
        self._variable = weakref.ref(variable)

    def _create_resource(self) -> Any:
        return tf.raw_ops.VarHandleOp(
            dtype=self._spec.dtype, shape=self._spec.shape, shared_name=context.anonymous_name()
        )

    def _initialize(self) -> Any:
        with tf.init_scope():
            shape = tf.shape(self._variable()).numpy()
        zeros = tf.zeros(shape, self._spec.dtype)
        return tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=zeros)


def _saved(variable: Any) -> _Saved:
    """Return the variable's one _Saved object, which all functions that use it must share."""
    if "_rondel_saved" not in vars(variable):
        vars(variable)["_rondel_saved"] = _Saved(variable)
    saved: _Saved = variable._rondel_saved
    return saved


@functools.cache
def _save_with_functions() -> None:
    """List hidden variables as a function's children, or a SavedModel would refuse it."""

    def children(
        original: Method, function: Any, save_type: Any = "checkpoint", **options: Any
    ) -> Any:
        found = original(function, save_type, **options)
        if save_type != "checkpoint":
            for number, (handle, _) in enumerate(function.graph.captures):
                if (variable := _by_handle.get(id(handle))) is not None:
                    found[f"rondel_{number}"] = _saved(variable)
        return found

    patch(ConcreteFunction, "_trackable_children", children)


@functools.cache
def _capture_in_gradients() -> None:
    """Let the gradient of a branch or loop capture a hidden variable through its outer graph."""

    def capture(graph: Any, tensor: Any, *args: Any, **options: Any) -> Any:
        if id(tensor) in _by_handle:
            tensor = graph.outer_graph.capture(tensor)
        return tf.__internal__.FuncGraph.capture(graph, tensor, *args, **options)

    cond_v2._CondGradFuncGraph.capture = while_v2._WhileBodyGradFuncGraph.capture = capture
