import numpy as np
import pytest
import tensorflow as tf
from keras_training import (
    assert_trained_alike,
    batches,
    broadcast,
    compiled,
    distinct_across_ranks,
    fit,
    flat,
    joined_batches,
    keras,
    make_data,
    make_model,
    only_on,
    own_batches,
)

import rondel.keras as hvd
from rondel.keras.callbacks import (
    BestModelCheckpoint,
    LearningRateScheduleCallback,
    LearningRateWarmupCallback,
    MetricAverageCallback,
)
from rondel.tensorflow._keras import compat

slow = pytest.mark.slow
optimizers = keras.optimizers
pytestmark = pytest.mark.ranks(2)


def distributed_model(built=True, **options):
    optimizer = hvd.DistributedOptimizer(optimizers.SGD(0.1, momentum=0.9))
    return compiled(make_model(hvd.rank(), built=built), optimizer, **options)


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=slow)])
def test_a_model_that_is_not_built_starts_from_the_roots_weights(xla):
    model = distributed_model(built=False, jit_compile=xla)
    reference = compiled(make_model(1), optimizers.SGD(0.1, momentum=0.9))
    fit(model, own_batches(make_data()), broadcast(1))
    fit(reference, joined_batches(make_data()))
    assert_trained_alike(model, reference)


def test_weights_that_appear_in_an_eager_step_are_broadcast_after_it():
    model = distributed_model(built=False, run_eagerly=True)
    fit(model, own_batches(make_data(steps=2)), broadcast())
    assert distinct_across_ranks(model.weights) == 1


def begin(callback, model):
    callback.set_model(model)
    callback.on_train_batch_begin(0)


def test_local_variables_are_not_broadcast():
    model = distributed_model()
    first, _, second, _ = model.weights
    begin(broadcast(local_variables=[first]), model)
    assert (distinct_across_ranks([first]), distinct_across_ranks([second])) == (2, 1)


def test_a_shared_weight_whose_name_extends_a_local_ones():
    class Tables(keras.layers.Layer):
        def build(self, shape):
            self.table = self.add_weight(name="table", shape=(2,))
            self.bias = self.add_weight(name="table_bias", shape=(2,))

        def call(self, x):
            return x * self.table + self.bias

    layer = Tables()
    optimizer = hvd.DistributedOptimizer(optimizers.SGD(0.1, momentum=0.9))
    model = compiled(keras.Sequential([keras.Input((2,)), layer]), optimizer)
    optimizer.build(model.trainable_weights)
    for momentum in optimizer.momentums:
        momentum.assign([hvd.rank()] * 2)
    begin(broadcast(local_variables=[layer.table]), model)
    assert [distinct_across_ranks([each]) for each in optimizer.momentums] == [2, 1]


def test_one_callback_serves_several_fits():
    callback = broadcast()
    for _ in range(2):
        model = distributed_model()
        fit(model, own_batches(make_data(steps=1)), callback)
        assert distinct_across_ranks(model.weights) == 1


def test_preprocessing_layers_that_each_rank_adapted():
    lookup = keras.layers.IntegerLookup(vocabulary=[10, 20])
    normalization = keras.layers.Normalization(axis=None)
    normalization.adapt(np.float32([-1, 1]) + 5 * hvd.rank())
    model = keras.Sequential([keras.Input((1,), dtype="int64"), lookup, normalization])
    begin(broadcast(1), model)
    assert model(np.array([[20]])).numpy() == 2 - 5


@pytest.mark.parametrize("mode", ["int", "tf_idf"])
def test_vocabularies_that_each_rank_adapted(mode):
    texts = [["red fox", "red hen"], ["blue fox", "blue cow"]]
    own, roots = (keras.layers.TextVectorization(output_mode=mode) for _ in range(2))
    own.adapt(texts[hvd.rank()])
    roots.adapt(texts[1])
    begin(broadcast(1), keras.Sequential([keras.Input((1,), dtype="string"), own]))
    sample = tf.constant([["blue red cow"]])
    np.testing.assert_array_equal(own(sample), roots(sample))


def test_bins_that_each_rank_adapted():
    layer = keras.layers.Discretization(num_bins=2)
    layer.adapt(np.arange(10.0)[:, None] + 100 * hvd.rank())
    begin(broadcast(1), keras.Sequential([keras.Input((1,)), layer]))
    assert layer(tf.constant([[50.0], [150.0]])).numpy().tolist() == [[0], [1]]


class TwoOptimizers(keras.Model):
    """Each optimizer trains one layer, and `compile` knows of neither."""

    def __init__(self, seed, distribute):
        super().__init__()
        self.net = make_model(seed)
        self.first = distribute(optimizers.Adam(0.05))
        self.others = {"second": [distribute(optimizers.SGD(0.05, momentum=0.9))]}

    def call(self, x):
        return self.net(x)

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.net(data[0]) - data[1]) ** 2)
        weights = self.net.trainable_weights
        pairs = list(zip(tape.gradient(loss, weights), weights, strict=True))
        self.first.apply_gradients(pairs[:2])
        self.others["second"][0].apply_gradients(pairs[2:])
        return {"error": loss}


def test_the_state_of_every_optimizer_that_a_model_holds():
    """Only the root has trained before, as if it had restored a checkpoint."""
    model, reference = (TwoOptimizers(seed, lambda plain: plain) for seed in (hvd.rank(), 0))
    for each in [model, reference][hvd.rank() :]:
        each.train_step(next(iter(joined_batches(make_data()))))
    for optimizer in model.first, model.others["second"][0]:
        hvd.DistributedOptimizer(optimizer)
    fit(compiled(model, "sgd"), own_batches(make_data()), broadcast())
    fit(compiled(reference, "sgd"), joined_batches(make_data()))
    assert_trained_alike(model.net, reference.net)


