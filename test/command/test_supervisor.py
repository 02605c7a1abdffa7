"""Tests what is particular to rondel run without MPI. test_run.py has what all launchers share."""

import os
import signal
import sys
from pathlib import Path

import pytest
from background_jobs import assert_gone, in_background, line_from
from events import HANG_SECONDS, wait_until

from rondel._command import main, mpi
from rondel._command.mpirun.process import children_of
from rondel._command.supervisor import agent

# Like ssh, it is a process between the two pipes and the command, which runs here after a banner.
SSH = """#!/usr/bin/env python
import os, subprocess, sys, threading
with open("logins", "a") as logins:
    logins.write(f"{os.getpid()} {sys.argv[1:]}\\n")
host, command = sys.argv[-2:]
if host.startswith("down@"):
    print("ssh: permission denied", file=sys.stderr)
    sys.exit(255)
os.write(1, b"Welcome")
shell = subprocess.Popen(command, shell=True, stdin=-1, stdout=-1, bufsize=0, env={}, cwd="/")
def copy(source, target):
    with target:
        while data := os.read(source, 4096):
            target.write(data)
threading.Thread(target=copy, args=(0, shell.stdin), daemon=True).start()
copy(shell.stdout.fileno(), open(1, "wb", buffering=0))
os._exit(shell.wait())
"""
REMOTE = "me@localhost"  # With a user's name, this host is reached through ssh.
PARENT_AND_CHILD = "sleep infinity & echo $$ $!; wait"


@pytest.fixture
def user(user):
    ssh = user.write("bin/ssh", SSH)
    user.env |= {"PATH": f"{ssh.parent}:{user.env['PATH']}", "RONDEL_TRANSPORT": "ucx"}
    return user


def command_lines_below(pid):
    own = Path(f"/proc/{pid}/cmdline").read_text()
    return own + "".join(map(command_lines_below, children_of([pid])))


def pids_from(job, lines):
    return [int(word) for _ in range(lines) for word in line_from(job).split()]


def test_the_choice_of_a_launcher(dry_run, monkeypatch):
    own = "# localhost\nRANK=0 WORLD_SIZE=1 GROUP_RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 train"
    assert dry_run("-n 1 train", None) == dry_run("-n 1 --no-mpi train") == own
    assert "mpirun" not in dry_run("-n 1 -x RONDEL_TRANSPORT=ucx train")
    assert "--mpi-args needs MPI, but " in dry_run("-n 1 --mpi-args=-v train", None)
    assert "which --no-mpi leaves out" in dry_run("-n 1 --no-mpi --mpi-args=-v train")
    monkeypatch.setenv("RONDEL_TRANSPORT", "mpi")
    assert "RONDEL_TRANSPORT=mpi needs MPI" in dry_run("-n 1 train", None)
    monkeypatch.setenv("RONDEL_TRANSPORT", "ucx")
    assert dry_run("-n 1 train") == own
    assert "/x/mpirun -n 1 " in dry_run("-n 1 --mpirun mpirun train")


def test_only_a_launcher_with_a_plug_in_is_used(monkeypatch, tmp_path):
    for folder, banner in {"env": "HYDRA Version: 4.2", "path": "(Open MPI) 5.0.1"}.items():
        (tmp_path / folder / "bin").mkdir(parents=True)
        (tmp_path / folder / "bin/mpirun").write_text(f"#!/bin/sh\necho '{banner}'\n")
        (tmp_path / folder / "bin/mpirun").chmod(0o755)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "env"))
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.setattr(mpi, "PLUGINS", tmp_path)
    assert mpi.launcher() is None
    (tmp_path / "openmpi.so").touch()
    assert mpi.launcher().version == "5.0.1"
    (tmp_path / "mpi_abi.so").touch()
    assert mpi.launcher().version == "4.2"
    (tmp_path / "openmpi.path").write_text(f"{tmp_path}/path/lib/libmpi.so.40\n")
    assert mpi.launcher().version == "5.0.1"


@pytest.mark.parametrize(
    ("settings", "arguments", "hosts"),
    [
        ({"SLURM_JOB_NODELIST": "g[1-3]", "SLURM_TASKS_PER_NODE": "2(x2),1"}, "-n 5", "11223"),
        ({"SLURM_JOB_NODELIST": "g[1-2]", "SLURM_TASKS_PER_NODE": "1(x2)"}, "-n 4", "1122"),
        ({"SLURM_JOB_NODELIST": "g[1-3]"}, "--nnodes 2 --nproc-per-node 2", "1122"),
        ({"LSB_MCPU_HOSTS": "g1 1 g2 2 "}, "-n 3", "122"),
        ({"PBS_NODEFILE": "nodes"}, "-n 3", "112"),
    ],
)
def test_a_schedulers_hosts(dry_run, monkeypatch, tmp_path, settings, arguments, hosts):
    monkeypatch.chdir(tmp_path)
    Path("nodes").write_text("g1\ng1\ng2\n")
    for name, value in (settings | {"SLURM_JOB_ID": "7"}).items():
        monkeypatch.setenv(name, value)
    blocks = dry_run(f"{arguments} t.py", None).split("# g")[1:]
    assert "".join(block[0] * block.count("LOCAL_RANK") for block in blocks) == hosts


