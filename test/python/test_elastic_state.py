"""rondel.elastic in ordinary jobs: the states, run(), and the folder of commits."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import rondel
from rondel import _newcomers, elastic
from rondel.elastic import _run
from rondel.elastic._commits import Job
from rondel.elastic._folder import CommitId, Folder

FORMAT_1 = Path(__file__).with_name("commits") / "commit-0-1-3"


def start_anew():
    """Forget the calls of run(), as a new process would have."""
    Job.call = Job.term = _run.Calls.skips_to = 0
    Job.results.clear()
    _run.Calls.holds_state = False


@pytest.fixture
def folder(shared_path):
    """Give a path that is the same on all ranks."""
    start_anew()
    return shared_path / "commits"


def new_state(folder, **options):
    state = elastic.ObjectState(step=0, weights=np.zeros(3), draws=[])
    state.use_folder(folder, **options)
    return state


@elastic.run
def train(state, steps):
    while state.step < steps:
        state.step += 1
        state.weights += state.step
        state.draws.append(rondel.allgather_object(random.random() + np.random.rand()))
        state.commit()
    return {"sum": state.weights.sum()}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_commit_is_a_copy():
    state = elastic.ObjectState(losses=[1], weights=np.ones(2))
    state.losses.append(2)
    state.commit()
    for _ in range(2):
        state.losses.append(3)
        state.weights += 1
        state.restore()
        assert (state.losses, state.weights.tolist()) == ([1, 2], [1, 1])


def test_a_save_that_fails_leaves_the_last_commit_whole():
    state = elastic.ObjectState(step=1, data=None)
    state.step, state.data = 2, (x for x in "ab")
    with pytest.raises(TypeError, match="the state's data cannot be copied"):
        state.commit()
    state.restore()
    assert (state.step, state.data) == (1, None)


def test_bad_arguments_are_named(tmp_path):
    class Extended(elastic.ObjectState):
        def restore(self):
            super().restore()

    with pytest.raises(ValueError, match="commit is a method of the state"):
        elastic.ObjectState(commit=1)
    with pytest.raises(ValueError, match="every must be at least 1, not 0"):
        elastic.ObjectState().use_folder(tmp_path, every=0)
    with pytest.raises(TypeError, match="would lack what Extended keeps"):
        Extended().use_folder(tmp_path)
    with pytest.raises(TypeError, match=r"train\(\) takes an elastic State first, not a dict"):
        train({}, 1)


@pytest.mark.ranks(2)
def test_a_sync_ends_with_a_save(rank):
    state = elastic.ObjectState(rondel.broadcast_object, rondel.rank, value=rank + 5)
    state.sync()
    state.restore()
    assert state.value == 5


@pytest.mark.ranks(2)
def test_the_source_of_a_sync_stands_for_rank_0(rank):
    with _newcomers.broadcasts_from(1):
        assert rondel.broadcast_object(rank) == rondel.broadcast(np.array(rank), 0) == 1
    assert rondel.broadcast_object(rank) == rondel.broadcast(np.array(rank), 0) == 0


@pytest.mark.ranks(2)
def test_a_users_error_propagates(folder, rank):
    @elastic.run
    def mismatch(state):
        rondel.allreduce(np.ones(1 + rank), name="uneven")

    with pytest.raises(rondel.RondelError, match="uneven"):
        mismatch(elastic.ObjectState())


@pytest.mark.ranks(2)
def test_a_job_resumes_with_each_ranks_generators(folder, rank):
    def seeded_state(name, seed):
        start_anew()
        random.seed(seed + rank)
        np.random.seed(seed + rank)
        return new_state(folder / name, every=2)

    train(whole := seeded_state("whole", 1), 7)
    train(seeded_state("parts", 1), 5)
    assert names_in(folder / "parts") == ["commit-0-1-4", "commit-0-1-5"]
    rondel.barrier()
    train(resumed := seeded_state("parts", 99), 7)
    assert (resumed.draws, resumed.weights.tolist()) == (whole.draws, [28] * 3)
    assert names_in(folder / "parts") == ["commit-0-2-6", "commit-0-2-7"]


@pytest.mark.ranks(2)
def test_the_newest_commit_counts_whichever_rank_has_it(folder, rank):
    for name, steps in (("0", 2), ("1", 4)):
        start_anew()
        train(new_state(folder / name), steps)
    start_anew()
    assert train(new_state(folder / str(rank)), 0) == {"sum": 30}


@pytest.mark.ranks(2)
def test_a_job_that_resumes_skips_the_calls_that_it_had_finished(folder):
    state = new_state(folder)
    results = [train(state, steps) for steps in (1, 2, 3)]
    start_anew()
    state = new_state(folder)
    assert [train(state, steps) for steps in (1, 2)] == results[:2]
    assert state.step == 0
    assert (train(state, 4), len(state.draws)) == ({"sum": 30}, 4)


@pytest.mark.ranks(2)
def test_format_1_is_read_and_bad_files_are_named(folder, rank):
    good = FORMAT_1.read_bytes()
    cases = {
        good[:-1]: "it is damaged",
        good[:-9] + b"?" + good[-8:]: "it is damaged",
        b"": "it is damaged",
        good.replace(b"commit 1\n", b"commit 2\n"): "it has format 2",
    }
    for number, (content, message) in enumerate(cases.items()):
        state = new_state(folder / f"{number}-{rank}")
        (folder / f"{number}-{rank}" / FORMAT_1.name).write_bytes(content)
        with pytest.raises(rondel.RondelError, match=f"resume from .*{FORMAT_1.name}: {message}"):
            train(state, 0)
        start_anew()
    state, other = new_state(folder / str(rank)), elastic.ObjectState(step=0)
    shutil.copy(FORMAT_1, folder / str(rank))
    other.use_folder(folder / str(rank))
    with pytest.raises(rondel.RondelError, match="it has draws, which this script's state lacks"):
        train(other, 0)
    start_anew()
    assert (train(state, 0), state.step) == ({"sum": 18}, 3)
    writers = random.Random(rank)  # The job that wrote the file had drawn three numbers.
    assert random.random() == [writers.random() for _ in range(4)][-1]


@pytest.mark.ranks(2)
def test_a_write_that_fails_is_raised_on_all_ranks_and_leaves_the_last_file(folder):
    @elastic.run
    def spoil(state):
        state.draws = lambda: None
        state.commit()

    with pytest.raises(rondel.RondelError, match=r"rank 0 cannot write .*commit-0-1-1"):
        spoil(new_state(folder))
    assert names_in(folder) == ["commit-0-1-0"]


def test_a_writer_that_was_given_up_harms_no_later_commit(tmp_path):
    folder = Folder(tmp_path, every=1, keep=1)
    for name in ("commit-0-1-8.0a.tmp", "notes.txt"):
        (tmp_path / name).touch()
    folder.write(CommitId(0, 2, 8), {"by": "new"})
    assert names_in(tmp_path) == ["commit-0-2-8", "notes.txt"]
    folder.write(CommitId(0, 1, 9), {"by": "old"})
    assert folder.read(folder.newest()) == {"by": "new"}
