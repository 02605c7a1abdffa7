"""Tests the values, dtypes and shapes that each collective gives."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import (
    all_values,
    assert_near,
    assert_same,
    every_mode,
    graph,
    own_values,
    values_of,
    without_xla,
)

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(3)

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += [
    "float16",
    tf.bfloat16.as_numpy_dtype,
    "float32",
    "float64",
    "complex64",
    "complex128",
    bool,
]


@every_mode
def test_allreduce_sums_every_dtype(mode):
    tensors = [own_values(2, 3, dtype=dtype) for dtype in DTYPES]
    results = mode(lambda xs: hvd.grouped_allreduce(xs, op=hvd.Sum))(tensors)
    for result, dtype in zip(results, DTYPES, strict=True):
        assert_same(result, all_values(2, 3).sum(0).astype(dtype))


@every_mode
def test_allreduce_has_every_reduction(mode):
    ops = {hvd.Sum: np.sum, hvd.Min: np.min, hvd.Max: np.max, hvd.Product: np.prod}
    ops |= {hvd.Average: np.mean, None: np.mean}
    results = mode(lambda x: [hvd.allreduce(x, op=op) for op in ops])(own_values(7))
    for result, reduce in zip(results, ops.values(), strict=True):
        assert_same(result, reduce(all_values(7), 0))


@every_mode
def test_allreduce_takes_any_size_and_leaves_its_input(mode):
    shapes = [(), (0,), (3, 0, 2), (1,) * 6, (300_001,)]
    tensors = [own_values(*shape) for shape in shapes]
    results = mode(lambda xs: [hvd.allreduce(x, average=False) for x in xs])(tensors)
    for result, tensor, shape in zip(results, tensors, shapes, strict=True):
        assert_same(result, all_values(*shape).sum(0))
        assert_same(tensor, own_values(*shape))


def test_an_input_that_is_used_again_is_not_overwritten():
    @graph
    def run(x):
        fresh = x + 1
        total = hvd.allreduce(fresh, op=hvd.Sum)
        return total - fresh, hvd.grouped_allreduce([x * 2] * 2, op=hvd.Sum)

    others, twice = run(own_values(1000))
    assert_same(others, (all_values(1000) + 1).sum(0) - (own_values(1000) + 1))
    assert_same(twice, [all_values(1000).sum(0) * 2] * 2)


@without_xla
def test_allreduce_takes_what_converts_to_a_tensor(mode):
    variable = tf.Variable(own_values(2))
    inputs = [variable, values_of(hvd.rank(), 2), own_values(2), values_of(hvd.rank(), 2).tolist()]
    for result in mode(lambda: [hvd.allreduce(x, op=hvd.Sum) for x in inputs])():
        assert_same(result, all_values(2).sum(0))
    assert_same(variable.numpy(), own_values(2))
    assert hvd.grouped_allreduce([]) == []


@every_mode
def test_scales_keep_double_precision(mode):
    run = mode(lambda x: hvd.allreduce(x, op=hvd.Max, prescale_factor=0.1, postscale_factor=0.7))
    assert_same(
        run(own_values(5, dtype=np.float64)), all_values(5, dtype=np.float64).max(0) * 0.1 * 0.7
    )


@without_xla
def test_a_scale_may_be_a_tensor(mode):
    run = mode(lambda x, scale: hvd.allreduce(x, op=hvd.Sum, postscale_factor=scale))
    for scale in 2.0, 0.5:
        assert_same(run(own_values(3), tf.constant(scale)), all_values(3).sum(0) * scale)


def test_averages_neither_overflow_nor_lose_bits():
    assert_same(hvd.allreduce(tf.constant(40000, tf.float16)), np.float16(40000))
    assert_same(hvd.allreduce(tf.constant(2**62 + 1)), np.int64(2**62 + 1))


class Halving:
    @staticmethod
    def compress(tensor):
        return tf.cast(tensor / 2, tf.int32), tensor.dtype

    @staticmethod
    def decompress(tensor, dtype):
        return tf.cast(tensor, dtype) * 2


@every_mode
def test_compression_rounds_what_travels(mode):
    kinds = [hvd.Compression.none, hvd.Compression.fp16, hvd.Compression.bf16, Halving]
    run = mode(lambda x: [hvd.allreduce(x, compression=kind) for kind in kinds])
    assert_same(run(tf.constant(2051.0)), np.float32([2051, 2052, 2048, 2050]))


def test_a_compressor_can_be_called_by_hand():
    small, context = hvd.Compression.fp16.compress(tf.constant(2051.0))
    assert_same(small, np.float16(2052))
    assert_same(hvd.Compression.fp16.decompress(small, context), np.float32(2052))
    assert hvd.Compression.fp16.compress(tf.constant(1))[0].dtype == tf.int32


def slices_of(rank):
    """Rank 0 has no rows, and the other ranks' rows overlap."""
    return tf.IndexedSlices(
        tf.constant(values_of(rank, rank, 2)), tf.range(rank), tf.constant([4, 2])
    )


