"""RayExecutor, which runs functions on ranks that are Ray's actors."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import ray

from horovod.ray._placement import Layout, check_room, number_workers, wait_for_group
from horovod.ray._worker import PEER_HAS_RAISED, BaseHorovodWorker

NO_ELASTIC = (
    "Rondel has no elastic jobs on Ray: give RayExecutor a fixed num_workers, or start the job "
    "with horovodrun --min-np"
)


@dataclass
class Settings:
    timeout_s: float = 30
    placement_group_timeout_s: float = 100
    nics: str | Iterable[str] | None = None

    def variables(self) -> dict[str, object]:
        found: dict[str, object] = {"RONDEL_START_SECONDS": math.ceil(self.timeout_s)}
        if self.nics:
            names = [self.nics] if isinstance(self.nics, str) else sorted(self.nics)
            found["RONDEL_INTERFACE"] = found["NCCL_SOCKET_IFNAME"] = ",".join(names)
        return found


def checked_count(name: str, value: object) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of 1 or more")
    return value


def gpus_of_a_worker(use_gpu: bool, gpus_per_worker: float | None) -> float:
    if gpus_per_worker is None:
        return int(use_gpu)
    if gpus_per_worker < 0 or bool(gpus_per_worker) != bool(use_gpu):
        raise ValueError(f"gpus_per_worker is {gpus_per_worker}, but use_gpu is {use_gpu}")
    return gpus_per_worker


def results_of(references: list[Any]) -> list[Any]:
    """Raise a worker's own error at once, and not the errors that it causes on its peers."""
    pending, results = references, {}
    while pending:
        [done], pending = ray.wait(pending)
        try:
            results[done] = ray.get(done)
        except ray.exceptions.RayTaskError as error:
            if PEER_HAS_RAISED not in str(error.cause):
                raise
    return [results[each] if each in results else ray.get(each) for each in references]


