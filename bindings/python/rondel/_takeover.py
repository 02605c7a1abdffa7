"""What `rondel run --take-over` passes to the ranks. The work is in _rondel_hooks."""

import os
from collections.abc import Sequence
from pathlib import Path

import _rondel_hooks
from _rondel_hooks import takeover

STARTUP = str(Path(_rondel_hooks.__file__).resolve().with_name("startup"))


def environment(ranks_by_host: Sequence[int] = ()) -> dict[str, str]:
    """The variables under which any Python runs torch.distributed on Rondel."""
    inherited = os.environ.get("PYTHONPATH")
    others = inherited.split(os.pathsep) if inherited else []
    return {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([STARTUP, *others])),
        takeover.REQUEST: ",".join(map(str, ranks_by_host)) or "unknown",
    }