def test_two_names_of_this_host_are_one_host(dry_run):
    lines = dry_run(f"-H localhost,b,{os.uname().nodename} train", None).splitlines()
    assert [line[0] for line in lines] == ["#", "R", "R", "#", "R"]


def test_each_job_has_a_secret_that_no_command_line_shows(user):
    script = """echo $RONDEL_SECRET $RONDEL_RENDEZVOUS $(stat -c %a ${RONDEL_RENDEZVOUS%/*})
        exec sleep infinity"""
    inherited = {"RONDEL_SECRET": "that of an outer job", "LD_LIBRARY_PATH": "/private/lib"}
    user.env |= inherited
    secrets = set()
    for host in ("localhost", REMOTE):
        job = in_background(user, "-H", f"{host}:2", "sh", "-c", script)
        [(secret, path, mode)] = {tuple(line_from(job).split()) for _ in range(2)}
        listing = command_lines_below(job.pid)
        job.terminate()
        assert job.wait(HANG_SECONDS) == 143
        assert agent.__file__ in listing
        assert secret not in listing and "/private/lib" not in listing
        assert (len(secret), mode, Path(path).parent.exists()) == (64, "700", False)
        secrets.add(secret)
    assert len(secrets) == 2
    assert "outer" not in user.rondel("run", "-n", 1, "-x", "RONDEL_SECRET", "--dry-run", "t").out


def test_the_first_failure_gives_the_status_and_ends_the_rest(user):
    script = """[ $RANK != 1 ] || { until [ -e 0 ] && [ -e 2 ]; do sleep 0.05; done; exit 5; }
        trap 'echo saved; exit 9' TERM; touch $RANK; sleep infinity & wait"""
    job = user.rondel("run", "-H", f"localhost:1,{REMOTE}:2", "sh", "-c", script)
    assert (job.returncode, job.out) == (5, "saved\n" * 2)
    assert job.err == f"rondel: rank 1 on {REMOTE} exited with status 5\n"


def test_a_rank_that_is_killed(user):
    job = user.rondel("run", "-n", 1, "sh", "-c", "printf 50%% >&2; kill -9 $$")
    assert job.returncode == 137
    assert job.err.startswith("50%\nrondel: rank 0 on localhost died of signal 9")


def test_much_input_and_output_arrive_whole(user):
    text = "".join(f"line {number} é\udcff\n" for number in range(30_000)) + "no end"
    job = user.rondel("run", "-H", f"{REMOTE}:1,localhost:1", "cat", feed=text)
    assert (job.returncode, job.out == text) == (0, True)


def test_a_rank_that_reads_no_input_ends(user):
    with open("/dev/zero") as endless:
        job = user.start("python", "-m", "rondel", "run", "-n", 1, "echo", "a", stdin=endless)
    assert job.communicate(timeout=HANG_SECONDS) == ("a\n", "")


def test_a_line_shows_before_python_flushes_and_a_prompt_before_its_end(user):
    source = "import sys; print('a'); print(end='b', file=sys.stderr, flush=True); sys.stdin.read()"
    job = in_background(user, "-H", REMOTE, "python", "-c", source)
    assert (line_from(job), job.stderr.read(1)) == ("a\n", "b")
    assert job.communicate("", timeout=HANG_SECONDS) == ("", "")


def test_a_descriptor_reaches_the_ranks(user):
    assert user.call("bash", "-c", "python -m rondel run -n 1 cat <(echo a)").out == "a\n"


def test_signals_reach_the_ranks_of_another_host(user):
    script = "trap 'echo usr' USR2; trap 'echo term; exit' TERM; echo; while :; do sleep 1; done"
    job = in_background(user, "-H", REMOTE, "sh", "-c", script)
    line_from(job)
    job.send_signal(signal.SIGUSR2)
    assert line_from(job) == "usr\n"
    job.terminate()
    assert job.communicate(timeout=HANG_SECONDS)[0] == "term\n"


