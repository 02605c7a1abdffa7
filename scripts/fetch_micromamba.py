"""Install micromamba from conda-forge into the folder given as the argument."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def fetch(prefix: Path) -> None:
    cache = prefix.with_name("rattler-cache")
    records = await solve(
        ["conda-forge"],
        ["micromamba"],
        gateway=Gateway(cache_dir=cache),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
