"""Tests rondel run with real jobs, under each MPI's launcher and under its own supervisor."""

import json
import os
import pty
import select
import signal
import sys
import time
from pathlib import Path

import pytest
from background_jobs import MPI_FLAVOURS, assert_gone, in_background, line_from
from events import HANG_SECONDS

from rondel._command import rank, signals

DUMP = """import json, os, sys
own = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or os.environ["RANK"]
seen = dict(arguments=sys.argv[1:], env=dict(os.environ), host=os.uname().nodename,
            cpus=sorted(os.sched_getaffinity(0)))
json.dump(seen, open(f"rank{own}.json", "w"))
"""
# Rank 1's handler outlasts the second that a launcher leaves between SIGTERM and SIGKILL.
WAIT = """import os, signal, sys, time
def note(number, frame):
    ending = number != signal.SIGUSR1
    time.sleep(1.5 * int(os.environ["RANK"]) * ending)
    os.write(1, f"{signal.Signals(number).name}\\n".encode())
    if ending:
        sys.exit(7 * int(os.environ["RANK"]))
for name in sys.argv[1:]:
    signal.signal(getattr(signal, name), note)
os.write(1, f"{os.getpid()}\\n".encode())
while True:
    signal.pause()
"""
SPECIAL_WORDS = [
    ":",
    "--mca",
    "a",
    "b",
    "-n",
    "",
    "a b",
    '"q"',
    "it's",
    "$HOME;`x`",
    "[x]",
    "é\n\udcff",
]


@pytest.fixture(scope="session", params=[*MPI_FLAVOURS, "no-mpi"])
def flavour(request):
    return request.param


def dumps(user, ranks):
    return [json.loads((user.folder / f"rank{each}.json").read_text()) for each in range(ranks)]


def waiting(user, *handled):
    job = in_background(user, "--nproc-per-node", 2, user.write("wait.py", WAIT), *handled)
    return job, [int(line_from(job)) for _ in range(2)]


def test_ranks_get_their_words_variables_and_cores(any_user, flavour):
    dump = any_user.write("dump.py", DUMP)
    job = any_user.rondel("run", "-n", 2, "-x", "A=b c'$d", "python", dump, *SPECIAL_WORDS)
    assert job.returncode == 0
    first, second = dumps(any_user, 2)
    for seen in (first, second):
        assert seen["arguments"] == SPECIAL_WORDS
        assert seen["env"]["A"] == "b c'$d"
        for name in ("PATH", "LD_LIBRARY_PATH"):
            assert seen["env"].get(name) == any_user.env.get(name)
        threads = rank.thread_count(len(rank.usable_cores()), 2, rank.quota())
        assert seen["env"]["OMP_NUM_THREADS"] == str(threads)
        assert ("RANK" in seen["env"]) == (flavour == "no-mpi")
    if len(allowed := sorted(os.sched_getaffinity(0))) > 1:
        assert sorted(first["cpus"] + second["cpus"]) == allowed


def test_torchruns_form_on_one_core(any_user):
    cpu = max(os.sched_getaffinity(0))
    job = any_user.rondel(
        *("run", "--nproc-per-node", 3, any_user.write("dump.py", DUMP)),
        within=["taskset", "-c", cpu],
        env={"OMP_NUM_THREADS": "5"},
    )
    assert job.returncode == 0
    for number, seen in enumerate(dumps(any_user, 3)):
        names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMP_NUM_THREADS")
        assert [int(seen["env"][name]) for name in names] == [number, number, 3, 3, 5]
        assert seen["cpus"] == [cpu]


def test_the_dry_runs_line_works_in_a_shell(any_user):
    dump = any_user.write("dump.py", DUMP)
    line = any_user.rondel("run", "-n", 1, "--dry-run", "python", dump, *SPECIAL_WORDS).out
    assert not (any_user.folder / "rank0.json").exists()
    assert any_user.call("sh", "-c", line).returncode == 0
    assert dumps(any_user, 1)[0]["arguments"] == SPECIAL_WORDS


def test_a_timeline_in_a_container_without_ssh(any_user, sum_script):
    job = any_user.rondel(
        *("run", "-n", 2, "--timeline", "my trace.json", "python", sum_script),
        env={"PATH": str(Path(sys.executable).parent)},
    )
    assert (job.returncode, job.out, job.err) == (0, "size 2\n" * 2, "")
    assert "allreduce" in json.dumps(json.loads((any_user.folder / "my trace.json").read_text()))


def test_input_and_exit_status(any_user):
    job = any_user.rondel("run", "-n", 1, "sh", "-c", "read n; exit $n", feed="3\n")
    assert job.returncode == 3


def test_a_missing_program(any_user):
    job = any_user.rondel("run", "-n", 1, "./absent")
    assert job.returncode == 127
    assert "cannot run ./absent on " in job.err


