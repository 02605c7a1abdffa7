"""Fixtures for the tests of rondel.torch."""

import pytest


@pytest.fixture
def as_between_hosts(monkeypatch):
    """Have optimizers send buckets during the pass, each with one layer of the tests' models."""
    monkeypatch.setattr("rondel.torch._optimizer.settings.spans_hosts", lambda _: True)
    monkeypatch.setattr("rondel.torch._optimizer.bucket_plan.NETWORK_BUCKET_BYTES", 80)


@pytest.fixture(params=["host", "hosts"])
def both_ways(request, monkeypatch):
    """Run a test with buckets that adopt the gradients, and with those that overlap."""
    # The biases of the tests' models are then tiny, and their weights are not.
    monkeypatch.setattr("rondel.torch._optimizer.buckets.TINY_BYTES", 40)
    if request.param == "hosts":
        request.getfixturevalue("as_between_hosts")
