"""Tapes and optimizers mark each step in the timeline, once."""

import json

import numpy as np
import pytest
import tensorflow as tf
from events import delay_rank
from pytest_traces import recording, report_on, step_counts
from tensorflow_modes import every_mode, graph

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(2)
v1 = tf.compat.v1

STEPS = 5


def train_once(weights):
    with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
        loss = tf.reduce_sum(tf.gather(weights[0], [0, 1])) * tf.reduce_sum(weights[1])
    for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
        weight.assign_sub(1e-3 * tf.convert_to_tensor(gradient))


def make_weights(rows):
    return [tf.Variable(tf.ones([rows, 2])), tf.Variable(tf.ones([3]))]


def record(step, path):
    """The first steps take the count over from earlier tests' optimizers."""
    for _ in range(3):
        step()
    with recording(path):
        for _ in range(STEPS):
            step()


@every_mode
def test_two_models_in_one_step_mark_it_once(mode, shared_path):
    models = make_weights(4), make_weights(5)

    @mode
    def step():
        for weights in models:
            train_once(weights)

    record(step, shared_path / "t")
    assert step_counts(shared_path / "t") == [STEPS] * 2


def test_a_mark_follows_the_last_of_its_batches(shared_path):
    weights = make_weights(6)
    record(graph(lambda: train_once(weights)), shared_path / "t")
    events = json.loads((shared_path / "t").read_text())["traceEvents"]
    own = [e for e in events if e["pid"] == hvd.rank() and "cat" in e]
    marks = [e["ts"] for e in own if e["cat"] == "step"]
    ends = [
        e["ts"] + e["dur"]
        for e in own
        if e["cat"] == "batch" and any("Tape" in name for name in e["args"]["members"])
        for _ in e["args"]["members"]
    ]
    before = [sum(end <= mark for end in ends) for mark in marks]
    assert before == [len(ends) // STEPS * (step + 1) for step in range(STEPS)]


def test_a_session_marks_its_steps(shared_path):
    with tf.Graph().as_default():
        weight = v1.Variable(np.ones(7, np.float32), use_resource=True)
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.1))
        train = optimizer.minimize(tf.reduce_sum(weight * weight))
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            record(lambda: session.run(train), shared_path / "t")
    assert step_counts(shared_path / "t") == [STEPS] * 2


def test_a_slow_rank_is_named_though_a_graph_blocks_no_thread(shared_path):
    weights = make_weights(8)
    train = graph(lambda: train_once(weights))

    def step():
        delay_rank(1, shared_path, seconds=0.3)
        train()

    record(step, shared_path / "t")
    [slow] = report_on(shared_path / "t")["slow_ranks"]
    assert slow["rank"] == 1 and slow["delay_ms"] > 210
