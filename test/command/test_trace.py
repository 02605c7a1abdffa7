"""Tests `rondel trace` on real jobs, and on made-up traces whose figures are known."""

import html.parser
import json
import os
import pty
import random
import tracemalloc

import pytest
from pytest_traces import report_on, text_of

from rondel._command import main
from rondel._command.trace.window import Window

SPECIAL_NAMES = [
    '</title></td><script>alert("x")</script>',
    "\"'><img src=x onerror=alert(1)>&amp;",
    "\x1b]0;title\x07\x1b[2J\u202e\r\n\ud800🔥",
    "W" * 1024,
]

LATE_RANK_JOB = """
import os, signal, sys, numpy, rondel
from events import delay_rank
rondel.init()
gradients = [numpy.ones(100, numpy.float32) for _ in range(4)]
for step in range(31):
    if sys.argv[1] != "unmarked":
        rondel.timeline_step(step)
    with rondel.timeline_span("load"):
        delay_rank(1, ".", seconds=0.03)
    handles = [rondel.allreduce_async(x, name=f"w{i}") for i, x in enumerate(gradients)]
    for handle in handles:
        rondel.synchronize(handle)
if rondel.rank() == 1 and sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
rondel.barrier()
"""


@pytest.mark.parametrize("kind", ["marked", "unmarked", "killed"])
def test_a_rank_that_is_30_ms_late_in_each_step_is_named(kind, mpirun, tmp_path):
    """The tests on made-up traces below check the exact delay."""
    job = mpirun(3, LATE_RANK_JOB, kind, env={"RONDEL_TIMELINE": "t.json"})
    assert (job.returncode != 0) == (kind == "killed") == (not (tmp_path / "t.json").exists())
    report = report_on(tmp_path / "t.json")
    slow = report["slow_ranks"][0]
    assert (slow["rank"], slow["span"]) == (1, "load") and slow["came_last"] > 0.8
    assert slow["delay_ms"] > 15 and report["per_rank"][1]["spans_ms"]["load"] > 28
    assert report["step_call"] == ("w0" if kind == "unmarked" else None)
    assert [rank["cut_short"] for rank in report["per_rank"]][1] == (kind == "killed")
    assert report["damaged_lines"] == 0
    assert "Rank 1 on " in text_of(tmp_path / "t.json")


class Job:
    """A step computes for 10 ms and any delay, meets its peers, and moves 8 MB in 4 ms."""

    def __init__(self, ranks=3, steps=10, delay=lambda rank, step: 0, **options):
        self.ranks, self.steps, self.delay = ranks, steps, delay
        self.name = options.get("name", lambda step: "w")
        self.host = options.get("host", lambda rank: f"node{rank // 2}")
        self.marks, self.blocks = options.get("marks", True), options.get("blocks", True)
        self.path = options.get("path", "shm")

    def step(self, rank, step, now):
        def span(cat, name, begin, end, **args):
            return {"name": name, "ph": "X", "ts": begin, "dur": end - begin, "cat": cat} | {
                "args": args
            }

        ready = [now + 1000 * (10 + self.delay(each, step)) for each in range(self.ranks)]
        met, name = max(ready), self.name(step)
        callback = {} if self.blocks else {"callback": True}
        batch = {"path": self.path, "dtype": "float32", "bytes": 8_000_000, "member_count": 2}
        events = [
            span("span", self.name(0), now, ready[rank]),
            span("negotiation", name, ready[rank], met, last_rank=ready.index(met), **callback),
            span("gpu", "pack", met, met + 500),
            span("batch", "allreduce", met, met + 4000, **batch),
            span("blocked" if self.blocks else "novel", name, ready[rank], met + 4000),
        ]
        return events, met + 4000

    def events(self, rank):
        yield {"name": "process_name", "ph": "M", "args": {"host": self.host(rank)}}
        now = 0
        for step in range(self.steps + 1):
            if self.marks:
                yield {"name": "", "ph": "i", "ts": now, "cat": "step", "args": {"step": step}}
            if step < self.steps:
                events, now = self.step(rank, step, now)
                yield from events
        yield {"name": "end", "ph": "i", "ts": now, "cat": "trace", "args": {"dropped": 0}}

    def write(self, path, ranks=None):
        lines = (
            json.dumps(event | {"pid": rank})
            for rank in ranks or range(self.ranks)
            for event in self.events(rank)
        )
        about = json.dumps({"format": "rondel", "version": 1, "ranks": self.ranks})
        path.write_text(f'{{"otherData":{about},"traceEvents":[' + ",\n".join(lines) + "\n]}\n")
        return path


