"""Suggest what to try next, with the largest gain first."""

from rondel._command.trace import formatting
from rondel._command.trace.report import Batches, Report

COSTLY_SHARE = 0.1  # of a step
SMALL_BATCH_BYTES = 256 * 1024
MANY_BATCHES = 8  # in a step
BRIEF_WAIT_MS = 0.2  # A wait this short for a batch is only the time to agree on it.


def _for_slow_ranks(report: Report) -> str:
    worst = report.slow_ranks[0]
    slow = {each.rank for each in report.slow_ranks}
    neighbours = {rank.rank for rank in report.per_rank if rank.host == worst.host}
    if worst.span is not None:
        return (
            f"See why the span {formatting.quoted(worst.span)} takes longer on rank {worst.rank}."
        )
    if worst.host and len(neighbours) > 1 and neighbours <= slow:
        host = formatting.printable(worst.host)
        return f"All ranks on {host} are late: check its load, disk and clocks, or leave it out."
    return (
        f"See what rank {worst.rank} does that the others do not: loading, logging, larger inputs, "
        "or sharing its cores. timeline_span() around the suspects shows which."
    )


def _batches_per_step(report: Report) -> float:
    return sum(each.batches for each in report.batches) / max(report.steps, 1)


def _is_unfused(report: Report, main: Batches) -> bool:
    small = main.bytes < SMALL_BATCH_BYTES * main.batches and main.calls < 2 * main.batches
    return small and _batches_per_step(report) >= MANY_BATCHES


def _for_transfer(report: Report, main: Batches) -> str:
    hosts = {rank.host for rank in report.per_rank}
    busy_ms = sum(each.busy_ms for each in report.batches) / max(report.steps, 1)
    if main.path == "mpi" and len(hosts) == 1 and not report.missing_ranks:
        return "One host's data goes in messages: unset RONDEL_SHM and RONDEL_HOST_ID."
    if main.path == "mpi" and main.dtype == "float32" and "reduce" in main.collective:
        return (
            "Halve the bytes with float16 or bfloat16 compression, and check that "
            "RONDEL_INTERFACE selects the fastest network."
        )
    if report.typical.transfer_ms > 0.75 * busy_ms:
        return (
            "Little of the transfer overlaps compute: submit each tensor as soon as it is ready, "
            "wait late, and leave a core free for the engine's thread."
        )
    return "Compute more for each exchange, with larger batches or backward_passes_per_step."


def advise(report: Report) -> list[str]:
    times = report.typical
    gains: list[tuple[float, str]] = []
    delay_ms = report.slow_ranks[0].delay_ms if report.slow_ranks else 0
    waiting_ms = max(times.waiting_ms - delay_ms, 0)
    main = report.batches[0] if report.batches else None
    if waiting_ms > BRIEF_WAIT_MS * _batches_per_step(report) and not report.missing_ranks:
        uneven = "Ranks take turns to be late: even out their inputs' sizes, and prefetch them."
        gains.append((waiting_ms, uneven))
        waiting_ms = 0
    if main and _is_unfused(report, main):
        fuse = "Small calls travel one by one: submit them asynchronously or as a list, then wait."
        gains.append((waiting_ms + times.transfer_ms, fuse))
    elif main:
        gains.append((times.transfer_ms, _for_transfer(report, main)))
    gains = [gain for gain in gains if times.share(gain[0]) >= COSTLY_SHARE]
    if report.slow_ranks:
        gains.append((delay_ms, _for_slow_ranks(report)))
    share = times.share(times.exposed_ms)
    return [text for _, text in sorted(gains, reverse=True)] or [
        f"Communication takes {share:.0%} of the time, with no one cause: look to the compute."
    ]
