"""Tests DistributedOptimizer in custom loops, with local variables, and what it refuses."""

import numpy as np
import pytest
import tensorflow as tf
from keras_training import (
    KERAS_3,
    LossScale,
    broadcast,
    compiled,
    distinct_across_ranks,
    fit,
    flat,
    keras,
    make_data,
    make_model,
    own_batches,
)

import rondel.keras as hvd
import rondel.tensorflow

SGD = keras.optimizers.SGD
on_ranks = pytest.mark.ranks(2)
KINDS = {"sgd": SGD} if KERAS_3 else {"sgd": SGD, "legacy": keras.optimizers.legacy.SGD}
kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def variable(value=0.0):
    return (keras.Variable if KERAS_3 else tf.Variable)(np.float32([value]))


def own_gradient(factor=1.0):
    """On two ranks, the average is 1.5 times the factor."""
    return tf.constant([(hvd.rank() + 1) * factor])


@on_ranks
@kinds
@pytest.mark.parametrize(("op", "expected"), [(hvd.Average, -1.5), (hvd.Sum, -3)])
def test_a_step_by_hand(kind, op, expected):
    used, unused = variable(), variable()
    optimizer = hvd.DistributedOptimizer(kind(1.0), op=op)
    optimizer.apply_gradients(iter([(None, unused), (own_gradient(), used)]))
    assert flat([used, unused]).tolist() == [expected, 0]


@on_ranks
@kinds
def test_passes_are_summed_unless_asked(kind):
    weight = variable()
    optimizer = hvd.DistributedOptimizer(kind(1.0), backward_passes_per_step=2)
    seen = []
    for factor in (1.0, 2.0, 4.0, 8.0):
        optimizer.apply_gradients([(own_gradient(factor), weight)])
        seen += flat([weight]).tolist()
    assert seen == [0, -4.5, -4.5, -22.5]


@on_ranks
@pytest.mark.parametrize("passes", [1, 2])
def test_two_optimizers_of_one_kind_in_one_graph(passes):
    first, second = variable(), variable()
    optimizers = [
        hvd.DistributedOptimizer(SGD(1.0), backward_passes_per_step=passes) for _ in range(2)
    ]

    @tf.function
    def step():
        """Each rank is late with another gradient, so a shared name would pair them crosswise."""
        gradients = [own_gradient(), own_gradient(10.0)]
        gradients[hvd.rank()] += hvd.allreduce(0.0, name="delay")
        optimizers[0].apply_gradients([(gradients[0], first)])
        optimizers[1].apply_gradients([(gradients[1], second)])

    for _ in range(4):
        step()
    assert flat([first, second]).tolist() == [-6, -60]


def summed_by_a_tape(weight):
    with rondel.tensorflow.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
        loss = weight * own_gradient()
    return tape.gradient(loss, weight)


@on_ranks
@kinds
@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize(
    "mode",
    [
        lambda step: step,
        tf.function,
        pytest.param(tf.function(jit_compile=True), marks=pytest.mark.slow),
    ],
    ids=["eager", "graph", "xla"],
)
def test_a_gradient_is_summed_once(kind, passes, mode):
    weight = variable()
    optimizer = hvd.DistributedOptimizer(kind(1.0), op=hvd.Sum, backward_passes_per_step=passes)
    for gradient, expected in [
        (lambda: summed_by_a_tape(weight), 3),
        (lambda: tf.clip_by_norm(summed_by_a_tape(weight), 2.0), 2),
        (tf.function(lambda: summed_by_a_tape(weight)), 3),
        (lambda: hvd.allreduce(own_gradient(), op=hvd.Sum), 3),
        (own_gradient, 3),
    ]:
        weight.assign([0.0])
        step = mode(
            lambda gradient=gradient: optimizer.apply_gradients([(gradient(), weight)]) is None
        )
        for _ in range(passes):
            step()
        assert flat([weight]) == -expected * passes


@on_ranks
def test_gradients_that_differ_only_in_their_rows_are_not_taken_as_reduced():
    table, optimizer = tf.Variable([0.0, 0.0]), hvd.DistributedOptimizer(SGD(1.0))
    summed_by_a_tape(table)
    optimizer.apply_gradients(
        [(tf.IndexedSlices(tf.ones(1), tf.constant([hvd.rank()]), tf.constant([2])), table)]
    )
    optimizer.apply_gradients([(tf.one_hot(hvd.rank(), 2), table)])
    assert table.numpy().tolist() == [-1, -1]


@on_ranks
def test_a_subclass_that_clips_sees_the_average_and_so_does_its_copy():
    class Clipping(SGD):
        def __init__(self, **options):
            super().__init__(**options | {"name": "clipping", "learning_rate": 1.0})

        def apply_gradients(self, pairs):
            return super().apply_gradients([(tf.minimum(g, 1.25), v) for g, v in pairs])

    weight, optimizer = variable(), hvd.DistributedOptimizer(Clipping())
    for each in optimizer, Clipping.from_config(optimizer.get_config()):
        each.apply_gradients([(own_gradient(), weight)])
    assert flat([weight]) == -2.5