def test_optimizers_are_found_in_any_kind_of_list():
    model, held = keras.Model(), [optimizers.SGD() for _ in range(12)]
    model.lists = [("name", held[0]), (tf.Variable(0.0), held[1]), held[2:]]
    assert compat.optimizers_held_by(model) == held


def test_different_models_are_an_error_on_all_ranks():
    model = make_model(0, embedding=hvd.rank() == 1)
    with pytest.raises(tf.errors.FailedPreconditionError, match="ranks disagree"):
        begin(broadcast(), model)


def test_metrics_of_any_kind_and_from_one_rank():
    rank = hvd.rank()
    logs = {"count": rank, "classes": tf.constant([rank, 4.0]), "note": f"rank {rank}"}
    if rank == 1:
        logs = {"val_loss": 7.0} | logs
    MetricAverageCallback().on_epoch_end(0, logs)
    assert logs.pop("classes").tolist() == [0.5, 4]
    assert logs == {"count": 0.5, "val_loss": 7, "note": f"rank {rank}"}
    with pytest.raises(ValueError, match='disagree on the shape of metric "classes"'):
        MetricAverageCallback().on_epoch_end(0, {"classes": np.zeros(rank + 1)})


def line_model(optimizer, **options):
    """Make a model of one weight, which starts at 0 and whose gradient is always -1."""
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(optimizer, lambda _, y: -y, jit_compile=False, **options)
    return model


def ones(steps):
    return batches(*np.ones((2, steps, 1, 1), "float32"))


def moves(model, steps, *callbacks, **options):
    """Give how far each batch moved the weight. With plain SGD, that is its learning rate."""
    places = [0.0]
    watch = keras.callbacks.LambdaCallback(
        on_batch_end=lambda batch, logs: places.append(flat(model.weights)[0])
    )
    history = fit(model, ones(steps), *callbacks, watch, **options)
    return np.diff(places), history


def test_warm_up_and_then_a_schedule():
    warm_up = LearningRateWarmupCallback(8, warmup_epochs=2)
    decay = LearningRateScheduleCallback(2, 0.5, start_epoch=3, end_epoch=5)
    rates, history = moves(line_model(optimizers.SGD(99.0)), 2, warm_up, decay, epochs=6)
    assert rates.tolist() == [5, 6, 7, 8, 8, 8, 2, 2, 1, 1, 1, 1]
    assert history["lr"] == [6, 8, 8, 2, 1, 1]


def test_a_smooth_schedule_resumes_at_its_epoch():
    schedule = LearningRateScheduleCallback(2, lambda epoch: epoch, staircase=False)
    rates, _ = moves(line_model(optimizers.SGD(99.0)), 2, schedule, initial_epoch=3, epochs=5)
    assert rates.tolist() == [6, 7, 8, 9]


def test_warm_up_ends_at_the_full_rate_when_callbacks_skip_batches(capsys):
    warm_up = LearningRateWarmupCallback(8, warmup_epochs=1, verbose=1)
    history = fit(line_model(optimizers.SGD(99.0), steps_per_execution=2), ones(4), warm_up)
    assert history["lr"] == [8]
    assert ("learning rate of 8" in capsys.readouterr().out) == (hvd.rank() == 0)


@pytest.mark.parametrize(
    ("make", "correct", "expected"),
    [
        (lambda: optimizers.SGD(1.0, 0.5), True, [1, 2 * 1.5, 4 * 1.75]),
        pytest.param(lambda: optimizers.SGD(1.0, 0.5), False, [1, 2.5, 5.25], marks=slow),
        pytest.param(lambda: optimizers.RMSprop(1.0, 0.0, 0.5), True, [1, 3, 7], marks=slow),
        *only_on(False, lambda: optimizers.legacy.SGD(1.0, 0.5), True, [1, 3, 7]),
        *only_on(False, lambda: optimizers.legacy.RMSprop(1.0, 0.0, 0.5), True, [1, 3, 7]),
    ],
)
def test_momentum_correction(make, correct, expected):
    """With the correction, a step is the present rate times a momentum of the gradients alone."""
    schedule = LearningRateScheduleCallback(1, 2, momentum_correction=correct)
    steps, _ = moves(line_model(make()), 1, schedule, epochs=3)
    np.testing.assert_allclose(steps, expected, rtol=1e-5)


def test_schedules_that_cannot_work_say_why():
    own_schedule = optimizers.SGD(optimizers.schedules.ExponentialDecay(1.0, 1, 0.5))
    with pytest.raises(ValueError, match="a schedule of its own"):
        fit(line_model(own_schedule), ones(1), LearningRateScheduleCallback(1, 0.5))
    of_unknown_length = ones(1).filter(lambda *_: True)
    with pytest.raises(ValueError, match="pass steps_per_epoch"):
        fit(line_model(optimizers.SGD()), of_unknown_length, LearningRateWarmupCallback(1))


def test_the_best_epoch_is_the_one_saved(tmp_path):
    path = tmp_path / "best.weights.h5"
    best = BestModelCheckpoint(save_weights_only=True)
    model = line_model(optimizers.SGD(1.0))
    with pytest.raises(ValueError, match="give it a filepath"):
        fit(model, ones(1), best)
    best.filepath = path
    up_and_down = LearningRateScheduleCallback(1, lambda epoch: [1, 2, -1][epoch])
    fit(model, ones(1), up_and_down, best, epochs=3, validation_data=ones(1))
    assert flat(model.weights) == 2
    model.load_weights(str(path))
    assert flat(model.weights) == 3
