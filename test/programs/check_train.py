"""Check a training run, whose output is on standard input: check_train.py CHECK [ARGUMENT...]"""

import json
import re
import sys
from array import array
from collections import Counter
from pathlib import Path

WEIGHTS = 785 * 256 + 257 * 128 + 129 * 10
LAYERS = ["dense1", "dense2", "dense3"]


def accuracy(least):
    (percent,) = re.findall(r"^Test accuracy: ([\d.]+)%$", sys.stdin.read(), re.MULTILINE)
    assert float(least) <= float(percent) < 100, percent


def same_weights(first, second):
    """One image left out of one batch moves some weight by more than 1e-4."""
    one, many = (array("f", Path(path).read_bytes()) for path in (first, second))
    assert len(one) == len(many) == WEIGHTS
    gaps = [abs(a - b) for a, b in zip(one, many, strict=True)]
    print("largest difference:", max(gaps))
    assert all(gap < 2e-6 for gap in gaps)
    assert any(one[-10:]), "the last biases are still 0, so nothing was learnt"


def trace(path, ranks, steps):
    text = Path(path).read_text("utf-8")
    assert len(text) < 8 << 20, "too large to open quickly"
    events = json.loads(text)["traceEvents"]
    spans = Counter((event["pid"], event["name"]) for event in events if event["ph"] == "X")
    for rank in range(int(ranks)):
        assert spans[rank, "forward"] == int(steps), spans
        assert spans[rank, "backward"] == int(steps) * len(LAYERS), spans
    for name in LAYERS:
        assert text.count(f'"{name}"') >= int(steps), name


globals()[sys.argv[1]](*sys.argv[2:])
