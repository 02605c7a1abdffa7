"""Time how soon a job goes on after it has lost a rank, and what being elastic costs a step.

elastic_job.py rondel|gloo|steps
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

RANKS, STEPS_BEFORE_A_KILL, TURNS = 3, 20, 100
WORKER = Path(__file__).with_name("elastic_worker.py")
RONDEL_RUN = [sys.executable, "-m", "rondel", "run", "--no-bind"]
LAUNCHERS = {
    "rondel": [*RONDEL_RUN, "-n", str(RANKS), "--min-np", "2", sys.executable],
    "gloo": [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"),
        *("--max-restarts=9", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
        "--local-addr=127.0.0.1",
    ],
}

Report = dict[str, Any]


@contextmanager
def job(launcher: list[str], mode: str) -> Iterator[tuple[Iterator[Report], Path]]:
    """Give the ranks' reports, and their folder, which is in memory."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        command = [*launcher, str(WORKER), mode, folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield (json.loads(x) for x in process.stdout or () if x[0] == "{"), Path(folder)
            finally:
                process.terminate()
                process.communicate()


def await_training(reports: Iterator[Report], victim: int) -> Report:
    """Wait until all ranks have taken some steps together."""
    steps = (x for x in reports if x["size"] == RANKS and x["rank"] == victim)
    return [next(steps) for _ in range(STEPS_BEFORE_A_KILL)][-1]


def time_recoveries(library: str) -> None:
    """Kill each rank in turn. A step is finished when all ranks have reported it."""
    with job(LAUNCHERS[library], library) as (reports, _):
        for victim in range(RANKS):
            last = await_training(reports, victim)
            killed = time.monotonic()
            os.kill(last["pid"], signal.SIGKILL)
            firsts: dict[int, float] = {}
            for report in (x for x in reports if x["generation"] > last["generation"]):
                firsts.setdefault(report["rank"], report["time"])
                if len(firsts) == report["size"]:
                    break
            us = 1e6 * (max(firsts.values()) - killed)
            print(json.dumps({"workload": "From SIGKILL to the next step", "us": us}))


def time_steps() -> None:
    """Two jobs of two ranks take short turns, so that both meet the same noise."""
    options = {"ordinary": [], "elastic": ["--min-np", "2"]}
    times: dict[str, list[float]] = {name: [] for name in options}
    with ExitStack() as stack:
        jobs = {}
        for name, more in options.items():
            launcher = [*RONDEL_RUN, "-n", "2", *more, sys.executable]
            reports, folder = stack.enter_context(job(launcher, "turns"))
            paths = [folder / f"pipe-{rank}" for rank in range(2)]
            for path in paths:
                os.mkfifo(path)
            pipes = [stack.enter_context(path.open("wb", buffering=0)) for path in paths]
            jobs[name] = reports, pipes
        for _ in range(TURNS):
            for name, (reports, pipes) in jobs.items():
                for pipe in pipes:
                    pipe.write(b".")
                times[name].append(max(next(reports)["seconds"] for _ in pipes))
    medians = {name: 1e6 * statistics.median(each) for name, each in times.items()}
    print(json.dumps({"workload": "A step with no commit"} | medians))


time_steps() if sys.argv[1] == "steps" else time_recoveries(sys.argv[1])
