"""Run a call inside a function that XLA compiles, as a custom call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from rondel.tensorflow._calls import library, same_order
from rondel.tensorflow._calls.adjoints import Backward
from rondel.tensorflow._calls.call import Call, Collective, Results, Tensor
from rondel.tensorflow._calls.custom_call import MLIR_TYPES, emit
from rondel.tensorflow._calls.order import TOKEN, in_xla_order
from rondel.tensorflow._calls.queries import Query, fixed_answer, query, query_now
from rondel.tensorflow._calls.tracing import label_for


def _refuse(call: Call, reason: str) -> NoReturn:
    raise NotImplementedError(
        f"XLA cannot compile this {call.collective.name.lower()}: {reason}. Make the call outside "
        "the function that has jit_compile=True, or turn jit_compile off."
    )


def _check(call: Call, tensors: list[Tensor]) -> None:
    if library.xla_problem:
        _refuse(call, f"in TensorFlow {tf.__version__}, {library.xla_problem}")
    if not tf.compat.v1.executing_eagerly_outside_functions():
        _refuse(call, "a TensorFlow 1 graph would not keep it in order with other calls")
    if call.collective > Collective.BARRIER:
        _refuse(call, "it exists only as a plain op")
    if call.splits is not None:
        _refuse(call, "with splits, the shape of its result depends on the other ranks")
    if tf.get_static_value(call.scales) is None:
        _refuse(call, "its scales are not constants")
    for tensor in tensors:
        if not tensor.shape.is_fully_defined():
            _refuse(
                call, f"the shape {tensor.shape} is not fully known; tf.ensure_shape can set it"
            )
        if tensor.dtype.name not in MLIR_TYPES:
            _refuse(call, f"it takes {', '.join(MLIR_TYPES)}, but not {tensor.dtype.name}")


def _rows_of(tensor: Tensor) -> int:
    return int(tensor.shape[0]) if tensor.shape.rank else 1


def _result_spec(call: Call, tensor: Tensor, size: int, rank: int) -> Any:
    shape = tensor.shape.as_list()
    if call.collective is Collective.ALLGATHER:
        shape[:1] = [_rows_of(tensor) * size]
    if call.collective is Collective.REDUCESCATTER and shape:
        shape[0] = len(range(rank, shape[0], size))
    return tf.TensorSpec(shape, tensor.dtype)


def _describe(call: Call, tensors: Sequence[Tensor], size: int, rank: int) -> bytes:
    """Write the description of a call, in the format of bindings/xla/custom_call.h."""
    scales = np.array(tf.get_static_value(call.scales), np.float64).view(np.int64)
    numbers = [call.collective, call.process_set_id, size, rank, call.reduction]
    numbers += [call.compression, call.root_rank, *scales, len(tensors)]
    for tensor in tensors:
        numbers += [tensor.dtype.as_datatype_enum, tensor.shape.rank, *tensor.shape]
    scope = "" if call.ignore_name_scope else tf.get_current_name_scope()
    name = f"{scope}/{call.name}" if scope else call.name
    text = "".join(f"{int(number)} " for number in numbers) + str(name)
    text = "ordered " * call.ordered + "feedback " * call.feedback + text
    text = "alone " * call.may_run_alone + text
    return text.encode(errors="backslashreplace")


def _gather_shares(call: Call, shares: list[Tensor], wholes: list[Tensor]) -> Results:
    """Gather the shares of a reducescatter, with padding, since they may differ by one row."""
    size = fixed_answer(Query.SIZE, call.process_set_id)
    padded, kept = [], []
    for share, whole in zip(shares, wholes, strict=True):
        rows = [len(range(rank, _rows_of(whole), size)) for rank in range(size)]
        padding = tf.zeros([rows[0] - _rows_of(share), *share.shape[1:]], share.dtype)
        padded.append(tf.concat([share, padding], 0))
        kept.append([rank * rows[0] + row for rank in range(size) for row in range(rows[rank])])
    gathered = run(call, padded).tensors
    return Results(
        [tf.gather(x, np.array(k, np.int64)) for x, k in zip(gathered, kept, strict=True)]
    )


def _backward(call: Call, inputs: Sequence[Tensor], rows: Tensor | None) -> Backward:
    def runner(back: Call, gradients: list[Tensor]) -> Results:
        if call.collective is not Collective.REDUCESCATTER:
            return run(back, gradients)
        wholes = [x for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
        return _gather_shares(back, gradients, wholes)

    # The other gradients need numbers, and their calls check those when they run.
    ask = query if call.collective is Collective.BROADCAST else fixed_answer
    return Backward(runner, ask, call, inputs, rows)


def run(call: Call, tensors: list[Tensor]) -> Results:
    """A custom call blocks, so all ranks must make them in the order of the program."""
    ordered = call.ordered or same_order.is_promised.get()
    call = replace(call, name=label_for(call, tensors), ordered=ordered)
    tensors = [tf.convert_to_tensor(tensor) for tensor in tensors]
    _check(call, tensors)
    is_shaped_by_size = call.collective.collects or call.collective is Collective.REDUCESCATTER
    ask = fixed_answer if is_shaped_by_size else query_now
    size, rank = (ask(what, call.process_set_id) for what in (Query.SIZE, Query.RANK))
    description = _describe(call, tensors, size, rank)
    specs = [_result_spec(call, tensor, size, rank) for tensor in tensors]
    rows = None
    if call.collective.collects:
        rows = np.array([[_rows_of(spec) // size] * size for spec in specs], np.int64)

    def forward(*operands: Tensor) -> tuple[list[Tensor], Any]:
        backward = _backward(call, operands[:-1], rows)
        results = emit(description, list(operands), [*specs, TOKEN])
        return results, lambda *upstream: [*backward(upstream), None]

    results = in_xla_order(tensors, lambda token: tf.custom_gradient(forward)(*tensors, token))
    return Results(results, rows)
