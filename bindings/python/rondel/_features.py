"""Horovod's queries about the build. Their `verbose` argument changes nothing here."""

import ctypes
import functools
import os
import subprocess
import sys
import warnings
from contextlib import suppress

from rondel import _core
from rondel._lifecycle.peers import read_launch
from rondel._placement import is_initialized, placement

NCCL = "libnccl.so.2"
OLDEST_NCCL = 21400

ASK_NCCL = f"""
import ctypes
code = ctypes.c_int()
ctypes.CDLL({NCCL!r}).ncclGetVersion(ctypes.byref(code))
print(code.value)
"""


def mpi_threads_supported() -> bool:
    """Return True, since init() refuses an MPI without MPI_THREAD_MULTIPLE."""
    placement()
    return True


def mpi_enabled() -> bool:
    """Whether mpi4py would see this job's ranks. Horovod's scripts ask before they use it."""
    launch = read_launch()
    ranks = placement().size if is_initialized() else launch.size
    return ranks == 1 or (launch.uses_mpi and launch.size >= ranks)


def gloo_enabled() -> bool:
    return False


def mpi_built(verbose: bool = False) -> bool:
    return True


@functools.cache
def warn_of_staging(cause: str = "Rondel was built with NVCC=no") -> None:
    """Say once that the engine cannot take a framework's GPU tensors."""
    warnings.warn(
        f"GPU tensors are copied to the host and back, which is slow, because {cause}",
        RuntimeWarning,
        stacklevel=2,
    )


def cuda_built(verbose: bool = False) -> bool:
    """Whether the engine takes CUDA tensors, as it does on Linux unless built with NVCC=no."""
    return _core.WITH_CUDA


@functools.cache
def installed_nccl() -> int:
    """Ask in a child process: loading this NCCL here would displace the one that PyTorch loads."""
    child = subprocess.run(
        [sys.executable, "-I", "-S", "-c", ASK_NCCL],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    return int(child.stdout.split()[-1]) if child.returncode == 0 else 0


def loaded_nccl() -> int:
    code = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL(NCCL, os.RTLD_NOLOAD).ncclGetVersion(ctypes.byref(code))
    return code.value


def nccl_built(verbose: bool = False) -> int:
    """The version code of the NCCL that device tensors would use, such as 22803, or 0 for none."""
    code = (loaded_nccl() or installed_nccl()) if _core.WITH_CUDA else 0
    return code if code >= OLDEST_NCCL else 0


def _absent(verbose: bool = False) -> bool:
    """Return False, since Rondel is not built against this library."""
    return False


gloo_built = ddl_built = ccl_built = rocm_built = _absent
