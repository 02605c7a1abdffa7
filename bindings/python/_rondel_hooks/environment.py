"""The names and environment variables that the command, the hooks and the backend share."""

import os
from collections.abc import Sequence

BACKEND_NAME = "rondel"
STARTUP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "startup")

# With 1, this asks for the take-over under any launcher.
SWITCH = "RONDEL_TAKE_OVER"
# `rondel run` asks with this. It holds the ranks on each host, as "4,2", or "unknown".
REQUEST = "_RONDEL_TAKE_OVER"
# This holds the pid of the rank's own process, so that its children know that they are not it.
RANK_PROCESS = "_RONDEL_RANK_PROCESS"
# This holds the job's size until the rank or one of its children makes a process group.
AWAITS_GROUP = "_RONDEL_AWAITS_GROUP"


def ranks_without_group() -> int:
    """Return the job's size until a process group connects its ranks, and 0 from then on."""
    return int(os.environ.get(AWAITS_GROUP, "0"))


def wants_takeover() -> bool:
    if (value := os.environ.get(SWITCH) or "0") not in ("0", "1"):
        raise ValueError(f'{SWITCH} is "{value}", but must be 0 or 1')
    return value == "1" or REQUEST in os.environ


def startup_path() -> str:
    """Return a PYTHONPATH under which any Python runs torch.distributed on Rondel."""
    inherited = os.environ.get("PYTHONPATH")
    others = inherited.split(os.pathsep) if inherited else []
    return os.pathsep.join(dict.fromkeys([STARTUP, *others]))


def for_takeover(ranks_by_host: Sequence[int] = ()) -> dict[str, str]:
    """Return the variables for the ranks of `rondel run --take-over`."""
    return {"PYTHONPATH": startup_path(), REQUEST: ",".join(map(str, ranks_by_host)) or "unknown"}