class RayExecutor:
    """A job whose ranks are Ray's actors. Each calls init() with no arguments.

    Pass `num_workers`, which Ray packs onto few nodes, or `num_hosts` and `num_workers_per_host`.
    Inside a placement group the workers take its resources, if `use_current_placement_group`.
    """

    @classmethod
    def create_settings(
        cls,
        timeout_s: float = 30,
        ssh_identity_file: str | None = None,
        ssh_str: str | None = None,
        placement_group_timeout_s: float = 100,
        nics: str | Iterable[str] | None = None,
    ) -> Settings:
        """`timeout_s` is how long init() waits for the other ranks. ssh is not used."""
        return Settings(timeout_s, placement_group_timeout_s, nics)

    def __init__(
        self,
        settings: Settings,
        num_workers: int | None = None,
        num_hosts: int | None = None,
        num_workers_per_host: int = 1,
        cpus_per_worker: float = 1,
        use_gpu: bool = False,
        gpus_per_worker: float | None = None,
        use_current_placement_group: bool = True,
        min_workers: int | None = None,
        max_workers: int | None = None,
        reset_limit: int | None = None,
        cooldown_range: object = None,
        elastic_timeout: int = 600,
        override_discovery: bool = True,
    ) -> None:
        if any(x is not None for x in (min_workers, max_workers, reset_limit, cooldown_range)):
            raise NotImplementedError(
                "min_workers, max_workers, reset_limit and cooldown_range cannot be used. "
                + NO_ELASTIC
            )
        if (num_workers is None) == (num_hosts is None):
            raise ValueError("pass either num_workers or num_hosts")
        each = cpus_per_worker, gpus_of_a_worker(use_gpu, gpus_per_worker)
        if num_hosts is None:
            self._layout = Layout(checked_count("num_workers", num_workers), 1, "PACK", *each)
        else:
            hosts = checked_count("num_hosts", num_hosts)
            per_host = checked_count("num_workers_per_host", num_workers_per_host)
            self._layout = Layout(hosts, per_host, "STRICT_SPREAD", *each)
        self.settings = settings
        self.workers: list[Any] = []  # by rank
        self._uses_current_group = use_current_placement_group
        self._own_group: Any = None
        self._outcomes: list[Any] = []  # of the latest call on all ranks

    def start(
        self,
        executable_cls: type | None = None,
        executable_args: Iterable[Any] | None = None,
        executable_kwargs: Mapping[str, Any] | None = None,
        extra_env_vars: Mapping[str, object] | None = None,
    ) -> None:
        """Start the workers. Each makes an `executable_cls`, which execute() passes on."""
        if self.workers:
            raise ValueError("this RayExecutor has been started already")
        args, kwargs = list(executable_args or ()), dict(executable_kwargs or {})

        def make_executable(worker: BaseHorovodWorker) -> None:
            worker.executable = executable_cls(*args, **kwargs) if executable_cls else None

        try:
            self._make_workers()
            variables = self.settings.variables() | dict(extra_env_vars or {})
            ray.get([worker.update_env_vars.remote(variables) for worker in self.workers])
            results_of(self._on_all(make_executable))
        except BaseException:
            self._release()
            raise

    def _make_workers(self) -> None:
        group = ray.util.get_current_placement_group() if self._uses_current_group else None
        if group is None:
            group = self._own_group = self._layout.make_group()
            wait_for_group(group, self.settings.placement_group_timeout_s)
        else:
            check_room(group, self._layout)
        self.workers = self._layout.make_workers(group, is_ours=group is self._own_group)
        self.workers = number_workers(self.workers, bool(self._layout.gpus_per_worker))

    def _started_workers(self) -> list[Any]:
        if not self.workers:
            raise ValueError("this RayExecutor has no workers: call start() first")
        return self.workers

    def _on_all(self, function: Callable[[BaseHorovodWorker], Any]) -> list[Any]:
        pairs = [
            worker.execute_with_peers.options(num_returns=2).remote(function, self._outcomes)
            for worker in self._started_workers()
        ]
        self._outcomes = [outcome for _, outcome in pairs]
        return [result for result, _ in pairs]

    def execute(self, fn: Callable[[Any], Any], callbacks: object = None) -> list[Any]:
        """Call `fn` on each worker's executable, and give the results in rank order.

        As in Horovod, `callbacks` are for elastic jobs, and are not called.
        """
        return results_of(self._on_all(lambda worker: fn(worker.executable)))

    def execute_single(self, fn: Callable[[Any], Any]) -> Any:
        """Call `fn` on the executable of rank 0 alone."""
        return ray.get(self._started_workers()[0].execute.remote(fn))

    def run(
        self,
        fn: Callable[..., Any],
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        callbacks: object = None,
    ) -> list[Any]:
        """Call `fn(*args, **kwargs)` on each worker, and give the results in rank order."""
        return results_of(self.run_remote(fn, args, kwargs))

    def run_remote(
        self,
        fn: Callable[..., Any],
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """As run(), but return at once, with a reference for ray.get() to each result."""
        args, kwargs = list(args or ()), dict(kwargs or {})
        return self._on_all(lambda _: fn(*args, **kwargs))

    def shutdown(self) -> None:
        """End the workers. Unless a call still runs, they first stop their engines in order."""
        count = len(self.workers)
        try:
            if count and not ray.wait(self._outcomes, num_returns=count, timeout=0)[1]:
                ray.wait([worker.stop.remote() for worker in self.workers], num_returns=count)
        finally:
            self._release()

    def _release(self) -> None:
        for worker in self.workers:
            ray.kill(worker)
        if self._own_group is not None:
            ray.util.remove_placement_group(self._own_group)
        self.workers, self._own_group, self._outcomes = [], None, []


class ElasticRayExecutor:
    """Scripts can import this, but it raises when it is used."""

    @staticmethod
    def create_settings(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"ElasticRayExecutor cannot be used. {NO_ELASTIC}")

    __new__ = create_settings
