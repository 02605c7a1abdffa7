import inspect
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from recording import record

import horovod.keras as standalone
import horovod.tensorflow.keras as hvd
from horovod.tensorflow import DistributedGradientTape

hvd.init()
RANK = hvd.rank()
keras = tf.keras
legacy = keras.optimizers.legacy
INPUTS = np.sin(np.arange(48.0).reshape(16, 3) + 100 * RANK).astype("float32")
TARGETS = INPUTS.sum(1) ** 2


def network(optimizer=None, seed=0):
    def layer(units, **options):
        values = np.cos(np.arange(12.0) + seed)[: 12 if units == 4 else 4]
        start = keras.initializers.Constant(values.tolist())
        return keras.layers.Dense(units, kernel_initializer=start, **options)

    model = keras.Sequential([keras.Input([3]), layer(4, activation="tanh"), layer(1)])
    if optimizer is not None:
        model.compile(optimizer, "mse")
    return model


def fit(model, *callbacks, epochs=1):
    options = {"batch_size": 4, "epochs": epochs, "shuffle": False, "verbose": 0}
    history = model.fit(INPUTS, TARGETS, callbacks=list(callbacks), **options).history
    return model.get_weights(), history, int(model.optimizer.iterations)


def trained(optimizer, *callbacks, epochs=1, **options):
    return fit(network(hvd.DistributedOptimizer(optimizer, **options)), *callbacks, epochs=epochs)


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [x.name for x in parameters if x.kind == x.POSITIONAL_OR_KEYWORD]


def case_order_of_arguments():
    names = ["DistributedOptimizer", "allreduce", "allgather", "broadcast", "reducescatter"]
    names += ["broadcast_global_variables", "load_model"]
    functions = [getattr(module, name) for module in (hvd, standalone) for name in names]
    functions.append(standalone.PartialDistributedOptimizer)
    return [*map(positional, functions)]


def case_order_of_callbacks_arguments():
    names = ["BroadcastGlobalVariables", "MetricAverage", "LearningRateSchedule"]
    names = [*(f"{name}Callback" for name in (*names, "LearningRateWarmup")), "BestModelCheckpoint"]
    return [positional(getattr(x.callbacks, name)) for x in (hvd, standalone) for name in names]


def case_values():
    value = [1.0 + RANK, 2.0, 3.0]
    return [
        (
            x.allreduce(value),
            x.allreduce(RANK, average=False),
            x.allgather(value),
            x.broadcast(value, 1),
            x.reducescatter(value),
        )
        for x in (hvd, standalone)
    ]


def case_fit():
    kinds = (keras.optimizers.SGD, keras.optimizers.Adam, legacy.SGD, legacy.Adam)
    return [trained(kind(0.1)) for kind in kinds]


def case_fit_with_standalone_keras():
    return fit(network(standalone.DistributedOptimizer(legacy.Adam(0.1))))


def case_options():
    options = [{"op": hvd.Sum}, {"gradient_predivide_factor": 4.0}, {"groups": 2}]
    options.append(options[0] | options[1])
    return [trained(legacy.SGD(0.01), **each) for each in options]


def case_clipping():
    return [trained(kind(0.1, clipnorm=0.1)) for kind in (keras.optimizers.SGD, legacy.SGD)]


def case_accumulation():
    return [
        trained(legacy.SGD(0.01, 0.9), backward_passes_per_step=2, average_aggregated_gradients=x)
        for x in (False, True)
    ]


def one_weight_after(optimizer, batches, *callbacks):
    """The weight starts as 1, or with callbacks as rank + 1. Its gradient is twice itself."""
    start = keras.initializers.Constant(1.0 + RANK * len(callbacks))
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=start)
    model = keras.Sequential([keras.Input([1]), layer])
    model.compile(optimizer, "mse")
    model.fit(np.ones([batches, 1]), np.zeros([batches, 1]), 1, verbose=0, callbacks=[*callbacks])
    return round(model.get_weights()[0].item(), 3)


def case_first_update_of_adam_after_two_passes():
    return one_weight_after(
        hvd.DistributedOptimizer(legacy.Adam(1.0), backward_passes_per_step=2), 2
    )


def case_accumulation_with_a_schedule():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    return trained(keras.optimizers.SGD(schedule), backward_passes_per_step=2)


