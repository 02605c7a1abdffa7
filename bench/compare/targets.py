"""Who is compared with whom, and how many times as fast Rondel is meant to be."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from contenders import MPIS
from results import Part

TRAINING = "training step"
TORCH_SETS = [
    f"{model}, {way}" for model in ("resnet50", "bert-base") for way in ("in place", "optimizer")
]
ALL_MPIS = [column for mpi in MPIS for column in (mpi, f"{mpi}, tuned")]


@dataclass
class Rival:
    """The fastest of some columns, in each row."""

    name: str
    columns: list[str]
    target: Callable[[str], float | None]


@dataclass
class Comparison:
    title: str
    part: str
    ours: str
    others: list[str]
    rivals: list[Rival]


@dataclass
class Outcome:
    ratio: float  # of the medians
    at_best: float  # of each side's fastest round
    rounds: list[float]
    target: float | None

    @property
    def missed(self) -> bool:
        """Both must reach it, since a median may be of jobs whose cores lay far apart."""
        return self.target is not None and min(self.ratio, self.at_best) < self.target


def judge(part: Part, ours: str, rival: Rival, workload: str) -> Outcome:
    theirs = min((part.rounds(column, workload) for column in rival.columns), key=statistics.median)
    rounds = [a / b for a, b in zip(theirs, part.rounds(ours, workload), strict=True)]
    ratio = statistics.median(theirs) / part.median(ours, workload)
    fastest = min(part.fastest(column, workload) for column in rival.columns)
    return Outcome(ratio, fastest / part.fastest(ours, workload), rounds, rival.target(workload))


def against_mpi(workload: str) -> float | None:
    if not workload.isdigit():
        return 1.3 if workload in ("resnet50", "bert-base") else None
    size = int(workload)
    if size == 4 << 10:
        return 0.7
    if 64 << 10 <= size <= 1 << 20:
        return 1.5
    return 1.3 if size >= 16 << 20 else None


def peer(column: str, on_torch_sets: float | None = None) -> Rival:
    targets = {TRAINING: 1.0} | dict.fromkeys(TORCH_SETS, on_torch_sets)
    return Rival(column, [column], targets.get)


BESIDE_HOROVOD = ["Horovod", "Horovod, tuned"]
COMPARISONS = [
    Comparison(
        "MPI", "mpi", "Rondel", [*ALL_MPIS, "Floor"], [Rival("Best MPI", ALL_MPIS, against_mpi)]
    ),
    Comparison(
        "PyTorch",
        "torch",
        "Rondel",
        BESIDE_HOROVOD,
        [peer("Horovod", 5), peer("Horovod, tuned", 1.8)],
    ),
    Comparison("Newest PyTorch", "torch", "Rondel, newest", ["Gloo"], [peer("Gloo")]),
    Comparison(
        "TensorFlow",
        "tensorflow",
        "Rondel",
        BESIDE_HOROVOD,
        [peer("Horovod"), peer("Horovod, tuned")],
    ),
]
