"""Checks of /dev/shm and of the cores."""

import os
from collections.abc import Iterator

from rondel._command import mpi, rank
from rondel._command.doctor.findings import Finding, ok, problem, warning

MIB = 1 << 20
ENOUGH_SHM_BYTES = 512 * MIB
MPICH_SHM_BYTES_PER_RANK = 4 * MIB
ENLARGE_SHM = (
    "docker run --shm-size=8g; in Kubernetes, mount an emptyDir with medium: Memory there; "
    "on a host, delete what is stale there, or mount -o remount,size=8g /dev/shm"
)


def free_shm_bytes() -> int | None:
    """Return None if there is no /dev/shm, or if it has no size limit."""
    try:
        usage = os.statvfs("/dev/shm")
    except OSError:
        return None
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None


def is_shm_small() -> bool:
    free = free_shm_bytes()
    return free is not None and free < ENOUGH_SHM_BYTES


def check_shm(ranks: int, launcher: mpi.Mpi | None) -> Finding:
    if (free := free_shm_bytes()) is None:
        return ok("shm", "no size of /dev/shm limits a job")
    space = f"/dev/shm has {free // MIB} MiB free"
    if launcher and launcher.family == mpi.MPICH and free < ranks * MPICH_SHM_BYTES_PER_RANK:
        return problem("shm", f"{space}, and MPICH dies if its segments do not fit", ENLARGE_SHM)
    if is_shm_small():
        text = f"{space}. Rondel does not need it, but PyTorch's DataLoader workers and NCCL do"
        return warning("shm", text, ENLARGE_SHM)
    return ok("shm", f"/dev/shm has {free // (1024 * MIB)} GiB free" if free >> 30 else space)


def check_binding(ranks: int, threads: str) -> Iterator[Finding]:
    """Check that the ranks have enough cores. `threads` is the user's own OMP_NUM_THREADS."""
    cores, quota = rank.usable_cores(), rank.quota()
    cpus = sum(map(len, cores))
    have = f"cores: {len(cores)}, hardware threads: {cpus} of the host's {os.cpu_count()}"
    if quota < cpus:
        have += f", quota: {quota:g} cores"
    if min(cpus, quota) < ranks:
        yield warning(
            "binding",
            f"{have}; {ranks} ranks must take turns",
            "start fewer ranks, or widen taskset, docker run --cpus or srun --cpus-per-task",
        )
        return
    each = rank.thread_count(len(cores), ranks, quota)
    if threads.isdecimal() and int(threads) * ranks > min(cpus, quota):
        text = f"{have}; OMP_NUM_THREADS={threads} is too many for each of {ranks} ranks"
        yield warning("binding", text, f"unset it, and rondel run chooses {each}")
    else:
        yield ok("binding", f"{have}; ranks: {ranks}, threads for each: {threads or each}")
