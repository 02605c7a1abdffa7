"""rondel.elastic.run() in jobs of `rondel run --min-np`."""

import random
import signal
import sys
from pathlib import Path

from elastic_jobs import ElasticJob


def job_of(ranks, case, folder, failures=9):
    options = ["-n", ranks, "--min-np", ranks, "--max-failures", failures]
    command = [sys.executable, Path(__file__).with_name("elastic_script.py"), case]
    return ElasticJob(options, command, folder)


def test_faults_at_every_stage_of_several_calls_change_no_result(tmp_path):
    with job_of(3, "faults", tmp_path) as job:
        assert job.wait() == 0
    for stage in ("in a step", "in a sync", "in a commit", "at the end"):
        assert (tmp_path / stage).exists()
    assert [x.results for x in job.found("results")] == [[[6, 6], [12, 12], [18, 18]]] * 3


def test_a_call_that_one_rank_has_left_is_not_run_again(tmp_path):
    with job_of(3, "uneven_end", tmp_path) as job:
        assert job.wait() == 0
    results = sorted(x.results for x in job.found("results"))
    assert results == [[[1, 0], [2, 0]], [[1, 0], [2, 2]], [[1, 1], [2, 1]]]


def test_a_rank_that_has_missed_a_state_is_not_the_source_of_a_later_one(tmp_path):
    with job_of(2, "phases", tmp_path) as job:
        assert job.wait() == 0
    assert [x.value for x in job.found("results")] == [2, 2]


def test_a_replacement_gets_its_generator_where_only_some_ranks_keep_it(tmp_path):
    with job_of(5, "draws", tmp_path) as job:
        assert job.wait() == 0
    generators = list(map(random.Random, range(5)))
    expected = [[x.random() for x in generators] for _ in range(3)]
    assert [x.draws for x in job.found("results")] == [expected] * 5


def test_a_newcomers_call_before_run_fails_with_the_cause(tmp_path):
    with job_of(2, "early_call", tmp_path, failures=2) as job:
        job.wait_for_line("RondelError: not all ranks of the elastic job have its state yet")
        assert job.wait() != 0


def test_a_worker_that_is_always_killed_at_one_step_ends_the_job(tmp_path):
    with job_of(2, "killed_at_one_step", tmp_path, failures=2) as job:
        assert job.wait() == 128 + signal.SIGKILL
    assert "no host is left after 2 failures in a row" in job.lines()[-1]
    assert sum(line.startswith("generation") for line in job.lines()) == 1


def test_a_job_that_has_lost_every_rank_resumes_from_the_folder(tmp_path):
    with job_of(1, "all_lost", tmp_path) as job:
        assert job.wait() == 0
    assert [x.steps for x in job.found("start")] == [[], [0, 1], []]
    assert sum(line.endswith("starting anew") for line in job.lines()) == 1
