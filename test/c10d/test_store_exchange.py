"""Tests how ranks meet at a store that other jobs or earlier attempts have used too."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist
from events import HANG_SECONDS, wait_until

from rondel import RondelError
from rondel._lifecycle import store_exchange
from rondel._lifecycle.deadline import Deadline
from rondel._lifecycle.store_exchange import PREFIX, WRITES, StoreExchange


class Ranks:
    """Each rank is a thread."""

    def __init__(self, pool):
        self.store, self.pool = dist.HashStore(), pool

    def meet(self, rank, size):
        return StoreExchange(self.store, "the store", rank, size, Deadline(rank, size))

    def start(self, rank, size):
        """Return once the rank has come."""

        def hello():
            return self.store.add(f"{PREFIX}hello/{rank}{WRITES}", 0)

        before, future = hello(), self.pool.submit(self.meet, rank, size)
        wait_until(lambda: hello() != before)
        return future

    def gather(self, futures, messages):
        exchanges = [future.result() for future in futures]
        return list(self.pool.map(StoreExchange.allgather, exchanges, messages))


@pytest.fixture
def ranks(monkeypatch):
    monkeypatch.setenv("RONDEL_START_SECONDS", str(HANG_SECONDS))
    with ThreadPoolExecutor(8) as pool:
        yield Ranks(pool)


def test_each_attempt_gets_only_its_own_messages(ranks):
    for number, order in enumerate([[0, 1, 2], [2, 1, 0], [1, 0], [0, 2, 1]]):
        futures = {rank: ranks.start(rank, len(order)) for rank in order}
        for length in (0, 1, 300):
            messages = [bytes([45 * number, rank]) * length for rank in order]
            gathered = ranks.gather([futures[rank] for rank in sorted(order)], messages)
            assert gathered == [b"".join(messages)] * len(order)


@pytest.mark.parametrize("length", [3, 4, 9])
def test_a_long_result_travels_in_parts(ranks, monkeypatch, length):
    monkeypatch.setattr(store_exchange, "PART_BYTES", 4)
    messages = [bytes(range(length)), b"-" * length]
    futures = [ranks.start(rank, 2) for rank in range(2)]
    assert ranks.gather(futures, messages) == [b"".join(messages)] * 2


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_comes_twice_is_noticed(ranks, rank):
    first, second = ranks.start(rank, 2), ranks.start(rank, 2)
    with pytest.raises(RondelError, match=f"another process has come to the store as rank {rank}"):
        first.result()
    assert ranks.start(1 - rank, 2).result().attempt == second.result().attempt


def test_a_rank_of_a_job_of_another_size_is_refused(ranks):
    leader = ranks.start(0, 2)
    with pytest.raises(RondelError, match=r"two jobs .* has 2 ranks, and rank 1's has 3"):
        ranks.meet(1, 3)
    assert ranks.meet(1, 2).attempt == leader.result().attempt


@pytest.mark.parametrize("variable", ["RONDEL_SECRET", "TORCHELASTIC_RUN_ID"])
def test_a_rank_of_a_job_with_another_name_is_refused(ranks, monkeypatch, variable):
    leader = ranks.start(0, 2)
    with monkeypatch.context() as other_job:
        other_job.setenv(variable, "that of another job")
        with pytest.raises(RondelError, match=f"two jobs .* has another .*{variable}"):
            ranks.meet(1, 2)
    assert ranks.meet(1, 2).attempt == leader.result().attempt


def test_a_long_wait_warns_and_then_names_rank_0(ranks, monkeypatch, capsys):
    monkeypatch.setenv("RONDEL_START_SECONDS", "100")
    deadline = Deadline(1, 2)
    deadline.begin -= 50
    for _ in range(2):
        deadline.check(lambda: "the cause")
    assert capsys.readouterr().err.count("rondel[1]: warning: start-up has waited") == 1
    deadline.begin -= 50
    with pytest.raises(RondelError, match=r"RONDEL_START_SECONDS.*rank 0 has not come"):
        StoreExchange(ranks.store, "the store", 1, 2, deadline)


@pytest.mark.parametrize("first_to_give_up", [0, 1])
def test_all_that_have_come_name_the_missing_ranks(ranks, first_to_give_up):
    deadlines = [Deadline(rank, 4) for rank in range(2)]
    futures = [
        ranks.pool.submit(StoreExchange, ranks.store, "the store", rank, 4, deadlines[rank])
        for rank in range(2)
    ]
    wait_until(lambda: ranks.store.add(f"{PREFIX}hello/0{WRITES}", 0))
    attempt = ranks.store.get(f"{PREFIX}hello/0").decode()
    wait_until(lambda: ranks.store.add(f"{PREFIX}{attempt}/0/1{WRITES}", 0))
    deadlines[first_to_give_up].begin -= HANG_SECONDS
    for future in futures:
        with pytest.raises(RondelError, match=r"START_SECONDS.*ranks 2, 3 have not come to the"):
            future.result()
