"""Tests the module as a whole: its collectives, its other name, its backend and its example."""

import importlib
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from keras_training import KERAS_3

import rondel.keras as hvd


@pytest.mark.ranks(2)
def test_collectives_on_values():
    rank = hvd.rank()
    assert hvd.allreduce(rank + 1.0).numpy() == 1.5
    assert hvd.allreduce([rank + 1], "sum", False).numpy() == [3]
    assert hvd.allreduce(rank + 1.0, op=hvd.Max, postscale_factor=2.0).numpy() == 4
    assert hvd.allgather([rank] * (rank + 1)).numpy().tolist() == [0, 1, 1]
    assert hvd.broadcast(rank + 10, 1, name="epoch").numpy() == 11
    assert hvd.reducescatter(np.array([2.0, 4.0]) * rank).numpy() == [rank + 1]


def test_the_other_name_offers_the_same():
    import rondel.tensorflow.keras as alias
    from rondel.tensorflow.keras.callbacks import MetricAverageCallback

    assert MetricAverageCallback is alias.callbacks.MetricAverageCallback
    assert MetricAverageCallback is hvd.callbacks.MetricAverageCallback
    for name in {*hvd.__all__, "init", "DistributedOptimizer"} - {"callbacks"}:
        assert getattr(alias, name) is getattr(hvd, name)


if KERAS_3:

    def test_another_backend_is_refused(monkeypatch):
        monkeypatch.setattr("keras.backend.backend", lambda: "jax")
        monkeypatch.delitem(sys.modules, "rondel._keras_backend")
        with pytest.raises(ImportError, match='the TensorFlow backend, but Keras runs on "jax"'):
            importlib.import_module("rondel._keras_backend")

else:

    def test_fit_in_a_session(mpirun):
        job = mpirun(2, Path(__file__).with_name("session_job.py"))
        assert job.returncode == 0
        assert job.stdout.count("trained alike") == 2


@pytest.mark.slow
def test_the_example_learns_and_resumes(mpirun):
    example = Path(__file__).parents[2] / "examples" / "keras_fit.py"
    arguments = ["--data", os.environ["TEST_DATASET"], "--checkpoint", "model.keras"]
    for epochs, trained in [(2, ["1", "2"]), (3, ["3"])]:
        job = mpirun(2, example, *arguments, "--epochs", epochs)
        assert job.returncode == 0
        assert re.findall(r"^Epoch (\d)/", job.stdout, re.MULTILINE) == trained
        assert float(re.findall(r"val_\w*accuracy: ([\d.]+)", job.stdout)[-1]) > 0.8


@pytest.mark.slow
def test_the_elastic_example_learns_and_resumes(mpirun):
    example = Path(__file__).parents[2] / "examples" / "keras_elastic.py"
    arguments = ["--data", os.environ["TEST_DATASET"], "--commits", "commits"]
    for ranks, epochs, trained in [(2, 2, ["1", "2"]), (1, 3, ["3"])]:
        job = mpirun(ranks, example, *arguments, "--epochs", epochs)
        assert job.returncode == 0
        assert re.findall(r"^Epoch (\d)/", job.stdout, re.MULTILINE) == trained
        assert float(re.findall(r"accuracy: ([\d.]+)", job.stdout)[-1]) > 0.8
