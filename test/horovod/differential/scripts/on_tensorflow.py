import inspect

import numpy as np
import tensorflow as tf
from recording import attempt, record

import horovod.tensorflow as hvd

hvd.init(process_sets="dynamic")
RANK = hvd.rank()
OPS = (hvd.Average, hvd.Sum, hvd.Min, hvd.Max, hvd.Product)
REDUCED = (tf.int32, tf.int64, tf.float16, tf.float32, tf.float64)
SCALED = [(x, hvd.Sum) for x in REDUCED] + [(x, hvd.Average) for x in REDUCED[2:]]
MOVED = (*REDUCED, tf.int8, tf.uint8, tf.int16, tf.uint16, tf.bool)
v1 = tf.compat.v1


def rows(count=4, dtype=tf.float32):
    return tf.cast(np.arange(count * 2).reshape(count, 2) * (RANK + 1) + RANK, dtype)


def both_ways(function):
    return function(), tf.function(function)()


def case_order_of_arguments():
    names = ["allreduce", "grouped_allreduce", "allgather", "grouped_allgather", "broadcast"]
    names += ["broadcast_", "alltoall", "reducescatter", "broadcast_variables", "size_op"]
    names += ["process_set_included_op", "rank_op", "local_rank_op", "local_size_op", "join"]
    names += ["broadcast_object", "broadcast_object_fn", "allgather_object"]
    names += ["DistributedGradientTape", "PartialDistributedGradientTape", "DistributedOptimizer"]
    names += ["broadcast_global_variables", "BroadcastGlobalVariablesHook"]
    lists = {name: inspect.signature(getattr(hvd, name)).parameters.values() for name in names}
    return {
        name: [x.name for x in each if x.kind != x.KEYWORD_ONLY] for name, each in lists.items()
    }


def case_queries():
    def ask():
        local = hvd.local_size_op(), hvd.local_rank_op()
        return hvd.size_op(), hvd.rank_op(), local, hvd.process_set_included_op(0)

    return both_ways(ask), hvd.is_homogeneous()


# ---- Collectives ----


def case_adasum():
    weight = tf.Variable(tf.ones([4, 2]))
    with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Adasum) as tape:
        loss = tf.reduce_sum(weight * tf.sin(rows()))
    return both_ways(lambda: hvd.allreduce(rows(), op=hvd.Adasum)), tape.gradient(loss, [weight])


def case_ranks_agree_after_a_step_with_adasum():
    weight = tf.Variable([1.0])
    optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.5), op=hvd.Adasum)
    optimizer.apply_gradients([(tf.constant([RANK + 1.0]), weight)])
    return len(set(hvd.allgather(weight).numpy())) == 1


def case_allreduce():
    return both_ways(lambda: [hvd.allreduce(rows(3, x), op=op) for x in REDUCED for op in OPS])


def case_allreduce_of_bytes():
    return [hvd.allreduce(rows(3, dtype), op=hvd.Sum) for dtype in (tf.int8, tf.uint8)]


def case_allreduce_of_other_things():
    return [hvd.allreduce(x) for x in (tf.Variable(rows()), tf.constant(RANK + 1.0))]


def case_scales():
    scales = {"prescale_factor": 0.5, "postscale_factor": 3.0}
    return [hvd.allreduce(rows(dtype=x), op=op, **scales) for x, op in SCALED]


def case_average_and_compression():
    return hvd.allreduce(rows(), False), hvd.allreduce(rows(), compression=hvd.Compression.fp16)


def case_grouped():
    calls = (hvd.grouped_allreduce, hvd.grouped_allgather, hvd.grouped_reducescatter)
    return both_ways(lambda: [call([rows(3), rows(5)]) for call in calls])


def case_sparse():
    slices = tf.IndexedSlices(rows(2), tf.constant([0, 1 + RANK]), tf.constant([4, 2]))
    results = [hvd.allreduce(slices, op=op) for op in OPS[:2]]
    refusals = [attempt(hvd.allreduce, slices, **x) for x in ({"op": 4}, {"prescale_factor": 2.0})]
    return [(x.values, x.indices, x.dense_shape) for x in results], refusals


def case_allgather():
    return both_ways(lambda: [hvd.allgather(rows(2 + RANK, dtype)) for dtype in MOVED])


