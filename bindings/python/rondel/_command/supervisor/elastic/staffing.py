"""Connect to the hosts of an elastic job, start its workers, and set aside hosts that fail."""

import math
from collections.abc import Iterable
from typing import Protocol

from rondel._command import signals
from rondel._command.job import Elasticity
from rondel._command.supervisor.connection import CONNECT_SECONDS, LOGINS_AT_ONCE
from rondel._command.supervisor.elastic.roster import WHOLE_HOST, Link, Node, Roster, Stage, Worker

LONGEST_RETRY_SECONDS = 60
# A worker that makes progress clears the kills of its slot at once, and the errors after this long.
ERROR_MEMORY_SECONDS = 600


class Effects(Protocol):
    """What the decisions do to the world. No method blocks, or calls back."""

    def connect(self, host: str) -> None: ...
    def disconnect(self, host: str) -> None: ...
    def launch(self, worker: Worker) -> None: ...
    def kill(self, worker: Worker) -> None: ...
    def tell(self, workers: Iterable[Worker], line: str) -> None: ...
    def say(self, text: str) -> None: ...
    def finish(self, status: int, cause: str) -> None: ...


class Staff(Roster):
    def __init__(self, rules: Elasticity, effects: Effects) -> None:
        super().__init__(rules)
        self.effects = effects
        self.now = 0.0  # It counts ticks, and so stands still while the supervisor is suspended.

    def move(self, worker: Worker, stage: Stage) -> None:
        worker.stage, worker.since = stage, self.now

    def kill(self, worker: Worker) -> None:
        worker.is_killed = True
        self.move(worker, Stage.DISMISSED)
        self.effects.kill(worker)

    def dismiss(self, worker: Worker, why: str) -> None:
        """Only a worker that waits in init() can be told."""
        if worker.stage is Stage.READY:
            self.effects.tell([worker], f"dismiss {why}")
            self.move(worker, Stage.DISMISSED)
        else:
            self.kill(worker)

    def fill(self, needed: int) -> None:
        """The first workers start together, when there are `needed` slots for them."""
        vacancies = self.vacancies(self.now)
        nodes = dict.fromkeys(node for node, _ in vacancies)
        logins = sum(node.link is Link.CONNECTING for node in self.nodes.values())
        for node in [x for x in nodes if x.link is Link.DOWN][: LOGINS_AT_ONCE - logins]:
            node.link, node.retry_at = Link.CONNECTING, self.now + CONNECT_SECONDS
            self.effects.connect(node.name)
        reachable = [(node, slot) for node, slot in vacancies if node.link is Link.UP]
        is_awaited = any(node.link is not Link.UP and not node.retries for node in nodes)
        if self.next_number or (len(reachable) >= needed and not is_awaited):
            for node, slot in reachable:
                self.effects.launch(self.add(node, slot, self.now))

    def disconnect(self, node: Node) -> None:
        if node.link is not Link.DOWN:
            node.link, node.retry_at = Link.DOWN, self.now
            self.effects.disconnect(node.name)

    def retry_later(self, node: Node) -> None:
        """Spare hosts are tried first."""
        self.disconnect(node)
        node.retry_at = self.now + min(2 ** min(node.retries, 10), LONGEST_RETRY_SECONDS)
        node.retries += 1
        self.make_youngest(node)

    def tidy(self) -> None:
        """Release the hosts that are not used, and the workers that will not exit."""
        for node in list(self.nodes.values()):
            if node.is_set_aside and node.returns_at <= self.now:
                node.is_set_aside = False
                if not node.workers:
                    self.make_youngest(node)
            if not (node.usable_slots or node.workers):
                self.disconnect(node)
                if not node.is_set_aside:
                    del self.nodes[node.name]
        for worker in self.in_stage(Stage.DISMISSED):
            if not worker.is_killed and self.now - worker.since >= signals.GRACE_SECONDS:
                self.kill(worker)

    def count_failure(self, node: Node, slot: int, is_error: bool) -> bool:
        """Return whether the host has now failed too often."""
        (node.errors if is_error else node.kills)[slot] += 1
        is_too_often = node.errors[slot] + node.kills[slot] >= self.rules.max_failures
        return is_too_often and not node.is_set_aside

    def forgive(self, worker: Worker) -> None:
        del worker.node.kills[worker.slot], worker.node.kills[WHOLE_HOST]
        if self.now - worker.started_at >= ERROR_MEMORY_SECONDS:
            del worker.node.errors[worker.slot]

    def set_aside(self, node: Node, why: str, evicts: bool) -> None:
        node.set_aside(self.now, self.rules.cooldown_seconds)
        node.evicts = evicts
        span = f"for {node.cooldown_seconds:g} s" if node.cooldown_seconds else "from now on"
        what = "is set aside" if evicts else "gets no new workers"
        self.effects.say(f"{node.name} {what} {span}: {why}")

    def most_slots_to_come(self) -> float:
        if self.rules.discovery_script:
            return math.inf
        closed = {x for x in self.nodes.values() if x.is_set_aside and not x.cooldown_seconds}
        staying = sum(worker.node in closed for worker in self.members())
        return staying + sum(node.slots for node in self.nodes.values() if node not in closed)
