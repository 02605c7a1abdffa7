"""An elastic job's decisions, with imitated hosts and workers and no time.

Each worker has a queue of orders and a queue of messages, so a test chooses what arrives first.
"""

from collections import deque
from dataclasses import dataclass, field

from rondel._command.job import Elasticity
from rondel._command.supervisor.elastic.membership import Membership


@dataclass
class Process:
    """It behaves like a program under elastic.run()."""

    number: int
    host: str
    slot: int
    orders: deque = field(default_factory=deque)
    messages: deque = field(default_factory=deque)  # lines, and last a status
    is_alive: bool = True
    has_called_init: bool = False
    is_held: bool = False  # It acts on no order.
    generation: int = 0  # 0 outside one
    rank: int = 0
    commits: int = 0
    is_changing: bool = False

    def call_init(self):
        self.has_called_init, self.generation = True, 0
        self.messages.append("ready")

    def exit(self, status):
        self.is_alive, self.generation = False, 0
        self.messages.append(status)

    def obey(self):
        match self.orders.popleft().split(" "):
            case ["start", generation, rank, *_]:
                assert self.has_called_init and not self.generation
                self.generation, self.rank = int(generation), int(rank)
                self.commits, self.is_changing = 0, False
                self.messages.append(f"data {generation} {self.rank:02x}")
            case ["dismiss", *_]:
                assert self.has_called_init and not self.generation
                self.exit(0)
            case [_, generation, *_] if int(generation) != self.generation:
                pass
            case ["data", generation, result]:
                assert bytes.fromhex(result) == bytes(range(len(result) // 2))
                self.messages.append(f"started {generation}")
            case ["change", _]:
                self.is_changing = True
            case ["end", *_]:
                self.call_init()


class SimulatedJob:
    def __init__(self, hosts, size, min_ranks, max_ranks=None, **rules):
        self.rules = Elasticity(min_ranks, max_ranks or size, **rules)
        self.membership = Membership(self.rules, size, 7, self)
        self.staff = self.membership.staff
        self.processes, self.connecting, self.connected = {}, [], set()
        self.unreachable, self.slow_hosts = set(), set()  # Workers of the latter reach no init().
        self.generations = []  # each a list of processes by rank
        self.lines, self.outcome, self.on_disk = [], None, 0
        self.list_hosts(hosts)

    # Effects

    def connect(self, host):
        assert host not in self.connected and host not in self.connecting
        self.connecting.append(host)

    def disconnect(self, host):
        (self.connected if host in self.connected else self.connecting).remove(host)
        for process in [each for each in self.processes.values() if each.host == host]:
            del self.processes[process.number]
            process.is_alive, process.generation = False, 0

    def launch(self, worker):
        place = (worker.node.name, worker.slot)
        assert place[0] in self.connected
        assert place not in [(each.host, each.slot) for each in self.processes.values()]
        self.processes[worker.number] = Process(worker.number, *place)

    def kill(self, worker):
        if (process := self.processes[worker.number]).is_alive:
            process.exit(-9)

    def tell(self, workers, line):
        for process in (self.processes[worker.number] for worker in workers):
            process.orders.append(line)
            if line.startswith("start"):
                number = int(line.split()[1])
                self.generations += [[]] * (number - len(self.generations))
                self.generations[-1].append(process)

    def say(self, text):
        self.lines.append(text)

    def finish(self, status, cause):
        assert not self.outcome
        self.outcome = (status, cause)

    # Events

    def handle(self, event, *arguments):
        if not self.outcome:
            event(*arguments)
            self.is_decision_due = True

    def decide(self):
        self.is_decision_due = False
        self.membership.decide()

    def list_hosts(self, hosts):
        self.handle(self.staff.list_hosts, hosts)

    def lose_host(self, host):
        self.handle(self.membership.on_disconnected, self.staff.nodes[host], "ssh has ended")

    def answer(self):
        if (host := self.connecting[0]) in self.unreachable:
            self.lose_host(host)
        else:
            self.connected.add(self.connecting.pop(0))
            self.handle(self.membership.on_connected, self.staff.nodes[host])

    def deliver(self, process):
        message, worker = process.messages.popleft(), self.staff.workers[process.number]
        if isinstance(message, str):
            self.handle(self.membership.on_line, worker, message)
        else:
            del self.processes[process.number]
            self.handle(self.membership.on_exit, worker, message)

    def possible_steps(self):
        if self.outcome:
            return
        if self.is_decision_due:
            yield self.decide
        if self.connecting:
            yield self.answer
        for process in self.processes.values():
            if process.messages:
                yield lambda process=process: self.deliver(process)
            if process.is_alive and process.orders and not process.is_held:
                yield process.obey
            if process.is_alive and not (
                process.has_called_init or process.host in self.slow_hosts
            ):
                yield process.call_init

    def settle(self):
        """Go on until only a commit, a fault or the clock could change anything."""
        while step := next(self.possible_steps(), None):
            step()
        return self

    def wait(self, seconds):
        for _ in range(int(seconds * 2)):
            self.settle().handle(self.membership.on_tick, 0.5)
        return self.settle()

    def commit_if_possible(self):
        members, number = self.members, len(self.generations)
        is_up = self.membership.generation.is_up
        if not (is_up and all(each.generation == number for each in members)):
            return False
        is_changing = any(each.is_changing for each in members)
        for each in members:
            each.commits += 1
            each.messages.append(f"committed {number} {each.commits} {self.on_disk}")
            if is_changing:
                each.call_init()
        return True

    def commit(self, times=1):
        for _ in range(times):
            assert self.settle().commit_if_possible()
        return self.settle()

    def exit(self, ranks, status):
        for process in [self.members[rank] for rank in ranks]:
            process.exit(status)
        return self.settle()

    def complain(self, rank, suspect):
        process = self.members[rank]
        process.messages.append(f"failed {process.generation} {suspect} rank {suspect} is lost")
        process.call_init()

    @property
    def members(self):
        return self.generations[-1] if self.generations else []

    @property
    def places(self):
        """Describe the last generation, as in "a0 a1 b0"."""
        return " ".join(f"{each.host}{each.slot}" for each in self.members)
