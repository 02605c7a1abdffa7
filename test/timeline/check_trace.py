"""check_trace.py CHECK RANKS FILE...: hold traces to docs/timeline.md."""

import json
import socket
import sys
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

GRADIENTS, STEPS, TENSOR_BYTES = 40, 3, 256


class Trace:
    """A trace file, which has passed the checks that hold for all of them."""

    def __init__(self, path, job_size, was_killed=False):
        content = Path(path).read_bytes()
        if was_killed:  # perhaps inside a write, which leaves a remnant after the end
            content = b"".join(content.partition(b"\n]}\n")[:2])
        # Strict: invalid UTF-8 and raw control bytes are both errors.
        text = content.decode()
        document = json.loads(text, parse_float=Decimal)
        about = document["otherData"]
        assert about == {"format": "rondel", "version": 1, "ranks": job_size}, about
        self.path = path
        self.job = list(range(job_size))
        self.events = document["traceEvents"]
        self.ranks = sorted({event["pid"] for event in self.events})
        assert text.count("\n") == len(self.events) + 1, "not one event a line"
        self.check_process_rows()
        self.check_thread_rows()

    def metadata(self, name):
        return [e for e in self.events if e["ph"] == "M" and e["name"] == name]

    def of(self, rank, category):
        return [e for e in self.events if (e["pid"], e.get("cat")) == (rank, category)]

    def names(self, rank, category):
        return [event["name"] for event in self.of(rank, category)]

    def members(self, rank):
        return [name for b in self.of(rank, "batch") for name in b["args"]["members"]]

    def check_process_rows(self):
        rows = [(e["pid"], e["args"]["name"]) for e in self.metadata("process_name")]
        host = socket.gethostname()
        assert rows == [(r, f"rank {r} on {host}") for r in self.ranks], rows

    def check_thread_rows(self):
        """Viewers draw the spans of a track only if they nest."""
        tracks = defaultdict(list)
        for event in self.events:
            if event["ph"] == "X":
                assert event["ts"] >= 0 and event["dur"] >= 0, event
                tracks[event["pid"], event["tid"]].append(event)
        named = [(e["pid"], e["tid"]) for e in self.metadata("thread_name")]
        used = {(e["pid"], e["tid"]) for e in self.events if e["ph"] != "M"}
        assert sorted(named) == sorted(used), named
        for spans in tracks.values():
            open_until = []
            for span in sorted(spans, key=lambda e: (e["ts"], -e["dur"])):
                open_until = [t for t in open_until if t > span["ts"]]
                assert all(end(span) <= t for t in open_until), span
                assert not open_until or span["cat"] in ("blocked", "span"), span
                open_until.append(end(span))


def end(span):
    return span["ts"] + span["dur"]


def complete(trace):
    assert trace.ranks == trace.job, trace.ranks
    for rank in trace.ranks:
        remarks = [(e["name"], e["args"]) for e in trace.of(rank, "trace")]
        assert remarks == [("end", {"dropped": 0})], remarks


def check_batches(trace, calls):
    def summary(rank):
        return [(b["name"], b["args"]) for b in trace.of(rank, "batch")]

    numbers = [args["number"] for _, args in summary(0)]
    assert numbers == sorted(set(numbers)), numbers
    for rank in trace.ranks:
        assert summary(rank) == summary(0), f"rank {rank} ran other batches"
    reduced = Counter()
    for collective, args in summary(0):
        if collective == "allreduce":
            assert args["member_count"] == len(args["members"]), args
            assert args["bytes"] == TENSOR_BYTES * args["member_count"], args
            assert args["dtype"] == "float32" and args["path"], args
            reduced.update(args["members"])
    assert reduced == calls, reduced


def check_late_ranks(trace, rank):
    for late in trace.job:
        name = f"late{late}"
        waits = [e for e in trace.of(rank, "negotiation") if e["name"] == name]
        assert [w["args"]["last_rank"] for w in waits] == [late] * STEPS, waits
        if rank != late:
            assert all(wait["dur"] >= 30_000 for wait in waits), waits
            assert name in trace.names(rank, "blocked"), (rank, name)


