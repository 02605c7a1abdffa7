"""These helpers record traces and report on them."""

import contextlib
import io
import json

import rondel
from rondel._command import main


@contextlib.contextmanager
def recording(path):
    """Record a trace, which every rank can read afterwards."""
    rondel.start_timeline(path)
    try:
        yield
    finally:
        rondel.stop_timeline()
    rondel.barrier()


def step_counts(path):
    """Count the steps that each rank has marked."""
    trace = json.loads(path.read_text())
    marks = [event["pid"] for event in trace["traceEvents"] if event.get("cat") == "step"]
    return [marks.count(rank) for rank in range(trace["otherData"]["ranks"])]


def text_of(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["trace", *map(str, arguments)]) == 0
    return out.getvalue()


def report_on(*arguments):
    return json.loads(text_of("--json", *arguments))
