"""Reduce a model's gradients for a tape or an optimizer, and mark the step in the timeline."""

import itertools
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from rondel import _core
from rondel._gradient_options import group_numbers, predivide_scales
from rondel._placement import local_size
from rondel._process_set import ProcessSet, global_process_set, spans_hosts
from rondel._reductions import Average, choose_op
from rondel.tensorflow._calls import custom_call
from rondel.tensorflow._calls.call import Call, Collective, Tensor, id_of, step_call
from rondel.tensorflow._calls.dispatch import (
    as_tensor,
    check_sparse_reduction,
    divide_by_size,
    is_sparse,
    map_values,
    on_device,
    reduce_dense,
    reduce_sparse,
    reduction_of_gathered,
)
from rondel.tensorflow._calls.host import has_gpu
from rondel.tensorflow._calls.library import ops
from rondel.tensorflow._calls.retracing import assumed
from rondel.tensorflow._calls.tracing import (
    in_session_graph,
    in_xla,
    outside_name_scopes,
    run_independently,
    unconverted,
)
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.feedback import Feedback
from rondel.tensorflow._gradients.variable_state import mark_reduced, state_of, unwrapped
from rondel.tensorflow._gradients.xla_sparse import gather_rows


def _source(name: str, variables: list[Any]) -> int:
    """Identify the reporter of steps by a number that all tapes and runs of a model share."""
    first = variables[0]
    label = getattr(first, "path", None) or getattr(first, "name", "")
    return zlib.crc32(ascii((name, len(variables), label, str(first.shape))).encode()) >> 1


def _after(gradients: list[Any]) -> Any:
    parts = tf.nest.flatten(gradients, expand_composites=True)
    return tf.control_dependencies([part for part in parts if tf.is_symbolic_tensor(part)])


_backward_passes = itertools.count(1)


def _mark_backward_end(gradients: list[Any]) -> int:
    """Add an op that runs once the gradients' kernels are queued, and return its number, or 0.

    A GPU has one stream. If it waited for an allreduce before that op, backpropagation would too.
    """
    if not tf.inside_function() or in_xla() or not has_gpu():
        return 0
    number = next(_backward_passes)
    with _after(gradients):
        run_independently(ops.rondel_backward_end(source=number))
    return number


def _overlap_pays(process_set: ProcessSet) -> bool:
    """Whether a graph should reduce gradients while backpropagation goes on.

    On one host's CPUs the cores do both. If none is to spare, a rank's engine would only spin while
    its peer's waits for a core. Ranks may differ in this, since it changes no call.
    """
    if has_gpu() or assumed(spans_hosts, process_set):
        return True
    return len(os.sched_getaffinity(0)) > local_size()


def _together(gradients: list[Any]) -> list[Any]:
    """Make the dense gradients of a graph available only once all of them are."""
    dense = [i for i, x in enumerate(gradients) if tf.is_symbolic_tensor(x)]
    if len(dense) < 2:
        return gradients
    held = dict(zip(dense, tf.identity_n([gradients[i] for i in dense]), strict=True))
    return [held.get(i, x) for i, x in enumerate(gradients)]


def ending_step(name: str, variables: list[Any], gradients: list[Any]) -> list[Any]:
    """Return the reduced gradients, and mark the step's end once all of them have arrived."""
    positions = [i for i, gradient in enumerate(gradients) if gradient is not None]
    if not positions:
        return gradients
    source = _source(name, variables)
    if tf.executing_eagerly():
        _core.steps_report(source)
    elif in_xla():
        custom_call.report_step(source)
    else:
        with _after(gradients):
            mark = ops.rondel_step(source=source)
        run_independently(mark)
        if in_session_graph():
            with tf.control_dependencies([mark]):
                first = map_values(tf.identity, gradients[positions[0]])
            return [first if i == positions[0] else x for i, x in enumerate(gradients)]
    return gradients


# A graph reduces a model's gradients in at most this many calls, unless the user gives `groups`.
# They are divided by position alone, so that ranks whose shapes differ get a mismatch.
_MOST_CALLS = 16

# These placeholders replace gradients that take no part in the allreduce. Ranks that disagree on
# which those are get a mismatch, and do not hang or pair the wrong gradients.
_ABSENT = np.empty([0], np.float32)
_SPARSE = np.empty([0, 0], np.float32)


