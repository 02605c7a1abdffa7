"""The names that `rondel` and every framework's module offer."""

from rondel._core import RondelError
from rondel._diagnosis import (
    counters,
    dump_flight_record,
    start_timeline,
    stop_timeline,
    timeline_span,
    timeline_step,
)
from rondel._features import (
    ccl_built,
    cuda_built,
    ddl_built,
    gloo_built,
    gloo_enabled,
    mpi_built,
    mpi_enabled,
    mpi_threads_supported,
    nccl_built,
    rocm_built,
)
from rondel._lifecycle.engine import abort, init, shutdown
from rondel._placement import (
    cross_rank,
    cross_size,
    describe,
    gpu_path,
    is_homogeneous,
    is_initialized,
    local_rank,
    local_size,
    rank,
    size,
    suggest_gpu,
)
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Adasum, Average, AverageActive, Max, Min, Product, ReduceOp, Sum
from rondel._set_registry import add_process_set, remove_process_set

HorovodInternalError = RondelError

__all__ = [
    "Adasum",
    "Average",
    "AverageActive",
    "HorovodInternalError",
    "Max",
    "Min",
    "ProcessSet",
    "Product",
    "ReduceOp",
    "RondelError",
    "Sum",
    "abort",
    "add_process_set",
    "ccl_built",
    "counters",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "describe",
    "dump_flight_record",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "gpu_path",
    "init",
    "is_homogeneous",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "remove_process_set",
    "rocm_built",
    "shutdown",
    "size",
    "start_timeline",
    "stop_timeline",
    "suggest_gpu",
    "timeline_span",
    "timeline_step",
]
