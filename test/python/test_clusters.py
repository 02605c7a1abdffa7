"""NumPy programs at Rondel's rendezvous. No Kubernetes runs here: the tests read the job files,
and start each pod in a network namespace with the variables that its controller would set."""

import json
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest_jobs import run_job

TOP = Path(__file__).parents[2]
TWO_HOSTS = TOP / "test/hosts/two-hosts.sh"
SECRETS = {("rondel", "secret"): "what kubectl create secret was given"}

TRAIN = """
import os, sys
import numpy as np
import rondel

open(f"started-{os.getpid()}", "w").close()
data = np.random.default_rng(0).standard_normal((4, 12, 6))
weights = np.zeros(5)
for half in (data[:2], data[2:]):
    rondel.init()
    rank, size = rondel.rank(), rondel.size()
    for batch in half[:, rank::size]:
        x, y = batch[:, :5], batch[:, 5]
        weights -= 0.1 * rondel.allreduce(x.T @ (x @ weights - y) / len(y))
    rondel.shutdown()
assert "torch" not in sys.modules
np.save(f"{rank}-of-{size}", weights)
"""

# Rank 0 starts last, and its name resolves later still.
CLUSTER = """
set -e
started() {{ until (($(ls | grep -c ^started) == $1)); do sleep 0.01; done; }}
{others}
started {count}
{first}
started $(({count} + 1))
echo 10.77.0.1 {name} >>/etc/hosts
for pid in $pids; do wait $pid; done
"""


def documents(name):
    return list(yaml.safe_load_all((TOP / "examples/jobs" / name).read_text()))


def pod(template, variables):
    """Give the command line of a pod's one container."""
    (container,) = template["spec"]["containers"]
    for entry in container["env"]:
        source = entry.get("valueFrom", {}).get("secretKeyRef")
        variables = variables | {
            entry["name"]: SECRETS[source["name"], source["key"]] if source else entry["value"]
        }
    return ["env", *(f"{name}={text}" for name, text in variables.items()), *container["command"]]


def indexed_job():
    service, job = documents("kubernetes.yaml")
    name, spec = job["metadata"]["name"], job["spec"]
    subdomain = spec["template"]["spec"]["subdomain"]
    assert (service["metadata"]["name"], service["spec"]["clusterIP"]) == (subdomain, "None")
    assert service["spec"]["selector"] == {"job-name": name}
    assert (spec["completionMode"], spec["parallelism"]) == ("Indexed", spec["completions"])
    indices = range(spec["completions"])
    pods = [pod(spec["template"], {"JOB_COMPLETION_INDEX": index}) for index in indices]
    return f"{name}-0.{subdomain}", pods


def pytorch_job():
    (job,) = documents("pytorchjob.yaml")
    master, roles = f"{job['metadata']['name']}-master-0", job["spec"]["pytorchReplicaSpecs"]
    templates = [
        role["template"]
        for role in (roles["Master"], roles["Worker"])
        for _ in range(role["replicas"])
    ]
    size = len(templates)
    shared = {"MASTER_ADDR": master, "MASTER_PORT": 23456, "WORLD_SIZE": size, "PET_NNODES": size}
    return master, [
        pod(template, shared | {"RANK": rank, "PET_NODE_RANK": rank})
        for rank, template in enumerate(templates)
    ]


def tf_job():
    cluster = {"worker": ["train-worker-0:2222"], "chief": ["train-chief-0:2222"]}
    template = documents("kubernetes.yaml")[1]["spec"]["template"]
    del template["spec"]["containers"][0]["env"][:-1]  # Only the secret stays.
    configs = [{"cluster": cluster, "task": {"type": role, "index": 0}} for role in sorted(cluster)]
    return "train-chief-0", [pod(template, {"TF_CONFIG": json.dumps(each)}) for each in configs]


def in_background(host, command):
    return shlex.join([str(TWO_HOSTS), host, shlex.join(command)]) + ' & pids+=" $!"'


@pytest.mark.parametrize("controller", [indexed_job, pytorch_job, tf_job])
def test_pods_train_like_one_process(tmp_path, controller):
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin:/sbin"]
    )
    env = {"PATH": path, "HOME": str(tmp_path / "none"), "RONDEL_START_SECONDS": "200"}
    if (trial := run_job(None, [TWO_HOSTS, "true"], env)).returncode:
        pytest.skip(f"two hosts need root and iproute2: {trial.stderr.strip()}")
    name, (first, *others) = controller()
    script = CLUSTER.format(
        first=in_background("h1", first),
        others="\n".join(in_background("h2", command) for command in others),
        count=len(others),
        name=name,
    )
    (tmp_path / "train.py").write_text(TRAIN)
    for command in ([TWO_HOSTS, "bash", "-c", script], [sys.executable, "train.py"]):
        job = run_job(None, command, env, tmp_path)
        assert (job.returncode, job.stderr) == (0, "")

    size = 1 + len(others)
    weights = [np.load(tmp_path / f"{rank}-of-{size}.npy") for rank in range(size)]
    assert all(np.array_equal(each, weights[0]) for each in weights) and weights[0].all()
    np.testing.assert_allclose(weights[0], np.load(tmp_path / "0-of-1.npy"), rtol=1e-12)
