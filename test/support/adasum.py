"""Adasum by its formula, in float64. It shares neither code nor an order of sums with Rondel."""

import numpy as np


def pair(a, b):
    def factor(x):
        squares = np.vdot(x, x).real
        return 1 - np.vdot(a, b).real / (2 * squares) if squares else 1

    return factor(a) * a + factor(b) * b


def adasum(tensors):
    """Combine each rank's tensor along the tree of docs/numerics.md."""
    values = [np.asarray(x, np.complex128 if np.iscomplexobj(x) else np.float64) for x in tensors]
    paired = 2 * (len(values) - 2 ** (len(values).bit_length() - 1))
    values[:paired] = map(pair, values[:paired:2], values[1:paired:2])
    while len(values) > 1:
        values = list(map(pair, values[::2], values[1::2]))
    return values[0]