def case_broadcast_callback():
    callback = hvd.callbacks.BroadcastGlobalVariablesCallback(1)
    return one_weight_after(hvd.DistributedOptimizer(legacy.SGD(0.25)), 1, callback)


def case_metric_average():
    return trained(legacy.SGD(0.1), hvd.callbacks.MetricAverageCallback(), epochs=2)


def case_warm_up():
    callback = hvd.callbacks.LearningRateWarmupCallback(0.1, warmup_epochs=2)
    return trained(legacy.Adam(0.1), callback, epochs=3)


def case_schedules():
    schedule = hvd.callbacks.LearningRateScheduleCallback
    callbacks = [
        schedule(0.1, 0.5, start_epoch=1, end_epoch=3),
        schedule(0.1, lambda epoch: 1 / (1 + epoch), staircase=False),
    ]
    return [trained(legacy.Adam(0.1), callback, epochs=4) for callback in callbacks]


def case_momentum_correction():
    callback = hvd.callbacks.LearningRateWarmupCallback(0.05, warmup_epochs=2)
    return trained(legacy.SGD(0.05, momentum=0.9), callback, epochs=3)


def case_best_model():
    callback = hvd.callbacks.BestModelCheckpoint(monitor="loss")
    callback.filepath = f"{sys.argv[1]}/best{RANK}.h5"
    trained(legacy.SGD(0.1), callback, epochs=2)
    return keras.models.load_model(callback.filepath, compile=False).get_weights()


def case_partial_optimizer():
    model = network()
    optimizer = standalone.PartialDistributedOptimizer(
        legacy.SGD(0.1), local_layers=model.layers[1]
    )
    model.compile(optimizer, "mse")
    return fit(model)


def case_local_variable():
    model = network(hvd.DistributedOptimizer(legacy.SGD(0.1), scale_local_gradients=False))
    model.optimizer.register_local_var(model.weights[0])
    return fit(model)


def case_the_given_optimizer_stays():
    given = legacy.Adam(0.1)
    return trained(given), trained(given), int(given.iterations)


def case_the_class_is_kept():
    optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(0.25))
    kind = isinstance(optimizer, keras.optimizers.Adam), type(optimizer).__name__
    return kind, optimizer.learning_rate


def case_ranks_agree_after_apply_gradients_alone():
    results = []
    for kind in (legacy.SGD, keras.optimizers.SGD):
        weight = tf.Variable([1.0])
        hvd.DistributedOptimizer(kind(1.0)).apply_gradients([(tf.constant([RANK + 1.0]), weight)])
        results.append(len({*hvd.allgather(weight.numpy()).numpy()}) == 1)
    return results


def case_gradients_computed_apart():
    weight, optimizer = tf.Variable([1.0]), hvd.DistributedOptimizer(keras.optimizers.SGD(1.0))
    optimizer.apply_gradients(optimizer.compute_gradients(lambda: weight * (RANK + 1), [weight]))
    return weight


def case_tape_and_optimizer_together():
    weight, optimizer = tf.Variable([1.0]), hvd.DistributedOptimizer(legacy.SGD(1.0), op=hvd.Sum)
    with DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
        loss = weight * (RANK + 1)
    optimizer.apply_gradients(zip(tape.gradient(loss, [weight]), [weight]))
    return weight


def case_loss_scaling():
    scaled = keras.mixed_precision.LossScaleOptimizer
    kinds = (legacy.SGD, keras.optimizers.SGD)
    return [fit(network(scaled(hvd.DistributedOptimizer(kind(0.1))))) for kind in kinds]


def resumed(suffix, kind, **options):
    """Horovod runs first, and both then load what it saved."""
    path = Path(sys.argv[1]).with_name(f"saved-{RANK}-{kind is legacy.Adam}{suffix}")
    if not path.exists():
        model = network(hvd.DistributedOptimizer(kind(0.1)))
        fit(model)
        model.save(str(path))
    return fit(hvd.load_model(str(path), **options))


def case_resuming_from_h5():
    return resumed(".h5", legacy.Adam, legacy_opts=True)


def case_resuming_from_h5_with_a_new_optimizer():
    return resumed(".h5", keras.optimizers.Adam)


def case_resuming_from_a_saved_model():
    return resumed("", legacy.Adam, legacy_opts=True)


record(globals(), hvd)
