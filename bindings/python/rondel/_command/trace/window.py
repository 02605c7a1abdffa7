"""Divide a stretch of one rank's time into compute, waiting and transfer, in microseconds."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate

Span = tuple[float, float]

PROMPT_SHARE = 0.1  # A call is prompt if it follows a result within this share of the gap.


@dataclass(slots=True)
class Split:
    total: float = 0
    waiting: float = 0
    transfer: float = 0

    def __add__(self, other: "Split") -> "Split":
        return Split(
            self.total + other.total, self.waiting + other.waiting, self.transfer + other.transfer
        )

    @property
    def compute(self) -> float:
        return max(self.total - self.waiting - self.transfer, 0)


def _covered(spans: list[Span], begin: float, end: float) -> float:
    """Return how much of the time from `begin` to `end` lies in any of the spans."""
    length = 0.0
    for first, last in sorted(spans):
        if first >= end:
            break
        if last > begin:
            length += min(last, end) - max(first, begin)
            begin = min(last, end)
    return length


class Window:
    """The events since the last cut. The trace lists events roughly by the time they ended."""

    def __init__(self) -> None:
        self.begin = 0.0
        self.blocked: list[Span] = []
        self.batches: list[Span] = []
        self.submissions: list[float] = []
        self.with_callback: list[Span] = []  # The negotiations of calls that had a callback.

    def __len__(self) -> int:
        return len(self.blocked) + len(self.batches) + len(self.submissions)

    def _since_last_submission(self, span: Span) -> Span:
        """Shorten a blocked span to after its last submission, since another thread was busy."""
        count = bisect_left(self.submissions, span[1])
        return (max(span[0], self.submissions[count - 1]), span[1]) if count else span

    def _graph_stalls(self, end: float) -> list[Span]:
        """Infer where a TensorFlow graph was waiting, since it blocks no thread.

        It waited from a call until the data had moved, if that call was the last of the step, or if
        the next followed so promptly that it must have needed the result. A call with no elements
        has its result as soon as it is agreed.
        """
        calls = sorted(span for span in self.with_callback if span[0] < end)
        batches = sorted(self.batches) if calls else []
        moved = [0, *accumulate((span[1] for span in batches), max)]
        stalls = []
        for at, agreed in calls:
            later = bisect_right(self.submissions, at)
            following = min([end, *self.submissions[later : later + 1]])
            done = moved[bisect_left(batches, (following,))]
            soon = following - PROMPT_SHARE * (following - at)
            if done > at and (soon <= done <= following or at == calls[-1][0]):
                stalls.append((at, done))
            elif soon <= agreed <= following:
                stalls.append((at, agreed))
        return stalls

    def cut(self, end: float, ends_step: bool) -> Split:
        """Account for the time up to `end`, and keep the events that reach beyond it."""
        begin, end = self.begin, max(self.begin, end)
        self.submissions.sort()
        stalls = [self._since_last_submission(span) for span in self.blocked]
        stalls += self._graph_stalls(end) if ends_step else []
        exposed = _covered(stalls, begin, end)
        waiting = _covered(stalls + self.batches, begin, end) - _covered(self.batches, begin, end)

        self.begin = end
        self.blocked = [span for span in self.blocked if span[1] > end]
        self.batches = [span for span in self.batches if span[1] > end]
        self.submissions = [at for at in self.submissions if at > end]
        self.with_callback = [span for span in self.with_callback if span[0] > end]
        return Split(end - begin, max(waiting, 0), max(exposed - waiting, 0))
