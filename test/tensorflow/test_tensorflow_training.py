"""Ranks with different seeds end with identical weights: one process's on the joined batch."""

import copy

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import (
    all_values,
    assert_near,
    assert_same,
    eager,
    every_mode,
    graph,
    own_values,
    without_xla,
    xla,
)

import rondel.tensorflow as hvd
from rondel.tensorflow._gradients import reducer
from rondel.tensorflow._gradients.summaries import summarize

pytestmark = pytest.mark.ranks(2, 3)
v1 = tf.compat.v1

STEPS, BATCH = 4, 4


def make_weights(seed):
    """Make an embedding, a dense layer, and one weight that has no gradient."""
    random = np.random.default_rng(seed)
    shapes = [(11, 4), (4, 3), (3,), (2,)]
    return [tf.Variable(random.normal(size=shape).astype(np.float32)) for shape in shapes]


def loss_of(weights, words, targets):
    table, kernel, bias, _ = weights
    return tf.reduce_mean((tf.tanh(tf.gather(table, words)) @ kernel + bias - targets) ** 2)


def batches(shard=slice(None)):
    random, rows = np.random.default_rng(7), BATCH * hvd.size()
    for _ in range(STEPS):
        words, targets = random.integers(0, 11, rows), random.normal(size=(rows, 3))
        yield words[shard], targets[shard].astype(np.float32)


def my_shard():
    return slice(hvd.rank(), None, hvd.size())


def train(mode, weights, data, wrap):
    @mode
    def step(words, targets):
        with wrap(tf.GradientTape()) as tape:
            loss = loss_of(weights, words, targets)
        *gradients, absent = tape.gradient(loss, weights)
        assert absent is None
        clipped, _ = tf.clip_by_global_norm([tf.convert_to_tensor(x) for x in gradients], 1.0)
        for weight, gradient in zip(weights, clipped, strict=False):
            weight.assign_sub(0.5 * gradient)

    for batch in data:
        step(*batch)
    return [weight.numpy() for weight in weights]


def assert_matches(weights, alone):
    for weight, expected in zip(weights, alone, strict=True):
        assert_same(hvd.allgather(weight[None]), [weight] * hvd.size())
        assert_near(weight, expected)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        (eager, lambda weights: {}),
        (graph, lambda weights: {}),
        (xla, lambda weights: {}),
        (graph, lambda weights: {"sparse_as_dense": True, "gradient_predivide_factor": 4}),
        (graph, lambda weights: {"groups": 2}),
        (graph, lambda weights: {"groups": [weights[::2]], "device_dense": "/CPU:0"}),
    ],
)
def test_the_tape_trains_as_one_process_does(mode, options):
    weights = make_weights(hvd.rank())
    hvd.broadcast_variables(weights, 0)

    def wrap(tape):
        return hvd.DistributedGradientTape(tape, **options(weights))

    trained = train(mode, weights, batches(my_shard()), wrap)
    assert_matches(trained, train(eager, make_weights(0), batches(), lambda tape: tape))


@every_mode
@pytest.mark.parametrize("sparse_as_dense", [False, True])
def test_the_tape_keeps_structure_and_sparsity(mode, sparse_as_dense):
    table, scale = tf.Variable(tf.ones([5, 2])), tf.Variable(1.0)

    @mode
    def step():
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.gather(table, [hvd.rank()]) * scale
        tape = hvd.DistributedGradientTape(tape, op=hvd.Sum, sparse_as_dense=sparse_as_dense)
        return tape.gradient(loss, {"table": table, "rest": (scale,)}), tape.gradient(loss, scale)

    nested, single = step()
    assert isinstance(nested["table"], tf.IndexedSlices) != sparse_as_dense
    assert_near(tf.convert_to_tensor(nested["table"]), np.c_[:5, :5] < hvd.size())
    assert float(nested["rest"][0]) == float(single) == 2 * hvd.size()


def rows_of_a_gradient(table):
    """Each use of a row has the gradient 1, so the squares count uses if rows stay apart."""

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None], tf.int32)])
    def squares(words):
        with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
            loss = tf.gather(table, words)
        rows = tape.gradient(loss, table)
        return tf.math.unsorted_segment_sum(rows.values[:, 0] ** 2, rows.indices, table.shape[0])

    return squares


def test_xla_gathers_rows_whose_number_differs_by_rank():
    """The table is so wide that they travel in several chunks."""
    words = [np.int32([0, 1, 1, 1, 1, 1, 1, 1, 1])[: 5 + 2 * rank] for rank in range(hvd.size())]
    squares = rows_of_a_gradient(tf.Variable(tf.ones([3, 8192])))
    assert squares(words[hvd.rank()]).numpy().tolist() == [*np.bincount(np.concatenate(words)), 0]


