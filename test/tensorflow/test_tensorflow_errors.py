"""Bad calls fail on every rank, name their cause, and leave the job usable."""

import pytest
import tensorflow as tf
from tensorflow_modes import (
    all_values,
    assert_same,
    every_mode,
    graph,
    own_values,
    without_xla,
    xla,
)

import rondel.tensorflow as hvd
from rondel.tensorflow._calls import library

pytestmark = pytest.mark.ranks(3)


@pytest.fixture(autouse=True)
def still_usable():
    yield
    assert int(hvd.allreduce(1, op=hvd.Sum)) == hvd.size()


def by_rank(usual, unusual):
    return unusual if hvd.rank() == 1 else usual


def test_an_empty_list_on_one_rank_is_a_mismatch():
    with pytest.raises(tf.errors.FailedPreconditionError, match="rank 1 passed"):
        hvd.broadcast_variables(by_rank([tf.Variable(1.0)], []), 0)


def test_reducescatter_has_no_gradient_for_max():
    x = tf.ones(hvd.size())
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = hvd.reducescatter(x, op=hvd.Max)
    with pytest.raises(NotImplementedError, match="reducescatter has no gradient for Max"):
        tape.gradient(y, x)


def test_a_step_that_fails_for_want_of_data_sends_nothing():
    table, unused = tf.Variable(tf.zeros([4, 2])), tf.Variable(0.0)

    @tf.function
    def step(batches):
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            loss = tf.gather(table, next(batches))
        return tape.gradient(loss, [table, unused])[0].indices

    rows = tf.data.Dataset.from_tensors([hvd.rank()])
    if hvd.rank() == 1:
        with pytest.raises(tf.errors.OutOfRangeError):
            step(iter(rows.take(0)))
    assert step(iter(rows)).numpy().tolist() == list(range(hvd.size()))


@every_mode
def test_a_mismatch_names_the_tensor_and_the_ranks(mode):
    untyped = mode is xla and not library.XLA_HAS_FFI
    with pytest.raises(
        tf.errors.InternalError if untyped else tf.errors.FailedPreconditionError
    ) as caught:
        mode(lambda x: hvd.allreduce(x, name="fc1"))(tf.ones(by_rank(2, 3)))
    for part in '"fc1"', "ranks 0, 2", "float32[2]", "rank 1", "float32[3]":
        assert part in caught.value.message


@without_xla
@pytest.mark.parametrize(
    "call",
    [
        lambda: hvd.allreduce(by_rank(1.0, 1), name="x"),
        lambda: hvd.allreduce(1.0, op=by_rank(hvd.Sum, hvd.Max), name="x"),
        lambda: hvd.broadcast(1.0, by_rank(0, 1), name="x"),
        lambda: hvd.allgather(tf.ones([1, by_rank(2, 3)]), name="x"),
        lambda: by_rank(hvd.allreduce, hvd.reducescatter)(tf.ones(3), name="x"),
    ],
    ids=["dtype", "op", "root", "columns", "collective"],
)
def test_ranks_must_agree(mode, call):
    with pytest.raises(tf.errors.FailedPreconditionError, match='"x": ranks disagree'):
        mode(call)()


def test_a_mismatch_among_many_calls_ends_the_step():
    run = graph(lambda xs: [hvd.allreduce(x, name=f"g{i}") for i, x in enumerate(xs)])
    for _ in range(10):
        with pytest.raises(tf.errors.FailedPreconditionError, match='"g7"'):
            run([tf.ones(by_rank(2, 3) if i == 7 else 1000) for i in range(30)])


@without_xla
@pytest.mark.parametrize(
    "collective", [hvd.allreduce, hvd.allgather, lambda x: hvd.broadcast(x, 0)]
)
def test_an_unsupported_dtype_says_what_is_supported(mode, collective):
    with pytest.raises(tf.errors.InvalidArgumentError, match="reduces float16, bfloat16, float32"):
        mode(collective)(tf.constant(["text"]))


@without_xla
@pytest.mark.parametrize(
    ("usual", "unusual", "reason"),
    [
        (lambda: hvd.allreduce(1, name="x"), lambda: hvd.allreduce("1", name="x"), "not supported"),
        (
            lambda: hvd.broadcast(1, 0, "x"),
            lambda: hvd.broadcast(1, 3, "x"),
            "root_rank 3 is not in the process set",
        ),
        (
            lambda: hvd.alltoall([1, 2, 3], [1, 1, 1], "x"),
            lambda: hvd.alltoall([1, 2, 3], [1, 2], "x"),
            "2 splits for 3 ranks",
        ),
        (
            lambda: hvd.alltoall([1, 2, 3], [1, 1, 1], "x"),
            lambda: hvd.alltoall([1, 2, 3], [1, 1, 2], "x"),
            "splits",
        ),
        (
            lambda: hvd.reducescatter([1], name="x"),
            lambda: hvd.reducescatter(1, name="x"),
            "scalar|rows",
        ),
    ],
    ids=["dtype", "root", "number of splits", "sum of splits", "scalar"],
)
def test_one_ranks_bad_argument_fails_on_all(mode, usual, unusual, reason):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f'"x": rank 1 refused.*({reason})'):
        mode(by_rank(usual, unusual))()


