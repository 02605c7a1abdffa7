"""Emit the custom call of bindings/xla/custom_call.h into a function that XLA compiles."""

from collections.abc import Sequence
from typing import Any

from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from rondel.tensorflow._calls import library
from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.order import TOKEN, in_xla_order
from rondel.tensorflow._calls.tracing import run_independently

_TARGET = "rondel_collective"

MLIR_TYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}


def _mlir_types(specs: Sequence[Any]) -> list[str]:
    return [
        f"tensor<{''.join(f'{extent}x' for extent in spec.shape)}{MLIR_TYPES[spec.dtype.name]}>"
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


def emit(description: bytes, operands: list[Tensor], specs: list[Any]) -> list[Tensor]:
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


def report_step(source: int) -> None:
    in_xla_order([], lambda token: emit(f"step {source}".encode(), [token], [TOKEN]))


def run_assertion(description: bytes, values: Tensor) -> None:
    text = b"assert %d %s" % (values.shape[0], description)
    in_xla_order([values], lambda token: emit(text, [values, token], [TOKEN]))
