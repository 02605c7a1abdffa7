"""Run a call as a custom op."""

import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from rondel._features import cuda_built, warn_of_staging
from rondel._reductions import ReduceOp
from rondel.tensorflow._calls.adjoints import Backward
from rondel.tensorflow._calls.call import Call, Collective, Results, Tensor
from rondel.tensorflow._calls.host import constant_value, has_gpu, host_constant, on_host
from rondel.tensorflow._calls.library import ops
from rondel.tensorflow._calls.order import order_uses_of
from rondel.tensorflow._calls.queries import query
from rondel.tensorflow._calls.tracing import current_trace, label_for, run_independently


def _placement() -> AbstractContextManager[Any]:
    """Have TensorFlow stage GPU tensors through the host where the engine cannot take them."""
    stages = has_gpu() and not cuda_built()
    if stages:
        warn_of_staging()
    placement: AbstractContextManager[Any] = on_host() if stages else nullcontext()
    return placement


def _arguments(call: Call, tensors: list[Tensor]) -> dict[str, Any]:
    label = label_for(call, tensors)
    eager = tf.executing_eagerly()
    arguments = {
        "label": host_constant(np.frombuffer(label.encode(errors="backslashreplace"), np.uint8)),
        "process_set_id": call.process_set_id,
        "ignore_name_scope": call.ignore_name_scope,
        "urgent": call.urgent or eager,
        "name": None if eager else "Rondel_" + re.sub(r"[^A-Za-z0-9.-]", "_", label),
    }
    if tensors:
        arguments["tensors"] = tensors
    if call.collective.reduces:
        arguments["scales"] = host_constant(call.scales)
        arguments["reduction"] = int(call.reduction)
        arguments["compression"] = int(call.compression)
    if eager and call.collective.collects and has_gpu():
        arguments["word"] = tf.int32  # An eager op's other outputs are copied to the GPU.
    if call.feedback:
        arguments["feedback"] = True
    if call.may_run_alone:
        arguments["may_run_alone"] = True
    if call.backward_pass:
        arguments["backward_pass"] = call.backward_pass
    if call.collective.rooted:
        arguments["root_rank"] = call.root_rank
    if call.collective is Collective.ALLTOALL:
        splits = np.empty(0, np.int64) if call.splits is None else call.splits
        arguments["splits"] = host_constant(splits)
    return arguments


def _apply(call: Call, tensors: list[Tensor]) -> Any:
    with _placement():
        return getattr(ops, f"rondel_{call.collective.name.lower()}")(**_arguments(call, tensors))


def _apply_in_function(call: Call, tensors: list[Tensor]) -> Any:
    """Add the op so that calls overlap freely, but none moves across a barrier or a join."""
    trace = current_trace()
    if call.ignore_name_scope:
        order_uses_of(call.name or call.collective.name)
    with tf.control_dependencies(trace.fence + ([] if tensors else trace.since_fence)):
        outputs = _apply(call, tensors)
    first = tf.nest.flatten(outputs)[0]
    op = getattr(first, "op", first)
    if tensors:
        run_independently(op)
        trace.since_fence.append(op)
    else:
        trace.fence, trace.since_fence = [op], []
    return outputs


def _rows_of(words: Tensor) -> Tensor:
    return words if words.dtype == tf.int64 else host_constant(words.numpy().view(np.int64))


def run(call: Call, tensors: list[Tensor]) -> Results:
    apply = _apply_in_function if tf.inside_function() else _apply
    outputs = apply(call, tensors)
    if call.collective.collects:
        return Results(list(outputs.results), _rows_of(outputs.rows))
    return Results(list(outputs) if tensors else [outputs])


def _constant_or_tensor(tensor: Tensor) -> Tensor:
    """A backward function would get the forward one's constant through the GPU's memory."""
    value = constant_value(tensor) if has_gpu() else None
    return tensor if value is None else value


def _call_of(op: Any, collective: Collective, count: int) -> Call:
    label = constant_value(op.inputs[count])
    details: dict[str, Any] = {}
    if collective.reduces:
        details["scales"] = _constant_or_tensor(op.inputs[count + 1])
        details["reduction"] = ReduceOp(op.get_attr("reduction"))
        details["compression"] = op.get_attr("compression")
    if collective is Collective.ALLREDUCE:
        details["may_run_alone"] = bool(op.get_attr("may_run_alone"))
    if collective.rooted:
        details["root_rank"] = op.get_attr("root_rank")
    if collective is Collective.ALLTOALL:
        details["splits"] = op.inputs[count + 1]
    return Call(
        collective,
        op.get_attr("process_set_id"),
        None if label is None else label.tobytes().decode(),
        bool(op.get_attr("ignore_name_scope")),
        urgent=bool(op.get_attr("urgent")),
        **details,
    )


def _gradient(op: Any, *upstream: Tensor) -> list[Tensor | None]:
    collective = Collective[op.type.removeprefix("Rondel").upper()]
    count = len(upstream) - collective.collects
    rows = _rows_of(op.outputs[count]) if collective.collects else None
    call = _call_of(op, collective, count)
    gradients = Backward(run, query, call, op.inputs[:count], rows)(upstream)
    return gradients + [None] * (len(op.inputs) - count)


for _collective in Collective:
    if _collective.moves:
        tf.RegisterGradient(f"Rondel{_collective.name.title()}")(_gradient)
tf.no_gradient("RondelJoin")
tf.no_gradient("RondelQuery")