def test_a_name_that_is_too_long_is_not_cut():
    with pytest.raises(tf.errors.InvalidArgumentError, match="name"):
        hvd.allreduce(1.0, name="x" * 5000)


def test_a_failed_broadcast_changes_no_variable():
    variables = [tf.Variable(own_values(2)), tf.Variable(tf.ones(by_rank(2, 3)))]
    with pytest.raises(tf.errors.FailedPreconditionError, match="broadcast_variables"):
        hvd.broadcast_variables(variables, 0)
    assert_same(variables[0].numpy(), own_values(2))


@every_mode
@pytest.mark.parametrize("unusual", ["none", "sparse"])
def test_ranks_must_have_the_same_kinds_of_gradient(mode, unusual):
    """Two gradients have one shape, so skipping one could pair the wrong ones."""
    a, b = tf.Variable(own_values(2)), tf.Variable(own_values(2))

    @mode
    def step():
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            loss = by_rank(a, b) * 2 if unusual == "none" else by_rank(a * 1, tf.gather(a, [0, 1]))
        return tape.gradient(loss, [a, b])

    with pytest.raises(tf.errors.OpError, match=r"DistributedGradientTape.*ranks disagree"):
        step()


def test_bad_arguments_are_refused_at_once():
    x = own_values(2)
    slices = tf.IndexedSlices(x, [0, 1], [2])
    for error, reason, call in [
        (ValueError, "op or average", lambda: hvd.allreduce(x, average=True, op=hvd.Sum)),
        (NotImplementedError, "Adasum needs a", lambda: hvd.allreduce(slices, op=hvd.Adasum)),
        (NotImplementedError, "Max needs a dense", lambda: hvd.allreduce(slices, op=hvd.Max)),
        (NotImplementedError, "prescale", lambda: hvd.allreduce(slices, prescale_factor=2)),
        (ValueError, "null", lambda: hvd.allreduce(x, name="a\0b")),
        (ValueError, "add_process_set", lambda: hvd.allgather(x, process_set=hvd.ProcessSet([0]))),
        (TypeError, "integer", lambda: hvd.broadcast(x, 0.5)),
        (TypeError, "integers", lambda: hvd.alltoall(x, [0.5, 0.5, 1])),
        (ValueError, "groups", lambda: hvd.DistributedGradientTape(None, groups=-1)),
        (
            ValueError,
            "Keras layer",
            lambda: hvd.PartialDistributedGradientTape(None, local_layers=[1]),
        ),
        (ValueError, "fused", lambda: hvd.SyncBatchNormalization(fused=True)),
        (RuntimeError, "broadcast_variables", lambda: hvd.broadcast_global_variables(0)),
        (tf.errors.FailedPreconditionError, "process set", lambda: hvd.size_op(99)),
        (
            ValueError,
            "op=Average",
            lambda: hvd.DistributedGradientTape(None, op=hvd.Sum, gradient_predivide_factor=2),
        ),
    ]:
        with pytest.raises(error, match=reason):
            call()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: hvd.join(), "join"),
        (lambda x: hvd.gather(x, 0), "gather"),
        (lambda x: hvd.alltoall(x, [1, 1, 1]), "with splits"),
        (lambda x: hvd.allreduce(x[x > 1]), "tf.ensure_shape"),
        (lambda x: hvd.allreduce(x, prescale_factor=x[0]), "scales are not constants"),
        (lambda x: hvd.allreduce(tf.bitcast(x, tf.qint32)), "but not qint32"),
    ],
)
def test_what_xla_cannot_compile_says_so_with_the_way_round(call, reason):
    with pytest.raises(NotImplementedError, match=f"{reason}.*Make the call outside"):
        xla(call)(own_values(3))


def test_the_way_round_works_where_xla_takes_no_custom_call(monkeypatch):
    monkeypatch.setattr(library, "xla_problem", "it lacks something")
    with pytest.raises(NotImplementedError, match=r"it lacks something.*Make the call outside"):
        xla(hvd.allreduce)(own_values(3))
    result = graph(lambda x: hvd.allreduce(xla(tf.square)(x), op=hvd.Sum))(own_values(3))
    assert_same(result, (all_values(3) ** 2).sum(0))
