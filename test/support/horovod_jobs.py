"""Defines how to run programs on the Horovod package of this checkout."""

import os
from pathlib import Path

from pytest_jobs import ENVIRONMENT

PACKAGE = Path(__file__).parents[2] / "bindings/horovod"
CONFIGURATION = Path(__file__).parents[1] / "horovod/settings.yaml"

WITH_PACKAGE = {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE), ENVIRONMENT.get("PYTHONPATH")]))
}
HOROVODRUN = ("-m", "horovod.runner.launch")
