"""A rank that fails ends the job, and Ctrl-C ends any wait."""

import os
import re
import signal

import pytest
from events import wait_until, when_pending

import rondel

FAILING_JOB = """
    import signal, sys, threading, rondel
    failure, peers, *extras = sys.argv[1:]
    if "mpi4py" in extras:
        from mpi4py import MPI
    rondel.init()
    rondel.barrier()
    if rondel.rank() == 1:
        if "thread" in extras:
            threading.Thread(target=rondel.barrier, kwargs={"name": "never"}).start()
        exec(failure)
    if peers == "wait":
        rondel.allreduce(1.0)
    signal.pause()
"""

mpi = pytest.mark.mpi
RAISE = "raise KeyError('no such ' + 'layer')"


@pytest.mark.parametrize(
    ("failure", "peers", "extra", "texts"),
    [
        (RAISE, "wait", "", ["\nKeyError: 'no such layer'"]),
        (RAISE, "idle", "", ["\nKeyError: 'no such layer'"]),
        (RAISE, "idle", "thread", ["\nKeyError: 'no such layer'"]),
        pytest.param(RAISE, "idle", "mpi4py", ["\nKeyError: 'no such layer'"], marks=mpi),
        ("sys.exit(3)", "wait", "", []),
        ("sys.exit(3)", "idle", "", []),
        ("sys.exit(3)", "wait", "thread", []),
        pytest.param("sys.exit(3)", "idle", "mpi4py", [], marks=mpi),
        pytest.param("sys.exit('bad ' + 'input')", "wait", "mpi4py", ["bad input"], marks=mpi),
        ("raise SystemExit(3)", "wait", "thread", ["rank 1 aborted: it exited with status 3"]),
        ("sys.exit(0)", "wait", "", ["RondelError", "rank 1 has exited"]),
    ],
)
def test_a_failed_rank_ends_the_job_without_a_timeout(mpirun, failure, peers, extra, texts):
    job = mpirun(2, FAILING_JOB, failure, peers, extra, env={"RONDEL_STALL_SECONDS": "0"})
    assert job.returncode != 0 and "has waited" not in job.stderr
    assert all(text in job.stderr for text in texts)
    assert job.returncode == 3 or "(3)" not in failure


def test_peers_hear_the_reason(mpirun, tmp_path):
    script = """
        import atexit, pathlib, rondel
        from events import wait_until
        rondel.init()
        heard = pathlib.Path("heard")
        if rondel.rank() == 1:
            atexit.register(wait_until, heard.exists)
            raise KeyError("layer")
        try:
            rondel.barrier()
        except rondel.RondelError as error:
            pathlib.Path("reason").write_text(str(error))
            heard.touch()
    """
    assert mpirun(2, script).returncode != 0
    assert "rank 1 aborted: KeyError: 'layer'" in (tmp_path / "reason").read_text()


def test_what_is_caught_or_only_printed_ends_nothing(mpirun):
    script = """
        import sys, threading, rondel
        from mpi4py import MPI
        rondel.init()
        try:
            sys.exit(3)
        except SystemExit as exit:
            assert exit.code == 3
        sys.excepthook(KeyError, KeyError("shown"), None)
        threading.Thread(target=sys.exit, args=[3]).start()
        rondel.barrier()
        rondel.allreduce_async(1, name=f"still pending on rank {rondel.rank()}")
        sys.exit(0)
    """
    job = mpirun(2, script)
    assert job.returncode == 0
    assert "shown" in job.stderr and "Exit" not in job.stderr


def test_a_failure_that_nobody_sees_is_logged(mpirun):
    script = """
        import numpy, pytest, rondel
        rondel.init()
        odd = numpy.ones(1 + rondel.rank())
        rondel.allreduce_async_(odd, name="dropped early")
        late, polled = (rondel.allreduce_async(odd, name=x) for x in ("dropped late", "polled"))
        with pytest.raises(rondel.RondelError):
            rondel.allreduce_async(odd, name="seen").wait()
        assert polled.done()
        del late, polled
        rondel.receive_async(odd)
        for number in range(3):
            rondel.allreduce_async(odd, name=f"unmatched {rondel.rank()} {number}")
        rondel.barrier()
    """
    job = mpirun(2, script)
    logged = re.findall(r'rondel\[0\]: warning: .* handle was dropped: "(.*?)"', job.stderr)
    assert logged == ["dropped early", "dropped late", "polled", "unmatched 0 0"]
    assert (job.returncode, len(job.stderr.splitlines())) == (0, 8)


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


WAITS = {
    "blocking call": lambda: rondel.allreduce(1.0),
    "handle": lambda: rondel.allgather_async(1.0).wait(),
    "object": lambda: rondel.allgather_object(1),
    "receive": lambda: rondel.receive(bytearray(1)),
    "join": rondel.join,
    "add_process_set": lambda: rondel.add_process_set([0]),
    "timeline": rondel.stop_timeline,
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(rank, shared_path, wait):
    done = shared_path / "done"
    if rank == 0:
        with pytest.raises(KeyboardInterrupt):
            when_pending(interrupt)
            WAITS[wait]()
        done.touch()
    wait_until(done.exists)
    rondel.shutdown()


@pytest.mark.ranks(2)
def test_an_interrupted_call_goes_on(rank):
    if rank == 0:
        handle = rondel.allreduce_async(1.0, name="slow")
        with pytest.raises(KeyboardInterrupt):
            when_pending(interrupt)
            handle.wait()
    rondel.barrier()
    assert (handle.wait() if rank == 0 else rondel.allreduce(3.0, name="slow")) == 2


def test_ctrl_c_ends_a_rank_that_waits_in_init(mpirun):
    script = """
        import os, signal, threading, rondel
        from events import wait_until
        from rondel._command.rank import rank_variables

        def interrupt_in_init():
            # init() replaces Python's handler just before it starts the engine.
            wait_until(lambda: signal.getsignal(signal.SIGINT) is not signal.default_int_handler)
            os.kill(os.getpid(), signal.SIGINT)

        if rank_variables()["RANK"] == 0:
            threading.Thread(target=interrupt_in_init).start()
            rondel.init()
        signal.pause()
    """
    assert mpirun(2, script).returncode in (128 + signal.SIGINT, signal.SIGINT)
