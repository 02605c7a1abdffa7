"""Tests starting and stopping, queries, mpi4py, forks and the timeline."""

import json
import re
import signal
import subprocess
import time

import numpy as np
import pytest
from pytest_jobs import ON_UCX

import rondel
from rondel._command.rank import rank_variables
from rondel._placement import locate


def passes(job):
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.ranks(2, 3)
def test_what_a_rank_can_ask(rank, size):
    assert rank == rank_variables()["RANK"]
    assert (rondel.size(), rondel.local_rank(), rondel.local_size()) == (size, rank, size)
    assert (rondel.cross_rank(), rondel.cross_size(), rondel.is_homogeneous()) == (0, 1, True)
    assert rondel.mpi_built() and rondel.mpi_threads_supported()
    assert rondel.mpi_enabled() == (not ON_UCX)
    assert not (rondel.gloo_built() or rondel.gloo_enabled() or rondel.rocm_built())


def test_placement_on_unequal_hosts():
    places = [locate(rank, [0, 1, 1, 2, 2, 1], "") for rank in range(6)]
    assert [place.local_rank for place in places] == [0, 0, 1, 0, 1, 2]
    assert [place.local_size for place in places] == [1, 3, 3, 2, 2, 3]
    assert [place.cross_rank for place in places] == [0, 1, 0, 2, 1, 0]
    assert [place.cross_size for place in places] == [3, 3, 2, 3, 2, 1]
    assert not places[0].homogeneous


def test_horovods_constants():
    names = ["Average", "Sum", "Adasum", "Min", "Max", "Product"]
    assert [getattr(rondel, name) for name in names] == list(range(6))


def test_importing_starts_nothing_and_a_lone_process_is_a_job(mpirun):
    script = """
        import os, sys, threading, pytest, rondel
        assert not rondel._lifecycle.peers.read_launch().mpi_is_running
        assert threading.active_count() == 1
        assert not {"mpi4py", "ml_dtypes", "torch", "tensorflow", "keras"} & set(sys.modules)
        for call in rondel.rank, rondel.barrier, rondel.stop_timeline:
            with pytest.raises(ValueError, match="call init"):
                call()
        rondel.shutdown()
        rondel.init()
        assert (rondel.size(), rondel.allreduce(4.0)) == (1, 4)
    """
    passes(mpirun(None, script))


def test_a_bad_setting_names_itself(mpirun):
    job = mpirun(None, "import rondel; rondel.init()", env={"RONDEL_FUSION_BYTES": "lots"})
    assert job.returncode == 1
    assert "ValueError" in job.stderr and "RONDEL_FUSION_BYTES" in job.stderr


@pytest.mark.ranks(3)
def test_shutdown_fails_what_is_pending_and_init_can_follow(rank, first_and_last):
    rondel.init()
    pending = rondel.allreduce_async(1.0, name=f"only rank {rank}")
    rondel.allreduce_async(1.0, name=f"dropped by rank {rank}")
    rondel.barrier()
    rondel.shutdown()
    rondel.shutdown()
    assert not rondel.is_initialized() and first_and_last.process_set_id is None
    with pytest.raises(rondel.HorovodInternalError, match="has shut down"):
        pending.wait()
    rondel.init(process_sets=[first_and_last])
    assert first_and_last.process_set_id == 1
    assert rondel.allreduce(rank) == 1


@pytest.mark.ranks(2)
def test_shutdown_in_a_signal_handler_that_interrupts_a_call():
    class Signalling:
        def __array__(self, dtype=None, copy=None):
            signal.raise_signal(signal.SIGUSR1)
            return np.ones(1)

    before = signal.signal(signal.SIGUSR1, lambda *_: rondel.shutdown())
    with pytest.raises(rondel.RondelError, match="has shut down"):
        rondel.allreduce(Signalling())
    signal.signal(signal.SIGUSR1, before)
    assert not rondel.is_initialized()
    rondel.init()
    assert rondel.allreduce(1, op=rondel.Sum) == 2


@pytest.mark.ranks(2)
def test_abort_tells_the_peers_why(rank):
    if rank == 1:
        rondel.abort("the disk is full")
    with pytest.raises(rondel.RondelError, match="rank 1 aborted: the disk is full"):
        rondel.barrier()
    rondel.shutdown()


@pytest.mark.mpi
def test_a_job_on_some_of_the_ranks(mpirun):
    script = """
        import os, pytest, rondel
        with pytest.raises(ValueError, match="distinct ranks below 3"):
            rondel.init([0, 1, 2, 3])
        rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
        ranks = [1] if rank == 1 else [2, 0]
        rondel.init(ranks, "dynamic")
        assert rondel.allgather(rank).tolist() == ranks
    """
    passes(mpirun(3, script))


@pytest.mark.parametrize(
    ("lists", "start_seconds", "text"),
    [
        ([[0, 1], [1, 0]], 600, "rank 0 passed [0, 1]; rank 1 passed [1, 0]"),
        ([[0, 1], [1]], 2, "rank 1 has not started with the list [0, 1]"),
    ],
)
@pytest.mark.mpi
def test_lists_of_ranks_that_differ(mpirun, lists, start_seconds, text):
    script = f"""
        from mpi4py import MPI
        import os, rondel
        os.environ["RONDEL_START_SECONDS"] = "{start_seconds}"
        rondel.init({lists}[MPI.COMM_WORLD.rank])
    """
    job = mpirun(2, script)
    assert job.returncode == 1
    assert re.search(f"RondelError: .*{re.escape(text)}", job.stderr)


