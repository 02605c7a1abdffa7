"""Elastic training for TensorFlow, with Horovod's names."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf
from tensorflow.python.ops import stateful_random_ops

from rondel._objects import broadcast_object
from rondel._placement import rank
from rondel._process_set import global_process_set
from rondel.elastic import ObjectState, run
from rondel.elastic._state import check_names
from rondel.tensorflow._calls import values
from rondel.tensorflow._calls.hidden_variables import clear_carried
from rondel.tensorflow._calls.host import has_gpu
from rondel.tensorflow._calls.retracing import retrace_all
from rondel.tensorflow._gradients.variable_state import state_of, unwrapped
from rondel.tensorflow._variables import broadcast_preprocessing

if TYPE_CHECKING:
    from rondel.tensorflow._keras.model_state import ModelState

__all__ = ["TensorFlowKerasState", "TensorFlowState", "run"]


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [] if value is None else [value]


def _has_variables(leaf: object) -> bool:
    if isinstance(unwrapped(leaf), tf.Variable | tf.random.Generator):
        return True
    packages = {kind.__module__.partition(".")[0] for kind in type(leaf).__mro__}
    is_tensorflows = not packages.isdisjoint(("tensorflow", "keras", "tf_keras"))
    return is_tensorflows and hasattr(type(leaf), "variables")


def _is_updated_in_place(name: str, value: object) -> bool:
    kinds = set(map(_has_variables, _leaves(value)))
    if len(kinds) > 1:
        raise ValueError(f"{name} mixes variables with other values: give those another keyword")
    return kinds == {True}


def _variables_of(leaf: Any) -> list[Any]:
    if isinstance(leaf, tf.random.Generator):
        return [leaf.state]
    found = getattr(leaf, "variables", [leaf])
    # Keras 2 lists a lookup layer's vocabulary among the variables.
    return [x for x in (found() if callable(found) else found) if not hasattr(x, "get_tensors")]


class _VariableState(ObjectState):
    """A keyword that is a variable or has variables is updated in place, as graphs refer to it."""

    def __init__(self, parts: dict[str, Any], keywords: dict[str, Any]) -> None:
        held = {name: x for name, x in keywords.items() if _is_updated_in_place(name, x)}
        self._part_names = [*parts, *held]
        self._has_synced = False
        for name, value in (parts | held).items():
            self._check_name(name)
            setattr(self, name, value)
        super().__init__(**{name: x for name, x in keywords.items() if name not in held})

    def on_reset(self) -> None:
        super().on_reset()
        clear_carried(self._session())  # A newcomer has not taken the callbacks' steps.

    def _session(self) -> Any:
        raise NotImplementedError

    def _is_plain(self, leaf: object) -> bool:
        """Whether this is no more than its variables."""
        return True

    def _parts(self) -> dict[str, list[Any]]:
        return {name: _leaves(getattr(self, name)) for name in self._part_names}

    def _plain_parts(self) -> dict[str, list[Any]]:
        return {
            name: [x for leaf in filter(self._is_plain, leaves) for x in _variables_of(leaf)]
            for name, leaves in self._parts().items()
        }

    def _read(self) -> dict[str, Any]:
        parts = self._plain_parts()
        return {"variables": {name: values.read(x, self._session()) for name, x in parts.items()}}

    def _write(self, saved: dict[str, Any], keeps_local: bool) -> None:
        parts = self._plain_parts()
        check_names(saved["variables"], parts, "state")
        for name, variables in parts.items():
            values.check_fit(variables, saved["variables"][name], name)
        for name, variables in parts.items():
            pairs = list(zip(variables, saved["variables"][name], strict=True))
            pairs = [x for x in pairs if not (keeps_local and state_of(x[0]).is_local)]
            values.write([x for x, _ in pairs], [value for _, value in pairs], self._session())

    def _snapshot(self, spare: dict[str, Any]) -> dict[str, Any]:
        return super()._snapshot(spare) | {"tensorflow": self._read()}

    def _load(self, snapshot: dict[str, Any]) -> None:
        if "tensorflow" not in snapshot:
            raise ValueError("it is not of a state for TensorFlow")
        self._write(snapshot["tensorflow"], keeps_local=False)
        super()._load(snapshot)
        clear_carried(self._session())

    def _broadcast(self, root: int) -> None:
        saved = broadcast_object(self._read() if rank() == root else {}, root, "elastic variables")
        if rank() != root:
            self._write(saved, keeps_local=True)
        super()._broadcast(root)
        # A step before the first sync does not count. init() clears them only in eager mode.
        if not self._has_synced or self._session() is not None:
            clear_carried(self._session())
        self._has_synced = True

    def _own_state(self) -> dict[str, Any]:
        own = super()._own_state()
        if (generator := stateful_random_ops.global_generator) and tf.executing_eagerly():
            own["tensorflow"] = generator.state.numpy()
        return own

    def _load_own_state(self, own: dict[str, Any]) -> None:
        super()._load_own_state(own)
        if "tensorflow" in own:
            tf.random.get_global_generator().reset(own["tensorflow"])

    def _wait_for_devices(self) -> None:
        if tf.executing_eagerly() and has_gpu():
            tf.test.experimental.sync_devices()


class TensorFlowState(_VariableState):
    """A list of variables, and further values by keyword.

    In a TensorFlow 1 graph, the defaults are the global variables and the default session.
    """

    def __init__(
        self, variables: Iterable[Any] | None = None, session: Any = None, **kwargs: Any
    ) -> None:
        self.session = session or tf.compat.v1.get_default_session()
        if self.session is None and not tf.compat.v1.executing_eagerly_outside_functions():
            raise ValueError("in a TensorFlow 1 graph, TensorFlowState needs a session")
        if variables is None:
            variables = tf.compat.v1.global_variables() if self.session else ()
        given = [variables] if _has_variables(variables) else list(variables)
        for leaf in _leaves(given):
            if not (_has_variables(leaf) or hasattr(leaf, "get_tensors")):
                raise TypeError(f"expected variables, but got a {type(leaf).__name__}")
        if not (given or any(map(_has_variables, _leaves(kwargs)))):
            raise ValueError(
                "TensorFlowState has no variables: pass them, after a first step has created them"
            )
        super().__init__({"variables": given}, kwargs)

    def _session(self) -> Any:
        return self.session


class TensorFlowKerasState(_VariableState):
    """A built Keras model with its optimizers, and further values by keyword.

    `optimizer` is for one that the model does not hold. `backend` is not needed.
    """

    def __init__(
        self, model: Any, optimizer: Any = None, backend: Any = None, **kwargs: Any
    ) -> None:
        # The import patches Keras, so it waits until a model is given.
        from rondel.tensorflow._keras import loaders, model_state

        if not model_state.is_layer(model):
            raise TypeError(f"expected a Keras model, not {type(model).__name__}")
        if not model.built:
            raise ValueError("the model must be built first: call model.build(input_shape)")
        loaders.stop_with_fit()
        self._keras = model_state
        self._fit: dict[str, Any] = {}  # The callbacks put records here, and never change one.
        optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        super().__init__({"model": model, "optimizer": optimizer}, kwargs)

    def _before_commit(self) -> None:
        for distribution in self._models().distributions():
            distribution.warn_of_pending_passes()

    def _session(self) -> Any:
        return self._keras.current_session()

    def _is_plain(self, leaf: object) -> bool:
        return not self._keras.is_part(leaf)

    def _models(self) -> "ModelState":
        return self._keras.ModelState(_leaves(self._parts()), _leaves(self._plain_parts()))

    def _read(self) -> dict[str, Any]:
        return super()._read() | {"keras": self._models().read(), "fit": dict(self._fit)}

    def _write(self, saved: dict[str, Any], keeps_local: bool) -> None:
        if "keras" not in saved:
            raise ValueError("it is not of a state for Keras")
        self._models().write(saved["keras"], keeps_local)
        super()._write(saved, keeps_local)
        self._fit = dict(saved["fit"])

    def _broadcast(self, root: int) -> None:
        models = self._models()
        # A rank's own embedding table may have its own vocabulary.
        layers = [] if models.has_local_variables() else models.layers
        if broadcast_preprocessing(layers, root, global_process_set):
            retrace_all()
        super()._broadcast(root)

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"keras": self._models().read_own()}

    def _load_own_state(self, own: dict[str, Any]) -> None:
        self._models().write_own(own["keras"])  # This may draw from Python's generator.
        super()._load_own_state(own)
