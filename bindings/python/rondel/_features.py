"""Horovod's questions about the build. Its `verbose` argument changes nothing here."""

from rondel import _core
from rondel._placement import here


def mpi_threads_supported() -> bool:
    """True, since init() refuses an MPI without MPI_THREAD_MULTIPLE."""
    here()
    return True


def mpi_enabled() -> bool:
    return True


def gloo_enabled() -> bool:
    return False


def mpi_built(verbose: bool = False) -> bool:
    return True


def cuda_built(verbose: bool = False) -> bool:
    """Whether nvcc was found when the package was built."""
    return _core.WITH_CUDA


def nccl_built(verbose: bool = False) -> bool:
    """Every build with CUDA can use NCCL, which it looks for at run time."""
    return _core.WITH_CUDA


def _absent(verbose: bool = False) -> bool:
    """False: Rondel is not built against this library."""
    return False


gloo_built = ddl_built = ccl_built = rocm_built = _absent
