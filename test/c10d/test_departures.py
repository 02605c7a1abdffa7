"""When a pending call gives up on ranks that have exited, and which it names."""

from datetime import timedelta

import pytest

import rondel
from rondel.torch.distributed import _early_exit
from rondel.torch.distributed._early_exit import GRACE_POLLS, WaitMonitor


@pytest.fixture
def verdict(monkeypatch):
    """As rank 0 of 4. `exits` gives the look at which each rank's notice is first seen."""
    monkeypatch.setattr(rondel, "rank", lambda: 0)

    def run(exits, peers=range(4), any_one=False):
        watch, gone = WaitMonitor("it", peers, timedelta(hours=1), any_one), set()
        monkeypatch.setattr(_early_exit, "has_exited", gone.__contains__)
        for look in range(1, 5 * GRACE_POLLS):
            gone.update(rank for rank in exits if exits[rank] == look)
            try:
                watch.poll_peers()
            except rondel.RondelError as error:
                return look, str(error).removeprefix("it cannot complete: ")
        return None

    return run


@pytest.mark.parametrize("later", range(3, GRACE_POLLS + 2))
def test_a_rank_that_follows_the_first_is_not_blamed(verdict, later):
    assert verdict({2: 1, 1: later}) == (GRACE_POLLS, "rank 2 has exited")


@pytest.mark.parametrize("second", [1, 2])
def test_ranks_that_exit_together_are_all_named(verdict, second):
    assert verdict({3: 1, 1: second}) == (GRACE_POLLS, "ranks 1, 3 have exited")


def test_a_receive_from_any_rank_waits_for_the_last(verdict):
    assert verdict({1: 1, 2: 1}, any_one=True) is None
    expected = (5 + GRACE_POLLS, "ranks 1, 2, 3 have exited")
    assert verdict({1: 1, 2: 1, 3: 6}, any_one=True) == expected


@pytest.mark.parametrize("any_one", [False, True])
@pytest.mark.parametrize("peers", [[0], [0, 1]])
def test_only_the_peers_of_a_call_count(verdict, peers, any_one):
    assert verdict({2: 1}, peers, any_one) is None
