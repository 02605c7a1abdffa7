"""Tests ranks that multiprocessing starts, with NumPy alone and no launcher."""

import json

import pytest

# run() gives the exit statuses in the order in which the ranks have ended.
PRELUDE = """
    import json, multiprocessing, multiprocessing.connection, os, sys
    import pytest, rondel

    def say(text):
        os.write(1, f"{text}\\n".encode())

    def run(work, size, *arguments, method="fork"):
        context = multiprocessing.get_context(method)
        ranks = [context.Process(target=work, args=(n, size, *arguments)) for n in range(size)]
        for each in ranks:
            each.start()
        running, statuses = {each.sentinel: n for n, each in enumerate(ranks)}, []
        while running:
            for ended in multiprocessing.connection.wait(running):
                ranks[n := running.pop(ended)].join()
                statuses.append((n, ranks[n].exitcode))
        return statuses

    def succeeds(*arguments, **options):
        assert not any(status for _, status in run(*arguments, **options))
"""

slow = pytest.mark.slow
methods = pytest.mark.parametrize(
    "method", ["fork", "spawn", pytest.param("forkserver", marks=slow)]
)


@pytest.fixture
def launch(mpirun):
    def run(script, *arguments, **env):
        job = mpirun(None, PRELUDE + script, *arguments, env=env)
        assert job.returncode == 0
        return job

    return run


@methods
def test_children_meet_and_end_in_order(launch, method):
    """Rank 0 returns without shutdown(), and its peers must not take it for killed."""
    script = """
    def work(rank, size):
        for _ in range(2):
            rondel.shutdown()
            rondel.init(rank=rank, size=size)
            assert (rondel.rank(), rondel.size(), rondel.local_size()) == (rank, size, size)
            assert rondel.allgather(rank).tolist() == [0, 1, 2]
        assert "UCX" in rondel.describe() and "torch" not in sys.modules
        assert not rondel.mpi_enabled()
        if rank:
            with pytest.raises(rondel.RondelError, match="(shut down|exited)") as error:
                rondel.barrier()
            assert "is gone" not in str(error.value)

    if __name__ == "__main__":
        succeeds(work, 3, method=sys.argv[1])
    """
    assert "Traceback" not in launch(script, method).stderr


@methods
@pytest.mark.parametrize(
    ("ending", "status", "reason"),
    [
        ("raise KeyError('no data')", 1, "rank 1 aborted: KeyError: 'no data'"),
        pytest.param("sys.exit(7)", 7, "rank 1 aborted: it exited with status 7", marks=slow),
    ],
)
def test_a_failing_child_tells_its_peers_and_exits_first(launch, method, ending, status, reason):
    script = f"""
    def work(rank, size):
        rondel.init(rank=rank, size=size)
        if rank == 1:
            {ending}
        rondel.barrier()

    if __name__ == "__main__":
        say(json.dumps(run(work, 3, method=sys.argv[1])))
    """
    job = launch(script, method)
    first, *others = json.loads(job.stdout)
    assert first == [1, status] and sorted(others) == [[0, 1], [2, 1]]
    assert job.stderr.count(reason) >= 2
    assert status != 1 or job.stderr.index(ending) < job.stderr.index(reason)


def test_a_child_that_is_killed_is_named(launch):
    script = """
    def work(rank, size):
        rondel.init(rank=rank, size=size)
        if rank == 1:
            os._exit(0)
        with pytest.raises(rondel.RondelError, match="rank 1 .*is gone"):
            rondel.barrier()

    succeeds(work, 2)
    """
    launch(script)


def test_a_process_may_fork_ranks_once_it_has_shut_down(launch):
    script = """
    def work(rank, size, path):
        rondel.init(rank=rank, size=size, rendezvous=path, secret="known to these ranks")
        assert rondel.allreduce(1, op=rondel.Sum) == size

    def work_and_fork(rank, size):
        work(rank, size, os.path.abspath("first"))
        rondel.barrier()
        rondel.shutdown()
        succeeds(work, 2, os.path.abspath(f"second-{rank}"))

    def refused(rank, size):
        with pytest.raises(rondel.RondelError, match="one of 2 ranks.*call rondel.shutdown"):
            rondel.init(rank=rank, size=size)

    rondel.init()
    succeeds(refused, 2)
    rondel.shutdown()
    succeeds(work_and_fork, 2)
    """
    launch(script)


def test_bad_arguments(launch):
    script = """
    for kind, cause, arguments in [
        (ValueError, "rank and size together", dict(rank=0)),
        (ValueError, "size 2 has no rank 2", dict(rank=2, size=2)),
        (ValueError, "size 0 has no rank 0", dict(rank=0, size=0)),
        (TypeError, "integer", dict(rank="0", size=2)),
        (ValueError, "comm is for MPI", dict(comm=[0], rank=0, size=1)),
        (ValueError, "null byte", dict(rank=0, size=2, rendezvous="a\\0b")),
        (ValueError, "RONDEL_RENDEZVOUS", dict(rank=1, size=2)),
        (ValueError, "not HOST:PORT", dict(rank=1, size=2, rendezvous="nowhere")),
    ]:
        with pytest.raises(kind, match=cause):
            rondel.init(**arguments)
        assert not rondel.is_initialized()
    rondel.init(rank=0, size=1)
    with pytest.raises(ValueError, match="already rank 0 of 1"):
        rondel.init(rank=0, size=2)
    """
    launch(script)
