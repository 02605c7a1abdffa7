"""Tests marked `ranks(2, 3, env={})` run on every rank of a job of each size.

The first such test starts pytest on the ranks, for all that share its size and env. Each rank
writes its outcomes to a file, and the outer pytest reports them one by one. A failure ends that
job, since peers may be waiting, and the remaining tests go on in a new one. With TEST_ONE_SIZE=1,
a test runs only at its first size. No job runs past TEST_DEADLINE, in seconds since the epoch.
"""

import faulthandler
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import pytest
from events import HANG_SECONDS, wait_until
from pytest_jobs import run_job

import rondel


def pytest_addoption(parser):
    parser.addoption("--job-folder", type=Path, help="internal: this is a rank of a job")


def pytest_configure(config):
    config.addinivalue_line("markers", "ranks(*sizes, seconds, env): run on each rank of a job")
    folder = config.getoption("--job-folder")
    config.pluginmanager.register(Rank(folder) if folder else Launcher())


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("ranks"):
        sizes = mark.args[:1] if os.environ.get("TEST_ONE_SIZE") == "1" else mark.args
        metafunc.parametrize("job_size", sizes, ids="n{}".format, indirect=True)


@pytest.fixture(autouse=True)
def job_size(request):
    return getattr(request, "param", None)


@pytest.fixture
def shared_path(request):
    """Give an empty folder that is the same on all ranks."""
    folder = request.config.getoption("--job-folder")
    path = folder / f"shared-{request.session.items.index(request.node)}"
    path.mkdir(exist_ok=True)
    return path


@pytest.fixture
def host_per_rank():
    """Restart the engine for one test, with each rank on a pretended host of its own."""
    rondel.shutdown()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RONDEL_HOST_ID", str(os.getpid()))
        rondel.init()
    yield
    rondel.shutdown()
    rondel.init()


def seconds_for(item):
    return item.get_closest_marker("ranks").kwargs.get("seconds", HANG_SECONDS)


def seconds_for_job(items):
    left = float(os.environ.get("TEST_DEADLINE", "inf")) - time.time()
    return max(0.1, min(left, HANG_SECONDS + sum(map(seconds_for, items))))


def job_of(item):
    mark = item.get_closest_marker("ranks")
    return mark and (item.callspec.params["job_size"], mark.kwargs.get("env", {}))


class Rank:
    """This plugin runs on each rank, and writes the tests' outcomes to a file."""

    def __init__(self, folder):
        self.folder = folder
        self.stderr = os.dup(2)
        self.reports = []
        self.finished = 0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[test] for test in json.loads((self.folder / "tests").read_text())]

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def record(self, rank, item):
        worst = max(self.reports, key=lambda report: (report.failed, report.skipped))
        text = worst.longrepr[2] if isinstance(worst.longrepr, tuple) else worst.longreprtext
        if worst.failed:
            text += "".join(f"\n-- {title}\n{body}" for title, body in worst.sections)
        seconds = sum(report.duration for report in self.reports)
        with open(self.folder / f"rank-{rank}", "a") as file:
            print(json.dumps([item.nodeid, worst.outcome, text, seconds]), file=file)
        self.reports.clear()
        return worst.failed

    def await_peers(self, rank, size):
        """Use files and not a barrier, because the test may have stopped the engine."""
        (self.folder / f"done-{self.finished}-{rank}").touch()
        for peer in range(size):
            wait_until((self.folder / f"done-{self.finished}-{peer}").exists, seconds=math.inf)
        self.finished += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=self.stderr)
        rondel.init()
        faulthandler.dump_traceback_later(seconds_for(item), exit=True, file=self.stderr)
        rank, size = rondel.rank(), rondel.size()
        (self.folder / "started").touch()
        result = yield
        if self.record(rank, item):
            os._exit(1)
        # A stuck peer must run out of time first, since its stack is the one to see.
        faulthandler.dump_traceback_later(seconds_for(item) + 10, exit=True, file=self.stderr)
        self.await_peers(rank, size)
        faulthandler.cancel_dump_traceback_later()
        return result


class Launcher:
    """This plugin runs in the outer pytest. It launches the jobs and reports their outcomes."""

    def __init__(self):
        self.outcomes = {}

    def launch(self, items):
        size, env = job_of(items[0])
        root = items[0].config.rootpath
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "tests").write_text(json.dumps([item.nodeid for item in items]))
            files = dict.fromkeys(item.path for item in items)
            command = [
                sys.executable,
                "-m",
                "pytest",
                "-qq",
                "--color=no",
                "--capture=sys",
                "--tb=short",
            ]
            command += [*files, f"--job-folder={folder}"]
            job = run_job(size, command, env, root, seconds_for_job(items))
            ranks = [read_outcomes(folder / f"rank-{rank}") for rank in range(size)]
            started = (folder / "started").exists()
        for item in items:
            self.outcomes[item] = combined_outcome([rank.get(item.nodeid) for rank in ranks], job)
            # A job that could not start would not start for the other tests either.
            if self.outcomes[item][0] == "failed" and started:
                return
        if job.returncode != 0:
            self.outcomes[item] = ("failed", f"the job ended badly\n{output_of(job)}", 0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        if not (job := job_of(item)):
            return None
        if item not in self.outcomes:
            items = item.session.items
            self.launch([i for i in items if job_of(i) == job and i not in self.outcomes])
        outcome, text, seconds = self.outcomes[item]
        detail = (str(item.path), item.location[1], text) if outcome == "skipped" else text or None
        report = pytest.TestReport(
            item.nodeid, item.location, {}, outcome, detail, "call", duration=seconds
        )
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Put the tests on ranks first, as pytest's teardown expects to run the next test."""
        items.sort(key=lambda item: not job_of(item))


def read_outcomes(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return {test: rest for test, *rest in (json.loads(x) for x in lines if x.endswith("\n"))}


def output_of(job):
    return (
        f"== the job's output (status {job.returncode})\n{job.stdout[-4000:]}{job.stderr[-12000:]}"
    )


def combined_outcome(outcomes, job):
    """Give the outcome, text and seconds of a test, from those of each rank."""
    problems = [
        f"== rank {rank}\n{outcome[1] if outcome else 'did not finish the test'}"
        for rank, outcome in enumerate(outcomes)
        if not outcome or outcome[0] == "failed"
    ]
    if problems:
        return "failed", "\n".join([*problems, output_of(job)]), 0
    return max(outcomes, key=lambda outcome: outcome[0] == "skipped")
