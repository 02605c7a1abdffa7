"""Start an elastic job, read its lines as events, and signal its workers.

    with ElasticJob(["-n", 3, "--min-np", 2], [sys.executable, script], tmp_path) as job:
        steps = job.wait_for("step", count=3, size=3)    # from three different workers
        job.signal(steps[0].pid, signal.SIGKILL)
        job.wait_for_line("generation 2 has 2 ranks")
        assert job.wait() == 0

A worker makes an event with `report("step", size=rondel.size())`. Events stay in `job.events`, and
a wait searches all of them, unless it is given `after=job.mark()`.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from events import HANG_SECONDS

MARK = "event: "
# The job does not outlive the thread that has started it, even if pytest is killed.
PREFIX = ["setpriv", "--pdeathsig", "KILL", "env", "--default-signal"]
RONDEL_RUN = [sys.executable, "-m", "rondel", "run", "--no-bind"]
HOROVODRUN = [sys.executable, "-m", "horovod.runner.launch"]


def report(kind, **fields):
    """In a worker, print an event. It also has `pid`, `worker` and `slot`."""
    worker = int(os.environ.get("_RONDEL_SUPERVISOR", "0").partition(":")[0])
    own = {"pid": os.getpid(), "worker": worker, "slot": int(os.environ.get("LOCAL_RANK", "0"))}
    os.write(1, f"{MARK}{json.dumps({'kind': kind} | own | fields)}\n".encode())


def is_first_time(name):
    """In a worker, tell whether no worker of the job has asked about this name before."""
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class ElasticJob:
    """A line that is no report is an event of kind "stdout" or "stderr", with `text`."""

    def __init__(self, options, command, folder, env=None, launcher=RONDEL_RUN):
        from pytest_jobs import ENVIRONMENT, SCRIPT_SETTINGS  # A worker needs no pytest.

        settings = {"RONDEL_DUMP_DIR": str(folder), "RONDEL_SILENCE_SECONDS": str(HANG_SECONDS)}
        self.events = []
        self.open_streams = 2
        self.changed = threading.Condition()
        self.process = subprocess.Popen(
            [*PREFIX, *map(str, [*launcher, *options, *command])],
            env=ENVIRONMENT | SCRIPT_SETTINGS | settings | (env or {}),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        for stream in ("stdout", "stderr"):
            threading.Thread(target=self.read, args=[stream], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """The agents end the workers when the supervisor has gone."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.wait()
        print(*(event.text for event in self.events[-300:]), sep="\n")

    def read(self, stream):
        with getattr(self.process, stream) as lines:
            for line in lines:
                fields = {"kind": stream, "pid": None, "text": line.rstrip("\n")}
                if MARK in line and line.endswith("}\n"):
                    fields |= json.loads(line.partition(MARK)[2])
                with self.changed:
                    self.events.append(SimpleNamespace(**fields))
                    self.changed.notify_all()
        with self.changed:
            self.open_streams -= 1
            self.changed.notify_all()

    def mark(self):
        return len(self.events)

    def follow(self, after, wanted):
        """Yield the events from a mark on, and fail if the job ends or hangs."""
        deadline = time.monotonic() + HANG_SECONDS
        for index in itertools.count(after):
            with self.changed:
                while index >= len(self.events):
                    assert self.open_streams, f"the job ended before {wanted}"
                    assert self.changed.wait(deadline - time.monotonic()), f"there is no {wanted}"
            yield self.events[index]

    def found(self, kind, **fields):
        """List the events so far that have these fields."""
        return [event for event in list(self.events) if matches(event, kind, fields)]

    def wait_for(self, kind, count=1, after=0, where=lambda event: True, **fields):
        """Return the first matching event of each of `count` processes."""
        first = {}
        events = self.follow(after, f"{count} of {kind} {fields}")
        while len(first) < count:
            if matches(event := next(events), kind, fields) and where(event):
                first.setdefault(event.pid, event)
        return list(first.values())

    def wait_for_line(self, pattern, after=0):
        """Return the first match of a regular expression in a line of either stream."""
        matching = (re.search(pattern, event.text) for event in self.follow(after, repr(pattern)))
        return next(filter(None, matching))

    def lines(self):
        """List what the supervisor has said so far."""
        texts = (event.text for event in self.found("stderr"))
        return [text.removeprefix("rondel: ") for text in texts if text.startswith("rondel: ")]

    def signal(self, pid, number):
        """Signal a worker that has reported this pid. In two-hosts.sh, pids are not the test's."""
        assert any(event.pid == pid for event in list(self.events))
        os.kill(pid, number)

    def wait(self):
        """Return the job's status, when all its output is read."""
        status = self.process.wait(HANG_SECONDS)
        with self.changed:
            assert self.changed.wait_for(lambda: not self.open_streams, HANG_SECONDS)
        return status


def matches(event, kind, fields):
    return event.kind == kind and fields.items() <= vars(event).items()
