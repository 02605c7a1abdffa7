"""Pickles and saved models that a release wrote name these classes by their modules."""

import ast
from pathlib import Path

import pytest

import rondel

CLASSES = {
    "_diagnosis": {"Counters", "Lateness"},
    "_process_set": {"ProcessSet"},
    "_reductions": {"Compression", "ReduceOp"},
    "keras/_broadcast": {"BroadcastGlobalVariablesCallback"},
    "keras/_metrics": {"BestModelCheckpoint", "MetricAverageCallback"},
    "tensorflow/_batch_norm": {"SyncBatchNormalization"},
    "tensorflow/_compression": {"Compression", "Narrowing"},
    "torch/_batch_norm": {"SyncBatchNorm"},
    "torch/_compression": {"Compression", "Narrowing"},
}


@pytest.mark.parametrize("module", CLASSES)
def test_a_class_stays_in_its_module(module):
    """The source is read, so that the test needs no framework."""
    tree = ast.parse((Path(rondel.__file__).parent / f"{module}.py").read_bytes())
    assert CLASSES[module] <= {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
