"""Tests order, control flow and saving. One thread runs the ops, so one that blocked would hang."""

import json

import numpy as np
import pytest
import tensorflow as tf
from events import delay_rank
from tensorflow_modes import (
    all_values,
    assert_near,
    assert_same,
    every_mode,
    graph,
    own_values,
    xla,
)

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(2, env={"TF_NUM_INTEROP_THREADS": "1"})

COLLECTIVES = [
    (lambda x, name: hvd.allreduce(x, op=hvd.Sum, name=name), lambda xs: xs.sum(0)),
    (lambda x, name: hvd.broadcast(x, 1, name), lambda xs: xs[1]),
    (hvd.allgather, np.concatenate),
    (lambda x, name: hvd.alltoall(x, name=name), lambda xs: xs[:, hvd.rank()]),
    (lambda x, name: hvd.reducescatter(x, name=name), lambda xs: xs.mean(0)[[hvd.rank()]]),
] * 8


def after(tensor, value):
    with tf.control_dependencies([tensor]):
        return tf.identity(value)


def test_ranks_may_run_collectives_in_different_orders():
    """Each input is made to follow the last, so the ranks really submit in opposite orders."""

    @graph
    def run(x):
        results = {}
        for i in sorted(range(len(COLLECTIVES)), reverse=hvd.rank() == 1):
            x = after(tf.sin(x), x)
            results[i] = COLLECTIVES[i][0](x + i, f"call {i}")
        return results

    for _ in range(20):
        for i, result in run(own_values(2)).items():
            assert_same(result, COLLECTIVES[i][1](all_values(2) + i))


def test_a_waiting_op_does_not_hold_the_thread():
    """Each rank's second call follows its first, which the peer makes only after its own."""

    @graph
    def run(x):
        if hvd.rank() == 0:
            return [hvd.allreduce(x, name=name) for name in "abc"]
        results = [x]
        for name in "cab":
            results.append(hvd.allreduce(after(results[-1], x), name=name))
        return results[1:]

    assert_same(run(own_values(3)), [all_values(3).mean(0)] * 3)


def test_unnamed_calls_match_by_their_tensors():
    @graph
    def run(a, b):
        order = [a, b] if hvd.rank() == 0 else [b, a]
        return {x.op.name: hvd.allreduce(x, op=hvd.Sum) for x in order}

    results = run(tf.constant(1), tf.constant(10))
    assert (int(results["a"]), int(results["b"])) == (2, 20)


def test_captured_tensors_match_whatever_each_rank_did_before():
    tensors = [own_values(200) for _ in range(1 + hvd.rank())]
    assert_same(graph(lambda: hvd.allreduce(tensors[-1]))(), all_values(200).mean(0))


@every_mode
def test_a_call_runs_even_if_this_rank_ignores_its_result(mode):
    @mode
    def run(x):
        total = hvd.allreduce(x, op=hvd.Sum)
        return total if hvd.rank() == 0 else x

    assert int(run(tf.constant(4))) == (8 if hvd.rank() == 0 else 4)


def test_a_name_may_be_used_twice_in_a_graph_and_a_function_called_twice():
    """Calls that only read a variable are not ordered by TensorFlow."""
    one = tf.Variable(1.0)
    inner = graph(lambda x: [hvd.allreduce(x * one + i, name="same") for i in range(2)])
    outer = graph(lambda x: [inner(x + 10 * i) for i in range(4)])
    for _ in range(20):
        assert_same(
            outer(own_values()),
            all_values().mean() + np.float32([[0, 1], [10, 11], [20, 21], [30, 31]]),
        )


def test_scopes_count_unless_they_are_ignored():
    @graph
    def run(x):
        results = {}
        for scope in "ab" if hvd.rank() == 0 else "ba":
            with tf.name_scope(scope):
                results[scope] = hvd.allreduce(x * ord(scope), name="x")
        with tf.name_scope(f"rank{hvd.rank()}"):
            results["c"] = hvd.allreduce(x * ord("c"), name="x", ignore_name_scope=True)
        return results

    assert {key: chr(int(value)) for key, value in run(tf.constant(1)).items()} == {
        key: key for key in "abc"
    }


def test_an_eager_call_meets_one_in_a_graph():
    def run(x):
        return hvd.allreduce(x, name="meeting")

    assert_same((graph(run) if hvd.rank() else run)(own_values(3)), all_values(3).mean(0))


@pytest.mark.parametrize("mode", [graph, xla])
def test_collectives_work_in_loops_and_branches(mode):
    @mode
    def run(steps, x):
        if hvd.rank() == 0:  # A summary does this too.
            with tf.name_scope("aside"):
                x = tf.cond(steps > 0, lambda: tf.abs(x), lambda: -x)

        def body(i, total):
            term = x * tf.cast(i, x.dtype)
            mean = tf.cond(i % 2 == 0, lambda: hvd.allreduce(term), lambda: -hvd.allreduce(term))
            return i + 1, total + mean + hvd.allreduce(x, name="x")

        return tf.while_loop(lambda i, _: i < steps, body, (0, tf.zeros_like(x)))[1]

    assert_same(run(tf.constant(50), own_values(3)), all_values(3).mean(0) * (50 - 25))


