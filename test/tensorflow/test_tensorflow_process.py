"""Tests loading, overlap, memory, the end of a job, and the programs that come with the package."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from events import wait_until
from tensorflow.python.framework import kernels
from tensorflow_modes import assert_same, graph, own_values

import rondel.tensorflow as hvd

TOP = Path(__file__).parents[2]

two_threads = pytest.mark.ranks(
    2, env={"TF_NUM_INTEROP_THREADS": "2", "RONDEL_REGISTRY_SLOTS": "128"}
)


@pytest.mark.parametrize(
    ("op", "on_host"),
    [
        ("Allreduce", "label scales"),
        ("Broadcast", "label"),
        ("Allgather", "label rows"),
        ("Alltoall", "label rows splits"),
        ("Reducescatter", "label scales"),
        ("Reduce", "label scales"),
        ("Gather", "label rows"),
        ("Scatter", "label"),
        ("Barrier", "label"),
        ("Join", "label last_rank"),
        ("Query", "answer"),
    ],
)
def test_gpu_kernels_keep_on_the_host_what_the_host_reads(op, on_host):
    found = {k.device_type: k for k in kernels.get_registered_kernels_for_op(f"Rondel{op}").kernel}
    assert sorted(found) == ["CPU", "GPU"]
    assert sorted(found["GPU"].host_memory_arg) == on_host.split()


@two_threads
def test_gradients_travel_while_backpropagation_runs(shared_path, monkeypatch):
    """Rank 0's backpropagation stops halfway until rank 1 has the last layer's average."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})  # One core is to spare.
    first, last = tf.Variable(2.0), tf.Variable(3.0)
    arrival = shared_path / "arrived"

    def await_arrival(upstream):
        wait_until(arrival.exists)
        return upstream

    @tf.custom_gradient
    def halfway(x):
        return tf.identity(x), lambda dy: tf.reshape(
            tf.numpy_function(await_arrival, [dy], dy.dtype), []
        )

    @graph
    def step(x):
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            hidden = first * x
            loss = last * (halfway(hidden) if hvd.rank() == 0 else hidden)
        gradients = tape.gradient(loss, [first, last])
        if hvd.rank() == 1:
            tf.io.write_file(str(arrival), tf.strings.as_string(gradients[1]))
        return gradients

    assert_same(step(tf.constant(1.0 + hvd.rank())), np.float32([4.5, 3]))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@two_threads
def test_memory_stays_flat_over_100_000_calls_in_a_graph():
    """A leak of the smallest block would take 3 MiB."""

    @graph
    def run(steps, x):
        def body(i, x):
            results = [call(x) for call in (hvd.allreduce, hvd.allgather) * 50]
            return i + 1, tf.add_n([tf.reshape(result[:2], [2]) for result in results]) / 100

        return tf.while_loop(lambda i, _: i < steps, body, (0, x))

    run(tf.constant(100), own_values(2))
    before = resident_bytes()
    run(tf.constant(1000), own_values(2))
    assert resident_bytes() - before < 1.5 * 2**20


@two_threads
def test_eager_calls_keep_nothing_for_each_name_or_scale():
    """TensorFlow would keep a kernel of several KiB for each value of an attribute."""

    def run(steps):
        for step in steps:
            hvd.allreduce(1.0, name=f"loss {step}", postscale_factor=step)

    run(range(200))  # This fills the engine's registry.
    before = resident_bytes()
    run(range(200, 1200))
    assert resident_bytes() - before < 2 * 2**20


@pytest.mark.slow
@pytest.mark.ranks(2, seconds=600)
def test_memory_stays_flat_over_100_000_steps():
    weight = tf.Variable(own_values(8, 2))

    @graph
    def step():
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            loss = tf.gather(weight, [hvd.rank()]) ** 2
        weight.scatter_sub(tape.gradient(loss, weight))

    for count in range(105_000):
        if count == 5000:
            before = resident_bytes()
        step()
    assert resident_bytes() - before < 2 * 2**20


def test_a_job_from_import_to_an_exception_on_one_rank(mpirun):
    job = mpirun(
        2,
        """
        import rondel.tensorflow as hvd
        import tensorflow as tf
        from events import delay_rank

        # TensorFlow refuses this once anything has started its runtime.
        tf.config.threading.set_inter_op_parallelism_threads(3)
        step = tf.function(lambda x: hvd.allreduce(x))
        for _ in range(2):
            try:
                step(tf.ones(2))
            except tf.errors.FailedPreconditionError as error:
                print("too early:", "init()" in error.message, flush=True)
            hvd.init()
            assert step(tf.fill([2], float(hvd.rank()))).numpy().tolist() == [0.5, 0.5]
            hvd.shutdown()

        hvd.init()
        delay_rank(1, ".")
        if hvd.rank() == 1:
            raise KeyError("a lost batch")
        step(tf.ones(2))
        """,
        env={"RONDEL_STALL_SECONDS": "0"},
    )
    assert job.returncode != 0
    assert job.stdout.count("too early: True") == 4
    assert "KeyError: 'a lost batch'" in job.stderr


@two_threads
def test_a_peer_that_has_shut_down_is_an_unknown_error():
    if hvd.rank() == 0:
        with pytest.raises(tf.errors.UnknownError, match="rank 1"):
            graph(hvd.allreduce)(own_values(2))
    hvd.shutdown()
    hvd.init()


@pytest.mark.parametrize("options", [[], pytest.param(["--xla"], marks=pytest.mark.slow)])
def test_the_example_learns(mpirun, options):
    if "TEST_DATASET" not in os.environ:
        pytest.skip("TEST_DATASET does not name the folder of Fashion-MNIST")
    options = [*options, "--data", os.environ["TEST_DATASET"], "--epochs", "1"]
    job = mpirun(2, TOP / "examples/tensorflow_loop.py", *options)
    assert job.returncode == 0
    [accuracy] = re.findall(r"test accuracy ([\d.]+)", job.stdout)
    assert float(accuracy) > 0.8


@pytest.mark.slow
def test_the_benchmark_checks_its_results_and_prints_times(mpirun):
    script = TOP / "bench/compare/jobs/tensorflow_job.py"
    job = mpirun(2, script, "rondel", "--steps", "2", "--workloads", "transformer", "resnet50")
    assert job.returncode == 0
    steps, calls = map(json.loads, job.stdout.splitlines())
    assert (steps["workload"], calls["workload"]) == ("transformer", "resnet50, new tensors")
    assert min(steps["alone"], steps["step"], calls["us"]) > 0