def test_xla_says_when_a_rank_has_more_rows_than_another_has_room_for():
    squares = rows_of_a_gradient(tf.Variable(tf.ones([3, 8192])))
    with pytest.raises(
        tf.errors.OpError, match="has 50 rows, and XLA was compiled with room for 32"
    ):
        squares(np.zeros(50 if hvd.rank() else 1, np.int32))


@pytest.mark.parametrize("overlap", [False, True])
def test_many_gradients_travel_in_few_calls(monkeypatch, overlap):
    monkeypatch.setattr(reducer, "_overlap_pays", lambda _: overlap and hvd.rank() > 0)
    table, unused = tf.Variable(tf.ones([4, 2])), tf.Variable(1.0)
    weights = [tf.Variable(tf.ones([1 + i % 3])) for i in range(40)]

    @graph
    def step(factor):
        with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
            loss = tf.add_n([tf.reduce_sum(x) * (i * factor) for i, x in enumerate(weights)])
            loss += tf.reduce_sum(tf.gather(table, [hvd.rank()]))
        return tape.gradient(loss, [table, unused, *weights])

    for factor in 1.0, 2.0:
        before = hvd.counters().calls
        rows, absent, *gradients = step(tf.constant(factor))
        assert hvd.counters().calls - before == 16 + 1  # The rows are gathered.
        assert absent is None
        assert_near(tf.convert_to_tensor(rows), np.c_[:4, :4] < hvd.size())
        for i, gradient in enumerate(gradients):
            assert_same(gradient, np.full(1 + i % 3, i * factor * hvd.size(), np.float32))


@every_mode
def test_a_step_that_repeats_is_still_compared(mode):
    """A list is reduced by a plan, which must not serve a call that differs in anything."""

    def reduce(shape, dtype=tf.float32, **options):
        def call(x):
            return hvd.grouped_allreduce([x, tf.ones(shape, dtype)], name="list", **options)

        return mode(call)(own_values(3))

    for _ in range(2):
        assert_near(reduce([2, 3])[0], all_values(3).mean(0))
    assert_same(reduce([2, 3], op=hvd.Max)[0], all_values(3).max(0))
    assert_near(reduce([2, 3], postscale_factor=2.0)[0], 2 * all_values(3).mean(0))
    assert_same(reduce([2, 3], tf.int32)[1], np.ones([2, 3], np.int32))
    with pytest.raises(tf.errors.OpError, match="list"):
        reduce([3, 2] if hvd.rank() == 1 else [2, 3])
    assert_near(reduce([2, 3])[0], all_values(3).mean(0))


def test_a_plan_ends_with_its_process_set():
    for _ in range(2):
        upper = hvd.add_process_set(range(1, hvd.size()))
        if upper.included():
            results = hvd.grouped_allreduce([own_values(2)] * 2, name="pair", process_set=upper)
            assert_near(results[1], all_values(2)[1:].mean(0))
        hvd.remove_process_set(upper)


@every_mode
def test_summaries_do_not_depend_on_the_other_tensors(mode):
    shapes = [(2, 3), (), (3, 2), (0, 2), (2, 3), (), (2, 3)]
    tensors = [own_values(*shape) * (i + 1) for i, shape in enumerate(shapes)]
    together = mode(summarize)(tensors)
    assert_near(together, np.concatenate([summarize([tensor]) for tensor in tensors]))
    assert_near(together[:, :2], [(np.linalg.norm(x), np.sum(x)) for x in tensors])


def test_groups_and_compression_reach_the_ops():
    weights = [tf.Variable(1.0) for _ in range(5)]

    @graph
    def step():
        options = {"groups": 2, "compression": hvd.Compression.fp16}
        with hvd.DistributedGradientTape(tf.GradientTape(), **options) as tape:
            loss = tf.add_n(weights) * 2051
        return tape.gradient(loss, weights)

    assert_same(step(), np.float32([2052] * 5))
    ops = step.get_concrete_function().graph.get_operations()
    assert [len(op.outputs) for op in ops if op.type == "RondelAllreduce"] == [3, 2]


@every_mode
@pytest.mark.parametrize("scale", [True, False])
def test_local_gradients_are_not_reduced(mode, scale):
    layer = tf.keras.layers.Dense(1, use_bias=False)
    layer.build([None, 2])
    shared = tf.Variable([0.0, 0.0])

    @mode
    def step(x):
        options = {"local_layers": layer, "scale_local_gradients": scale}
        with hvd.PartialDistributedGradientTape(tf.GradientTape(), **options) as tape:
            loss = layer(x[None])[0, 0] + tf.reduce_sum(shared * x)
        local, others = tape.get_local_and_global_gradients(loss, [layer.kernel, shared])
        assert (local[0][0] is layer.kernel, others[0][0] is shared) == (True, True)
        return local[0][1][:, 0], others[0][1]

    local, reduced = step(own_values(2))
    assert_near(local, own_values(2) / (hvd.size() if scale else 1))
    assert_near(reduced, all_values(2).mean(0))