def _key(variable: Any) -> int:
    return id(unwrapped(variable))


def unzip(pairs: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    pairs = list(pairs)
    return [gradient for gradient, _ in pairs], [variable for _, variable in pairs]


@dataclass(frozen=True)
class ReducerOptions:
    """The arguments that the tape and all optimizers take."""

    device_dense: str = ""
    device_sparse: str = ""
    compression: Any = Compression.none
    sparse_as_dense: bool = False
    gradient_predivide_factor: float = 1.0
    op: int = Average
    groups: Any = 0
    process_set: ProcessSet = global_process_set
    scale_local_gradients: bool = True


@dataclass(frozen=True)
class _Pass:
    """What the calls of one backward pass share."""

    anchor: Any  # It is one of the first gradients, if there are any.
    feedback: Feedback | None


class GradientReducer:
    """Ranks match gradients by `name` and position, so their variables' names may differ."""

    def __init__(self, name: str, options: ReducerOptions) -> None:
        self.name = name
        self.options = options
        self.process_set = options.process_set
        self._reduction = choose_op(None, options.op)
        self._scales = predivide_scales(options.gradient_predivide_factor, self._reduction)
        self._local: list[Any] = []
        self.local_layers: Sequence[Any] = ()  # They may not have their weights yet.

    def register_local(self, variable: Any) -> None:
        """Leave this variable's gradient unreduced."""
        self._local.append(variable)
        state_of(variable).is_local = True

    def local_variables(self) -> list[Any]:
        return [*self._local, *(x for layer in self.local_layers for x in weights_of(layer))]

    def mark_local_variables(self) -> list[Any]:
        """Mark and return them. A local layer may have made its weights since the last call."""
        local = self.local_variables()
        for variable in local:
            state_of(variable).is_local = True
        return local

    def which_local(self, variables: Iterable[Any]) -> list[bool]:
        keys = set(map(_key, self.mark_local_variables()))
        return [bool(keys) and _key(variable) in keys for variable in variables]

    @unconverted
    def __call__(self, gradients: Iterable[Any], variables: Iterable[Any]) -> list[Any]:
        """Reduce the gradients, each in its own form. A rank outside the set keeps its own."""
        gradients, variables = list(gradients), list(variables)
        call = step_call(Collective.ALLREDUCE, id_of(self.process_set), self.name)
        if not assumed(ProcessSet.included, self.process_set):
            return gradients
        call = replace(call, reduction=self._reduction, scales=self._scales)
        local = self.which_local(variables)
        with outside_name_scopes():
            shared = [
                None if is_local else self.prepare(gradient, variable)
                for gradient, variable, is_local in zip(gradients, variables, local, strict=True)
            ]
            anchor = next((x for x in reversed(gradients) if x is not None), None)
            call = replace(call, backward_pass=_mark_backward_end(shared))
            results = self._reduce_all(call, shared, variables, anchor)
            results = ending_step(self.name, variables, results)
        results = [
            self._scale_local(x) if local[i] else results[i] for i, x in enumerate(gradients)
        ]
        return mark_reduced(results, call.process_set_id)

    def reduce_early(self, gradients: Iterable[Any], variables: Iterable[Any]) -> list[Any]:
        """Reduce gradients that the user gets, and may then pass to a distributed optimizer."""
        variables = list(variables)
        included = self.process_set.included()
        for record in map(state_of, variables):
            if included:
                record.reduced_over = self.process_set
            else:
                record.is_trained_alone = True
        return self(gradients, variables)

    def prepare(self, gradient: Any, variable: Any) -> Any:
        """Return the gradient in the form in which it is reduced."""
        if isinstance(gradient, tf.__internal__.EagerTensor):
            return gradient
        dense = self.options.sparse_as_dense or (
            in_xla() and not tf.TensorShape(variable.shape).is_fully_defined()
        )
        if gradient is None or (is_sparse(gradient) and not dense):
            return gradient
        gradient = as_tensor(gradient)
        if gradient.shape.is_fully_defined() or not in_xla():
            return gradient
        return tf.ensure_shape(gradient, variable.shape)

    def _scale_local(self, gradient: Any) -> Any:
        if gradient is None or not self.options.scale_local_gradients:
            return gradient
        return divide_by_size(gradient, id_of(self.process_set))

    def _partition(self, variables: list[Any]) -> list[tuple[str, list[int]]]:
        """Return the name of each call, and the positions of its gradients."""
        count = len(variables)
        groups = self.options.groups or (_MOST_CALLS if count > _MOST_CALLS else 0)
        group_of = group_numbers(groups, variables, _key)
        calls: dict[str, list[int]] = {}
        for i in range(count):
            suffix = f"group{group_of[i]}" if i in group_of else i
            calls.setdefault(f"{self.name}/{suffix}", []).append(i)
        return list(calls.items())

    def _reduce_all(
        self, call: Call, gradients: list[Any], variables: list[Any], anchor: Any
    ) -> list[Any]:
        rounds = getattr(self.options.compression, "setting", None) is Compression.int8.setting
        has_feedback = rounds and assumed(spans_hosts, self.process_set)
        backward = _Pass(anchor, Feedback() if has_feedback else None)
        if tf.executing_eagerly() or in_xla():  # Calls block here, so one call is fastest.
            results = self._reduce(call, gradients, variables, backward)
        elif _overlap_pays(self.process_set):
            results = self._reduce_in_groups(call, gradients, variables, backward)
        else:
            results = self._reduce_in_groups(call, _together(gradients), variables, backward)
            results = _together(results)
        return backward.feedback.keep(results) if backward.feedback else results

    def _reduce_in_groups(
        self, call: Call, gradients: list[Any], variables: list[Any], backward: _Pass
    ) -> list[Any]:
        reduced: dict[int, Any] = {}
        for name, positions in self._partition(variables):
            group, owners = [gradients[i] for i in positions], [variables[i] for i in positions]
            results = self._reduce(replace(call, name=name), group, owners, backward)
            reduced.update(zip(positions, results, strict=True))
        return [reduced[i] for i in range(len(gradients))]

    def _reduce(
        self, call: Call, group: list[Any], variables: list[Any], backward: _Pass
    ) -> list[Any]:
        dense = [_ABSENT if x is None else _SPARSE if is_sparse(x) else x for x in group]
        # A placeholder is a constant. Without a dependency it would be sent even if the step fails.
        sources = [backward.anchor if x is None else x for x in group if x is None or is_sparse(x)]
        after = [x for x in tf.nest.flatten(sources, expand_composites=True) if x is not None]
        with on_device(self.options.device_dense), tf.control_dependencies(after):
            if backward.feedback:
                results = backward.feedback.reduce(call, dense, variables)
            else:
                results = reduce_dense(call, dense, self.options.compression)
        pairs = zip(group, variables, strict=True)
        sparse = iter(self._gather(call, [x for x in pairs if is_sparse(x[0])], after=results))
        return [
            None if x is None else next(sparse) if is_sparse(x) else result
            for x, result in zip(group, results, strict=True)
        ]

    def _gather(self, call: Call, pairs: list[tuple[Any, Any]], after: list[Tensor]) -> list[Any]:
        if not pairs:
            return []
        call = replace(call, name=f"{call.name}/sparse", backward_pass=0)
        with on_device(self.options.device_sparse), tf.control_dependencies(after[:1]):
            if not in_xla():
                return reduce_sparse(call, [slices for slices, _ in pairs])
            check_sparse_reduction(call)
            return [reduction_of_gathered(call, gather_rows(call, *pair)) for pair in pairs]


def weights_of(layer: Any) -> list[Any]:
    """List a layer's weights, without the vocabularies that Keras 2 counts among them."""
    try:
        return [weight for weight in layer.weights if hasattr(weight, "assign")]
    except ValueError:
        if layer.built:
            raise
        return []  # Keras 2 refuses to list the weights of a model that is not built.


def checked_layers(local_layers: Any) -> list[Any]:
    """Make a list of a layer, several layers, or None."""
    layers: list[Any] = [] if local_layers is None else tf.nest.flatten(local_layers)
    for layer in layers:
        # Ask the class, since Keras 2 raises for a model that is not built.
        if not hasattr(type(layer), "trainable_weights"):
            raise ValueError(f"local_layers must be a Keras layer or a list of them, not {layer!r}")
    return layers
