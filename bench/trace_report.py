"""trace_report.py [STEPS]: time `rondel trace` on a trace of so many steps, and of ten times that.

It needs the Python package, and prints what each report took.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RONDEL = [sys.executable, "-m", "rondel"]
BENCH = [sys.executable, "-c", "from rondel._command import bench; bench()"]


def record(trace: Path, steps: int) -> None:
    job = [*RONDEL, "run", "-n", "2", "--timeline", str(trace), *BENCH]
    options = ["--model", "tiny", "-n", str(steps), "-w", "0"]
    subprocess.run([*job, *options], stdout=subprocess.DEVNULL, check=True)


def report(trace: Path) -> tuple[float, float]:
    """Return the seconds that the report took, and its peak memory in MiB."""
    command = [*RONDEL, "trace", str(trace), "--html", str(trace.with_suffix(".html"))]
    begin = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("rondel trace has failed")
    return time.monotonic() - begin, usage.ru_maxrss / 1024


def main() -> None:
    steps = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"{'steps':>8} {'MB':>8} {'seconds':>8} {'peak MiB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        for count in (1, steps, 10 * steps):
            record(trace, count)
            seconds, mib = report(trace)
            print(f"{count:8} {trace.stat().st_size / 1e6:8.1f} {seconds:8.2f} {mib:9.1f}")


if __name__ == "__main__":
    main()
