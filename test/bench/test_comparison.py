"""Tests the tables of ./dev bench on made-up results."""

import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
sys.path.insert(0, str(TOP / "bench/compare"))

import measure  # noqa: E402
import results  # noqa: E402
import tables  # noqa: E402
from commands import JOBS, MPIS, Job  # noqa: E402
from results import BenchError, Part  # noqa: E402

PAGE = f"Before.\n\n{tables.BEGIN}\nStale.\n{tables.END}\n\nAfter.\n"


def mpi_part():
    us = {
        "Rondel": {"8": [2, 2, 2], "65536": [10, 90, 8], "1048576": [100] * 3, "tiny": [2e3] * 3},
        "Floor": {"8": [1] * 3, "65536": [1] * 3, "1048576": [1] * 3, "tiny": [1e3] * 3},
    }
    slow = {"8": [9] * 3, "65536": [99] * 3, "1048576": [999] * 3, "tiny": [9e3] * 3}
    for mpi in MPIS:
        us |= {"Open MPI 4": slow, f"{mpi}, tuned: a": slow, f"{mpi}, tuned: b": slow}
    us["Open MPI 4"] = slow | {"8": [1, 1, 1]}
    us["Open MPI 4, tuned: a"] = slow | {"1048576": [149.99] * 3}
    us["Open MPI 4, tuned: b"] = slow | {"65536": [15, 14, 32]}
    return Part("Made up.", us)


def torch_part():
    def times(large, tiny):
        return {"bert-base, in place": [large], "tiny, in place": [tiny]}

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
    found = rows(tables.rewrite(PAGE, {"mpi": mpi_part()}))
    head, _, small, middle, large, tiny = found[:6]
    assert head[2:5] == ["Rondel (µs)", "Best MPI (µs)", "Floor (µs)"]
    assert middle[:5] == ["64 KiB", "ordinary", "10.0", "15.0", "1.00"]
    assert middle[-3:] == ["1.50 (0.15-4.00)", "1.75", "10.0"]
    assert large[-3:-1] == ["1.49 (1.49-1.49)", "1.49"]
    assert small[-3:-1] == ["**0.50** (0.50-0.50)", "**0.50**"]
    assert tiny[:4] == ["tiny", "ordinary", "2,000", "9,000"]

    head, _, _, middle, _, _ = found[6:]
    assert head[1:3] == ["Open MPI 4 (µs)", "Open MPI 4, tuned (µs)"]
    assert middle == ["64 KiB", "99.0", "15.0", "99.0", "99.0"]


def test_one_fast_round_of_any_tuning_lowers_the_ratio_at_best():
    part = mpi_part()
    part.us["MPICH, tuned: a"] = part.us["MPICH, tuned: a"] | {"65536": [99, 10, 99]}
    middle = rows(tables.rewrite(PAGE, {"mpi": part}))[3]
    assert middle[-3:-1] == ["1.50 (0.15-4.00)", "1.25"]


def test_each_framework_baseline_has_its_own_ratios():
    _, _, large, tiny, *_, newest_tiny = rows(tables.rewrite(PAGE, {"torch": torch_part()}))
    assert large[4:6] == ["4.90", "4.90"]
    assert tiny[6:] == ["**0.99**", "**0.99**"]
    assert newest_tiny[3:] == ["**0.75**", "**0.75**"]


def test_planned_and_shared_tensors_have_rows_of_their_own():
    part = mpi_part()
    part.us["Rondel, plan"] = part.us["Rondel"] | {"65536": [5, 5, 5]}
    part.us["Rondel, shared"] = part.us["Rondel"] | {"65536": [2, 2, 2]}
    ordinary, planned, shared = rows(tables.rewrite(PAGE, {"mpi": part}))[5:8]
    assert ordinary[:3] == ["64 KiB", "ordinary", "10.0"]
    assert planned[1:] == ["planned", "5.00", "15.0", "1.00", "3.00 (2.80-6.40)", "2.80", "5.00"]
    assert shared[1:] == ["shared", "2.00", "15.0", "1.00", "7.50 (7.00-16.0)", "7.00", "2.00"]


def test_idle_groups_show_how_many_times_as_long_a_call_takes():
    part = Part("Made up.", {"No idle group": {"call": [2]}, "512 idle groups": {"call": [3]}})
    head, _, call = rows(tables.rewrite(PAGE, {"idle": part}))
    assert (head[-1], call) == ("512 idle groups ÷ No idle group", ["call", "2.00", "3.00", "1.50"])


def test_a_step_is_compared_with_both_horovods():
    ms = dict(zip(tables.BESIDE_HOROVOD, (100, 120, 240, 150), strict=True))
    part = Part("Made up.", {way: {"model": [1e3 * ms[way]]} for way in ms})
    head, _, _, ours, *_ = rows(tables.rewrite(PAGE, {"horovod": part}))
    assert head[5::2] == ["Horovod ÷ time", "Horovod, tuned ÷ time"]
    assert ours[4:] == ["14", "2.00", "2.00", "1.25", "1.25"]


def test_steps_show_what_each_way_adds_within_a_round():
    ms = {
        "Step alone": [100, 200, 300],
        "DistributedOptimizer": [110, 290, 310],
        "DDP on Rondel": [99, 199, 299],
        "DDP on Gloo": [140, 240, 340],
    }
    part = Part("Made up.", {way: {"model": [1e3 * x for x in ms[way]]} for way in ms})
    _, _, alone, optimizer, ddp, gloo = rows(tables.rewrite(PAGE, {"ddp": part}))
    assert alone[:5] == ["model", "Step alone", "200", "", ""]
    assert optimizer[2:] == ["290", "10.0", "25", "**0.82** (0.82-1.27)", "1.27"]
    assert ddp[3] == "-1.00"
    assert gloo[3:6] == ["40.0", "100", ""]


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


WAITING_JOB = """
import os, timer
options = timer.parse_options("", ["passes", "fails"], ["a", "b"])
with open(options.store, "a") as log:
    for workload in options.workloads:
        for index in timer.Timer(float, 0, options).rounds():
            print(os.getpid(), file=log, flush=True)
            timer.print_row(workload=workload, t=index + 1)
            assert options.library == "passes", "wrong"
"""


def waiting_job(outcome, log, series):
    command = [sys.executable, "-B", "-c", WAITING_JOB, outcome, "--store", str(log)]
    return Job(command, {"PYTHONPATH": str(JOBS)}, {"t": series}, waiting_ranks=1)


def test_jobs_that_wait_start_once_and_take_turns(tmp_path):
    log = tmp_path / "log"
    part = measure.measure("made up", [waiting_job("passes", log, x) for x in "AB"], 2)
    assert part.us == {series: {"a": [1, 2], "b": [1, 2]} for series in "AB"}
    first, second, *rest = log.read_text().split()
    assert rest == [second, first, first, second, second, first]


def test_a_failure_ends_the_jobs_that_wait(tmp_path):
    log = tmp_path / "log"
    with pytest.raises(BenchError, match="AssertionError: wrong"):
        measure.measure("made up", [waiting_job(x, log, x) for x in ("passes", "fails")], 2)
    assert [Path("/proc", pid).exists() for pid in log.read_text().split()] == [False, False]


def test_the_manual_shows_the_results_that_are_kept():
    page = (TOP / "docs/performance.md").read_text("utf-8")
    assert tables.rewrite(page, results.load(TOP / "docs/performance.json")) == page