@pytest.mark.parametrize("mode", [graph, xla])
def test_tapes_in_two_branches_have_different_names(mode):
    """The ranks disagree in the second, so that the message shows its name."""
    weights = [tf.Variable([1.0]), tf.Variable([1.0] * (1 + hvd.rank()))]

    def gradient(weight):
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            loss = weight * 2
        return tape.gradient(loss, weight)

    @mode
    def run(on):
        for weight in weights:
            on = tf.cond(on, lambda weight=weight: gradient(weight), weight.value)[0] > 0
        return on

    with pytest.raises(tf.errors.OpError, match=r'DistributedGradientTape(/0)?#2": ranks disagree'):
        run(tf.constant(True))


def test_ranks_in_different_branches_meet_if_scopes_are_ignored():
    def mean(x):
        return hvd.allreduce(x, name="mean", ignore_name_scope=True)

    run = graph(lambda first: tf.cond(first, lambda: mean(1.0), lambda: mean(3.0)))
    assert float(run(tf.constant(hvd.rank() == 0))) == 2


def test_gradients_pass_through_loops_and_branches():
    @graph
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)

            def body(i, y):
                return i + 1, tf.cond(i > 0, lambda: hvd.allreduce(y, op=hvd.Sum), lambda: y)

            y = tf.while_loop(lambda i, _: i < 4, body, (0, x))[1]
        return tape.gradient(y, x)

    assert_same(run(own_values(2)), np.float32([8, 8]))


def test_xla_keeps_independent_calls_in_order():
    """The ranks' work before each call differs, so XLA's own schedules do."""

    @xla
    def run(x):
        results = []
        for i in range(8):
            y = x + i
            for _ in range(i if hvd.rank() else 8 - i):
                y = y @ tf.eye(128)
            results.append(hvd.allreduce(y, name=f"call{i}"))
        return results

    for _ in range(10):
        for i, result in enumerate(run(own_values(128, 128))):
            assert_same(result, all_values(128, 128).mean(0) + i)


@every_mode
def test_a_barrier_waits_for_every_rank(mode, shared_path):
    @mode
    def run():
        hvd.barrier()

    run()
    delay_rank(1, shared_path)
    if hvd.rank() == 1:
        (shared_path / "arrived").touch()
    run()
    assert (shared_path / "arrived").exists()


def test_a_join_follows_the_calls_before_it():
    @graph
    def run(x):
        slow = tf.linalg.trace(tf.linalg.inv(tf.eye(300) * x))
        return hvd.allreduce(slow, op=hvd.Sum), hvd.join(), hvd.allreduce(x, op=hvd.Sum)

    before, _, later = run(tf.constant(1.0 + hvd.rank()))
    assert (float(before), float(later)) == (450, 3)


class Model(tf.Module):
    def __init__(self, jit_compile):
        self.weight = tf.Variable(3.0)
        signature = [tf.TensorSpec([2])]
        self.mean = tf.function(
            lambda x: hvd.allreduce(x * self.weight), signature, jit_compile=jit_compile
        )
        self.rows = tf.function(
            lambda x: hvd.allgather(x, "rows"), signature, jit_compile=jit_compile
        )
        self.rank = tf.function(lambda: hvd.rank_op("rank"), [])


def saved_and_loaded(folder, jit_compile):
    if hvd.rank() == 0:
        tf.saved_model.save(Model(jit_compile), folder)
    hvd.barrier()
    return tf.saved_model.load(folder)


def test_a_saved_model_runs_on_every_rank(shared_path):
    model = saved_and_loaded(str(shared_path), False)
    assert int(model.rank()) == hvd.rank()
    assert_same(model.rows(own_values(2)), np.concatenate(all_values(2)))
    with tf.GradientTape() as tape:
        mean = model.mean(own_values(2))
    assert_same(mean, all_values(2).mean(0) * 3)
    assert_near(tape.gradient(mean, model.weight), np.sum(own_values(2)))


def test_a_compiled_saved_model_refuses_results_that_were_sized_for_another_rank(shared_path):
    model = saved_and_loaded(str(shared_path), True)
    assert_same(model.mean(own_values(2)), all_values(2).mean(0) * 3)
    with pytest.raises(tf.errors.OpError, match="compiled for rank 0 of 2, and this is rank 1"):
        model.rows(own_values(2))


def test_names_reach_the_timeline_as_they_are(shared_path):
    name = 'loss "é" <1>\\'
    hvd.start_timeline(str(shared_path / "trace.json"))
    for mode in graph, xla:
        mode(lambda x, mode=mode: hvd.allreduce(x, name=name + mode.__name__))(own_values(2))
    hvd.stop_timeline()
    if hvd.rank() == 0:
        trace = json.loads((shared_path / "trace.json").read_text())
        events = trace["traceEvents"]
        assert {name + "graph", name + "xla"} <= {event.get("name") for event in events}
