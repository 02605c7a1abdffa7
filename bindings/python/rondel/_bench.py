"""The command rondel-bench, which lies in the package beside its library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(Path(__file__).parent / "_lib/rondel-bench", ["rondel-bench", *sys.argv[1:]])
