"""Ranks that sleep inside TensorFlow count as blocked, but only if their ops have no work left."""

import pytest

STALL = {"RONDEL_STALL_SECONDS": "1"}


def test_ranks_that_are_blocked_in_ops_fail(mpirun):
    script = """
        import tensorflow as tf, rondel.tensorflow as hvd
        hvd.init()
        step = tf.function(lambda x: hvd.allreduce(x, name=f"only {hvd.rank()}"))
        for batch in tf.data.Dataset.from_tensors(1.0).repeat().prefetch(1):
            step(batch)
    """
    job = mpirun(2, script, env=STALL)
    assert job.returncode != 0 and "every rank is blocked, and nothing matches" in job.stderr


@pytest.mark.slow
def test_a_rank_that_is_late_inside_a_graph_does_not(mpirun, tmp_path):
    """It is late for 10 stall times. A deadlock would have failed at 5."""
    script = """
        import tensorflow as tf, rondel.tensorflow as hvd
        from events import StallLog, wait_until
        log = StallLog("log")
        hvd.init()

        def load(x):
            wait_until(lambda: log.reports(seconds=10))
            return x

        @tf.function
        def step(x):
            if hvd.rank() == 1:
                return hvd.allreduce(hvd.allreduce(x, name="a"), name="b")
            early = hvd.allreduce(x, name="b")
            late = tf.ensure_shape(tf.numpy_function(load, [x], x.dtype), x.shape)
            return early + hvd.allreduce(late, name="a")

        step(tf.ones(2))
    """
    job = mpirun(2, script, env=STALL)
    log = (tmp_path / "log").read_text()
    assert job.returncode == 0 and "every rank is waiting" in log, log
