"""Check rondel-bench's output on standard input: check_bench.py CHECK [ARGUMENT...]"""

import itertools
import json
import math
import sys

BITS = {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64} | {
    f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)
}
OPS = ["sum", "average", "min", "max", "product"]
MODELS = {"resnet50": (161, 25557032), "bert-base": (199, 109482240), "tiny": (1000, 256000)}


def objects():
    rows = [json.loads(line) for line in sys.stdin]
    assert rows, "there is no output"
    return rows


def is_quotient(value, top, bottom, step):
    """Whether it is so, given that value and bottom were rounded to the step."""
    return math.isclose(value, top / bottom, rel_tol=2 * step / bottom, abs_tol=2 * step)


def timed_rows():
    """The objects, once their figures are seen to agree with each other."""
    rows = objects()
    for row in rows:
        ranks, time = row["ranks"], row["rondel_us"]
        assert row["wrong"] == 0 and time > 0, row
        assert row["bytes"] == row["count"] * BITS[row["dtype"]] // 8, row
        assert is_quotient(row["algbw_gb_s"], row["bytes"] / 1e3, time, 1e-4), row
        bus_bytes = row["bytes"] * 2 * (ranks - 1) / ranks
        assert is_quotient(row["busbw_gb_s"], bus_bytes / 1e3, time, 1e-4), row
        if row["device"] == "cpu":
            assert row["mpi_us"] > 0, row
            assert is_quotient(row["ratio"], row["mpi_us"], time, 1e-3), row
    return rows


def sizes(*expected):
    seen = [(row["workload"], row["bytes"]) for row in timed_rows()]
    assert seen == [("allreduce", int(size)) for size in expected], seen


def every_type_and_op(size):
    seen = sorted((row["dtype"], row["op"], row["count"]) for row in timed_rows())
    cases = itertools.product(BITS, OPS)
    assert seen == sorted((dtype, op, int(size) * 8 // BITS[dtype]) for dtype, op in cases), seen


def models(*names):
    seen = [(row["workload"], row["tensors"], row["count"]) for row in timed_rows()]
    assert seen == [(name, *MODELS[name]) for name in names], seen


def fields(*pairs):
    """Every object has each KEY=VALUE."""
    for row, pair in itertools.product(objects(), pairs):
        key, text = pair.split("=")
        assert row[key] == (text if isinstance(row[key], str) else json.loads(text)), (pair, row)


def table(*expected):
    lines = sys.stdin.read().splitlines()
    names = "# size count type redop time algbw busbw #wrong MPI ratio"
    assert [" ".join(line.split()) for line in lines].count(names) == 1, "no column names"
    rows = [line.split() for line in lines if not line.startswith("#")]
    assert [row[0] for row in rows] == list(expected), rows
    for size, count, dtype, op, time, algbw, busbw, wrong, mpi, ratio in rows:
        assert (int(count) * 4, dtype, op, wrong) == (int(size), "float32", "sum", "0")
        assert is_quotient(float(algbw), int(size) / 1e3, float(time), 0.01)
        assert busbw == algbw, "they are equal on 2 ranks"
        assert is_quotient(float(ratio), float(mpi), float(time), 0.02)


def memory(tensor_mib):
    (row,) = objects()
    assert row["bytes"] == int(tensor_mib) << 20 and row["wrong"] == 0, row
    assert 0 < row["engine_mib"] < int(tensor_mib), row


def cpu_use():
    rows = objects()
    assert [row["workload"] for row in rows] == ["idle", "blocked"], rows
    assert all(row["cpu_percent"] > 0 for row in rows), rows


globals()[sys.argv[1]](*sys.argv[2:])
