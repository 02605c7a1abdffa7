"""The decisions of an elastic job: who is in each generation, and when the job ends.

This has no threads, clock or I/O. Each event calls an on_*() method, and decide() follows soon.
A new generation starts only when each member is ready or has gone. By then all that they have sent
has arrived, and so the real cause of a failure is known.
"""

import math
import signal
from dataclasses import dataclass

from rondel._command import signals
from rondel._command.job import Elasticity
from rondel._command.supervisor.connection import CONNECT_SECONDS
from rondel._command.supervisor.elastic.generation import Generation
from rondel._command.supervisor.elastic.roster import (
    WHOLE_HOST,
    Link,
    Node,
    Stage,
    Worker,
    cheapest_side,
    counted,
    describe,
    name_of,
)
from rondel._command.supervisor.elastic.staffing import Effects, Staff

# An attempt that always fails at the same step may still commit after its sync, and once or twice.
PROGRESS_COMMITS = 4
COMPLAINT_SECONDS = 0.5  # for which the other ranks may say whom they cannot reach
RECOVERY_SECONDS = 0.5  # for which no replacement starts, and so takes no core from the survivors
BATCH_SECONDS = 2  # A newcomer waits so long for others that are starting, to join with them.
NOTICE_SECONDS = 10  # A longer wait gets a line.
EXIT_SECONDS = 2  # The workers of a job that has failed have so long to exit.
KILLS = (-signal.SIGKILL, -signal.SIGTERM)


@dataclass(frozen=True)
class Outcome:
    status: int = 0
    cause: str = ""


