"""Runs the jobs of one part of the comparison in turns, and collects their times."""

import json
import os
import platform
import re
import shlex
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from commands import STORE, Job
from results import BenchError, Part

# SIGTERM comes first, so that mpirun can end its ranks.
TIME_LIMIT = ["timeout", "--foreground", "-k", "10", "300"]
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def run(job: Job) -> Iterator[tuple[str, str, float]]:
    """Yield the series, the workload and the microseconds of each time that the job prints."""
    STORE.unlink(missing_ok=True)
    done = subprocess.run(
        [*TIME_LIMIT, *job.command],
        env=os.environ | AS_ROOT | job.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode != 0 or not rows:
        words = [*(f"{name}={value}" for name, value in job.environment.items()), *job.command]
        raise BenchError(
            f"{shlex.join(words)} gave {len(rows)} rows and status {done.returncode}:\n"
            f"{done.stderr[-4000:]}"
        )
    for row in rows:
        workload = str(row["bytes"]) if row["workload"] == "allreduce" else row["workload"]
        for key, series in job.series.items():
            yield series, workload, row[key]


def run_round(jobs: list[Job], backwards: bool) -> dict[tuple[str, str], float]:
    times = defaultdict(list)
    for job in jobs[::-1] if backwards else jobs:
        for series, workload, us in run(job):
            times[series, workload].append(us)
    return {key: statistics.median(us) for key, us in times.items()}


def describe(rounds: int) -> str:
    facts = r"^cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(facts, Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = found.expand(r"\3 (family \1, model \2)") if found else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return f"Measured on {cores} cores of {processor}. Rounds: {rounds}."


def measure(name: str, jobs: list[Job], rounds: int) -> Part:
    part = Part(describe(rounds), {})
    for index in range(rounds):
        print(f"== Measuring {name}, round {index + 1} of {rounds}:", end=" ", flush=True)
        begin = time.monotonic()
        for (series, workload), us in run_round(jobs, backwards=index % 2 == 1).items():
            part.us.setdefault(series, {}).setdefault(workload, []).append(round(us, 4))
        print(f"{time.monotonic() - begin:.0f} s")
    return part
