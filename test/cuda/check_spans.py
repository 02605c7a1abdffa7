"""Check the GPU's spans in the trace of a job with one device allreduce, an average."""

import json
import sys
from pathlib import Path

STAGES = {
    "nccl": ["nccl"],  # The tensor has 1 MiB, so it is not packed.
    "ipc": ["pack", "reduce", "unpack"],
    "staged": ["pack", "download", "upload", "unpack"],
}
SLACK_US = 50  # the driver's times are single floats

events = json.loads(Path(sys.argv[1]).read_text())["traceEvents"]
batches = [event for event in events if event.get("cat") == "batch"]
batches = [batch for batch in batches if batch["args"]["path"] in STAGES]
assert len(batches) == 2, batches
for batch in batches:
    spans = [e for e in events if e.get("cat") == "gpu" and e["pid"] == batch["pid"]]
    assert [span["name"] for span in spans] == STAGES[batch["args"]["path"]], spans
    clock = batch["ts"]
    for span in spans:
        assert span["ts"] >= clock - SLACK_US, (span, clock)
        assert span["dur"] > 0, span
        clock = span["ts"] + span["dur"]
    assert clock <= batch["ts"] + batch["dur"], (spans, batch)
