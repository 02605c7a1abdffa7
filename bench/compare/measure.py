"""Run a part's jobs in turns."""

import datetime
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

from contenders import STORE, Job
from results import BenchError, Part

LIMIT = ["timeout", "--foreground", "-k", "10", "300"]  # gently, so that mpirun ends its ranks
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def run(job: Job) -> Iterator[tuple[str, str, float]]:
    """Contender, workload and microseconds."""
    STORE.unlink(missing_ok=True)
    done = subprocess.run(
        [*LIMIT, *job.command],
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
        for key, contender in job.contenders.items():
            yield contender, workload, row[key]


def run_round(jobs: list[Job], backwards: bool) -> dict[tuple[str, str], float]:
    times = defaultdict(list)
    for job in jobs[::-1] if backwards else jobs:
        for contender, workload, us in run(job):
            times[contender, workload].append(us)
    return {key: statistics.median(us) for key, us in times.items()}


def describe(rounds: int) -> str:
    facts = r"^cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(facts, Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = found.expand(r"\3 (family \1, model \2)") if found else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return (
        f"Measured on {datetime.date.today()}, on {cores} cores of {processor}. Rounds: {rounds}."
    )


def measure(name: str, jobs: list[Job], rounds: int) -> Part:
    part = Part(describe(rounds), {})
    for index in range(rounds):
        print(f"== Measuring {name}, round {index + 1} of {rounds}:", end=" ", flush=True)
        begin = time.monotonic()
        for (contender, workload), us in run_round(jobs, backwards=index % 2 == 1).items():
            part.us.setdefault(contender, {}).setdefault(workload, []).append(round(us, 4))
        print(f"{time.monotonic() - begin:.0f} s")
    return part
