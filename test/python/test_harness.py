"""The plugin that runs tests under mpirun notices what goes wrong on a single rank."""

import os
import re
import sys
from pathlib import Path

from pytest_jobs import run_job

SUITE = """
import signal, pytest, rondel

@pytest.mark.ranks(2)
def test_fails_on_one():
    assert rondel.rank() == 0, "the wrong rank"

@pytest.mark.ranks(2, seconds=1)
def test_hangs_on_one():
    if rondel.rank() == 1:
        signal.pause()

@pytest.mark.ranks(2)
def test_skips():
    pytest.skip("a reason")

@pytest.mark.ranks(2)
def test_passes(shared_path):
    assert len(set(rondel.allgather_object(shared_path))) == 1
"""


def test_each_outcome_is_reported(tmp_path):
    tests = Path(__file__).parents[1]
    (tmp_path / "conftest.py").write_text((tests / "conftest.py").read_text())
    (tmp_path / "test_suite.py").write_text(SUITE)
    env = {
        "PYTHONPATH": os.pathsep.join([str(tests / "support"), os.environ.get("PYTHONPATH", "")]),
        "OMPI_MCA_odls_base_sigkill_timeout": "0",
    }
    job = run_job(None, [sys.executable, "-m", "pytest", "-v", "-rs"], env, tmp_path)
    assert job.returncode == 1
    assert re.findall(r"::test_(\w+)\[n2\] ([A-Z]+)", job.stdout) == [
        ("fails_on_one", "FAILED"),
        ("hangs_on_one", "FAILED"),
        ("skips", "SKIPPED"),
        ("passes", "PASSED"),
    ]
    for text in "the wrong rank", "in test_hangs_on_one", "a reason":
        assert text in job.stdout


def test_ranks_write_whole_lines_whatever_the_developer_has_set(mpirun):
    job = mpirun(
        None,
        """
        import sys
        from pytest_jobs import run_job

        code = "import sys; print(sys.stdout.write_through)"
        print(sys.stdout.write_through, run_job(1, [sys.executable, "-c", code]).stdout)
        """,
        env={"PYTHONUNBUFFERED": "1"},
    )
    assert job.stdout.split() == ["True", "False"]
