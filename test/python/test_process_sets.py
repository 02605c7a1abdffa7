"""Tests process sets and join."""

import numpy as np
import pytest
from events import when_pending

import rondel
from rondel import ProcessSet, add_process_set, global_process_set, remove_process_set

pytestmark = pytest.mark.ranks(3)


def test_the_global_set(rank):
    everyone = global_process_set
    assert (everyone.process_set_id, everyone.ranks) == (0, [0, 1, 2])
    assert (everyone.size(), everyone.rank(), everyone.included()) == (3, rank, True)
    assert remove_process_set(everyone) is False


def test_what_a_set_tells(rank):
    pair = ProcessSet([2, 0])
    assert (pair.process_set_id, pair.size(), pair.rank(), pair.included()) == (None,) * 4
    assert add_process_set(pair) is pair
    assert (pair.process_set_id, pair.ranks, pair.size()) == (1, [0, 2], 2)
    assert pair.included() == (rank != 1)
    if rank == 1:
        with pytest.raises(ValueError, match="rank 1 is not in"):
            pair.rank()
    else:
        assert pair.rank() == rank // 2
    assert [remove_process_set(pair), remove_process_set(pair)] == [True, False]
    assert pair.process_set_id is None
    with pytest.raises(ValueError, match="removed"):
        rondel.barrier(pair)


def test_ranks_in_arguments_and_results_are_the_worlds(rank, first_and_last):
    if rank == 1:
        with pytest.raises(ValueError, match="this rank is not in"):
            rondel.allreduce(1, process_set=first_and_last)
        return
    assert rondel.allreduce(rank, process_set=first_and_last) == 1
    assert rondel.allgather(rank, process_set=first_and_last).tolist() == [0, 2]
    assert rondel.broadcast(rank, 2, process_set=first_and_last) == 2
    assert rondel.broadcast_object(rank, 2, process_set=first_and_last) == 2
    assert rondel.allgather_object(rank, process_set=first_and_last) == [0, 2]
    assert rondel.scatter([5, 6], 2, process_set=first_and_last) == 5 + rank // 2
    assert (rondel.reduce(rank, 2, process_set=first_and_last) is None) == (rank == 0)
    arrival = rondel.receive_async(np.empty((), int), process_set=first_and_last)
    rondel.send(rank, 2 - rank, process_set=first_and_last)
    assert arrival.wait() == 2 - rank
    with pytest.raises(ValueError, match="root_rank is 1, which is no rank of"):
        rondel.broadcast(rank, 1, process_set=first_and_last)


def test_freed_ids_are_used_again(rank):
    sets = [add_process_set(ranks) for ranks in ([0], [0, 1], [1, 2])]
    remove_process_set(sets.pop(1))
    sets.append(add_process_set(range(0, 3, 2)))
    assert [each.process_set_id for each in sets] == [1, 3, 2]
    own_sets = [each for each in sets if each.included()]
    handles = [rondel.allreduce_async(rank, False, "same", process_set=each) for each in own_sets]
    for each in sets:
        remove_process_set(each)
    assert [handle.wait() for handle in handles] == [sum(each.ranks) for each in own_sets]


def test_bad_sets_fail_on_all_ranks(rank, first_and_last):
    for ranks, text in (
        ([0, 3], "distinct ranks below 3"),
        ([1, 1], "distinct ranks below 3"),
        ([], "at least one rank"),
        ([2, 0], "has the same ranks"),
        (range(3), "has the same ranks"),
        ([0, 1 + rank // 2], r"ranks \[0, 1\] add \[0, 1\]; ranks \[2\] add \[0, 2\]"),
        ([0.5], "neither a list of ranks"),
    ):
        with pytest.raises(ValueError, match=text):
            add_process_set(ranks)


def test_removing_a_set_ends_a_wait_on_it(rank, first_and_last):
    def remove():
        rondel.barrier(name="rank 0 is waiting")
        remove_process_set(first_and_last)

    if rank == 0:
        remover = when_pending(remove)
        with pytest.raises(rondel.RondelError):
            rondel.barrier(first_and_last, name="never answered")
        remover.join()
    else:
        remove()


def test_join_lets_ranks_take_unequal_steps(rank):
    for step in range(rank + 1):
        active = 3 - step
        assert rondel.allreduce(6.0, name="average") == 2 * active
        assert rondel.allreduce(6.0, name="active", op=rondel.AverageActive) == 6
        assert rondel.allgather_object(rank, "who") == list(range(step, 3))
    assert rondel.join() == 2
    assert rondel.allreduce(rank) == 1


def test_join_in_a_set_gives_a_rank_of_the_world(rank, first_and_last):
    if rank == 2:
        rondel.barrier(first_and_last, name="passed by a joined rank")
    if rank != 1:
        assert rondel.join_async(first_and_last).wait() == 2
