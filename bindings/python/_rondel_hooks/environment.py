"""The names and environment variables that the command, the hooks and the backend share."""

import os
from collections.abc import Sequence

BACKEND_NAME = "rondel"
STARTUP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "startup")

# Asks for the take-over. It has the number of ranks on each host, as in "4,2", or else "unknown".
REQUEST = "_RONDEL_TAKE_OVER"
# Set to the id of the rank's own process, by which those that it starts know that they are not it.
RANK_PROCESS = "_RONDEL_RANK_PROCESS"
# Has the job's size until the rank makes a process group, in its own process or in a child.
AWAITS_GROUP = "_RONDEL_AWAITS_GROUP"


def ranks_without_group() -> int:
    """The job's size while nothing connects its ranks, and 0 from then on."""
    return int(os.environ.get(AWAITS_GROUP, "0"))


def for_takeover(ranks_by_host: Sequence[int] = ()) -> dict[str, str]:
    """The variables under which any Python runs torch.distributed on Rondel."""
    inherited = os.environ.get("PYTHONPATH")
    others = inherited.split(os.pathsep) if inherited else []
    return {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([STARTUP, *others])),
        REQUEST: ",".join(map(str, ranks_by_host)) or "unknown",
    }