@pytest.mark.parametrize(("following", "waiting"), [(1010, 1000), (1030, 1000), (1500, 10)])
def test_a_graph_that_goes_on_after_an_empty_call_was_held_up_by_it(following, waiting):
    """Another call's data may still be moving, or be yet to move, when the next call comes."""
    window = Window()
    window.with_callback = [(0, 1000), (5, 1000), (following, following + 10)]
    window.submissions = [begin for begin, _ in window.with_callback]
    window.batches = [(1020, 1100), (following + 10, following + 20)]
    assert window.cut(2000, ends_step=True).waiting == pytest.approx(waiting, abs=20)


def late(ms, *ranks):
    return lambda rank, step: ms * (rank in ranks)


def delays(report):
    return {each["rank"]: each["delay_ms"] for each in report["slow_ranks"]}


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.json"


@pytest.mark.parametrize("options", [{}, {"marks": False}, {"blocks": False}])
def test_a_step_is_divided_exactly(options, trace):
    report = report_on(Job(delay=late(6, 2), **options).write(trace))
    assert (report["format"], report["version"]) == ("rondel-report", 1)
    assert report["typical"] == {
        "total_ms": 20,
        "compute_ms": 10,
        "waiting_ms": 6,
        "transfer_ms": 4,
    }
    assert delays(report) == {2: 6}
    [batches] = report["batches"]
    assert (batches["gb_s"], batches["calls"], batches["batches"]) == (2, 20, 10)
    assert report["gpu_ms"] == {"pack": 5}


def test_the_words(trace):
    assert text_of(Job(delay=late(6, 2)).write(trace)).splitlines()[:7] == [
        "Job        3 ranks on 2 hosts, 200 ms, 10 steps",
        "Slow rank  Rank 2 on node1 is 6 ms late a step, and came last in 100% of calls.",
        "A step     20 ms = 10 ms compute (50%) + 6 ms waiting for peers (30%) + 4 ms exposed "
        "transfer (20%)",
        "Bandwidth  2 GB/s in allreduce of float32 over shm, 76.3 MiB in all",
        "Fusion     2 calls and 7.63 MiB to a batch",
        "GPU        5 ms in all: pack 5 ms",
        'Try        See why the span "w" takes longer on rank 2.',
    ]


@pytest.mark.parametrize(
    ("job", "slow", "advice"),
    [
        (Job(), {}, "overlaps"),
        (Job(ranks=1), {}, "overlaps"),
        (Job(ranks=2, delay=late(9, 0)), {0: 9}, "on rank 0"),
        (Job(ranks=6, delay=late(9, 2, 3)), {2: 9, 3: 9}, "on rank 2"),
        (Job(delay=lambda rank, step: 30 * (rank == step % 3)), {}, "take turns"),
        # The first step is a warm-up.
        (Job(delay=lambda rank, step: 900 * (rank == 0 == step)), {}, "overlaps"),
        (Job(delay=lambda rank, step: 90 * (rank == 1 and step == 5)), {1: 10}, "on rank 1"),
        (Job(path="mpi"), {}, "compression"),
        (Job(path="mpi", host=lambda rank: "one"), {}, "RONDEL_SHM"),
        (Job(delay=late(900, 0, 1, 2)), {}, "look to the compute"),
    ],
)
def test_conclusions_and_advice(job, slow, advice, trace):
    report = report_on(job.write(trace))
    assert delays(report) == slow
    assert advice in report["advice"][0]


def test_one_long_pause_does_not_hide_a_slow_rank(trace):
    job = Job(delay=lambda rank, step: 30 * (rank == 1) + 5000 * (rank == 0 and step == 5))
    report = report_on(job.write(trace))
    assert delays(report)[1] == 30 and 0 in delays(report)
    assert (report["longest_waits"][0]["last_rank"], report["longest_waits"][0]["wait_ms"]) == (
        0,
        5000,
    )


def test_without_steps_or_recurring_names_the_whole_run_is_divided(trace, tmp_path):
    Job(delay=late(6, 2), marks=False, name="#{}".format).write(trace)
    report = report_on(trace, "--html", tmp_path / "page.html")
    assert (report["steps"], delays(report)) == (0, {2: 60})
    assert list(report["typical"].values()) == [200, 100, 60, 40]
    assert "60 ms late in all" in (tmp_path / "page.html").read_text()


