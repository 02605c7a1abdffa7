"""Translate Horovod's environment variables into Rondel's settings."""

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from rondel._command.rank import RANK_VARIABLES

PREFIX = "HOROVOD_"
LOG_LEVELS = {
    "trace": "info",
    "debug": "info",
    "info": "info",
    "warning": "warning",
    "error": "error",
    "fatal": "error",
}

# Each numeric variable maps to Rondel's setting and to the range that it is clamped to.
NUMBERS = {
    "FUSION_THRESHOLD": ("RONDEL_FUSION_BYTES", 0, 1 << 30),
    "CACHE_CAPACITY": ("RONDEL_REGISTRY_SLOTS", 4096, 1 << 20),
    "STALL_CHECK_TIME_SECONDS": ("RONDEL_STALL_SECONDS", 1, 10**7),
    "STALL_SHUTDOWN_TIME_SECONDS": ("RONDEL_TIMEOUT_SECONDS", 0, 10**7),
}
# These prefixes describe a rank's job, ask for what Rondel always does, or configure a build.
SILENTLY_IGNORED = (
    *("RANK", "SIZE", "LOCAL_", "CROSS_", "HOSTNAME", "DYNAMIC_PROCESS_SETS", "ENABLE_XLA_OPS"),
    *("ELASTIC", "WITH", "VERSION", "GPU", "NCCL_", "CUDA_", "BUILD_"),
)


@dataclass
class Translation:
    settings: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # variables that have no meaning here


@functools.cache
def note_ignored(names: str) -> None:
    """Print the note once, however often a process starts a job or an engine."""
    sys.stderr.write(f"horovod: note: ignored, having no meaning in Rondel: {names}\n")


def number(name: str, text: str) -> int:
    """Parse a number. Horovod's own launcher writes some with a fraction."""
    try:
        if (value := int(float(text))) >= 0:
            return value
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{PREFIX}{name} is {text!r}, but must be a number of 0 or more")


def is_on(text: str) -> bool:
    """Only a positive number turns a switch on. As in Horovod, "true" does not."""
    return text.isdecimal() and int(text) > 0


def log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(f"{PREFIX}LOG_LEVEL is {text!r}, but must be in {', '.join(LOG_LEVELS)}")
    return LOG_LEVELS[text.lower()]


def core_of_this_rank(text: str) -> str:
    """Pick this rank's core from a list that has one for each local rank."""
    variables = (*RANK_VARIABLES["LOCAL_RANK"], "LOCAL_RANK", "SLURM_LOCALID")
    local_rank = next((int(os.environ[name]) for name in variables if name in os.environ), 0)
    cores = [number("THREAD_AFFINITY", core) for core in text.split(",")]
    if local_rank >= len(cores):
        raise ValueError(
            f"{PREFIX}THREAD_AFFINITY is {text!r}, and has no core for local rank {local_rank}"
        )
    return str(cores[local_rank])


def translate(environment: Mapping[str, str]) -> Translation:
    """An empty variable counts as unset, and a RONDEL_* setting overrides its counterpart."""
    remaining = {
        name.removeprefix(PREFIX): value
        for name, value in environment.items()
        if name.startswith(PREFIX) and value
    }
    settings = {
        setting: str(min(max(number(name, remaining.pop(name)), least), most))
        for name, (setting, least, most) in NUMBERS.items()
        if name in remaining
    }
    if is_on(remaining.pop("STALL_CHECK_DISABLE", "")):
        settings.update(RONDEL_STALL_SECONDS="0", RONDEL_TIMEOUT_SECONDS="0")
    if (path := remaining.pop("TIMELINE", "DYNAMIC")) != "DYNAMIC":
        settings["RONDEL_TIMELINE"] = path
    if level := remaining.pop("LOG_LEVEL", ""):
        settings["RONDEL_LOG"] = log_level(level)
    if cores := remaining.pop("THREAD_AFFINITY", ""):
        settings["RONDEL_AFFINITY"] = core_of_this_rank(cores)
    return Translation(
        {name: value for name, value in settings.items() if not environment.get(name)},
        sorted(PREFIX + name for name in remaining if not name.startswith(SILENTLY_IGNORED)),
    )