def test_ranks_have_time_to_act_on_signals(any_user):
    job, _ = waiting(any_user, "SIGUSR1", "SIGTERM")
    job.send_signal(signal.SIGUSR1)
    assert [line_from(job) for _ in range(2)] == ["SIGUSR1\n"] * 2
    job.terminate()
    os.killpg(job.pid, signal.SIGTERM)  # `timeout` also sends both signals.
    assert job.communicate(timeout=HANG_SECONDS)[0].count("SIGTERM\n") == 2
    assert job.returncode == 7


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGKILL,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGINT, signal.SIGHUP)),
    ],
)
def test_a_signal_leaves_no_rank_behind(any_user, number):
    job, pids = waiting(any_user)
    job.send_signal(number)
    assert_gone(pids)
    job.communicate(timeout=HANG_SECONDS)
    assert job.returncode != 0


@pytest.mark.slow
def test_a_second_signal_ends_ranks_that_ignore_the_first(any_user):
    script = "trap 'echo heard' INT; echo $$; while :; do sleep 1; done"
    job = in_background(any_user, "-n", 1, "sh", "-c", script)
    pid = int(line_from(job))
    job.send_signal(signal.SIGINT)
    assert line_from(job) == "heard\n"
    time.sleep(2 * signals.REPEAT_SECONDS)  # A signal that comes sooner counts as the same one.
    job.send_signal(signal.SIGINT)
    assert job.wait(HANG_SECONDS) == 130
    assert_gone([pid])


@pytest.mark.slow
def test_a_terminal_gives_input_and_control_c(any_user):
    def read_until(text):
        seen = b""
        while text not in seen:
            assert select.select([master], [], [], HANG_SECONDS)[0], seen
            seen += os.read(master, 4096)
        return seen

    master, terminal = pty.openpty()
    script = "echo ready; read word; echo pid $$ got $word; sleep infinity"
    job = in_background(any_user, "-n", 1, "sh", "-c", script, terminal=terminal)
    read_until(b"ready")
    os.write(master, b"hello\n")
    pid = int(read_until(b"got hello").partition(b"pid ")[2].split()[0])
    os.write(master, b"\x03")
    assert job.wait(HANG_SECONDS) == 130
    assert_gone([pid])


def test_two_hosts_with_variables_forwarded(any_user, flavour):
    any_user.write("hosts", "# ours\r\n\r\nh1 slots=1\r\nh2:2\r\n")
    job = any_user.rondel(
        *("run", "--hostfile", "hosts", "--take-over", "-x", "B=2"),
        *("python", any_user.write("dump.py", DUMP), *SPECIAL_WORDS),
        within=any_user.two_hosts(),
        env={"A": "x; 'y' $z", "SSH_TTY": "here"},
    )
    assert job.returncode == 0
    seen = dumps(any_user, 3)
    assert [each["host"] for each in seen] == ["h1", "h2", "h2"]
    assert seen[2]["arguments"] == SPECIAL_WORDS
    assert [seen[2]["env"].get(name) for name in "AB"] == ["x; 'y' $z", "2"]
    assert seen[2]["env"]["PATH"] == any_user.env["PATH"]
    assert ("SSH_TTY" in seen[2]["env"]) == (flavour == "mpich")
    hook, own = seen[2]["env"]["PYTHONPATH"].split(":")
    assert Path(hook, "sitecustomize.py").exists() and own == any_user.env["PYTHONPATH"]


@pytest.mark.slow
def test_ipv6_literals(any_user, sum_script, flavour):
    job = any_user.rondel(
        *("run", "-H", "[fd00:77::1]:1,[fd00:77::2]:2", "python", sum_script),
        within=any_user.two_hosts("--ipv6"),
    )
    if flavour == "mpich":
        assert "give the host a name" in job.err
    else:
        assert (job.returncode, job.out) == (0, "size 3\n" * 3)


@pytest.mark.slow
def test_a_signal_ends_a_job_on_two_hosts(any_user):
    script = """python -m rondel run -H h1,h2 sh -c 'echo $$ >$(hostname).pid; sleep infinity' &
        until [ -s h1.pid ] && [ -s h2.pid ]; do sleep 0.1; done
        kill $!; wait $!; echo "status $?"; rank=/proc/$(cat h2.pid)/cmdline
        while grep -qs . $rank; do sleep 0.1; done"""
    assert any_user.call(*any_user.two_hosts(), "sh", "-c", script).out.endswith("status 143\n")


def test_the_command_loads_no_framework_and_starts_no_mpi(user):
    for name in ("torch", "tensorflow", "keras", "mpi4py"):
        user.write(f"{name}.py", "")
    source = """import sys, rondel._command as command
command.main(["run", "-n", "1", "--take-over", "--dry-run", "true"])
assert not command._core.read_launch()[-1]  # MPI does not run.
assert not {"torch", "tensorflow", "keras", "mpi4py"} & set(sys.modules)"""
    assert user.call("python", "-c", source).returncode == 0
