"""Makes arrays whose values depend on the rank, so that each rank can work out any result."""

import ml_dtypes
import numpy as np

REAL = [
    *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64),
    *(np.int8, np.int16, np.int32, np.int64, np.longlong),
    *(np.uint8, np.uint16, np.uint32, np.uint64),
]
COMPLEX = [np.complex64, np.complex128]
MOVED_ONLY = ["S5", "U3", "M8[s]", "i2,f8", np.longdouble, ml_dtypes.float8_e4m3fn]

LAYOUTS = {
    "fortran": np.asfortranarray,
    "stepped": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": lambda array: np.ndarray(
        array.shape, array.dtype, bytearray(b"\0" + array.tobytes()), offset=1
    ),
}


def sample(rank, shape=(4, 3), dtype=np.float32):
    """Give whole numbers from 1 to 5. Three of them add and multiply exactly in every dtype."""
    values = np.random.default_rng(rank).integers(1, 6, shape)
    return (values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def samples(size, *arguments):
    return [sample(rank, *arguments) for rank in range(size)]


def total(size, *arguments):
    arrays = samples(size, *arguments)
    return np.asarray(sum(arrays[1:], arrays[0]))


def assert_same(actual, expected):
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tolist() == expected.tolist()
