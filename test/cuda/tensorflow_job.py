"""rondel.tensorflow under mpirun: eagerly, in a graph and under XLA.

Usage: tensorflow_job.py cpu|cuda|standin [PATH...]

On a GPU, each input comes out of a chain of matrix products that is still running at the call, and
a kernel reads each result. The stand-in driver runs no kernel of TensorFlow's, so copies on its
stream take their place. There the job also holds that stream, and makes the GPU fail.
"""

import ctypes
import itertools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import tensorflow as tf

import rondel.tensorflow as hvd
from rondel import _newcomers

DEVICE, *PATHS = sys.argv[1:]
PLACE = "CPU:0" if DEVICE == "cpu" else "GPU:0"
SIDE = 512 if DEVICE == "cuda" else 16
CUDA_ERROR_NOT_READY, CUDA_ERROR_LAUNCH_FAILED = 600, 719

tf.config.threading.set_inter_op_parallelism_threads(2)
tf.config.experimental.enable_tensor_float_32_execution(False)
hvd.init()
rank, size = hvd.rank(), hvd.size()
is_last = rank == size - 1
if DEVICE != "cpu":
    gpu = tf.config.list_physical_devices("GPU")[hvd.suggest_gpu()]
    tf.config.set_visible_devices(gpu, "GPU")
    tf.config.experimental.set_memory_growth(gpu, True)
if DEVICE == "standin":
    driver = ctypes.CDLL("libcuda.so.1")
    driver.standin_tensorflow_stream.restype = ctypes.c_void_p
    driver.standin_count.restype = ctypes.c_uint64

# ---- Tensors ----

salts = itertools.count(0, size)


def fresh(dtype=np.float32):
    """Return every rank's array, with values that no memory holds yet, and this rank's tensor."""
    values = np.arange(size * SIDE * SIDE).reshape(size * SIDE, SIDE) % 13 + next(salts)
    arrays = [(values + r).astype(dtype) for r in range(size)]
    return arrays, tf.identity(arrays[rank])


def on_stream(tensor):
    """Copy a tensor by work on TensorFlow's stream."""
    if DEVICE != "cuda" or tensor.dtype != tf.float32:
        return tf.raw_ops.Snapshot(input=tensor)
    for _ in range(20):
        tensor = tensor @ tf.eye(SIDE)
    return tensor


def check(results, expected):
    for result, array in zip(results, expected, strict=True):
        assert result.backing_device.endswith(PLACE), result.backing_device
        np.testing.assert_array_equal(result.numpy(), array)


graph = partial(tf.function, autograph=False)
compiled = partial(graph, jit_compile=True)


def compiled_in_order(function):
    def promised(*arguments):
        with hvd.assume_same_order():
            return function(*arguments)

    return compiled(promised)


# ---- Held streams, on the stand-in ----


def tensorflow_stream():
    return ctypes.c_void_p(driver.standin_tensorflow_stream())


def count(counter):
    return driver.standin_count(counter.encode())


def can_hold():
    """On the staged path data crosses host memory, so the host must wait."""
    return DEVICE == "standin" and hvd.gpu_path() != "staged"


@contextmanager
def last_gpu_held():
    """A block that waited for any rank's GPU would hang, since the last rank's is held."""
    if not can_hold():
        yield
        return
    hvd.barrier()
    driver.standin_reset_counts()
    gate = driver.standin_close_gate(tensorflow_stream()) if is_last else None
    yield
    assert rank > 0 or driver.cuStreamQuery(tensorflow_stream()) == CUDA_ERROR_NOT_READY
    assert (count("host_waits"), count("bytes_to_host"), count("bytes_to_device")) == (0, 0, 0)
    hvd.barrier()
    if is_last:
        driver.standin_open_gate(gate)


def check_in_stream_order(function, expect):
    """Run it to set everything up, and again with the last GPU held. No input is kept alive."""
    arrays, own = fresh()
    check([on_stream(x) for x in function(on_stream(own))], expect(arrays))
    arrays, own = fresh()
    other = fresh()[1]
    with last_gpu_held():
        results = [on_stream(x) for x in function(on_stream(own))]
        on_stream(other)  # This overwrites memory that the calls have given back.
    check(results, expect(arrays))


# ---- Collectives ----


def share(array):
    return np.array_split(array, size)[rank]