@every_mode
@pytest.mark.parametrize("op", [hvd.Sum, hvd.Average])
def test_indexed_slices_are_gathered(mode, op):
    run = mode(lambda x: hvd.grouped_allreduce([slices_of(hvd.rank()), x], op=op))
    sparse, dense = run(own_values(3))
    divisor = hvd.size() if op == hvd.Average else 1
    assert isinstance(sparse, tf.IndexedSlices) == (mode.__name__ != "xla")
    total = sum(tf.convert_to_tensor(slices_of(rank)) for rank in range(hvd.size()))
    assert_near(tf.convert_to_tensor(sparse), total / divisor)
    assert_near(dense, all_values(3).sum(0) / divisor)


@every_mode
def test_broadcast_gives_the_roots_tensor(mode):
    tensors = [own_values(4, dtype=dtype) for dtype in DTYPES]
    results = mode(lambda xs: [hvd.broadcast(x, 2) for x in xs])(tensors)
    for result, dtype in zip(results, DTYPES, strict=True):
        assert_same(result, values_of(2, 4, dtype=dtype))


def test_dtypes_that_cannot_be_reduced_can_be_moved():
    quantized = tf.bitcast(own_values(3, dtype=np.int16), tf.qint16)
    result = hvd.broadcast(quantized, 1)
    assert_same(tf.bitcast(result, tf.int16), values_of(1, 3, dtype=np.int16))


@every_mode
def test_allgather_joins_the_ranks_rows(mode):
    matrix, scalar = mode(hvd.grouped_allgather)([own_values(2, 3), own_values(dtype=np.int64)])
    assert_same(matrix, np.concatenate(all_values(2, 3)))
    assert_same(scalar, all_values(dtype=np.int64))


@without_xla
def test_allgather_takes_different_numbers_of_rows(mode):
    expected = np.concatenate([values_of(rank, rank, 2) for rank in range(hvd.size())])
    assert_same(mode(hvd.allgather)(own_values(hvd.rank(), 2)), expected)


@every_mode
def test_alltoall_shares_rows_evenly(mode):
    expected = all_values(6, 2)[:, 2 * hvd.rank() : 2 * hvd.rank() + 2]
    assert_same(mode(hvd.alltoall)(own_values(6, 2)), np.concatenate(expected))


@without_xla
def test_alltoall_follows_splits(mode):
    rank, ranks = hvd.rank(), np.arange(hvd.size(), dtype=np.int32)
    tensor = np.repeat(10 * rank + ranks, rank * ranks)
    result, splits = mode(hvd.alltoall)(tf.constant(tensor), tf.constant(rank * ranks))
    assert_same(result, np.repeat(10 * ranks + rank, rank * ranks))
    assert_same(splits, rank * ranks)


@every_mode
def test_reducescatter_gives_low_ranks_the_extra_rows(mode):
    def run(x, y):
        summed = hvd.grouped_reducescatter([x, y], op=hvd.Sum, postscale_factor=2)
        return hvd.reducescatter(x), *summed

    mean, total, short = mode(run)(own_values(5, 2), own_values(1))
    assert_same(mean, np.array_split(all_values(5, 2).mean(0), hvd.size())[hvd.rank()])
    assert_same(total, np.array_split(all_values(5, 2).sum(0) * 2, hvd.size())[hvd.rank()])
    assert_same(short, np.array_split(all_values(1).sum(0) * 2, hvd.size())[hvd.rank()])


@without_xla
def test_reduce_and_gather_serve_the_root_alone(mode):
    def run(x, rows):
        return hvd.reduce(x + 0, 1, op=hvd.Sum), hvd.gather(rows, 1), hvd.gather(x[0], 1)

    total, rows, scalars = mode(run)(own_values(3), own_values(hvd.rank(), 2))
    is_root = hvd.rank() == 1
    assert_same(total, all_values(3).sum(0) * is_root)
    assert_same(
        rows, np.concatenate([values_of(rank, rank, 2) for rank in range(3)])[: 3 * is_root]
    )
    assert_same(scalars, all_values(3)[: 3 * is_root, 0])


