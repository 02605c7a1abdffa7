"""Hatchling's hook, which puts the binaries in the wheel."""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Hatchling loads this file by its path.
sys.path.insert(0, str(Path(__file__).parent))

import native
from bundle import find_bundle


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The folder lasts as long as the hook, which lives until the wheel is written.
        self.scratch = tempfile.TemporaryDirectory()
        folder = Path(os.environ.get("PYTHON_BUILD_DIR") or self.scratch.name).resolve()
        if version == "editable":
            native.build_in_place(folder)
        else:
            for binary in native.build(folder):
                build_data["force_include"][str(folder / binary)] = f"rondel/{binary}"
            if bundle := find_bundle():
                dist_info = f"rondel-{self.metadata.version}.dist-info"
                build_data["force_include"].update(bundle.files(dist_info))
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"cp310-abi3-{platform}")