@pytest.mark.parametrize("victim", ["supervisor", "ssh"])
def test_no_process_outlives_the_supervisor_or_ssh(user, victim):
    script = f"[ $RANK = 0 ] || trap '' TERM; {PARENT_AND_CHILD}"
    job = in_background(user, "-H", f"localhost,{REMOTE}", "sh", "-c", script)
    pids = pids_from(job, 2)
    ssh = int((user.folder / "logins").read_text().split()[0])
    os.kill(ssh if victim == "ssh" else job.pid, signal.SIGKILL)
    assert_gone([*pids, ssh])
    message = job.communicate(timeout=HANG_SECONDS)[1]
    if victim == "ssh":
        assert job.returncode == 1 and f"the connection to {REMOTE} is lost" in message


def test_a_rank_ends_with_its_agent(user):
    job = in_background(user, "-n", 1, "sh", "-c", "echo $$ $PPID; exec sleep infinity")
    rank, its_agent = pids_from(job, 1)
    os.kill(its_agent, signal.SIGKILL)
    assert_gone([rank])
    assert job.wait(HANG_SECONDS) == 1


def test_a_daemon_that_keeps_the_output_open_does_not_keep_the_job(user):
    script = """sleep infinity & echo $!; setsid sh -c 'echo $$ >daemon; exec sleep infinity' &
        until [ -s daemon ]; do sleep 0.05; done"""
    job = user.rondel("run", "-n", 1, "sh", "-c", script)
    os.kill(int((user.folder / "daemon").read_text()), signal.SIGKILL)
    assert job.returncode == 0
    assert_gone([int(job.out)])


def test_no_rank_starts_if_a_host_is_out_of_reach(user):
    job = user.rondel("run", "-H", "localhost,down@localhost", "echo", "started")
    assert (job.returncode, job.out) == (1, "")
    assert job.err.splitlines() == [
        "ssh: permission denied",
        "rondel: cannot start ranks on down@localhost: ssh exited with status 255",
    ]
    job = user.rondel("run", "-H", REMOTE, "true", env={"PATH": str(Path(sys.executable).parent)})
    assert job.returncode == 2 and f"cannot run ssh to reach {REMOTE}" in job.err


def test_a_signal_while_ssh_connects(user):
    user.write("bin/ssh", "#!/bin/sh\necho $$ >pid.new; mv pid.new pid; exec sleep infinity\n")
    job = in_background(user, "-H", REMOTE, "true")
    wait_until((user.folder / "pid").exists)
    job.send_signal(signal.SIGINT)
    assert job.wait(HANG_SECONDS) == 130
    assert_gone([int((user.folder / "pid").read_text())])


def test_a_host_that_never_answers(user, monkeypatch, capfd):
    monkeypatch.setenv("HYDRA_LAUNCHER_EXEC", str(user.write("mute", "#!/bin/sh\nexec sleep 9d\n")))
    monkeypatch.setattr("rondel._command.supervisor.CONNECT_SECONDS", 0)
    assert main(["run", "--no-mpi", "-H", REMOTE, "true"]) == 1
    assert f"there was no answer from {REMOTE}" in capfd.readouterr().err


def test_a_closed_pipe_and_a_full_disk_end_the_job(user):
    job = in_background(user, "-n", 1, "yes")
    job.stdout.close()
    assert (job.wait(HANG_SECONDS), job.stderr.read()) == (141, "")
    job = user.call("sh", "-c", "python -m rondel run -n 1 yes >/dev/full")
    assert job.returncode == 1 and "No space left on device" in job.err


def test_a_signal_ends_a_job_whose_reader_has_stopped(user):
    job = in_background(user, "-n", 1, "sh", "-c", "echo $$; exec yes")
    pids = pids_from(job, 1)
    job.terminate()
    assert_gone(pids)
    assert job.communicate(timeout=HANG_SECONDS)[1].startswith("rondel: rank 0")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_of_its_own_under_srun(user, sum_script, ranks):
    srun = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "3"}
    job = user.rondel("run", "--standalone", "-n", ranks, "python", sum_script, env=srun)
    assert (job.returncode, job.out) == (0, f"size {ranks}\n" * ranks)


@pytest.mark.parametrize(("options", "ranks"), [("-n 1", 1), ("--mpirun mpirun -n 3", 3)])
def test_a_rank_starts_a_job(user, sum_script, options, ranks):
    source = """import os, sys, rondel
rondel.init()
sys.exit(rondel.rank() == 1 and os.system(sys.argv[1]) != 0)"""
    inner = f"python -m rondel run {options} python {sum_script}"
    job = user.rondel("run", "-n", 2, "python", "-c", source, inner)
    assert (job.returncode, job.out) == (0, f"size {ranks}\n" * ranks)


def test_a_sum_on_two_hosts_whose_first_is_called_localhost(user, sum_script):
    within = user.two_hosts("--bridge")
    job = user.rondel("run", "-H", "localhost:1,h2:2", "python", sum_script, within=within)
    assert (job.returncode, job.out, job.err) == (0, "size 3\n" * 3, "")