@without_xla
def test_scatter_shares_out_the_roots_rows(mode):
    expected = np.array_split(values_of(2, 5, 2), 3)[hvd.rank()]
    assert_same(mode(lambda x: hvd.scatter(x, 2))(own_values(5, 2)), expected)


def test_shapes_are_inferred():
    shapes = {}

    def trace(x, y, unknown, scalar):
        outputs = {
            "allreduce": hvd.grouped_allreduce([x, y, unknown]),
            "broadcast": [hvd.broadcast(y, 0)],
            "allgather": hvd.grouped_allgather([x, y, unknown, scalar]),
            "alltoall": hvd.alltoall(x, [2, 2, 2]),
            "reducescatter": hvd.grouped_reducescatter([x, y]),
            "rooted": [hvd.reduce(x, 0), hvd.gather(x, 0), hvd.scatter(x, 0)],
            "scalars": [hvd.join(), hvd.size_op()],
        }
        for name, tensors in outputs.items():
            shapes[name] = [None if t.shape.rank is None else t.shape.as_list() for t in tensors]

    specs = [tf.TensorSpec(shape) for shape in ([6, 2], [None, 3, None], None, [])]
    graph(trace).get_concrete_function(*specs)
    assert shapes == {
        "allreduce": [[6, 2], [None, 3, None], None],
        "broadcast": [[None, 3, None]],
        "allgather": [[None, 2], [None, 3, None], None, [None]],
        "alltoall": [[None, 2], [None]],
        "reducescatter": [[None, 2], [None, 3, None]],
        "rooted": [[6, 2], [None, 2], [None, 2]],
        "scalars": [[], []],
    }


@every_mode
def test_ops_tell_the_rank_and_size(mode):
    questions = [hvd.rank_op, hvd.size_op, hvd.local_rank_op, hvd.local_size_op]
    answers = mode(lambda: [ask() for ask in [*questions, hvd.process_set_included_op]])()
    assert_same(answers, np.int32([hvd.rank(), 3, hvd.rank(), 3, 1]))


@every_mode
def test_a_process_set_leaves_the_others_out(mode):
    first_and_last = hvd.add_process_set([0, 2])
    assert int(hvd.size_op(first_and_last.process_set_id)) == 2
    assert int(hvd.process_set_included_op(first_and_last.process_set_id)) == (hvd.rank() != 1)

    def run(x):
        mean = hvd.allreduce(x, process_set=first_and_last)
        return (
            mean,
            hvd.broadcast(x, 2, process_set=first_and_last),
            hvd.allgather(x, process_set=first_and_last),
        )

    if first_and_last.included():
        mean, last, both = mode(run)(own_values(4))
        assert_same(mean, all_values(4)[::2].mean(0))
        assert_same(last, values_of(2, 4))
        assert_same(both, np.concatenate(all_values(4)[::2]))
    else:
        with pytest.raises(tf.errors.OpError, match="rank 1 is not in process set"):
            mode(run)(own_values(4))
    hvd.remove_process_set(first_and_last)


@without_xla
def test_joined_ranks_let_the_others_go_on(mode):
    run = mode(lambda x: [hvd.allreduce(x, op=op) for op in (hvd.Average, hvd.AverageActive)])
    for step in range(hvd.rank()):
        active = hvd.size() - 1 - step
        assert_same(run(tf.constant(6.0)), np.float32([2 * active, 6]))
    assert_same(mode(hvd.join)(), np.int32(hvd.size() - 1))


def test_objects_travel():
    assert hvd.broadcast_object({"rank": hvd.rank()}, 1, None, "one") == {"rank": 1}
    assert hvd.broadcast_object_fn(root_rank=2)(hvd.rank()) == 2
    assert hvd.allgather_object("x" * hvd.rank(), name="all") == ["", "x", "xx"]


@every_mode
def test_variables_take_the_roots_values(mode):
    variables = [tf.Variable(own_values(3, dtype=dtype)) for dtype in (np.float32, np.int64, bool)]
    layer = tf.keras.layers.Dense(2, bias_initializer=tf.keras.initializers.Constant(hvd.rank()))
    layer.build([None, 2])
    mode(lambda: hvd.broadcast_variables([*variables, layer.bias], root_rank=1))()
    for variable in variables:
        assert_same(variable.numpy(), values_of(1, 3, dtype=variable.dtype.as_numpy_dtype))
    assert_same(layer.bias.numpy(), np.float32([1, 1]))

    variables[0].assign(own_values(3))
    assert_same(mode(lambda: hvd.broadcast_(variables[:1], 2))(), [values_of(2, 3)])
    assert_same(variables[0].numpy(), values_of(2, 3))
