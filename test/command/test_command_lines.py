"""Tests what rondel run would start, and which cores each rank would get."""

import os
import shlex
import sys

import pytest

from rondel._command import mpi, rank


def test_values_stay_off_the_command_line(dry_run, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setenv("RONDEL_HOST_ID", "this one")
    line = dry_run("-H a:2 -H b train")
    assert "-n 3 " in line and "-H a:2,b:1 " in line and "-x API_TOKEN " in line
    assert "hunter2" not in line and "RONDEL_HOST_ID" not in line
    assert "-hosts a:2,b:1 " in dry_run("-H a:2,b train", mpi.MPICH)


def test_the_users_placement_replaces_ours(dry_run):
    line = dry_run("-n 2 --mpi-args='-bind-to core --map-by=node' train")
    assert (line.count("bind-to"), line.count("map-by")) == (1, 1)
    assert dry_run("-n 2 --mpi-args='--bind-to core' train", mpi.MPICH).count("bind-to") == 1


def test_ipv6_goes_in_a_file(dry_run):
    first, second = dry_run("-H [fd00::1]:2,b train").splitlines()
    assert first == r"printf '%s\n' 'fd00::1 slots=2' 'b slots=1' >rondel-hosts"
    assert "--hostfile rondel-hosts" in second
    assert "give the host a name" in dry_run("-H [fd00::1]:2 train", mpi.MPICH)


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        ("--standalone --nproc_per_node=2 t.py -n 1", "torchrun PY [-u] [--] t.py [-n] 1"),
        ("--nproc-per-node 2 --master-port 1 -m a.b", "torchrun PY [-u] [-m] a.b"),
        ("--nproc-per-node 2 --no-python train", "torchrun train"),
        ("--nproc-per-node 2 sh t.sh", "torchrun sh t.sh"),
        ("-np 2 --no-bind -- t.py -- x", "float plain PY [-u] [--] t.py [--] x"),
    ],
)
def test_scripts(dry_run, arguments, ending):
    line = " ".join(shlex.split(dry_run(arguments)))
    assert line.endswith(ending.replace("PY", rank.wrap(sys.executable)))


def test_ranks_for_each_host(dry_run, monkeypatch):
    assert "-H a:3,b:3 " in dry_run("--nproc-per-node 3 --nnodes 2 -H a:1,b,c t.py")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    line = dry_run("--nproc-per-node 3 --nnodes 2 t.py")
    assert "-n 6 " in line and "ppr:3:node" in line and "-x PATH " in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-n 2", "there is no command"),
        ("train", "say how many ranks"),
        ("-n 5 -H a:2,b:2 train", "5 ranks do not fit in the hosts' 4 slots"),
        ("-n 1 --hosts=-v train", "'-v' is not a host name"),
        ("-n 4 -H a:4 b:4 train", "'b:4' looks like more of -H"),
        ("-n 4 -H a ,b train", "',b' looks like more of -H"),
        ("-n 3 --nproc-per-node 2 t.py", "-n is 3"),
        ("--nnodes 2 --nproc-per-node 2 t.py", "--nnodes 2 needs that many hosts"),
        ("-n 1 -x NOT_SET_ANYWHERE train", "which is not set"),
        ("-n 1 -x 'a b=1' train", "must have NAME or NAME=VALUE"),
        ('-n 1 --mpi-args "\'" train', "No closing quotation"),
    ],
)
def test_mistakes(dry_run, arguments, cause):
    assert cause in dry_run(arguments)


def test_cores_are_shared_by_node_and_whole(tmp_path, monkeypatch):
    """The cores of two sockets alternate. Each has two threads, and one CPU is not allowed."""
    for cpu in range(8):
        (tmp_path / f"cpu{cpu}/node{cpu % 2}").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology").mkdir()
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(
            f"{cpu % 4},{cpu % 4 + 4}"
        )
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(7)))
    cores = rank.usable_cores(str(tmp_path))
    assert [rank.share(cores, each, 2) for each in range(2)] == [[0, 4, 2, 6], [1, 5, 3]]
    assert sorted(cpu for each in range(6) for cpu in rank.share(cores, each, 6)) == [*range(7)]
    assert rank.share(cores, 0, 8) == []


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 24),
        ({"cpu.max": "max 100000"}, 24),
        ({"cpu.max": "850000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 24),
        ({"cpu/cpu.cfs_quota_us": "1200000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_threads_keep_to_a_quota(tmp_path, files, threads):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert rank.thread_count(96, 4, rank.quota(str(tmp_path))) == threads
