"""A failing rank keeps its exit handlers and its status, and its peers still hear at once."""

import sys

import pytest

# Each rank's exit handler waits until the peers have heard of rank 1's failure, and saves a file.
# One handler outlasts the time that a launcher leaves between the first exit and killing the job.
JOB = """
    import atexit, pathlib, signal, sys, threading, time
    from sys import exit as imported_exit
    failure, *extras = sys.argv[1:]
    if "mpi4py" in extras:
        from mpi4py import MPI
    import rondel
    from events import wait_until

    def save():
        wait_until(lambda: all(pathlib.Path(f"heard-{peer}").exists() for peer in (0, 2)))
        if rank == (2 if "slow peer" in extras else 1):
            time.sleep(2.5)
        pathlib.Path(f"saved-{rank}").touch()

    atexit.register(save)
    rondel.init()
    rank = rondel.rank()
    rondel.barrier()
    if "thread" in extras:
        threading.Thread(target=threading.Event().wait, name="prefetcher").start()
    if rank == 1:
        exec(failure)
    try:
        rondel.allreduce(1.0)
    except rondel.RondelError as error:
        pathlib.Path(f"heard-{rank}").write_text(str(error))
    sys.exit(7)
"""

EXITED = "rank 1 aborted: it exited with status 42"
slow = pytest.mark.slow


def check(job, folder, status, reason):
    assert job.returncode == status
    assert sorted(path.name for path in folder.glob("saved-*")) == [f"saved-{r}" for r in "012"]
    assert reason in (folder / "heard-0").read_text()


@pytest.mark.parametrize(
    ("failure", "extra", "status", "reason"),
    [
        ("raise SystemExit(42)", "mpi4py", 42, EXITED),
        ("raise KeyError('layer')", "slow peer", 1, "rank 1 aborted: KeyError: 'layer'"),
        ("rondel.shutdown(); imported_exit(42)", "", 42, "rank 1 has shut down"),
        pytest.param("sys.exit(42)", "slow peer", 42, EXITED, marks=slow),
        pytest.param("imported_exit(42)", "", 42, EXITED, marks=slow),
        pytest.param("exit(42)", "", 42, EXITED, marks=slow),
        pytest.param("sys.exit('')", "mpi4py", 1, "rank 1 aborted: it exited saying", marks=slow),
        pytest.param("rondel.abort('full'); sys.exit(42)", "", 42, "aborted: full", marks=slow),
    ],
)
def test_handlers_finish_and_the_status_is_kept(mpirun, tmp_path, failure, extra, status, reason):
    check(mpirun(3, JOB, failure, extra), tmp_path, status, reason)


def test_a_stuck_thread_costs_neither_under_rondel_run(mpirun, tmp_path):
    via = ["-m", "rondel", "run", "-n", "3", sys.executable]
    env = {"RONDEL_SHUTDOWN_SECONDS": "2"}
    job = mpirun(None, JOB, "imported_exit(42)", "thread", via=via, env=env)
    check(job, tmp_path, 42, EXITED)
    assert "status 42 has waited 2 s for these threads: prefetcher" in job.stderr


@slow
def test_a_stuck_handler_does_not_keep_the_job(mpirun):
    env = {"RONDEL_SHUTDOWN_SECONDS": "2", "RONDEL_STALL_SECONDS": "1"}
    job = mpirun(3, JOB, "atexit.register(signal.pause); sys.exit(42)", env=env)
    assert job.returncode == 42
    assert "exit handlers of 1 rank, this one included" in job.stderr


@pytest.mark.parametrize("start", ["init()", pytest.param("init([1, 0])", marks=slow)])
@pytest.mark.mpi
def test_a_rank_that_does_not_exit_is_named_under_mpi4py(mpirun, start):
    script = f"""
        from mpi4py import MPI
        import os, signal, rondel
        rondel.{start}
        rondel.shutdown()
        # The limits are set only here, so that a slow shutdown does not run into them.
        for name in "STALL", "TIMEOUT", "SHUTDOWN":
            os.environ[f"RONDEL_{{name}}_SECONDS"] = "1"
        if MPI.COMM_WORLD.rank == 1:
            signal.pause()
    """
    job = mpirun(2, script)
    assert job.returncode != 0
    assert "MPI_Finalize has waited" in job.stderr and "rank 1 on " in job.stderr
