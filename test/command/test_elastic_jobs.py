"""Tests the supervisor and the agents of elastic jobs, with real processes."""

import fcntl
import json
import os
import signal
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import pytest
from background_jobs import assert_gone, in_background
from elastic_jobs import ElasticJob
from events import HANG_SECONDS, wait_until
from pytest_jobs import SCRIPT_SETTINGS

WORKER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("elastic_worker.py"))]
REMOTE = "me@localhost"  # With a user's name, this host is reached through the remote shell.
PATIENT = {"RONDEL_SILENCE_SECONDS": str(HANG_SECONDS)}
# On an overloaded machine a short limit of silence may cost other workers too. The job must go on.
FORGIVING = ["--max-failures", 99]
WORKER_ON_DISK = [*WORKER, "1"]

TRAINING = """
import os, subprocess
import rondel
from elastic_jobs import report
from rondel._lifecycle import generations

rondel.init()
while True:
    try:
        host = os.uname().nodename
        report("step", host=host, size=int(rondel.allreduce(1, op=rondel.Sum)))
        if generations.commit():
            generations.reset()
        elif rondel.size() == 3 and host == "h2":
            subprocess.run("ip link set eth0 down".split(), check=True)
        elif rondel.size() == 2:
            break
    except rondel.RondelError:
        assert generations.has_failed()
        generations.reset()
"""


@pytest.fixture
def remote_shell(user):
    return {"HYDRA_LAUNCHER_EXEC": str(user.write("log-in", '#!/bin/sh\nexec sh -c "$2"\n'))}


def by_rank(events):
    return sorted(events, key=lambda event: event.rank)


def test_a_worker_is_lost_another_leaves_and_both_are_replaced(tmp_path):
    with ElasticJob(["-n", 3, "--min-np", 2], WORKER, tmp_path) as job:
        first = by_rank(job.wait_for("up", 3, generation=1))
        job.signal(first[0].pid, signal.SIGKILL)
        job.wait_for("up", 3, size=3, where=lambda event: event.generation > 1)
        job.signal(first[1].pid, signal.SIGTERM)
        [dismissal] = job.wait_for("dismissed")
        [newest] = job.wait_for("up", worker=4)
        last = by_rank(job.wait_for("up", 3, generation=newest.generation))
        for event in last:
            job.signal(event.pid, signal.SIGUSR1)
        assert job.wait() == 0
    assert [(event.worker, event.slot) for event in last] == [(3, 0), (4, 1), (2, 2)]
    assert (dismissal.worker, dismissal.why) == (1, "this worker leaves on SIGTERM")
    assert_gone([event.pid for event in first + last])
    changes = [line for line in job.lines() if line.startswith("generation")]
    assert newest.why == changes[-1]
    assert [clause for line in changes for clause in line.partition(": ")[2].split("; ")] == [
        "rank 0 on localhost (worker 0) died of signal 9 (Killed)",
        "rank 0 on localhost (worker 3) joined",
        "rank 1 on localhost (worker 1) left on SIGTERM",
        "rank 1 on localhost (worker 4) joined",
    ]