def test_a_local_layer_may_be_built_on_the_tape():
    layer = tf.keras.layers.Dense(1)
    options = {"local_layers": layer, "scale_local_gradients": False}
    with hvd.PartialDistributedGradientTape(tf.GradientTape(), **options) as tape:
        loss = layer(own_values(2)[None])
    assert_near(tape.gradient(loss, layer.kernel)[:, 0], own_values(2))


def test_ranks_outside_the_process_set_keep_their_gradients():
    upper = hvd.add_process_set(range(1, hvd.size()))
    weight = tf.Variable([0.0, 0.0])
    with hvd.DistributedGradientTape(tf.GradientTape(), process_set=upper) as tape:
        loss = weight * own_values(2)
    assert_near(
        tape.gradient(loss, weight), all_values(2)[1:].mean(0) if hvd.rank() else own_values(2)
    )
    hvd.remove_process_set(upper)


def test_keras_optimizers_are_wrapped_too():
    weight = tf.Variable([0.0, 0.0])
    optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.SGD(1.0), op=hvd.Sum)
    optimizer.apply_gradients([(own_values(2), weight)])
    assert_near(weight.numpy(), -all_values(2).sum(0))


def train_in_session(seed, data, wrap, hooks=()):
    with tf.Graph().as_default():
        weights = make_weights(seed)
        words, targets = v1.placeholder(tf.int64, [None]), v1.placeholder(tf.float32, [None, 3])
        optimizer = wrap(v1.train.MomentumOptimizer(0.1, 0.9))
        count = v1.train.get_or_create_global_step()
        step = optimizer.minimize(loss_of(weights, words, targets), count)
        with v1.train.MonitoredSession(hooks=list(hooks)) as session:
            for batch in data:
                session.run(step, dict(zip((words, targets), batch, strict=True)))
            assert optimizer.get_slot_names() == ["momentum"]
            return session.run([weights, count])


@pytest.mark.parametrize("passes", [1, 2])
def test_a_tensorflow_1_session_trains_as_one_process_does(passes):
    def wrap(optimizer):
        options = {"backward_passes_per_step": passes, "average_aggregated_gradients": True}
        return hvd.DistributedOptimizer(optimizer, **options)

    hooks = [hvd.BroadcastGlobalVariablesHook(0)]
    trained, count = train_in_session(hvd.rank(), batches(my_shard()), wrap, hooks)
    whole = list(batches())
    joined = [
        [np.concatenate(part) for part in zip(*whole[i : i + passes], strict=True)]
        for i in range(0, STEPS, passes)
    ]
    assert_matches(trained, train_in_session(0, joined, lambda x: x)[0])
    assert count == STEPS


@pytest.mark.parametrize("passes", [1, 2])
def test_a_tensorflow_1_optimizer_reduces_gradients_from_elsewhere(passes):
    with tf.Graph().as_default():
        weight = tf.Variable(0.0)
        plain = v1.train.GradientDescentOptimizer(1.0)
        optimizer = hvd.DistributedOptimizer(plain, op=hvd.Sum, backward_passes_per_step=passes)
        step = copy.deepcopy(optimizer).apply_gradients([(tf.constant(hvd.rank() + 1.0), weight)])
        with v1.train.MonitoredSession() as session:
            for _ in range(2):
                session.run(step)
            assert session.run(weight) == -hvd.size() * (hvd.size() + 1)


def test_a_tensorflow_1_session_stops_if_the_weights_differ():
    with pytest.raises(
        tf.errors.FailedPreconditionError, match="differs between ranks after step 1"
    ):
        train_in_session(hvd.rank(), batches(my_shard()), hvd.DistributedOptimizer)


@without_xla
def test_strings_are_broadcast_with_other_variables(mode):
    def words(rank):
        return [[b"\0\xff" * rank, b""], [b"rank", str(rank).encode()]]

    label, number = tf.Variable(words(hvd.rank())), tf.Variable(hvd.rank())
    mode(lambda: hvd.broadcast_variables([label, number], 1))()
    assert (label.numpy().tolist(), number.numpy()) == (words(1), 1)


@without_xla
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint64])
def test_sparse_integers_have_the_average_of_dense_ones(mode, dtype):
    limits = np.iinfo(dtype)
    values = np.array([1, 1, 3 + hvd.rank(), limits.max, limits.min + hvd.rank()], dtype)
    rows = tf.IndexedSlices(tf.constant(values), tf.constant([0, 0, 1, 2, 3]), tf.constant([4]))
    average = mode(lambda: tf.convert_to_tensor(hvd.allreduce(rows)))()
    assert_same(average, hvd.allreduce(tf.convert_to_tensor(rows)))
