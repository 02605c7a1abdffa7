"""Read a model's metric variables, and merge the ranks' as if one process had seen all data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rondel._arrays import Array
from rondel._keras_backend import KERAS_3, keras
from rondel.tensorflow._keras import session

# A state has the name and the variables' values of each metric that has variables.
State = list[tuple[str, list[Array]]]


def _compiled_metrics(model: Any) -> Any:
    """Return the container in which Keras 3 keeps the metrics that `compile` was given."""
    return getattr(model, "_compile_metrics", None) if KERAS_3 else None


def _metrics_of(model: Any) -> list[Any]:
    found: dict[int, Any] = {}
    compiled = _compiled_metrics(model)
    for metric in model.metrics if model else ():
        inner = compiled.metrics if metric is compiled else [metric]
        found |= {id(each): each for each in inner if each.variables}
    return list(found.values())


def _read(metric: Any) -> list[Array]:
    return [np.array(session.value_of(variable)) for variable in metric.variables]


def _write(metric: Any, values: Sequence[Array]) -> None:
    for variable, value in zip(metric.variables, values, strict=True):
        session.write(variable, value)


def read(model: Any) -> State:
    return [(metric.name, _read(metric)) for metric in _metrics_of(model)]


def write(model: Any, state: State) -> None:
    for metric, values in _paired(model, state):
        _write(metric, values)


def _paired(model: Any, state: State) -> list[tuple[Any, list[Array]]]:
    """Match metrics to a state by name. A metric that has had no data has no variables yet."""
    rest, pairs = list(state), []
    for metric in _metrics_of(model):
        position = next((i for i, (name, _) in enumerate(rest) if name == metric.name), None)
        if position is not None:
            pairs.append((metric, rest.pop(position)[1]))
    return pairs


def results(model: Any) -> dict[str, Any]:
    """Return each metric's result by name. A name that repeats gets a `#` after it."""
    found: dict[str, Any] = {}
    compiled = _compiled_metrics(model)
    # The container comes first, since it gives the names that Keras 3 uses in the logs.
    named = [compiled] if compiled is not None and compiled.built else []
    for metric in [*named, *_metrics_of(model)]:
        result = tf.nest.map_structure(session.value_of, metric.result())
        for name, value in (result if isinstance(result, dict) else {metric.name: result}).items():
            key = name
            while key in found:
                key += "#"
            found[key] = value
    return found


def _copy_with_values(metric: Any, values: Sequence[Array]) -> Any:
    """Copy a metric with another rank's values, without calling its constructor."""
    pairs = zip(metric.variables, values, strict=True)
    others = {id(variable): tf.Variable(value) for variable, value in pairs}

    def replaced(value: Any) -> Any:
        if isinstance(value, list):
            return [replaced(item) for item in value]
        if isinstance(value, keras.metrics.Metric):
            copy = object.__new__(type(value))
            vars(copy).update({name: replaced(each) for name, each in vars(value).items()})
            return copy
        return others.get(id(value), value)

    return replaced(metric)


def _merge_by_its_method(metric: Any, parts: list[list[Array]]) -> None:
    _write(metric, parts[0])
    metric.merge_state([_copy_with_values(metric, values) for values in parts[1:]])


def _merge_by_aggregation(metric: Any, parts: list[list[Array]]) -> None:
    """Merge each variable by its kind. Its initial value, such as a threshold, counts once."""
    metric.reset_state()
    merged = []
    for variable, start, *values in zip(metric.variables, _read(metric), *parts, strict=True):
        how = str(getattr(variable, "aggregation", "")).lower()
        if how.endswith("only_first_replica") or all(np.array_equal(x, start) for x in values):
            merged.append(values[0])
        elif how.endswith("mean"):
            merged.append(np.mean(values, axis=0).astype(start.dtype))
        # It is a min or a max.
        elif start.size and start.dtype.kind == "f" and np.isinf(start).all():
            merged.append((np.max if start.max() < 0 else np.min)(values, axis=0))
        elif all(value.shape == start.shape for value in values):
            wide = np.promote_types(
                start.dtype, np.float64 if start.dtype.kind == "f" else np.int64
            )
            merged.append((np.sum(values, 0, wide) - start * (len(values) - 1)).astype(start.dtype))
        else:  # The variable collects rows, such as all predictions.
            merged.append(np.concatenate(values))
    _write(metric, merged)


def merge(model: Any, states: Sequence[State]) -> None:
    """Set the model's metrics to the combination of the ranks' states."""
    parts: dict[int, list[list[Array]]] = {}
    for state in states:
        for metric, values in _paired(model, state):
            parts.setdefault(id(metric), []).append(values)
    for metric in _metrics_of(model):
        method = getattr(type(metric), "merge_state", None)
        has_own = method is not None and (KERAS_3 or method is not keras.metrics.Metric.merge_state)
        if id(metric) in parts:
            (_merge_by_its_method if has_own else _merge_by_aggregation)(metric, parts[id(metric)])