def fixed_shapes(x):
    return [
        *hvd.grouped_allreduce([x, x], op=hvd.Max),
        hvd.allreduce(x, op=hvd.Sum, prescale_factor=2.0),
        hvd.broadcast(x, size - 1),
        hvd.reducescatter(x, op=hvd.Sum),
        hvd.allgather(x),
        hvd.alltoall(x),
    ]


def expect_fixed_shapes(arrays):
    total, exchanged = sum(arrays), np.concatenate([share(array) for array in arrays])
    return [*arrays[-1:] * 2, 2 * total, arrays[-1], share(total), np.vstack(arrays), exchanged]


def rooted(x):
    return [hvd.reduce(x, 0, op=hvd.Sum), hvd.gather(x, 0), hvd.scatter(x, 0)]


def expect_rooted(arrays):
    total, gathered = sum(arrays), np.vstack(arrays)
    return [*([total, gathered] if rank == 0 else [0 * total, gathered[:0]]), share(arrays[0])]


def ragged(x):
    rows = x[: (rank + 1) * size]
    return [hvd.allgather(rows), hvd.alltoall(rows, splits=[rank + 1] * size)[0]]


def expect_ragged(arrays):
    parts = [array[: (r + 1) * size] for r, array in enumerate(arrays)]
    return [np.vstack(parts), np.vstack([share(part) for part in parts])]


def int32_is_reduced_too():
    """TensorFlow keeps most int32 tensors on the host."""
    arrays, own = fresh(np.int32)
    for run in (hvd.allreduce, graph_allreduce):
        np.testing.assert_array_equal(run(own, op=hvd.Sum).numpy(), sum(arrays))


# ---- Order ----


def in_own_order(x):
    ops = {"sum": hvd.Sum, "min": hvd.Min, "max": hvd.Max}
    names = sorted(ops, reverse=is_last)
    with tf.control_dependencies([on_stream(x)]):  # The ops' constants get this dependency too.
        results = {name: hvd.allreduce(x, op=ops[name], name=name) for name in names}
    return [results[name] for name in ops]


def expect_in_own_order(arrays):
    return [sum(arrays), arrays[0], arrays[-1]]


def named(name, mode):
    return mode(lambda x: hvd.allreduce(x, op=hvd.Sum, name=name))


def a_compiled_call_runs_beside_an_unnamed_one():
    """Each rank's first call cannot end until its peers have started their second."""

    def run(program, arrays, own):
        with tf.device(PLACE):
            check([program(own)], [sum(arrays)])

    cases = [(program, *fresh()) for program in (beside, partial(hvd.allreduce, op=hvd.Sum))]
    for case in cases:
        run(*case)
    with ThreadPoolExecutor(2) as threads:
        for future in [threads.submit(run, *case) for case in cases[:: -1 if is_last else 1]]:
            future.result()


def error_of(action):
    try:
        action()
    except tf.errors.OpError as error:
        return error.message
    raise AssertionError("the call did not fail")


def a_mismatch_fails_its_own_step():
    """Each kind of call has run before, so on the nccl path these are launched at once."""
    own = fresh()[1]
    for program in 2 * promised:
        program(own).numpy()
    message = error_of(lambda: promised[is_last](own))
    assert "apples" in message, message
    assert "pears" in message, message


def zeros_that_cannot_be_written_fail_all_ranks():
    own = fresh()[1]
    if is_last:
        driver.standin_inject(b"cuMemsetD8Async", 1, CUDA_ERROR_LAUNCH_FAILED)
    message = error_of(lambda: hvd.reduce(own, 0))
    assert "cannot write zeros" in message, message


def an_ordered_call_is_one_launch_of_nccl():
    arrays, own = fresh()
    check([promised[0](own)], [sum(arrays)])
    arrays, own = fresh()
    with last_gpu_held():
        result = promised[0](own)
    check([result], [sum(arrays)])
    assert (count("nccl_launches"), count("move_launches")) == (1, 0)


def a_later_failure_fails_the_next_call():
    """The test that starts this job looks for the logged failure of the doomed call."""
    own = fresh()[1]
    gate = driver.standin_close_gate(tensorflow_stream())
    hvd.allreduce(own, name="doomed")
    hvd.barrier()
    driver.standin_inject(b"ncclKernel", 0, CUDA_ERROR_LAUNCH_FAILED)
    driver.standin_open_gate(gate)
    message = error_of(lambda: [hvd.allreduce(own).numpy() for _ in range(1000)])
    assert "NCCL failed" in message, message
    driver.standin_inject(None, 0, 0)


# ---- Gradients ----


def with_gradient(weight, make_gradient):
    return tf.custom_gradient(lambda x: (tf.identity(x), make_gradient))(weight)


