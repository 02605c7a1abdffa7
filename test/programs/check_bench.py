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
REDUCTIONS = ["allreduce", "reduce", "reduce_scatter"]
MOVES = ["broadcast", "allgather", "gather", "scatter", "alltoall"]
RAGGED = ["allgatherv", "gatherv", "alltoallv"]
COLLECTIVES = [*REDUCTIONS, *MOVES, *RAGGED, "sendrecv", "pingpong", "barrier"]
EQUAL_PARTS = {"reduce_scatter", "allgather", "gather", "scatter", "alltoall"}
ROOTED = {"reduce", "broadcast", "gather", "scatter", "gatherv", "pingpong"}
IN_PLACE = {*REDUCTIONS, *MOVES} - {"alltoall"}


def objects():
    rows = [json.loads(line) for line in sys.stdin]
    assert rows, "there is no output"
    return rows


def is_quotient(value, top, bottom, step):
    """Return whether value is top / bottom, given that value and bottom are rounded to the step."""
    return math.isclose(value, top / bottom, rel_tol=2 * step / bottom, abs_tol=2 * step)


def bus_factor(collective, ranks):
    if collective == "allreduce":
        return 2 * (ranks - 1) / ranks
    return (ranks - 1) / ranks if collective in {*EQUAL_PARTS, *RAGGED} else 1


def check_data(row):
    time = row["rondel_us"]
    assert row["wrong"] == 0, row
    assert row["bytes"] == row["count"] * BITS[row["dtype"]] // 8, row
    assert is_quotient(row["algbw_gb_s"], row["bytes"] / 1e3, time, 1e-4), row
    bus_bytes = row["bytes"] * bus_factor(row["collective"], row["ranks"])
    assert is_quotient(row["busbw_gb_s"], bus_bytes / 1e3, time, 1e-4), row


def timed_rows():
    """Check that the figures of each object agree with each other, and return the objects."""
    rows = objects()
    for row in rows:
        time = row["rondel_us"]
        assert time > 0, row
        if row["collective"] == "barrier":
            assert row["wrong"] is row["algbw_gb_s"] is row["busbw_gb_s"] is None, row
        else:
            check_data(row)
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


def row_count(count):
    assert len(timed_rows()) == int(count)


def collectives(count, root, *ops):
    rows = timed_rows()
    cases = [(name, op) for name in COLLECTIVES for op in (ops if name in REDUCTIONS else ["none"])]
    assert [(row["collective"], row["op"]) for row in rows] == cases, rows
    for row in rows:
        name = row["collective"]
        unit = row["ranks"] if name in EQUAL_PARTS else 1
        assert row["count"] == (0 if name == "barrier" else int(count) // unit * unit), row
        assert row["root"] == (int(root) if name in ROOTED else None), row
        assert row["in_place"] == (name in IN_PLACE), row


def model_in_collectives():
    rows = timed_rows()
    assert [row["collective"] for row in rows] == [*REDUCTIONS, *MOVES, *RAGGED], rows
    for row in rows:
        assert (row["tensors"], row["count"]) == MODELS[row["workload"]], row
        assert row["compression"] == ("float16" if row["collective"] in REDUCTIONS else "none"), row


def titles_on_one_rank():
    lines = sys.stdin.read().splitlines()
    titles = [title for above, title in itertools.pairwise(lines) if above == "#"]
    names = [title.removeprefix("# ").split(",")[0] for title in titles]
    assert names == [name for name in COLLECTIVES if name != "pingpong"], titles
    assert "# reduce, root: 0, compression: none, in place" in titles, titles
    assert "# alltoall, out of place" in titles, titles
    wrong = [line.split()[7] for line in lines if not line.startswith("#")]
    assert wrong == ["0"] * (len(names) - 1) + ["N/A"], wrong


def corrupted():
    seen = {row["collective"]: row["wrong"] for row in objects()}
    assert seen == dict.fromkeys(COLLECTIVES, 1) | {"barrier": None}, seen


def swapped():
    """Rank 1 has half of the array or all, and few of its elements match by chance."""
    rows = objects()[1:-1]
    assert [row["collective"] for row in rows] == COLLECTIVES[1:-1], rows
    assert all(row["wrong"] > 0.4 * row["count"] for row in rows), rows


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
