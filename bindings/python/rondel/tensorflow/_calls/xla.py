"""Run a call inside a function that XLA compiles, as a custom call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from rondel.tensorflow._calls import library, same_order
from rondel.tensorflow._calls.adjoints import Backward
from rondel.tensorflow._calls.call import Call, Collective, Results, Tensor
from rondel.tensorflow._calls.order import TOKEN, in_xla_order
from rondel.tensorflow._calls.queries import Query, query_now
from rondel.tensorflow._calls.tracing import label_for, run_independently

_TARGET = "rondel_collective"

_MLIR_TYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}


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
        if tensor.dtype.name not in _MLIR_TYPES:
            _refuse(call, f"it takes {', '.join(_MLIR_TYPES)}, but not {tensor.dtype.name}")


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
    return text.encode(errors="backslashreplace")


def _mlir_types(specs: Sequence[Any]) -> list[str]:
    return [
        f"tensor<{''.join(f'{extent}x' for extent in spec.shape)}{_MLIR_TYPES[spec.dtype.name]}>"
        for spec in specs
    ]


def _module(description: bytes, operands: Sequence[Tensor], specs: Sequence[Any]) -> str:
    inputs, outputs = _mlir_types(operands), ", ".join(_mlir_types(specs))
    parameters = ", ".join(f"%in{i}: {kind}" for i, kind in enumerate(inputs))
    arguments = ", ".join(f"%in{i}" for i in range(len(inputs)))
    results = ", ".join(f"%out#{i}" for i in range(len(specs)))
    escaped = "".join(f"\\{byte:02X}" for byte in description)
    return f"""module {{
      func.func public @main({parameters}) -> ({outputs}) {{
        %out:{len(specs)} = stablehlo.custom_call @{_TARGET}({arguments}) {{
          api_version = 4 : i32, has_side_effect = true, backend_config = {{call = "{escaped}"}}
        }} : ({", ".join(inputs)}) -> ({outputs})
        return {results} : {outputs}
      }}
    }}"""


def _custom_call(description: bytes, operands: list[Tensor], specs: list[Any]) -> list[Tensor]:
    dtypes, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
    if library.XLA_HAS_FFI:
        results = gen_xla_ops.xla_call_module(
            operands,
            version=9,
            module=_module(description, operands, specs),
            Tout=dtypes,
            Sout=shapes,
            platforms=["CPU"],
            disabled_checks=["platform"],
        )
    else:
        results = gen_xla_ops.xla_custom_call_v2(
            operands, _TARGET, description, True, dtypes, shapes
        )
    run_independently(results[0].op)
    return list(results)


def _gather_shares(call: Call, shares: list[Tensor], wholes: list[Tensor]) -> Results:
    """Gather the shares of a reducescatter, with padding, since they may differ by one row."""
    size = query_now(Query.SIZE, call.process_set_id)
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

    return Backward(runner, query_now, call, inputs, rows)


def report_step(source: int) -> None:
    in_xla_order([], lambda token: _custom_call(f"step {source}".encode(), [token], [TOKEN]))


def run_assertion(description: bytes, values: Tensor) -> None:
    text = b"assert %d %s" % (values.shape[0], description)
    in_xla_order([values], lambda token: _custom_call(text, [values, token], [TOKEN]))


def run(call: Call, tensors: list[Tensor]) -> Results:
    """A custom call blocks, so all ranks must make them in the order of the program."""
    ordered = call.ordered or same_order.is_promised.get()
    call = replace(call, name=label_for(call, tensors), ordered=ordered)
    tensors = [tf.convert_to_tensor(tensor) for tensor in tensors]
    _check(call, tensors)
    size, rank = (query_now(what, call.process_set_id) for what in (Query.SIZE, Query.RANK))
    description = _describe(call, tensors, size, rank)
    specs = [_result_spec(call, tensor, size, rank) for tensor in tensors]
    rows = None
    if call.collective.collects:
        rows = np.array([[_rows_of(spec) // size] * size for spec in specs], np.int64)

    def forward(*operands: Tensor) -> tuple[list[Tensor], Any]:
        backward = _backward(call, operands[:-1], rows)
        results = _custom_call(description, list(operands), [*specs, TOKEN])
        return results, lambda *upstream: [*backward(upstream), None]

    results = in_xla_order(tensors, lambda token: tf.custom_gradient(forward)(*tensors, token))
    return Results(results, rows)