def case_broadcast():
    return both_ways(lambda: [hvd.broadcast(rows(dtype=dtype), 1) for dtype in MOVED])


def case_alltoall():
    return both_ways(lambda: (hvd.alltoall(rows()), hvd.alltoall(rows(), [1 + RANK, 3 - RANK])))


def case_reducescatter():
    scaled = hvd.reducescatter(rows(5), prescale_factor=0.5, postscale_factor=3.0)
    return scaled, [hvd.reducescatter(rows(5, x), op=op) for x in REDUCED for op in OPS[:2]]


def case_shapes_while_tracing():
    def shapes(tensor):
        calls = (hvd.allreduce, hvd.allgather, hvd.alltoall, hvd.reducescatter)
        return [str(x.shape) for x in (*(f(tensor) for f in calls), hvd.broadcast(tensor, 0))]

    return [x.numpy().decode() for x in tf.function(shapes)(rows())]


def case_variables():
    variables = [tf.Variable(rows()) for _ in range(3)]
    hvd.broadcast_variables(variables[:1], root_rank=1)
    hvd.broadcast_variables(variables[1:2], root_rank=0, inplace=True)
    return hvd.broadcast_(variables[2:], 1), variables


def case_objects():
    return hvd.broadcast_object({"a": RANK}, 1), hvd.allgather_object("x" * RANK)


def case_join():
    result = hvd.allreduce(tf.constant([4.0]), name="alone") if RANK else None
    return result, hvd.join()


def case_process_sets():
    sets = hvd.add_process_set([0]), hvd.add_process_set([1])
    results = [call(rows(), process_set=sets[RANK]) for call in (hvd.allreduce, hvd.allgather)]
    facts = [hvd.size_op(1), hvd.process_set_included_op(1)]
    hvd.allreduce(rows())
    return results, facts, [hvd.remove_process_set(x) for x in sets]


def case_errors():
    return [
        attempt(hvd.allreduce, rows(2 + RANK), name="shape"),
        attempt(hvd.allreduce, rows(dtype=REDUCED[2 + RANK]), name="dtype"),
        attempt(hvd.broadcast, rows(), RANK, name="root"),
        attempt(hvd.alltoall, rows(3)),
        attempt(hvd.alltoall, rows(), [4, 4]),
        attempt(hvd.allgather, tf.constant(["text"])),
        attempt(hvd.allreduce, rows(), average=True, op=hvd.Sum),
        attempt(hvd.broadcast_global_variables, 0),
        attempt(hvd.SyncBatchNormalization, fused=True),
        hvd.allreduce(rows()),
    ]


# ---- Gradients ----


def gradient_through(collective, count=4):
    tensor = rows(count)
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        result = collective(tensor)
        weights = tf.reshape(tf.range(tf.size(result)), tf.shape(result)) + RANK + 1
        loss = tf.reduce_sum(result * tf.cast(weights, tf.float32))
    return tape.gradient(loss, tensor)


def case_gradient_of_allreduce():
    scales = {"prescale_factor": 0.5, "postscale_factor": 3.0}
    return [gradient_through(lambda x, op=op: hvd.allreduce(x, op=op, **scales)) for op in OPS[:2]]


def case_gradient_of_allgather():
    return gradient_through(hvd.allgather, 2 + RANK)


def case_gradient_of_broadcast():
    return gradient_through(lambda x: hvd.broadcast(x, 1))


def case_gradient_of_alltoall():
    return gradient_through(lambda x: hvd.alltoall(x, [1 + RANK, 3 - RANK])[0])


def case_gradient_of_reducescatter():
    return [gradient_through(lambda x, op=op: hvd.reducescatter(x, op=op), 5) for op in OPS[:2]]


def case_gradient_of_lists():
    calls = (hvd.grouped_allreduce, hvd.grouped_allgather, hvd.grouped_reducescatter)
    return [gradient_through(lambda x, f=f: tf.concat(f([x, x * 2]), 0)) for f in calls]


# ---- Training ----


def dense_layer():
    layer = tf.keras.layers.Dense(1, kernel_initializer="ones")
    layer.build([None, 2])
    return layer


