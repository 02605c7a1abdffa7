"""One generation of an elastic job: its ranks, their start-up, and how it has ended."""

import math
from dataclasses import dataclass, field

from rondel._command.supervisor.elastic.roster import Node, Worker


@dataclass
class Generation:
    number: int = 0  # There is none yet.
    workers: list[Worker] = field(default_factory=list)  # by rank, with those that have gone
    parts: dict[Worker, str] = field(default_factory=dict)  # of the allgather in progress
    started: set[Worker] = field(default_factory=set)
    is_changing: bool = False  # Its members were sent `change`.
    has_ended: bool = False  # They were sent `end`.
    has_loss: bool = False  # A member has gone without being dismissed.
    is_settled: bool = False  # All are back, and its failure is counted.
    complaint: str = ""  # the text of the first `failed`
    complained_at: float = math.inf
    cuts: list[tuple[Node, Node]] = field(default_factory=list)  # who cannot reach whom

    @property
    def is_up(self) -> bool:
        return len(self.started) == len(self.workers)

    def gather(self, worker: Worker, part: str) -> str | None:
        """Return the result of the allgather, if this was its last part."""
        self.parts[worker] = part
        if self.has_ended or len(self.parts) < len(self.workers):
            return None
        return "".join(map(self.parts.pop, self.workers))

    def needs_more_complaints(self) -> bool:
        """With three hosts or more, one broken connection does not show which are cut off."""
        return len({x.node for x in self.workers}) > 2 and any(a is not b for a, b in self.cuts)

    def note_complaint(self, worker: Worker, rank: int, text: str, now: float) -> None:
        if not self.complaint:
            self.complaint, self.complained_at = text or "the ranks have lost contact", now
        if 0 <= rank < len(self.workers):
            self.cuts.append((worker.node, self.workers[rank].node))
