"""Tests the HOROVOD_* variables, and the parts of Horovod that are refused."""

import importlib
import json
import re
from pathlib import Path

import pytest
from horovod_jobs import WITH_PACKAGE

from horovod._settings import NUMBERS, translate


def translated(**variables):
    return translate({f"HOROVOD_{name}": value for name, value in variables.items()})


@pytest.mark.parametrize(
    ("name", "value", "settings"),
    [
        ("FUSION_THRESHOLD", "0", {"FUSION_BYTES": "0"}),
        ("FUSION_THRESHOLD", "33554432.0", {"FUSION_BYTES": "33554432"}),
        ("FUSION_THRESHOLD", str(1 << 32), {"FUSION_BYTES": str(1 << 30)}),
        ("FUSION_THRESHOLD", "", {}),
        ("CACHE_CAPACITY", "0", {"REGISTRY_SLOTS": "4096"}),
        ("CACHE_CAPACITY", "8192", {"REGISTRY_SLOTS": "8192"}),
        ("STALL_CHECK_TIME_SECONDS", "300", {"STALL_SECONDS": "300"}),
        ("STALL_SHUTDOWN_TIME_SECONDS", "600", {"TIMEOUT_SECONDS": "600"}),
        ("STALL_CHECK_DISABLE", "1", {"STALL_SECONDS": "0", "TIMEOUT_SECONDS": "0"}),
        ("STALL_CHECK_DISABLE", "true", {}),
        ("TIMELINE", "a b.json", {"TIMELINE": "a b.json"}),
        ("TIMELINE", "DYNAMIC", {}),
        ("LOG_LEVEL", "DEBUG", {"LOG": "info"}),
        ("LOG_LEVEL", "fatal", {"LOG": "error"}),
        ("ELASTIC", "1", {}),
        ("WITH_PYTORCH", "1", {}),
        ("GPU_OPERATIONS", "NCCL", {}),
        ("LOCAL_RANK", "0", {}),
    ],
)
def test_variables_become_settings(name, value, settings):
    translation = translated(**{name: value})
    assert translation.settings == {f"RONDEL_{key}": x for key, x in settings.items()}
    assert not translation.ignored


def test_the_ranges_are_rondels():
    page = (Path(__file__).parents[3] / "docs/settings.md").read_text()
    for setting, _, most in NUMBERS.values():
        limit = re.search(rf"`{setting}` \|.*? to (\w+) \|", page)[1]
        assert limit.replace("1G", str(1 << 30)) == str(most)


def test_rondels_own_setting_wins():
    assert not translate({"HOROVOD_LOG_LEVEL": "info", "RONDEL_LOG": "error"}).settings


def test_each_rank_takes_its_own_core(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "1")
    assert translated(THREAD_AFFINITY="4, 9").settings == {"RONDEL_AFFINITY": "9"}
    with pytest.raises(ValueError, match="has no core for local rank 1"):
        translated(THREAD_AFFINITY="4")


@pytest.mark.parametrize(
    ("name", "value"),
    [("FUSION_THRESHOLD", "64M"), ("CACHE_CAPACITY", "-1"), ("CACHE_CAPACITY", "inf"),
     ("LOG_LEVEL", "loud")],
)  # fmt: skip
def test_a_bad_value_is_named(name, value):
    with pytest.raises(ValueError, match=f"HOROVOD_{name} is '{value}', but must be"):
        translated(**{name: value})


def test_the_engine_takes_them_with_one_note(mpirun, tmp_path):
    variables = {"TIMELINE": "trace.json", "CYCLE_TIME": "5", "AUTOTUNE": "1"}
    variables |= dict.fromkeys(NUMBERS, "100000000000")
    job = mpirun(
        2,
        """
        import os, rondel
        from horovod._basics import init
        for _ in range(2):
            init()
            assert "RONDEL_TIMELINE" not in os.environ
            rondel.allreduce(1.0, name="traced")
            rondel.shutdown()
        """,
        env=WITH_PACKAGE | {f"HOROVOD_{name}": value for name, value in variables.items()},
    )
    assert job.returncode == 0
    assert job.stderr.splitlines() == [
        "horovod: note: ignored, having no meaning in Rondel: HOROVOD_AUTOTUNE, HOROVOD_CYCLE_TIME"
    ]
    assert "traced" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_a_gloo_launchers_ranks_do_not_train_alone(mpirun):
    env = WITH_PACKAGE | {"HOROVOD_SIZE": "2", "HOROVOD_GLOO_RENDEZVOUS_ADDR": "127.0.0.1"}
    job = mpirun(None, "from horovod._basics import init; init()", env=env)
    assert job.returncode == 1
    assert "a Gloo launcher has started this process as one of 2" in job.stderr


@pytest.mark.parametrize(
    ("module", "what"), [("mxnet", "MXNet"), ("spark.keras", "Spark"), ("data", "the data loaders")]
)
def test_what_is_absent_says_so(module, what):
    with pytest.raises(ImportError, match=f"does not support {what}"):
        importlib.import_module(f"horovod.{module}")
