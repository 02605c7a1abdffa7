"""Compute the package's dependencies. Rondel is not on PyPI, so it is only named by its path."""

import os
import site
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


def rondel_is_installed() -> bool:
    """Look in site-packages, since pip hides the environment from a build's sys.path."""
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return any(distributions(name="rondel", path=folders))


class Hook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = ["cloudpickle", "pyyaml"]
        if os.environ.get("WHEEL_BUNDLE"):  # The wheel of ./dev wheel is for other hosts.
            return
        # An installed Rondel is kept, since it was built for the user's choice of MPI and CUDA.
        source = Path(self.root).resolve().parent.parent
        if (source / "core/rondel.h").exists() and not rondel_is_installed():
            metadata["dependencies"].append(f"rondel @ {source.as_uri()}")