class Membership:
    def __init__(self, rules: Elasticity, first_size: int, job: int, effects: Effects) -> None:
        self.rules, self.first_size, self.job, self.effects = rules, first_size, job, effects
        self.staff = Staff(rules, effects)
        self.generation = Generation()
        self.changes: list[str] = []  # since the last generation started
        self.failure: Outcome | None = None  # the first of a member, from which none has recovered
        self.resets = 0
        self.setbacks = 0  # generations that have failed since the last progress
        self.cuts: list[list[tuple[Node, Node]]] = []  # of each of those in which all stayed alive
        self.recovering_until = 0.0
        self.short_since: float | None = 0.0  # since when there are too few workers
        self.notice = ""  # what this generation's last line about a wait was about
        self.is_finishing = False  # A member has come to the end of the program.
        self.outcome: Outcome | None = None  # The job is ending before its work is done.
        self.deadline = math.inf
        self.is_over = False

    # Events

    def on_connected(self, node: Node) -> None:
        node.link, node.retries = Link.UP, 0

    def on_disconnected(self, node: Node, why: str) -> None:
        was_up, workers = node.link is Link.UP, list(node.workers.values())
        living = [worker for worker in workers if worker.stage is not Stage.DISMISSED]
        self.staff.retry_later(node)
        for worker in workers:
            self.staff.remove(worker)
        if living:
            cause = self.lose(living, f"dropped out with the host: {why}", 1)
            if not all(worker.reason_to_leave for worker in living):
                self.blame(living[0], Outcome(1, cause), is_error=False, slot=WHOLE_HOST)
        elif not (was_up or self.staff.next_number or self.rules.discovery_script):
            self.fail(Outcome(1, f"cannot start workers on {node.name}: {why}"))
        elif not was_up and node.retries == 1:
            self.effects.say(f"cannot reach {node.name}, which will be tried again: {why}")

    def on_line(self, worker: Worker, line: str) -> None:
        kind, *words = line.split(" ", 3)
        if worker.stage is Stage.DISMISSED:
            if kind == "ready":
                self.effects.tell([worker], "dismiss this worker has left the job")
        elif kind == "ready":
            if worker.stage is Stage.RUNNING and worker not in self.generation.started:
                self.end_generation(f"{name_of([worker])} has given up the start")
            self.staff.move(worker, Stage.READY)
        elif kind == "leaving":
            worker.is_signalled = True
        elif worker.rank is not None and words[:1] == [str(self.generation.number)]:
            self.on_report(worker, kind, words[1:])

    def on_report(self, worker: Worker, kind: str, words: list[str]) -> None:
        generation = self.generation
        match kind, words:
            case "data", _:
                if (result := generation.gather(worker, "".join(words))) is not None:
                    self.tell_running(f"data {generation.number} {result}")
            case "started", _:
                generation.started.add(worker)
            case "failed", [rank, *text]:
                generation.note_complaint(worker, int(rank), "".join(text), self.staff.now)
                if not generation.needs_more_complaints():
                    self.end_generation(generation.complaint)
            case "committed", [count, disk]:
                worker.has_committed = self.staff.has_state = True
                self.staff.is_on_disk |= disk == "1"
                if int(count) >= PROGRESS_COMMITS:
                    self.setbacks, self.cuts = 0, []
                    self.staff.forgive(worker)

    def on_hung_up(self, worker: Worker) -> None:
        worker.hung_up_at = self.staff.now

    def on_silent(self, worker: Worker) -> None:
        self.give_up(worker, f"fell silent for {self.rules.silence_seconds:g} s")

    def on_exit(self, worker: Worker, status: int) -> None:
        self.staff.remove(worker)
        if worker.stage is Stage.DISMISSED:
            return
        is_member = self.is_needed(worker)
        others_stay = any(not each.is_signalled for each in self.staff.members())
        if is_member and not status and not (worker.is_signalled and others_stay):
            self.is_finishing = self.generation.has_loss = True
            self.changes += describe([(worker, "finished")])
            if worker not in self.generation.started:
                self.end_generation(self.changes[-1])
            return
        shell_status = signals.shell_status(status) or int(not is_member)
        cause = self.lose([worker], signals.ending_of(status), shell_status)
        if not worker.reason_to_leave:
            self.blame(worker, Outcome(shell_status, cause), status not in KILLS, worker.slot)

    def on_stop(self, number: int) -> None:
        """The members may go on to their next commit."""
        self.outcome = self.outcome or Outcome(128 + number)

    def on_tick(self, seconds: float) -> None:
        self.staff.now += seconds
        now, generation = self.staff.now, self.generation
        for node in list(self.staff.nodes.values()):
            if node.link is Link.CONNECTING and node.retry_at <= now:
                self.on_disconnected(node, f"there was no answer in {CONNECT_SECONDS} s")
        if now - generation.complained_at >= COMPLAINT_SECONDS:
            self.end_generation(generation.complaint)
        is_awaited = any(each.stage is Stage.READY for each in self.staff.members())
        limit = self.rules.timeout_seconds if generation.number else math.inf
        for worker in list(self.staff.workers.values()):
            if is_awaited and now - worker.hung_up_at >= self.rules.silence_seconds:
                self.give_up(worker, "closed the connection, but did not exit")
            elif worker.stage is Stage.STARTING and now - worker.since > limit:
                self.give_up(worker, f"did not call init() in {limit:g} s")

    # Failures

    def is_needed(self, worker: Worker) -> bool:
        """The workers that wait for the first generation count as its members."""
        return worker.rank is not None or not self.generation.number

    def give_up(self, worker: Worker, what: str) -> None:
        if worker.stage is not Stage.DISMISSED:
            self.staff.kill(worker)
            cause = self.lose([worker], what, 1)
            self.blame(worker, Outcome(1, cause), is_error=False, slot=worker.slot)

    def lose(self, workers: list[Worker], what: str, status: int) -> str:
        """Take note of workers of one host that have gone, and return the cause."""
        members = list(filter(self.is_needed, workers))
        cause = f"{name_of(members or workers)} {what}"
        if not members:
            if not self.outcome:
                self.effects.say(f"before joining, {cause}")
            return cause
        self.changes.append(cause)
        self.failure = self.failure or (Outcome(status, cause) if status else None)
        self.generation.has_loss = True
        self.recovering_until = self.staff.now + RECOVERY_SECONDS
        self.end_generation(cause)
        return cause

    def blame(self, worker: Worker, failure: Outcome, is_error: bool, slot: int) -> None:
        """If only newcomers fail, as when the script was edited, the host's members may stay."""
        node, evicts = worker.node, self.is_needed(worker)
        if self.outcome or self.is_finishing or not self.staff.count_failure(node, slot, is_error):
            return
        why = f"{counted(self.rules.max_failures, 'failure')} in a row"
        has_other_host = any(x.usable_slots for x in self.staff.nodes.values() if x is not node)
        if has_other_host or (not evicts and len(self.staff.members()) >= self.rules.min_ranks):
            self.staff.set_aside(node, f"after {why}, {failure.cause}", evicts)
        else:
            self.failure = self.failure if evicts and self.failure else failure
            self.give_up_job(f"no host is left after {why}")

    def give_up_job(self, why: str) -> None:
        first = self.failure or Outcome(1, "; ".join(self.changes))
        cause = f"the job ends, since {why}" + (f": {first.cause}" if first.cause else "")
        self.fail(Outcome(first.status, cause))

    def fail(self, outcome: Outcome) -> None:
        if not self.outcome:
            self.outcome, self.deadline = outcome, self.staff.now + EXIT_SECONDS
            self.end_generation(outcome.cause)

    def end_generation(self, cause: str) -> None:
        if not self.generation.has_ended:
            self.generation.has_ended = True
            self.tell_running(f"end {self.generation.number} {cause}")

    def tell_running(self, line: str) -> None:
        self.effects.tell(self.staff.in_stage(Stage.RUNNING), line)

    def settle(self) -> None:
        """Count the generation's failure, now that all its members are back or have gone."""
        generation = self.generation
        generation.is_settled = True
        self.setbacks += bool(generation.has_loss or generation.complaint)
        if generation.complaint and not generation.has_loss:
            self.changes.append(f"all ranks are alive, but {generation.complaint}")
            self.cuts.append(generation.cuts)
            nodes = list(dict.fromkeys(worker.node for worker in generation.workers))
            if len(self.cuts) > 1 and len(nodes) > 1:
                cuts = [cut for each in self.cuts for cut in each]
                for node in cheapest_side(nodes, cuts, self.staff.holders()):
                    self.staff.set_aside(node, "its ranks are cut off from the others", evicts=True)
        if self.setbacks >= 2 * self.rules.max_failures:
            self.give_up_job(f"{self.setbacks} generations in a row have failed with no progress")

    # Decisions

    def is_at_reset_limit(self) -> bool:
        return self.rules.reset_limit is not None and self.resets >= self.rules.reset_limit

    def decide(self) -> None:
        if self.is_over:
            return
        if not self.outcome:
            self.release_newcomers()
            members = self.staff.members()
            if any(each.stage is Stage.RUNNING for each in members):
                self.watch_generation(members)
            else:
                self.regroup()
        self.staff.tidy()
        if self.outcome:
            self.wind_down()
        elif self.may_start_workers():
            self.staff.fill(self.first_size)
        is_empty = all(each.is_killed for each in self.staff.workers.values())
        is_done = (self.outcome or self.is_finishing) and is_empty
        if is_done or self.staff.now >= self.deadline:
            self.is_over, outcome = True, self.outcome or self.failure or Outcome()
            self.effects.finish(outcome.status, outcome.cause)

    def release_newcomers(self) -> None:
        for worker in self.staff.newcomers():
            if self.is_finishing and self.generation.number:
                self.staff.dismiss(worker, "the job has finished")
            elif worker.reason_to_leave:
                self.staff.dismiss(worker, f"this worker leaves {worker.reason_to_leave}")

    def may_start_workers(self) -> bool:
        if self.is_finishing:
            return False
        if not self.generation.number:  # The others may be about to fail in the same way.
            return not (self.failure and self.staff.in_stage(Stage.STARTING))
        if len(self.staff.members()) < self.rules.min_ranks:
            return True
        is_recovering = self.generation.has_loss or not self.generation.is_up
        return not (is_recovering and self.staff.now < self.recovering_until)

    def watch_generation(self, members: list[Worker]) -> None:
        now = self.staff.now
        if back := [each.since for each in members if each.stage is Stage.READY]:
            if now - min(back) >= NOTICE_SECONDS:
                late = describe((x, "must still come") for x in members if x.stage is Stage.RUNNING)
                self.note_wait("late", f"the next generation waits: {'; '.join(late)}")
        elif not self.is_finishing:
            staying, joining = self.staff.plan()
            is_batch_open = self.staff.in_stage(Stage.STARTING) and all(
                now - each.since < BATCH_SECONDS for each in joining
            )
            may_grow = not (is_batch_open or self.is_at_reset_limit())
            if len(staying) < len(members) or (joining and may_grow):
                self.ask_for_change()
            elif (kept := self.staff.kept()) and len(members) == 1 and not joining:
                self.note_wait(
                    "kept", f"{name_of([kept])} stays until another worker has the state"
                )

    def ask_for_change(self) -> None:
        generation = self.generation
        if generation.is_up and not (generation.is_changing or generation.has_ended):
            generation.is_changing = True
            self.tell_running(f"change {generation.number}")

    def note_wait(self, subject: str, text: str) -> None:
        if self.notice != subject:
            self.notice = subject
            self.effects.say(text)

    def regroup(self) -> None:
        """No member is in a generation."""
        is_first = not self.generation.number
        if not (is_first or self.generation.is_settled):
            self.settle()
        if self.outcome:
            return
        if self.is_finishing:
            self.regroup_to_finish()
        elif is_first and self.failure and not self.staff.workers:
            self.give_up_job("all workers have failed")
        elif not (is_first or self.staff.holders() or self.staff.is_on_disk):
            self.give_up_job("no worker that has its state is left, and none is on disk")
        else:
            staying, joining = self.staff.plan()
            self.dismiss_leavers([each for each in self.staff.members() if each not in staying])
            self.start_or_wait(staying, joining)

    def regroup_to_finish(self) -> None:
        ready = self.staff.in_stage(Stage.READY)
        if self.generation.number and not self.staff.holders():
            for worker in ready:
                self.staff.dismiss(worker, "the job has finished")
        elif ready and not self.staff.in_stage(Stage.STARTING):
            self.start(ready)

    def dismiss_leavers(self, leavers: list[Worker]) -> None:
        self.changes += describe((each, f"left {each.reason_to_leave}") for each in leavers)
        for worker in leavers:
            self.staff.dismiss(worker, f"this worker leaves {worker.reason_to_leave}")

    def start_or_wait(self, staying: list[Worker], joining: list[Worker]) -> None:
        is_first, now = not self.generation.number, self.staff.now
        if self.short_since is None:
            self.short_since = now
        needed = self.first_size if is_first else self.rules.min_ranks
        waited = now - self.short_since
        is_late = waited >= self.rules.timeout_seconds
        if not is_first and self.is_at_reset_limit():
            if self.changes:
                self.give_up_job(f"it has reached its --reset-limit of {self.rules.reset_limit}")
                return
            joining = []
        size = len(staying) + len(joining)
        shortage = f"{size} of the {counted(needed, 'rank')} that it needs"
        if size < (slots := self.staff.usable_slots()) < needed:
            shortage = f"{counted(slots, 'slot')} for the {counted(needed, 'rank')} that it needs"
        if size >= needed:
            if is_late or not (is_first and self.staff.in_stage(Stage.STARTING)):
                self.start(staying + joining)
        elif is_late:
            self.give_up_job(f"after {self.rules.timeout_seconds:g} s it has only {shortage}")
        elif self.staff.most_slots_to_come() < needed:
            self.give_up_job(f"its hosts have fewer than {counted(needed, 'slot')} left")
        elif waited >= NOTICE_SECONDS and not (is_first and self.staff.usable_slots() >= needed):
            self.note_wait("short", "; ".join([f"the job waits, with {shortage}", *self.changes]))

    def start(self, workers: list[Worker]) -> None:
        number, workers = self.generation.number + 1, self.staff.in_rank_order(workers)
        joining = [worker for worker in workers if worker.rank is None and number > 1]
        for rank, worker in enumerate(workers):
            worker.rank = rank
            self.staff.move(worker, Stage.RUNNING)
        changes = "; ".join(self.changes + describe((each, "joined") for each in joining))
        text = f"generation {number} has {counted(len(workers), 'rank')}"
        text += f": {changes}" if changes else ""
        for rank, worker in enumerate(workers):
            self.effects.tell([worker], f"start {number} {rank} {len(workers)} {self.job} {text}")
        if changes:
            self.effects.say(text)
            self.resets += number > 1
        self.generation = Generation(number, workers)
        self.changes, self.short_since, self.notice = [], None, ""
        if not self.is_finishing:
            self.failure = None

    def wind_down(self) -> None:
        self.ask_for_change()
        for worker in self.staff.in_stage(Stage.READY):
            self.staff.dismiss(worker, "the job is ending")
        if self.generation.number:
            for worker in self.staff.in_stage(Stage.STARTING):
                self.staff.kill(worker)