def tape_gradients(wrap, traced=False):
    first, second, unused = dense_layer(), dense_layer(), tf.Variable(1.0)
    table = tf.Variable(tf.ones([4, 2]))

    def gradients():
        with tf.GradientTape() as tape:
            looked_up = tf.gather(table, [0, 1 + RANK]) * rows(2)
            loss = tf.reduce_sum(first(looked_up) * second(rows(2)))
        found = wrap(tape, second).gradient(loss, [table, unused, *first.weights, *second.weights])
        return [(x.values, x.indices) if hasattr(x, "indices") else x for x in found]

    return tf.function(gradients)() if traced else gradients()


def case_tape():
    options = [{}, {"op": hvd.Sum}, {"sparse_as_dense": True}, {"num_groups": 2}]
    return [
        tape_gradients(lambda tape, _, x=x: hvd.DistributedGradientTape(tape, **x), traced)
        for x in options
        for traced in (False, True)
    ]


def case_tape_with_a_predivide_factor():
    options = {"sparse_as_dense": True, "gradient_predivide_factor": 4.0}
    return tape_gradients(lambda tape, _: hvd.DistributedGradientTape(tape, **options))


def case_partial_tape():
    return [
        tape_gradients(
            lambda tape, layer, scale=scale: hvd.PartialDistributedGradientTape(
                tape, local_layers=[layer], scale_local_gradients=scale
            )
        )
        for scale in (True, False)
    ]


def case_local_and_global_gradients():
    shared, own = tf.Variable(1.0), tf.Variable(2.0)
    with tf.GradientTape() as tape:
        loss = (shared + own * 3) * (RANK + 1)
    tape = hvd.DistributedGradientTape(tape)
    tape.register_local_source(own)
    return tape.get_local_and_global_gradients(loss, [shared, own])


def case_the_tape_is_a_tape():
    return isinstance(hvd.DistributedGradientTape(tf.GradientTape()), tf.GradientTape)


def normalised(count):
    layer, inputs = hvd.SyncBatchNormalization(), rows(count)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = layer(inputs, training=True)
        loss = tf.reduce_sum(outputs * inputs)
    return outputs, tape.gradient(loss, inputs), layer.weights


def case_batch_norm():
    return normalised(4)


def case_mean_of_batches_of_different_sizes():
    layer = hvd.SyncBatchNormalization(momentum=0.0)
    layer(tf.fill([1 + 2 * RANK, 1], 4.0 * RANK), training=True)
    return float(layer.moving_mean[0])


def case_keras_optimizer():
    weight = tf.Variable([1.0, 2.0])
    optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD(0.1))
    optimizer.minimize(lambda: tf.reduce_sum(weight**2) * (RANK + 1), [weight])
    return weight


def trained_in_a_session(local=False, **options):
    with tf.Graph().as_default():
        weight, own = v1.Variable([1.0 + RANK, 2.0], name="w"), v1.Variable(3.0, name="own")
        optimizer = hvd.DistributedOptimizer(v1.train.AdamOptimizer(0.1), **options)
        if local:
            optimizer.register_local_var(own)
        step = v1.train.get_or_create_global_step()
        loss = tf.reduce_sum((weight * own - 9 * RANK) ** 2)
        update = optimizer.minimize(loss, global_step=step)
        hooks = [hvd.BroadcastGlobalVariablesHook(1)]
        with v1.train.MonitoredTrainingSession(hooks=hooks) as session:
            for _ in range(4):
                session.run(update)
            return session.run([weight, own, step]), optimizer.get_slot_names()


def case_session():
    return trained_in_a_session(), trained_in_a_session(True, scale_local_gradients=False)


def case_session_with_accumulation():
    return [
        trained_in_a_session(backward_passes_per_step=2, average_aggregated_gradients=average)
        for average in (False, True)
    ]


def case_broadcasts_in_a_session():
    with tf.Graph().as_default(), v1.Session() as session:
        variable = v1.Variable([RANK + 1.0])
        session.run(v1.global_variables_initializer())
        session.run(hvd.broadcast_global_variables(1))
        return session.run(variable)


# ---- Deliberate differences ----


def case_jit_compile():
    compiled = tf.function(hvd.allreduce, jit_compile=True)
    return attempt(lambda: compiled(tf.constant(RANK + 1.0)).numpy())


def case_broadcast_object_fn():
    return attempt(lambda: hvd.broadcast_object_fn(1)(f"from {RANK}"))


def case_no_optimizer():
    return attempt(hvd.DistributedOptimizer, "sgd")


record(globals(), hvd)