def check_user_events(trace, rank):
    assert [e["args"]["step"] for e in trace.of(rank, "step")] == list(range(STEPS))
    spans = Counter(trace.names(rank, "span"))
    assert spans == {"backward": STEPS, "logging": 1}, spans
    track = {span["name"]: span["tid"] for span in trace.of(rank, "span")}
    assert track["backward"] != track["logging"], track
    for blocked in trace.of(rank, "blocked"):
        owner = "logging" if blocked["name"] == "metric" else "backward"
        assert blocked["tid"] == track[owner], blocked


def training(trace):
    complete(trace)
    names = [f"grad{i}" for i in range(GRADIENTS)] + [f"late{r}" for r in trace.job]
    calls = Counter(names * STEPS + ["metric"])
    check_batches(trace, calls)
    for rank in trace.ranks:
        negotiated = Counter(trace.names(rank, "negotiation"))
        assert {name: negotiated[name] for name in calls} == calls, negotiated
        check_late_ranks(trace, rank)
        check_user_events(trace, rank)


def start_and_stop(trace):
    complete(trace)
    for rank in trace.ranks:
        assert trace.members(rank).count(trace.path) == 1, trace.members(rank)
        assert not trace.of(rank, "step") and not trace.of(rank, "span")
    text = Path(trace.path).read_text()
    assert "outside" not in text
    assert ("first.json" in text) != ("second.trace" in text)


def hostile_names(trace):
    complete(trace)
    names = [
        '"}]}\\',
        "two\n]}\nlines",
        "%s%n",
        "gewicht \xe4 \U0001f525",
        "\ufffd" * 3,
        "\x01" * 1024,
        bytes(range(1, 128)).decode() + "\ufffd" * 128,
    ]
    for rank in trace.ranks:
        assert trace.names(rank, "span") == names
        assert set(names) <= set(trace.names(rank, "negotiation"))
        assert set(names) <= set(trace.members(rank))


def full_disk(trace):
    assert trace.ranks == trace.job
    for rank in trace.ranks:
        whole = rank != 1
        assert (len(trace.of(rank, "span")) == 10000) == whole, rank
        assert trace.names(rank, "trace") == ["end"] * whole, rank


def cut_short(trace):
    for rank in trace.ranks:
        assert "end" not in trace.names(rank, "trace"), rank


def ended(trace):
    complete(trace)
    for rank in trace.ranks:
        assert trace.members(rank) == ["before the end"], trace.members(rank)


def killed(trace):
    (rank,) = trace.ranks
    assert trace.path == f"killed.rank{rank}.json"
    assert "before the kill" in trace.members(rank)
    assert trace.names(rank, "span") == ["last words"]


def clocks(trace):
    """Even and odd ranks are two hosts, whose clocks are 1000 s apart."""
    complete(trace)
    origins_ns = []
    for rank in trace.ranks:
        (span,) = trace.of(rank, "span")
        assert span["ts"] > 0, span
        origins_ns.append(int(span["name"]) - span["ts"] * 1000)
    assert len(set(origins_ns[0::2])) == len(set(origins_ns[1::2])) == 1, origins_ns
    error_ns = abs(origins_ns[1] - origins_ns[0])
    print(f"the hosts' clocks are aligned within {error_ns:.0f} ns")
    assert error_ns < 100_000_000


def large(trace):
    complete(trace)
    names = [f'"{i:06}" of a very long list' for i in range(65536)]
    for rank in trace.ranks:
        assert [e["args"]["step"] for e in trace.of(rank, "step")] == list(range(20000))
        whole, cut = (batch["args"] for batch in trace.of(rank, "batch"))
        assert (whole["member_count"], cut["member_count"]) == (30000, 65536)
        assert whole["members"] == names[:30000]
        assert 30000 < len(cut["members"]) < 65536
        assert cut["members"] == names[: len(cut["members"])]


def own_file(trace):
    (rank,) = trace.ranks
    assert trace.names(rank, "trace") == ["end"]


CHECKS = [clocks, complete, full_disk, hostile_names, killed, large, own_file]
CHECKS += [cut_short, ended, start_and_stop, training]

if __name__ == "__main__":
    wanted, size, *paths = sys.argv[1:]
    (check,) = (c for c in CHECKS if c.__name__ == wanted)
    assert paths
    for trace_path in paths:
        check(Trace(trace_path, int(size), was_killed=check is killed))