@pytest.mark.parametrize(("version", "code"), [(22803, 22803), (21304, 0)])
def test_nccl_built_gives_the_version(mpirun, tmp_path, version, code):
    (tmp_path / "nccl.c").write_text(f"int ncclGetVersion(int *v) {{ *v = {version}; return 0; }}")
    command = ["cc", "-shared", "-fPIC", "nccl.c", "-o", "libnccl.so.2"]
    subprocess.run(command, cwd=tmp_path, check=True)
    script = """
        import rondel
        assert rondel.nccl_built() is not True and rondel.nccl_built() is not False
        rondel._core.WITH_CUDA = True
        print(rondel.nccl_built(), "libnccl" in open("/proc/self/maps").read())
    """
    job = mpirun(None, script, env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert job.stdout == f"{code} False\n"


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.mpi
def test_mpi4py_in_either_order(mpirun, order):
    script = """
        import sys, rondel
        if sys.argv[1] == "after":
            rondel.init()
        from mpi4py import MPI
        rondel.init()
        world, rank = MPI.COMM_WORLD, rondel.rank()
        assert world.allreduce(rank) == rondel.allreduce(rank, op=rondel.Sum) == 3

        part = rondel.add_process_set(world.Split(rank % 2))
        assert (part.process_set_id, part.ranks) == ((2, [1]) if rank % 2 else (1, [0, 2]))
        assert rondel.allgather(rank, process_set=part).tolist() == part.ranks
        assert rondel.remove_process_set(part)
        assert rondel.add_process_set([1]).process_set_id == 1

        rondel.shutdown()
        first = rondel.ProcessSet(world.Split(0 if rank == 0 else MPI.UNDEFINED))
        rondel.init(world.Split(0, key=-rank), [first])
        assert rondel.allgather(rank).tolist() == [2, 1, 0] and first.ranks == [2]
    """
    passes(mpirun(3, script, order))


def test_a_communicator_makes_no_set_in_a_job_without_mpi(mpirun):
    script = """
        import pytest, rondel
        rondel.init()
        from mpi4py import MPI
        with pytest.raises(ValueError, match="mpi4py sees 1 of this job's 2 ranks"):
            rondel.add_process_set(MPI.COMM_WORLD)
        assert rondel.add_process_set([0]).process_set_id == 1
    """
    passes(mpirun(None, script, via=["-m", "rondel", "run", "--no-mpi", "-n", "2"]))


@pytest.mark.mpi
def test_mpi4py_with_too_low_a_thread_level(mpirun):
    script = """
        import mpi4py, rondel
        mpi4py.rc.thread_level = "single"
        from mpi4py import MPI
        rondel.init()
    """
    job = mpirun(1, script)
    assert job.returncode != 0 and "MPI_THREAD_MULTIPLE" in job.stderr


def test_a_forked_child_leaves_the_job_alone(mpirun):
    script = """
        import os, sys, warnings, pytest, rondel
        warnings.simplefilter("ignore", DeprecationWarning)
        rondel.init()
        rank = rondel.rank()
        handle = rondel.allreduce_async(rank, False, "pending") if rank == 0 else None

        def child(ending):
            assert (rondel.rank(), rondel.size()) == (rank, 2)
            rondel.init()
            wait = handle.wait if handle else rondel.join
            for call in rondel.barrier, rondel.stop_timeline, wait:
                with pytest.raises(rondel.RondelError, match="forked"):
                    call()
            rondel.shutdown()
            sys.stderr = None
            raise ending

        for ending, status in (SystemExit(), 0), (SystemExit(7), 7), (KeyError(), 1):
            if (pid := os.fork()) == 0:
                child(ending)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == status
        rondel.barrier()
        assert (handle or rondel.allreduce_async(rank, False, "pending")).wait() == 1
    """
    passes(mpirun(2, script))


@pytest.mark.ranks(2)
def test_timeline(rank, shared_path):
    path = shared_path / "trace.json"
    with pytest.raises(rondel.RondelError, match="nowhere"):
        rondel.start_timeline(shared_path / "nowhere/trace.json")
    rondel.allreduce(1.0, name="before")
    rondel.start_timeline(path, mark_cycles=True)
    rondel.timeline_step(41)
    with rondel.timeline_span('load "é"'):
        time.sleep(0.02)
    rondel.allreduce(np.ones(9), name="during")
    rondel.stop_timeline()
    rondel.barrier()

    trace = json.loads(path.read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    spans = [event for event in events if event["name"] == 'load "é"']
    assert len({span["pid"] for span in spans}) == 2
    assert all(span["dur"] >= 20_000 for span in spans)
    names = {event["name"] for event in events}
    assert {"during", "step 41"} <= names and "before" not in names


def test_a_process_replaces_none_of_its_own_timelines(mpirun, tmp_path):
    script = """
        import os, rondel
        for phase in "training", "evaluation":
            rondel.init()
            rondel.barrier(name=phase)
            rondel.shutdown()
        if os.environ.get("RONDEL_TRANSPORT") == "ucx":
            rondel.init(rank=1 - int(os.environ["RANK"]), size=2)
        else:
            rondel.init([1, 0])
        rondel.barrier(name="reordered")
        rondel.stop_timeline()
        rondel.start_timeline("./trace.json")
        rondel.barrier(name="restarted")
    """
    (tmp_path / "trace.json").write_text("an older job's")
    passes(mpirun(2, script, env={"RONDEL_TIMELINE": "trace.json"}))
    traces = sorted(tmp_path.glob("trace*"))
    assert [path.name for path in traces] == [*(f"trace.{n}.json" for n in "123"), "trace.json"]
    for path, name in zip(
        traces, ["training", "evaluation", "reordered", "restarted"], strict=True
    ):
        assert name in {event["name"] for event in json.loads(path.read_text())["traceEvents"]}
