"""The hosts and the workers of an elastic job, and the rules for who runs where.

A *member* has had a rank and is not dismissed, a *newcomer* has had none yet, and a *holder* is a
member that has the job's state.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from rondel._command.job import Elasticity

WHOLE_HOST = -1  # In place of a slot, this counts the losses of a host's connection.


class Link(Enum):
    DOWN = auto()
    CONNECTING = auto()
    UP = auto()


class Stage(Enum):
    STARTING = auto()  # It has not reached its first init().
    READY = auto()  # It waits in init().
    RUNNING = auto()  # It was given a generation, and has not come back.
    DISMISSED = auto()  # It has no part in the job, and keeps its slot until it exits.


@dataclass(eq=False)
class Node:
    """A host, with what the job knows of it."""

    name: str
    slots: int  # 0 if it is no longer listed
    link: Link = Link.DOWN
    workers: dict[int, "Worker"] = field(default_factory=dict)  # by slot
    retries: int = 0  # connections that have failed in a row
    retry_at: float = 0
    kills: Counter[int] = field(default_factory=Counter)  # by slot
    errors: Counter[int] = field(default_factory=Counter)
    is_set_aside: bool = False  # It gets no new workers.
    evicts: bool = False  # While it is set aside, its members must leave too.
    returns_at: float = math.inf
    cooldown_seconds: float = 0  # the last one

    @property
    def usable_slots(self) -> int:
        return 0 if self.is_set_aside else self.slots

    def set_aside(self, now: float, cooldown: tuple[float, float] | None) -> None:
        """Each cooldown is twice as long as the last, within the range."""
        self.is_set_aside = True
        self.kills.clear()
        self.errors.clear()
        if cooldown:
            self.cooldown_seconds = min(max(2 * self.cooldown_seconds, cooldown[0]), cooldown[1])
            self.returns_at = now + self.cooldown_seconds


@dataclass(eq=False)
class Worker:
    number: int
    node: Node
    slot: int
    started_at: float
    since: float  # when its stage began
    stage: Stage = Stage.STARTING
    rank: int | None = None  # in its last generation
    has_committed: bool = False
    is_signalled: bool = False
    is_killed: bool = False
    hung_up_at: float = math.inf

    @property
    def reason_to_leave(self) -> str:
        if self.is_signalled:
            return "on SIGTERM"
        if self.node.is_set_aside and (self.node.evicts or self.rank is None):
            return "because the host is set aside"
        if self.slot >= self.node.slots:
            return f"because the {'slot' if self.node.slots else 'host'} is no longer listed"
        return ""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def name_of(workers: list[Worker]) -> str:
    """Name workers of one host, as in "ranks 2, 3 on b (workers 2, 5)"."""
    plural, host = "s" * (len(workers) > 1), workers[0].node.name
    numbers = f"worker{plural} {', '.join(str(each.number) for each in workers)}"
    if any(each.rank is None for each in workers):
        return f"{numbers} on {host}"
    return f"rank{plural} {', '.join(str(each.rank) for each in workers)} on {host} ({numbers})"


def describe(events: Iterable[tuple[Worker, str]]) -> list[str]:
    """Make a clause for all workers of a host to which the same has happened."""
    groups: dict[tuple[Node, str], list[Worker]] = {}
    for worker, what in events:
        groups.setdefault((worker.node, what), []).append(worker)
    return [f"{name_of(workers)} {what}" for (_, what), workers in groups.items()]


class Roster:
    def __init__(self, rules: Elasticity) -> None:
        self.rules = rules
        self.nodes: dict[str, Node] = {}  # the oldest first
        self.workers: dict[int, Worker] = {}  # all that have not exited
        self.next_number = 0
        self.has_state = self.is_on_disk = False

    def list_hosts(self, slots: Mapping[str, int]) -> None:
        for node in self.nodes.values():
            node.slots = slots.get(node.name, 0)
        for name, count in slots.items():
            self.nodes.setdefault(name, Node(name, count))

    def make_youngest(self, node: Node) -> None:
        self.nodes[node.name] = self.nodes.pop(node.name)

    def add(self, node: Node, slot: int, now: float) -> Worker:
        worker = Worker(self.next_number, node, slot, now, now)
        self.workers[worker.number] = node.workers[slot] = worker
        self.next_number += 1
        return worker

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.number], worker.node.workers[worker.slot]

    def usable_slots(self) -> int:
        return sum(node.usable_slots for node in self.nodes.values())

    def in_stage(self, stage: Stage) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.stage is stage]

    def newcomers(self) -> list[Worker]:
        return [x for x in self.workers.values() if x.rank is None and x.stage != Stage.DISMISSED]

    def members(self) -> list[Worker]:
        living = (x for x in self.workers.values() if x.stage is not Stage.DISMISSED)
        return sorted((x for x in living if x.rank is not None), key=lambda x: x.rank or 0)

    def holders(self) -> list[Worker]:
        """Until the first commit, whatever the members have is the state."""
        return [each for each in self.members() if each.has_committed or not self.has_state]

    def kept(self) -> Worker | None:
        """Return the holder that is to leave, but must first hand the state over."""
        holders = self.holders()
        if not (holders and all(each.reason_to_leave for each in holders)):
            return None
        # A folder may be each host's own, and so serves only for replacements on these hosts.
        usable = {node for node in self.nodes.values() if node.usable_slots}
        is_safe = self.is_on_disk and usable and usable <= {each.node for each in holders}
        return None if is_safe else holders[0]

    def plan(self) -> tuple[list[Worker], list[Worker]]:
        """Return the members that would stay in a generation that began now, and who would join."""
        kept = self.kept()
        staying = [each for each in self.members() if each is kept or not each.reason_to_leave]
        room = max(self.rules.max_ranks - len(staying), int(staying == [kept]))
        return staying, self.admissible(staying)[:room]

    def in_rank_order(self, workers: Iterable[Worker]) -> list[Worker]:
        ages = {node: age for age, node in enumerate(self.nodes.values())}
        return sorted(workers, key=lambda worker: (ages[worker.node], worker.slot))

    def free_slots(self, now: float) -> Iterator[tuple[Node, int]]:
        for node in self.nodes.values():
            if node.link is not Link.DOWN or node.retry_at <= now:
                yield from ((node, x) for x in range(node.usable_slots) if x not in node.workers)

    def vacancies(self, now: float) -> list[tuple[Node, int]]:
        """List the slots to fill. A gap below a newcomer is always filled, since it keeps it out.

        A worker that leaves a usable slot is replaced there when it has exited. But the kept
        holder cannot leave before another has come.
        """
        gaps = {
            (worker.node, slot): None
            for worker in self.newcomers()
            for slot in range(min(worker.slot, worker.node.usable_slots))
            if slot not in worker.node.workers
        }
        kept = self.kept()
        living = [each for each in self.workers.values() if each is not kept]
        taken = sum(x.slot < x.node.usable_slots or not x.reason_to_leave for x in living)
        others = (each for each in self.free_slots(now) if each not in gaps)
        return [*gaps, *islice(others, max(0, self.rules.max_ranks - taken - len(gaps)))]

    def admissible(self, staying: list[Worker]) -> list[Worker]:
        """List the newcomers whose local rank would be their slot, and so names a free GPU."""
        inside, found = set(staying), []
        for node in self.nodes.values():
            for slot in range(node.usable_slots):
                if (worker := node.workers.get(slot)) in inside:
                    continue
                if not worker or worker.stage is not Stage.READY or worker.reason_to_leave:
                    break
                found.append(worker)
        return found


def cheapest_side(
    nodes: list[Node], cuts: list[tuple[Node, Node]], holders: list[Worker]
) -> list[Node]:
    """Choose the hosts to give up: the side with the fewest holders, and then the youngest.

    `nodes` has the oldest first, and `cuts` the pairs that have failed to reach each other.
    """
    cuts = [(a, b) for a, b in cuts if a is not b and a in nodes and b in nodes]
    sides = [[node] for node in nodes]
    if cuts:
        side_of = {cuts[0][0]: False}
        for _ in nodes:
            for a, b in (*cuts, *((b, a) for a, b in cuts)):
                if a in side_of:
                    side_of.setdefault(b, not side_of[a])
        sides = [[node for node in nodes if side_of.get(node) is x] for x in (False, True)]
    held = Counter(worker.node for worker in holders)
    return min(sides, key=lambda side: (sum(held[x] for x in side), -nodes.index(side[0])))
