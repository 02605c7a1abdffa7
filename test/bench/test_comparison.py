"""Tests the tables of ./dev bench on made-up results."""

import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
sys.path.insert(0, str(TOP / "bench/compare"))

import measure  # noqa: E402
import results  # noqa: E402
import tables  # noqa: E402
from commands import MPIS, Job  # noqa: E402
from results import BenchError, Part  # noqa: E402

PAGE = f"Before.\n\n{tables.BEGIN}\nStale.\n{tables.END}\n\nAfter.\n"


def mpi_part():
    us = {
        "Rondel": {"8": [2, 2, 2], "65536": [10, 90, 8], "1048576": [100] * 3, "tiny": [2e3] * 3},
        "Floor": {"8": [1] * 3, "65536": [1] * 3, "1048576": [1] * 3, "tiny": [1e3] * 3},
    }
    slow = {"8": [9] * 3, "65536": [99] * 3, "1048576": [999] * 3, "tiny": [9e3] * 3}
    for mpi in MPIS:
        us |= {mpi: slow, f"{mpi}, tuned: a": slow, f"{mpi}, tuned: b": slow}
    us["MPICH"] = slow | {"8": [1, 1, 1]}
    us["Open MPI 4, tuned: a"] = slow | {"1048576": [149.99] * 3}
    us["Open MPI 4, tuned: b"] = slow | {"65536": [15, 14, 32]}
    return Part("Made up.", us)


def torch_part():
    def times(optimizer, step):
        return {"bert-base, optimizer": [optimizer], "training step": [step]}

    us = {
        "Rondel": times(100, 100),
        "Horovod": times(490, 100),
        "Horovod, tuned": times(180, 99),
        "Rondel, newest": times(50, 200),
        "Gloo": times(25, 150),
    }
    return Part("Made up.", us)


def rows(page):
    lines = [line.replace("\N{EN DASH}", "-") for line in page.splitlines()]
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]


def test_each_row_is_compared_with_the_fastest_mpi_by_medians():
    head, _, small, middle, large, tiny = rows(tables.rewrite(PAGE, {"mpi": mpi_part()}))
    assert head[1:4] == ["Rondel (µs)", "Open MPI 4 (µs)", "Open MPI 4, tuned (µs)"]
    assert middle[:4] == ["64 KiB", "10.0", "99.0", "15.0"]
    assert middle[-2:] == ["1.50 (0.15-4.00)", "1.75"]
    assert large[-2:] == ["1.49 (1.49-1.49)", "1.49"]
    assert small[-2:] == ["**0.50** (0.50-0.50)", "**0.50**"]
    assert tiny[:3] == ["tiny", "2,000", "9,000"]


def test_one_fast_round_of_any_tuning_lowers_the_ratio_at_best():
    part = mpi_part()
    part.us["MPICH, tuned: a"] = part.us["MPICH, tuned: a"] | {"65536": [99, 10, 99]}
    middle = rows(tables.rewrite(PAGE, {"mpi": part}))[3]
    assert middle[-2:] == ["1.50 (0.15-4.00)", "1.25"]


def test_each_framework_baseline_has_its_own_ratios():
    _, _, optimizer, step, *_, newest_step = rows(tables.rewrite(PAGE, {"torch": torch_part()}))
    assert optimizer[4:6] == ["4.90 (4.90-4.90)", "4.90"]
    assert step[6:] == ["**0.99** (0.99-0.99)", "**0.99**"]
    assert newest_step[3:] == ["**0.75** (0.75-0.75)", "**0.75**"]


def test_only_the_marked_block_changes():
    page = tables.rewrite(PAGE, {"mpi": mpi_part()})
    assert page.startswith(f"Before.\n\n{tables.BEGIN}\n")
    assert page.endswith(f"\n{tables.END}\n\nAfter.\n")
    assert "Stale" not in page
    assert tables.rewrite(page, {"mpi": mpi_part()}) == page
    with pytest.raises(BenchError, match="no block"):
        tables.rewrite(PAGE.replace(tables.END, ""), {})


def test_results_without_a_column_are_refused():
    part = torch_part()
    del part.us["Gloo"]
    with pytest.raises(BenchError, match="measure again"):
        tables.rewrite(PAGE, {"torch": part})


@pytest.mark.parametrize(
    ("good", "bad"), [('"version": 1', '"version": 2'), ("[490]", "[0]"), ("}", "")]
)
def test_results_are_kept_and_others_are_refused(tmp_path, good, bad):
    path, parts = tmp_path / "results.json", {"mpi": mpi_part(), "torch": torch_part()}
    results.save(path, parts)
    assert results.load(path) == parts
    path.write_text(path.read_text().replace(good, bad))
    with pytest.raises(BenchError, match=r"results\.json is not rondel-comparison, version 1"):
        results.load(path)


def test_a_job_that_fails_after_its_rows_ends_the_measurement():
    row = """echo '{"workload": "allreduce", "bytes": 8, "t": 1.5}'"""
    part = measure.measure("made up", [Job(["sh", "-c", row], {}, {"t": "A"})], 2)
    assert part.us == {"A": {"8": [1.5, 1.5]}}
    with pytest.raises(BenchError, match="status 3:\nwrong"):
        measure.measure("made up", [Job(["sh", "-c", f"{row}; echo wrong >&2; exit 3"], {}, {})], 1)


def test_the_manual_shows_the_results_that_are_kept():
    page = (TOP / "docs/performance.md").read_text("utf-8")
    assert tables.rewrite(page, results.load(TOP / "docs/performance.json")) == page
