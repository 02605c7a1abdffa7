"""Tests when a pending call gives up on ranks that have exited, and which it names."""

from datetime import timedelta

import pytest

import rondel
from rondel.torch.distributed import _early_exit
from rondel.torch.distributed._early_exit import GRACE_POLLS, WaitMonitor


@pytest.fixture
def first_error(monkeypatch):
    """Poll as rank 0 of 4. `exits` gives the poll at which each rank's notice is first seen."""
    monkeypatch.setattr(rondel, "rank", lambda: 0)

    def run(exits, peers=range(4), any_one=False, missing=None):
        members = None if missing is None else rondel.global_process_set
        monitor, exited = WaitMonitor("it", peers, timedelta(hours=1), members, any_one), set()
        monkeypatch.setattr(monitor, "find_missing", lambda: missing)
        monkeypatch.setattr(_early_exit, "has_exited", exited.__contains__)
        for poll in range(1, 5 * GRACE_POLLS):
            exited.update(rank for rank in exits if exits[rank] == poll)
            try:
                monitor.poll_peers()
            except rondel.RondelError as error:
                return poll, str(error).removeprefix("it cannot complete: ")
        return None

    return run


@pytest.mark.parametrize("later", range(3, GRACE_POLLS + 2))
def test_a_rank_that_follows_the_first_is_not_blamed(first_error, later):
    assert first_error({2: 1, 1: later}) == (GRACE_POLLS, "rank 2 has exited")


@pytest.mark.parametrize("second", [1, 2])
def test_ranks_that_exit_together_are_all_named(first_error, second):
    assert first_error({3: 1, 1: second}) == (GRACE_POLLS, "ranks 1, 3 have exited")


def test_a_rank_that_has_made_a_collective_may_exit_before_it_ends(first_error):
    assert first_error({2: 1}, missing=[]) is None
    assert first_error({2: 1}, missing=[1]) is None
    assert first_error({2: 1}, missing=[2]) == (GRACE_POLLS, "rank 2 has exited")


def test_a_receive_from_any_rank_waits_for_the_last(first_error):
    assert first_error({1: 1, 2: 1}, any_one=True) is None
    expected = (5 + GRACE_POLLS, "ranks 1, 2, 3 have exited")
    assert first_error({1: 1, 2: 1, 3: 6}, any_one=True) == expected


@pytest.mark.parametrize("any_one", [False, True])
@pytest.mark.parametrize("peers", [[0], [0, 1]])
def test_only_the_peers_of_a_call_count(first_error, peers, any_one):
    assert first_error({2: 1}, peers, any_one) is None
