"""Sum NumPy arrays across Ray actors: ray job submit --working-dir . -- python ray_actors.py

Without a cluster, `python ray_actors.py` starts Ray on this host. Every node needs Rondel.
"""

import secrets
import socket

import numpy as np
import ray

import rondel

WORKERS = 2


@ray.remote(num_cpus=1)
class Worker:
    def free_address(self) -> str:
        host = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, 0), family=family) as probe:
            port = probe.getsockname()[1]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def run(self, rank: int, rendezvous: str, secret: str) -> list[float]:
        rondel.init(rank=rank, size=WORKERS, rendezvous=rendezvous, secret=secret)
        total = rondel.allreduce(np.full(3, rank + 1.0), op=rondel.Sum)
        rondel.shutdown()  # Ray kills its actors, which their peers would take for a failure.
        return list(map(float, total))


if __name__ == "__main__":
    workers = [Worker.remote() for _ in range(WORKERS)]
    rendezvous, secret = ray.get(workers[0].free_address.remote()), secrets.token_hex(16)
    print(ray.get([each.run.remote(rank, rendezvous, secret) for rank, each in enumerate(workers)]))
