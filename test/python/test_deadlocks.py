"""A job in which every rank is blocked ends by itself, and one with a late rank does not."""

import pytest

STALL = {"RONDEL_STALL_SECONDS": "1"}
VERDICT = "gave up (5 times RONDEL_STALL_SECONDS): every rank is blocked, and nothing matches"


def test_blocked_ranks_fail(mpirun):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import pytest, rondel
        rondel.init()
        rank = rondel.rank()
        with pytest.raises(rondel.RondelError) as caught:
            if rank == 0:
                rondel.allreduce(1.0, name="fc1")
            elif rank == 1:
                ThreadPoolExecutor().submit(rondel.barrier, name="fc2").result()
            else:
                rondel.add_process_set([0])
        print(caught.value)
    """
    job = mpirun(3, script, env=STALL)
    assert job.stdout.count(VERDICT) == 3 and 'rank 1 is waiting in "fc2"' in job.stdout


# Rank 0 is late, while one of its threads waits for a call that rank 1 will make only afterwards.
# It goes on when rank 1 has waited for longer than five stalls.
LATE_JOB = """
    import os, pathlib, select, sys, threading, time, rondel
    ways = sys.argv[1:]
    enough = pathlib.Path("enough")

    def compute():
        while not enough.exists():
            sum(range(10000))

    def sleep():
        while not enough.exists():
            time.sleep(0.5)

    def in_a_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    def wait_for_input():
        while not enough.exists():
            select.select([], [], [], 0.5)

    def wait_with_a_limit():
        while not enough.exists():
            threading.Event().wait(0.5)

    LATENESS = {
        "computes": compute,
        "sleeps": sleep,
        "waits with a limit": wait_with_a_limit,
        "has a thread that computes": lambda: in_a_thread(compute),
        "has a thread that sleeps": lambda: in_a_thread(sleep),
        "has a thread that waits for input": lambda: in_a_thread(wait_for_input),
    }
    number, rank = divmod(int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]), 2)
    rondel.init([2 * number, 2 * number + 1])
    if rank == 0:
        background = threading.Thread(target=rondel.barrier, kwargs={"name": "second"})
        background.start()
        LATENESS[ways[number]]()
        rondel.barrier(name="first")
        background.join()
    else:
        first = rondel.barrier_async(name="first")
        try:
            first.wait(8)
        except TimeoutError:
            enough.touch()
        first.wait()
        rondel.barrier(name="second")
"""


@pytest.mark.parametrize(
    "ways",
    [
        ["sleeps", "has a thread that computes", "has a thread that sleeps"],
        pytest.param(
            ["computes", "waits with a limit", "has a thread that waits for input"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_late_rank_is_not_blocked_whatever_its_threads_wait_for(mpirun, ways):
    """Each way has a pair of ranks of its own."""
    job = mpirun(2 * len(ways), LATE_JOB, *ways, env=STALL)
    assert job.returncode == 0 and "gave up" not in job.stderr