@on_ranks
def test_other_optimizers_stay_local():
    hvd.DistributedOptimizer(SGD(1.0))
    weight = variable()
    optimizer = LossScale(SGD(1.0), initial_scale=1.0)
    optimizer.apply_gradients([(own_gradient(), weight)])
    assert flat([weight]) == -(hvd.rank() + 1)


@on_ranks
def test_rondel_tensorflow_takes_a_keras_optimizer():
    weight = variable()
    optimizer = rondel.tensorflow.DistributedOptimizer(SGD(1.0), op=hvd.Sum)
    optimizer.apply_gradients([(own_gradient(), weight)])
    assert flat([weight]) == -3


if KERAS_3:

    @on_ranks
    def test_apply_without_variables():
        weight = variable()
        optimizer = hvd.DistributedOptimizer(SGD(1.0))
        optimizer.build([weight])
        optimizer.apply(grads=[own_gradient()])
        assert flat([weight]) == -1.5

else:

    @on_ranks
    @pytest.mark.parametrize(
        ("kind", "scaled"), [(SGD, False), (KINDS["legacy"], False), (KINDS["legacy"], True)]
    )
    def test_aggregating_first_reduces_once(kind, scaled):
        weight = variable()
        optimizer = hvd.DistributedOptimizer(kind(1.0), op=hvd.Sum)
        if scaled:
            optimizer = LossScale(optimizer)
        aggregate = (
            getattr(optimizer, "aggregate_gradients", None) or optimizer._aggregate_gradients
        )
        pairs = aggregate([(own_gradient(), weight)])
        assert pairs[0][0].numpy() == 3
        optimizer.apply_gradients(pairs, experimental_aggregate_gradients=False)
        assert flat([weight]) == -3

    @on_ranks
    @kinds
    @pytest.mark.parametrize("op", [hvd.Average, hvd.Sum])
    def test_computed_gradients_are_reduced_before_a_script_clips_them(kind, op):
        weight, optimizer = variable(), hvd.DistributedOptimizer(kind(1.0), op=op)
        compute = getattr(optimizer, "compute_gradients", None) or optimizer._compute_gradients
        [(gradient, _)] = compute(lambda: weight * (10.0, -2.0)[hvd.rank()], [weight])
        optimizer.apply_gradients([(tf.clip_by_norm(gradient, 1.0), weight)])
        assert flat([gradient, weight]).tolist() == [8 if op == hvd.Sum else 4, -1]


@on_ranks
@pytest.mark.parametrize(("scale", "divisor"), [(True, 2), (False, 1)])
def test_a_local_gradient_stays_on_its_rank(scale, divisor):
    shared, local = variable(), variable()
    optimizer = hvd.DistributedOptimizer(SGD(1.0), scale_local_gradients=scale)
    optimizer.register_local_var(local)
    optimizer.apply_gradients([(own_gradient(), shared), (own_gradient(), local)])
    assert flat([shared, local]).tolist() == [-1.5, -(hvd.rank() + 1) / divisor]


@on_ranks
def test_an_overflow_in_a_local_gradient_stops_the_step_everywhere():
    shared, local = variable(), variable()
    optimizer = hvd.DistributedOptimizer(LossScale(SGD(1.0), initial_scale=2.0))
    optimizer.register_local_var(local)
    overflow = tf.constant([np.inf if hvd.rank() == 1 else 1.0])
    optimizer.apply_gradients([(own_gradient(), shared), (overflow, local)])
    assert flat([shared, local]).tolist() == [0, 0]
    optimizer.apply_gradients([(own_gradient(), shared), (own_gradient(), local)])
    assert flat([shared]) == -1.5


@on_ranks
@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_local_layers_are_neither_reduced_nor_broadcast(xla):
    model = make_model(hvd.rank(), embedding=True, built=False)
    table = model.layers[0]
    optimizer = hvd.PartialDistributedOptimizer(keras.optimizers.Adam(0.01), local_layers=table)
    fit(
        compiled(model, optimizer, jit_compile=xla),
        own_batches(make_data(embedding=True)),
        broadcast(),
    )
    assert distinct_across_ranks(table.weights) == 2
    assert distinct_across_ranks(model.weights[1:]) == 1

    state = flat(optimizer.variables)
    again = broadcast()
    again.set_model(model)
    again.on_train_batch_begin(0)
    np.testing.assert_array_equal(flat(optimizer.variables), state)


@on_ranks
def test_a_global_norm_over_local_gradients_is_refused():
    weight = variable()
    optimizer = hvd.DistributedOptimizer(SGD(1.0, global_clipnorm=1.0))
    optimizer.register_local_var(weight)
    with pytest.raises(ValueError, match="global_clipnorm cannot be used with local variables"):
        optimizer.apply_gradients([(own_gradient(), weight)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hvd.DistributedOptimizer("adam"), "expected an optimizer of .* not builtins.str"),
        (lambda: hvd.DistributedOptimizer(hvd.DistributedOptimizer(SGD())), "distributed already"),
        (lambda: hvd.DistributedOptimizer(SGD(), backward_passes_per_step=0), "positive integer"),
        (lambda: hvd.DistributedOptimizer(SGD(), backward_passes_per_step=1.5), "positive integer"),
        (lambda: hvd.PartialDistributedOptimizer(SGD(), local_layers=["a"]), "a Keras layer"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