def test_the_files_of_a_killed_job(trace, tmp_path):
    job = Job(ranks=4, delay=late(6, 2))
    files = [job.write(tmp_path / f"t.rank{rank}.json", [rank]) for rank in range(4)]
    Job(ranks=9).write(tmp_path / "t.rank8.json", [8])  # An earlier job left this.
    text = files[0].read_text()
    files[0].write_text(text[: text.index('"step": 7')])
    files[1].write_text(files[1].read_text() + ',\n{"name":"to')
    files[3].write_text("")
    report = report_on(trace)
    assert report == report_on(*files)
    assert (delays(report), report["missing_ranks"], report["damaged_lines"]) == ({2: 6}, [3], 0)
    assert [rank["last_step"] for rank in report["per_rank"]] == [6, 10, 10]
    assert "Rank 0's stops at 140 ms, in step 6" in text_of(trace)
    assert delays(report_on(files[0])) == {2: 6}  # The others name it.


def test_damage_anywhere_gives_a_report_or_a_reason(trace, tmp_path, capsys):
    intact = Job(steps=4, delay=late(6, 2)).write(trace).read_bytes()
    chance = random.Random(1)
    junk = [
        b"",
        b"null",
        b"-1",
        b"1e999",
        b"NaN",
        b'"x"',
        b"[]",
        b"{}",
        b"0",
        b"\xff\0",
        b"9" * 400,
    ]
    reports = 0
    for _ in range(150):
        parts = intact.split(b": ")
        for at in chance.choices(range(len(parts)), k=3):
            parts[at] = chance.choice(junk) + parts[at][max(parts[at].find(b","), 0) :]
        trace.write_bytes(b": ".join(parts)[: chance.choice([None, chance.randrange(len(intact))])])
        status = main(["trace", "--json", str(trace), "--html", str(tmp_path / "page.html")])
        out, err = capsys.readouterr()
        assert json.loads(out, parse_constant=pytest.fail) if status == 0 else "trace: " in err
        reports += status == 0
    assert reports > 100


def test_bad_input_is_named(trace, tmp_path, capsys):
    def refusal(*arguments):
        assert main(["trace", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    assert "there is no" in refusal(trace)
    assert "Is a directory" in refusal(tmp_path)
    for text, reason in [("", "is empty"), ('{"traceEvents":[]}', "not a trace")]:
        trace.write_text(text)
        assert reason in refusal(trace)
    text = Job().write(trace).read_text()
    assert "a second time" in refusal(trace, trace)
    assert "job of 2 ranks" in refusal(trace, Job(ranks=2).write(tmp_path / "other.json"))
    assert "no folder" in refusal(trace, "--html", tmp_path / "missing/page.html")
    assert "is a trace" in refusal("--html", trace, trace) and trace.read_text() == text
    trace.write_text(text.replace('"version": 1', '"version": 2'))
    assert "version 2" in refusal(trace)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", SPECIAL_NAMES, ids=range(len(SPECIAL_NAMES)))
def test_names_stay_text(name, trace, tmp_path):
    def page_for(name):
        Job(delay=late(6, 2), name=lambda step: name, host=lambda rank: name).write(trace)
        assert text_of(trace, "--html", tmp_path / "page.html").replace("\n", "").isprintable()
        return Page(tmp_path / "page.html")

    plain, special = page_for("w"), page_for(name)
    assert (special.tags, special.attributes) == (plain.tags, plain.attributes)
    assert "script" not in special.tags and not {"src", "href"} & special.attributes
    assert name[:80] in special.text if name.isprintable() else "\\x1b]0;title" in special.text
    assert report_on(trace)["longest_waits"][0]["call"] == name


@pytest.mark.parametrize("marks", [True, False])
def test_memory_and_the_page_do_not_grow_with_the_trace(marks, trace, tmp_path, monkeypatch):
    monkeypatch.setattr("rondel._command.trace.job_totals.EVENTS_TO_INFER_FROM", 100)
    monkeypatch.setattr("rondel._command.trace.files.BLOCK_BYTES", 4096)

    def cost(steps):
        Job(ranks=1, steps=steps, marks=marks, name="#{}".format).write(trace)
        tracemalloc.start()
        text_of(trace, "--html", tmp_path / "page.html")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, (tmp_path / "page.html").stat().st_size

    short, long = cost(250), cost(2000)
    assert long[0] < 1.5 * short[0] and long[1] < 1.5 * short[1]


def test_progress_shows_on_a_terminal_alone(user, trace):
    Job().write(trace)
    assert user.rondel("trace", trace).err == ""
    screen, terminal = pty.openpty()
    job = user.start("python", "-m", "rondel", "trace", trace, stderr=terminal)
    assert "No rank is slower" in job.communicate()[0]
    shown = os.read(screen, 4096).decode()
    assert "#] 100%" in shown and shown.rstrip("\r").rpartition("\r")[2].isspace()
    os.close(screen)
    os.close(terminal)
