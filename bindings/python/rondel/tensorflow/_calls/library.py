"""Load the custom ops into the TensorFlow of this process."""

import ctypes
from pathlib import Path

import tensorflow as tf

VERSION = tuple(int(part) for part in tf.__version__.split(".")[:2])
XLA_HAS_FFI = VERSION >= (2, 19)

_PATH = str(Path(__file__).parents[1] / "_ops.so")


def _problem_from(name: str) -> str | None:
    function = getattr(functions, f"rondel_tensorflow_{name}")
    function.restype = ctypes.c_char_p
    problem: bytes | None = function()
    return problem.decode() if problem else None


if VERSION < (2, 15):
    raise ImportError(f"Rondel needs TensorFlow 2.15 or later, and this is {tf.__version__}")
ops = tf.load_op_library(_PATH)
functions = ctypes.CDLL(_PATH)
if _problem := _problem_from("problem"):
    raise ImportError(f"Rondel cannot use TensorFlow {tf.__version__}: {_problem}")
xla_problem = _problem_from("open_xla_ffi" if XLA_HAS_FFI else "open_xla_legacy")
