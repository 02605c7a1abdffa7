"""What the manylinux wheel carries. scripts/wheel.sh gathers it in the folder $WHEEL_BUNDLE."""

import os
from dataclasses import dataclass
from pathlib import Path

from toolchain import Library, Mpi


@dataclass
class Bundle:
    folder: Path

    def mpis(self) -> list[Mpi]:
        headers = sorted(self.folder.glob("mpi/*"))
        return [Mpi(folder.name, ["-isystem", str(folder)]) for folder in headers]

    def hwloc(self) -> Library:
        """Its symbols stay inside the engine, so an MPI may load any other version."""
        prefix = self.folder / "hwloc"
        libs = [f"{prefix}/lib/libhwloc.a", "-Wl,--exclude-libs,libhwloc.a"]
        return Library(["-isystem", f"{prefix}/include"], libs)

    def files(self, dist_info: str) -> dict[str, str]:
        """Map the folders that are copied to their places in the wheel."""
        return {
            str(self.folder / "ucx"): "rondel/_lib/ucx",
            str(self.folder / "licenses"): f"{dist_info}/licenses",
        }


def find_bundle() -> Bundle | None:
    folder = os.environ.get("WHEEL_BUNDLE")
    return Bundle(Path(folder).resolve()) if folder else None
