"""Place a RayExecutor's actors on nodes, and give each its rank."""

import secrets
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from horovod.ray._worker import BaseHorovodWorker
from rondel._placement import locate

ANY_BUNDLE = -1


@dataclass(frozen=True)
class Layout:
    """Each bundle of the placement group holds as many workers."""

    bundles: int
    workers_per_bundle: int
    strategy: str
    cpus_per_worker: float
    gpus_per_worker: float

    def make_group(self) -> Any:
        each = {"CPU": self.cpus_per_worker, "GPU": self.gpus_per_worker}
        bundle = {kind: count * self.workers_per_bundle for kind, count in each.items() if count}
        return ray.util.placement_group([bundle] * self.bundles, strategy=self.strategy)

    def make_workers(self, group: Any, is_ours: bool) -> list[Any]:
        actor = ray.remote(BaseHorovodWorker)
        return [
            actor.options(
                num_cpus=self.cpus_per_worker,
                num_gpus=self.gpus_per_worker,
                scheduling_strategy=PlacementGroupSchedulingStrategy(
                    group, bundle if is_ours else ANY_BUNDLE, False
                ),
            ).remote()
            for bundle in range(self.bundles)
            for _ in range(self.workers_per_bundle)
        ]


def wait_for_group(group: Any, seconds: float) -> None:
    if not ray.wait([group.ready()], timeout=seconds)[0]:
        raise TimeoutError(
            f"Ray has found no room for {group.bundle_specs} in {seconds} s "
            f"(placement_group_timeout_s). It has {ray.available_resources()} free"
        )


def check_room(group: Any, layout: Layout) -> None:
    """Ray would wait for ever for an actor that its placement group has no room for."""
    needs = {"CPU": layout.cpus_per_worker, "GPU": layout.gpus_per_worker}
    size = layout.bundles * layout.workers_per_bundle
    room = sum(
        min((int(bundle.get(kind, 0) / x + 1e-9) for kind, x in needs.items() if x), default=size)
        for bundle in group.bundle_specs
    )
    if room < size:
        raise ValueError(
            f"the current placement group {group.bundle_specs} has room for {room} of the {size} "
            "workers: make it larger, or pass use_current_placement_group=False"
        )


def number_workers(workers: list[Any], uses_gpus: bool) -> list[Any]:
    """Set the variables that init() reads, and return the workers in the order of their ranks."""
    node_ids = ray.get([worker.node_id.remote() for worker in workers])
    nodes = list(dict.fromkeys(node_ids))
    pairs = sorted(zip(map(nodes.index, node_ids), workers, strict=True), key=lambda x: x[0])
    hosts, workers = [host for host, _ in pairs], [worker for _, worker in pairs]
    gpus = ray.get([worker.get_gpu_ids.remote() for worker in workers])
    shared = {
        "RONDEL_RENDEZVOUS": ray.get(workers[0].reserve_rendezvous.remote(len(nodes) == 1)),
        "RONDEL_SECRET": secrets.token_hex(16),
    }
    updates = []
    for rank, (host, worker) in enumerate(pairs):
        variables = shared | variables_of(rank, hosts) | {"HOROVOD_HOSTNAME": nodes[host]}
        if uses_gpus:  # A rank picks its GPU by its local rank, and reaches its peers' directly.
            ids = [gpu for x, own in zip(hosts, gpus, strict=True) if x == host for gpu in own]
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, dict.fromkeys(ids)))
        updates.append(worker.update_env_vars.remote(variables))
    ray.get(updates)
    return workers


def variables_of(rank: int, hosts: list[int]) -> dict[str, object]:
    place = locate(rank, hosts, "")
    names = ("rank", "size", "local_rank", "local_size", "cross_rank", "cross_size")
    return {
        "RANK": rank,
        "WORLD_SIZE": place.size,
        "LOCAL_RANK": place.local_rank,
        "LOCAL_WORLD_SIZE": place.local_size,
        **{f"HOROVOD_{name.upper()}": getattr(place, name) for name in names},
    }