def resources_of(pid):
    return [len(os.listdir(f"/proc/{pid}/{folder}")) for folder in ("fd", "task")]


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("kills", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_nothing_is_left_of_a_dead_worker(tmp_path, kills):
    """Each has a child that ignores SIGTERM and keeps its output open."""
    script = 'trap "" TERM; sleep infinity & echo $! >>children; exec "$@"'
    options = ["-n", 2, "--min-np", 2, *FORGIVING]
    with ElasticJob(options, ["sh", "-c", script, "sh", *WORKER], tmp_path) as job:
        for generation in range(1, kills + 2):
            workers = by_rank(job.wait_for("up", 2, generation=generation))
            if generation == 1:
                pids = [job.process.pid, workers[0].agent]
                counts, memory = list(map(resources_of, pids)), list(map(resident_bytes, pids))
            if generation <= kills:
                job.signal(workers[1].pid, signal.SIGKILL)
        assert_gone(list(map(int, (tmp_path / "children").read_text().split()[2:-1])))
        for pid, before, size in zip(pids, counts, memory, strict=True):
            wait_until(lambda: max(map(int.__sub__, resources_of(pid), before)) <= 0)  # noqa: B023
            assert resident_bytes(pid) < size + (8 << 20)


def test_a_frozen_worker_and_a_frozen_host_are_replaced(tmp_path, remote_shell):
    options = ["-H", f"localhost,{REMOTE}", "--min-np", 2, *FORGIVING]
    env = remote_shell | {"RONDEL_SILENCE_SECONDS": "4"}
    with ElasticJob(options, WORKER_ON_DISK, tmp_path, env) as job:
        frozen, remote = by_rank(job.wait_for("up", 2, generation=1))
        os.kill(remote.agent, signal.SIGSTOP)
        job.signal(frozen.pid, signal.SIGSTOP)
        job.wait_for("up", 2, where=lambda event: event.worker > 1)
        job.wait_for_line(r"rank 0 on localhost \(worker 0\) [^;]*silent for 4 s")
        job.wait_for_line(r"\(worker 1\) dropped out with the host: it was silent for 4 s")
        with suppress(ProcessLookupError):
            os.kill(remote.agent, signal.SIGCONT)
        assert_gone([frozen.pid, remote.pid, remote.agent])


@pytest.mark.slow
def test_an_agent_outwaits_ctrl_z_but_not_a_supervisor_that_it_cannot_hear(tmp_path, remote_shell):
    env = remote_shell | {"RONDEL_SILENCE_SECONDS": "3"}
    with ElasticJob(["-H", REMOTE, "--min-np", 1], WORKER, tmp_path, env) as job:
        [worker] = job.wait_for("up")
        job.process.send_signal(signal.SIGTSTP)
        os.waitid(os.P_PID, job.process.pid, os.WSTOPPED)
        time.sleep(11)
        job.process.send_signal(signal.SIGCONT)
        job.signal(worker.pid, signal.SIGUSR1)
        assert (job.wait(), job.lines()) == (0, [])
    with ElasticJob(["-H", REMOTE, "--min-np", 1], WORKER, tmp_path, env) as job:
        [worker] = job.wait_for("up")
        job.process.send_signal(signal.SIGSTOP)
        assert_gone([worker.pid, worker.agent])


def test_a_job_recovers_while_nobody_reads_its_output(user):
    def started(generation):
        lines = (user.folder / "events").read_text().split("\n")[:-1]
        events = [json.loads(line.partition(" ")[2]) for line in lines]
        return [event["pid"] for event in events if event.get("generation") == generation]

    def is_blocked():
        waiting = fcntl.ioctl(job.stdout, termios.FIONREAD, bytes(4))
        return int.from_bytes(waiting, sys.byteorder) > 1 << 14 and len(started(1)) == 2

    user.env |= PATIENT
    user.write("events", "")
    command = ["sh", "-c", 'yes & exec "$@" >>events', "sh", *WORKER]
    with in_background(user, "-n", 2, "--min-np", 2, *FORGIVING, *command) as job:
        try:
            wait_until(is_blocked)
            for generation in (1, 2, 3):
                os.kill(started(generation)[0], signal.SIGKILL)
                wait_until(lambda: len(started(generation + 1)) == 2)  # noqa: B023
        finally:
            job.kill()
    assert_gone(started(4))


def test_the_job_follows_discovery_until_it_gets_sigterm(user):
    def write_hosts(text):
        user.write("hosts.new", text).rename(user.folder / "hosts")

    write_hosts("localhost\n")
    user.write("list hosts", "#!/bin/sh\ncat hosts\n")
    options = ["--min-np", 1, "--host-discovery-script", "list hosts", "--slots-per-host", 2]
    with ElasticJob(options, WORKER, user.folder) as job:
        job.wait_for("up", 2, generation=1, size=2)
        (user.folder / "hosts").unlink()
        job.wait_for_line("the last list of hosts stays, since .* status 1: cat: hosts: No such")
        write_hosts("127.0.0.1:1\n")
        job.wait_for("up", generation=2, size=1, worker=0)
        job.wait_for("dismissed", worker=1)
        job.process.terminate()
        assert job.wait() == 143
    assert [event.worker for event in job.found("dismissed")] == [1, 0]
    assert [line for line in job.lines() if line.startswith("generation")] == [
        "generation 2 has 1 rank: rank 1 on localhost (worker 1) left because the slot is no "
        "longer listed"
    ]


def test_sigterm_leaves_a_worker_its_loaders_and_its_script(tmp_path):
    script = 'sleep infinity & "$@"; kill -KILL $!; wait $!; echo "the loader gave $?"'
    with ElasticJob(["-n", 1, "--min-np", 1], ["sh", "-c", script, "sh", *WORKER], tmp_path) as job:
        job.wait_for("up")
        job.process.terminate()
        job.wait_for("dismissed")
        job.wait_for_line(f"the loader gave {128 + signal.SIGKILL}")
        assert job.wait() == 128 + signal.SIGTERM


def test_a_command_that_never_calls_init(user):
    """Worker 0 gets the input, and a job that a worker starts is an ordinary one."""
    inner = "echo $LOCAL_RANK $WORLD_SIZE ${_RONDEL_SUPERVISOR:-ordinary}"
    script = f"""mode=$(stat -c %a $(dirname ${{_RONDEL_SUPERVISOR#*:}}))
        echo $LOCAL_RANK ${{RANK:-none}} $mode $(cat)
        [ $LOCAL_RANK = 0 ] || python -m rondel run --no-mpi -n 1 sh -c '{inner}'"""
    options = ["-n", 2, "--min-np", 1, "-x", "RANK=5"]
    job = user.rondel("run", *options, "sh", "-c", script, feed="input", env=PATIENT)
    assert (job.returncode, job.err) == (0, "")
    assert sorted(job.out.splitlines()) == ["0 1 ordinary", "0 none 700 input", "1 none 700"]


def test_a_command_that_fails_at_once_runs_once(user):
    job = user.rondel("run", "-n", 2, "--min-np", 1, "sh", "-c", "echo tried; exit 3", env=PATIENT)
    assert (job.returncode, job.out) == (3, "tried\n" * 2)
    assert job.err.startswith("rondel: the job ends, since all workers have failed: worker ")


def test_a_workers_child_cannot_take_its_place(tmp_path):
    script = '"$@" & until [ -e go ]; do sleep 0.05; done; "$@"; wait'
    with ElasticJob(["-n", 1, "--min-np", 1], ["sh", "-c", script, "sh", *WORKER], tmp_path) as job:
        [worker] = job.wait_for("up")
        (tmp_path / "go").touch()
        job.wait_for_line("another process has been worker 0 of this elastic job")
        job.signal(worker.pid, signal.SIGUSR1)
        assert job.wait() == 0


def test_a_cut_between_two_hosts_costs_the_smaller_one(user):
    within = user.two_hosts()
    env = SCRIPT_SETTINGS | {"RONDEL_SILENCE_SECONDS": "4", "RONDEL_DUMP_DIR": str(user.folder)}
    env["PYTHONPATH"] += os.pathsep + user.env["PYTHONPATH"]
    options = ["-H", "h2:1,h1:2", "--min-np", 2, "--no-bind"]
    job = user.rondel(
        "run", *options, user.write("t.py", f"#!{sys.executable}{TRAINING}"), within=within, env=env
    )
    assert job.returncode == 0 and job.out.count('"size": 2') >= 2
    lines = [line for line in job.err.splitlines() if line.startswith("rondel: generation")]
    assert "has 3 ranks: all ranks are alive, but " in lines[0]
    assert "rank 0 on h2 (worker 0) left because the host is set aside" in job.err
