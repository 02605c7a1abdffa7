"""Keras trains at Rondel's rendezvous, in processes that have only a TFJob's variable."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from sys import executable

from pytest_jobs import run_job

SCRIPT = """
from keras_training import hvd, keras, make_data, train_both
hvd.init()
train_both(lambda: keras.optimizers.SGD(0.1), make_data())
print(hvd.rank(), hvd.size())
"""


def test_workers_train_like_one_process():
    # On one host the port is not opened, and only tells this job from others.
    cluster = {"worker": [f"localhost:{os.getpid() % 60000 + 1}", "localhost:1"]}

    def worker(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        env = {"TF_CONFIG": json.dumps(config), "RONDEL_START_SECONDS": "200"}
        return run_job(None, [executable, "-c", SCRIPT], env, Path(__file__).parent)

    with ThreadPoolExecutor(2) as pool:
        for index, job in enumerate(pool.map(worker, range(2))):
            assert (job.returncode, job.stdout) == (0, f"{index} 2\n"), job.stderr
