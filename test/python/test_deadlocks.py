"""A job in which every rank is blocked ends by itself, and one with a late rank does not."""

import pytest

STALL = {"RONDEL_STALL_SECONDS": "1"}
MESSAGE = "gave up (5 times RONDEL_STALL_SECONDS): every rank is blocked, and nothing matches"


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
    assert job.stdout.count(MESSAGE) == 3 and 'rank 1 is waiting in "fc2"' in job.stdout
    assert "the end of the job has waited" not in job.stderr


# Rank 0 is late, while one of its threads waits for a call that rank 1 will make only afterwards.
# It goes on when the watchdog reports a wait of 8 stall times. A deadlock would have failed at 5.
LATE_JOB = """
    import hashlib, os, select, sys, threading, time, rondel
    from events import StallLog
    from rondel._command.rank import rank_variables
    ways = sys.argv[1:]
    pair, rank = divmod(rank_variables()["RANK"], 2)
    log = StallLog(f"log-{pair}")

    def repeat(work):
        while not log.reports(seconds=8):
            work()

    def repeat_in_threads(work, count=1):
        threads = [threading.Thread(target=repeat, args=[work]) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def compute():
        hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)

    def sleep():
        time.sleep(0.5)

    # A rank that gets under a tenth of a core counts as blocked. Hashing releases the GIL, so four
    # threads get several times that on a busy machine.
    LATENESS = {
        "computes": lambda: repeat(compute),
        "sleeps": lambda: repeat(sleep),
        "waits with a limit": lambda: repeat(lambda: threading.Event().wait(0.5)),
        "has threads that compute": lambda: repeat_in_threads(compute, 4),
        "has a thread that sleeps": lambda: repeat_in_threads(sleep),
        "has a thread that waits for input":
            lambda: repeat_in_threads(lambda: select.select([], [], [], 0.5)),
    }
    if os.environ.get("RONDEL_TRANSPORT") == "ucx":
        rondel.init(rank=rank, size=2, rendezvous=f"{os.environ['RONDEL_RENDEZVOUS']}-{pair}")
    else:
        rondel.init([2 * pair, 2 * pair + 1])
    if rank == 0:
        background = threading.Thread(target=rondel.barrier, kwargs={"name": "second"})
        background.start()
        LATENESS[ways[pair]]()
        rondel.barrier(name="first")
        background.join()
    else:
        rondel.barrier(name="first")
        rondel.barrier(name="second")
"""


@pytest.mark.parametrize(
    "ways",
    [
        ["sleeps", "has threads that compute", "has a thread that sleeps"],
        pytest.param(
            ["computes", "waits with a limit", "has a thread that waits for input"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_late_rank_is_not_blocked_whatever_its_threads_wait_for(mpirun, tmp_path, ways):
    """Each way has a pair of ranks of its own."""
    job = mpirun(2 * len(ways), LATE_JOB, *ways, env=STALL)
    logs = "".join(path.read_text() for path in tmp_path.glob("log-*"))
    assert job.returncode == 0 and "gave up" not in logs, logs
