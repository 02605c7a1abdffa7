"""Runs scripts/ on Horovod 0.28.1 and on its replacement, and compares the results."""

import functools
import json
import math
import os
import re
import sys
from pathlib import Path

import pytest
from horovod_jobs import CONFIGURATION, HOROVODRUN, WITH_PACKAGE
from pytest_jobs import ENVIRONMENT, run_job

from horovod.runner._options import SETTINGS, make_parser

SCRIPTS = Path(__file__).parent / "scripts"
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "OMP_NUM_THREADS": "1"}

# Each pair has Horovod's result and Rondel's. docs/migrating.md lists these.
DIFFERENCES = {
    "torch": {
        "float16_average": (math.inf, 40000),
        "large_integer_average": (0, 1),
        "scaled_integer_average": (2, 0),
        "compressed_float64": (False, True),
        "minimum_after_a_join": (0, 4),
        "more_dtypes_and_layouts": (["ValueError"] * 2, [[2], [3, 2]]),
        "handles_are_numbers": (True, False),
        "batch_norm_on_the_cpu": ("ValueError", [4, 2]),
        "ranks_agree_after_thawing": (False, True),
        "ranks_agree_after_resuming_with_weight_decay": (False, True),
        "the_given_optimizer_is_returned_with_its_state": ([False, 0], [True, 4]),
        "an_unused_weight_decays": (0.75, 1),
        "weights_decay_when_no_state_is_broadcast": (0.75, 1),
        "weights_that_differ": (4, "HorovodInternalError"),
        "extra_backward_passes": ("AssertionError", None),
        "reduced_when_backward_returns": (False, True),
    },
    "tensorflow": {
        "jit_compile": ("InvalidArgumentError", 1.5),
        "broadcast_object_fn": ("AttributeError", "from 1"),
        "mean_of_batches_of_different_sizes": (2, 3),
        "ranks_agree_after_a_step_with_adasum": (False, True),
        "no_optimizer": ("AttributeError", "ValueError"),
    },
    "keras": {
        "first_update_of_adam_after_two_passes": (0.256, 0),
        "broadcast_callback": (1.25, 1),
        "ranks_agree_after_apply_gradients_alone": ([False, False], [True, True]),
    },
    "adasum": {},
}
CASES = [
    (script, case)
    for script in DIFFERENCES
    for case in re.findall(r"^def case_(\w+)", (SCRIPTS / f"on_{script}.py").read_text(), re.M)
]


def checked_output(command, env):
    job = run_job(None, command, QUIET | env, seconds=900)
    assert job.returncode == 0, job.stdout[-4000:] + job.stderr[-8000:]
    return job.stdout


def on_horovod(*arguments):
    folder = os.environ["TEST_HOROVOD_FOLDER"]
    env = {"PYTHONPATH": "", "PATH": f"{folder}:{ENVIRONMENT['PATH']}"}
    return checked_output([f"{folder}/horovodrun", "--disable-cache", *arguments], env)


def on_rondel(*arguments):
    return checked_output([sys.executable, *HOROVODRUN, *arguments], WITH_PACKAGE)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Give a function that runs a script once, and returns each rank's results on both."""

    def results(launch, python, script, size, folder):
        folder.mkdir()
        launch("-np", size, python, SCRIPTS / f"on_{script}.py", folder)
        ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]
        assert ranks[0]["library"] == folder.name
        return ranks

    @functools.cache
    def outcomes(script, size):
        folder = tmp_path_factory.mktemp(script)
        framework = "TORCH" if script in ("torch", "adasum") else "TENSORFLOW"
        python = os.environ[f"TEST_{framework}_PYTHON"]
        try:
            return (
                results(on_horovod, "python", script, size, folder / "horovod"),
                results(on_rondel, python, script, size, folder / "rondel"),
            )
        except AssertionError as error:  # It is cached, or each case would run the jobs again.
            return error

    return outcomes


def within_rounding(value):
    """Only floats may differ: the frameworks are separate builds, and momentum is scaled apart."""
    if isinstance(value, dict):
        return {key: within_rounding(each) for key, each in value.items()}
    if isinstance(value, list):
        return [within_rounding(each) for each in value]
    return pytest.approx(value, rel=1e-5, abs=1e-6) if isinstance(value, float) else value


def with_sizes(cases):
    for script, case in cases:
        if script == "adasum":  # The other scripts have some of Adasum on 2 ranks.
            yield script, case, 4
            yield pytest.param(script, case, 2, marks=pytest.mark.slow)
        else:
            yield script, case, 2


@pytest.mark.parametrize(("script", "case", "size"), list(with_sizes(CASES)))
def test_case(outcomes, script, case, size):
    if isinstance(both := outcomes(script, size), AssertionError):
        raise both
    for ranks in zip(*both, strict=True):
        theirs, ours = (rank[f"case_{case}"] for rank in ranks)
        assert "crash" not in json.dumps([theirs, ours])
        if case in DIFFERENCES[script]:
            assert (theirs, ours) == DIFFERENCES[script][case]
        else:
            assert ours == within_rounding(theirs)


def test_each_difference_has_a_case():
    assert {(script, case) for script, cases in DIFFERENCES.items() for case in cases} <= {*CASES}


def test_horovodrun_has_all_flags():
    theirs = set(re.findall(r"(?<=[ \[])--?[a-zA-Z][a-zA-Z-]*[a-z](?=[ ,\]])", on_horovod("-h")))
    assert len(theirs) > 50
    assert theirs <= set(make_parser(allow_abbrev=False)._option_string_actions)


def all_flags():
    for setting in SETTINGS:
        value = {"LOG_LEVEL": "INFO"}.get(setting.variable, 1)
        if setting.flag != "--log-hide-timestamp":  # Horovod refuses it beside its other name
            yield from [setting.flag, value] if setting.read else [setting.flag]


@pytest.mark.parametrize(
    "flags",
    [
        list(all_flags()),
        ["--config-file", CONFIGURATION, "--cycle-time-ms", 7, "--no-hierarchical-allreduce"],
    ],
    ids=["flags", "configuration"],
)
def test_horovodrun_sets_the_same_variables(flags):
    theirs, ours = (
        dict(re.findall(r"\b(HOROVOD_\w+)=(.*)", launch(*flags, "-np", 1, "env")))
        for launch in (on_horovod, on_rondel)
    )
    assert len(theirs) > 20
    assert ours == theirs