def backpropagate(x, midway=list):
    """Give two weights the gradient `x`. The first gets it after the ops that `midway` adds."""

    def first_gradient(_):
        with tf.control_dependencies(midway()):
            return on_stream(x)

    with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
        outputs = [with_gradient(weights[0], first_gradient)]
        outputs += [with_gradient(weights[1], lambda _: on_stream(x))]
    return tape.gradient(outputs, weights, output_gradients=[x, x])


def expect_gradients(arrays):
    return [sum(arrays)] * 2


def run_midway():
    if midway_actions:
        while count("move_launches") + count("nccl_launches") == 0:
            time.sleep(0.001)
        hvd.barrier()
        midway_actions.pop()()


# This step runs an action once the second gradient's call is queued.
midway_actions = []
interrupted = graph(lambda x: backpropagate(x, lambda: [tf.py_function(run_midway, [], [])]))


def backpropagation_is_not_held_up_by_an_allreduce():
    def await_idle_stream():
        while not is_last and driver.cuStreamQuery(tensorflow_stream()) != 0:
            time.sleep(0.001)

    arrays, own = fresh()
    check(interrupted(own), expect_gradients(arrays))
    arrays, own = fresh()
    midway_actions.append(await_idle_stream)
    with last_gpu_held():
        results = [on_stream(x) for x in interrupted(own)]
    check(results, expect_gradients(arrays))


def a_step_that_fails_in_backpropagation_ends():
    driver.standin_reset_counts()
    midway_actions.append(lambda: 1 / 0)
    message = error_of(lambda: interrupted(fresh()[1]))
    assert "ZeroDivisionError" in message, message


# ---- The job ----

PLAIN = (lambda function: function, graph)
ALL = (*PLAIN, compiled, compiled_in_order)
programs = [
    (mode(function), expect)
    for function, expect, modes in [
        (fixed_shapes, expect_fixed_shapes, ALL),
        (backpropagate, expect_gradients, ALL),
        (rooted, expect_rooted, PLAIN),
        (ragged, expect_ragged, PLAIN),
        (in_own_order, expect_in_own_order, [graph]),
    ]
    for mode in modes
]
graph_allreduce = graph(hvd.allreduce)
beside = named("beside", compiled)
promised = [named(name, compiled_in_order) for name in ("apples", "pears")]


def a_newcomer_steps_alone_and_a_state_is_restored():
    arrays, tensor = fresh()
    _newcomers.set_waiting(True)
    for mode in (graph, compiled):
        check(mode(backpropagate)(tensor), [arrays[rank]] * 2)
    _newcomers.set_waiting(False)
    weights[0].assign(tensor)
    state = hvd.elastic.TensorFlowState(weights)
    hvd.elastic.run(lambda _: weights[0].assign(fresh()[1]))(state)
    state.restore()
    check([weights[0].read_value()], [arrays[0]])


def restart(path):
    hvd.shutdown()
    if path:
        os.environ["RONDEL_GPU"] = path
    hvd.init()


def run_on(path):
    restart(path)
    for function, expect in programs:
        check_in_stream_order(function, expect)
    taken = hvd.gpu_path()
    assert bool(taken) == (DEVICE != "cpu")
    assert path in (None, taken), taken
    int32_is_reduced_too()
    a_compiled_call_runs_beside_an_unnamed_one()
    if can_hold():
        backpropagation_is_not_held_up_by_an_allreduce()
        a_step_that_fails_in_backpropagation_ends()
    if DEVICE == "standin":
        zeros_that_cannot_be_written_fail_all_ranks()
    if DEVICE != "cpu":
        a_mismatch_fails_its_own_step()
    if DEVICE == "standin" and taken == "nccl":
        os.environ["RONDEL_EXIT_ON_LATE_ERROR"] = "0"
        restart(path)
        an_ordered_call_is_one_launch_of_nccl()
        a_later_failure_fails_the_next_call()
    print(f"rank {rank} passed on {DEVICE}, path {taken}\n", end="", flush=True)


with tf.device(PLACE):
    weights = [tf.Variable(fresh()[1]) for _ in range(2)]
    a_newcomer_steps_alone_and_a_state_is_restored()
    for name in PATHS or [None]:
        run_on(name)

# After a group has broken, Rondel leaves MPI unfinished, so that mpirun reports a failure.
hvd.shutdown()
if finalize := getattr(ctypes.CDLL(None), "MPI_Finalize", None):
    finalize()
