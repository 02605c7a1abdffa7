"""Lists the commands that each part of the comparison runs, and how each library is tuned."""

from dataclasses import dataclass
from pathlib import Path

Environment = dict[str, str]

JOBS = Path(__file__).parent / "jobs"
STORE = Path("build/python/gloo-store").absolute()

# These make the C library keep freed memory, so that scratch buffers cause no page faults.
KEPT_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
HOROVOD_TUNING = KEPT_HEAP | {
    "HOROVOD_CYCLE_TIME": "0.01",
    "HOROVOD_FUSION_THRESHOLD": str(1 << 20),
    "HOROVOD_CACHE_CAPACITY": "4096",
}

SEGMENTED_RING = {
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allreduce_algorithm": "5",
    "OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize": str(256 << 10),
}
TWO_COPIES = {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
UCC = {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}

# Each MPI has a flavour of ./dev and some tunings. A row of the table shows the fastest tuning.
MPIS = {
    "Open MPI 4": ("release", {"own choice": {}, "ring": SEGMENTED_RING | TWO_COPIES}),
    "Open MPI 5": ("openmpi5", {"own choice": {}, "ring": SEGMENTED_RING, "UCC": UCC}),
    "MPICH": ("mpich", {"own choice": {}}),
}
MPI_WORKLOADS = [
    "-b 8 -e 8",
    "-b 256 -e 4M -f 4",
    "-b 16M -e 256M -f 4 -n 5 -w 2",
    "--model all -n 5 -w 2",
]


@dataclass
class Job:
    """A job is a command that prints one JSON object for each workload."""

    command: list[str]
    environment: Environment
    series: dict[str, str]  # maps a key of those objects to the series whose time it holds


def on_two_ranks(mpirun: str | Path, binding: str, *command: str | Path) -> list[str]:
    return [str(word) for word in (mpirun, "-n", "2", "--bind-to", binding, *command)]


def mpi_jobs(mpi: str, workloads: str) -> list[Job]:
    flavour, tunings = MPIS[mpi]
    folder = Path("build", flavour, "bench")
    mpirun = (folder / "launcher").read_text().strip()

    def command(program: str) -> list[str]:
        return on_two_ranks(mpirun, "core", folder / program, "--json", *workloads.split())

    jobs = [Job(command("rondel-bench"), {}, {"rondel_us": "Rondel", "mpi_us": mpi})]
    for name, tuning in tunings.items():
        series = {"mpi_us": f"{mpi}, tuned: {name}", "floor_us": "Floor"}
        jobs.append(Job(command("mpi-baseline"), KEPT_HEAP | tuning, series))
    return jobs


def mpi_part(_: Path) -> list[Job]:
    return [job for workloads in MPI_WORKLOADS for mpi in MPIS for job in mpi_jobs(mpi, workloads)]


def framework_job(
    script: str, folder: Path, library: str, series: str, tuning: Environment | None = None
) -> Job:
    """Untuned ranks are unbound, as horovodrun and torchrun leave them."""
    mpirun = folder / "bin/mpirun" if library == "horovod" else "mpirun"
    command = [folder / "bin/python", "-B", JOBS / script, library, "--store", STORE]
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | (tuning or {})
    if library == "rondel":
        environment["PYTHONPATH"] = str(Path("build/python/site").absolute())
    binding = "core" if tuning else "none"
    return Job(on_two_ranks(mpirun, binding, *command), environment, {"us": series})


def beside_horovod(script: str, environments: Path) -> list[Job]:
    ours, theirs = environments / "like-horovod", environments / "horovod"
    return [
        framework_job(script, theirs, "horovod", "Horovod"),
        framework_job(script, ours, "rondel", "Rondel"),
        framework_job(script, theirs, "horovod", "Horovod, tuned", HOROVOD_TUNING),
    ]


def torch_part(environments: Path) -> list[Job]:
    return [
        *beside_horovod("torch_job.py", environments),
        framework_job("torch_job.py", environments / "torch", "rondel", "Rondel, newest"),
        framework_job("torch_job.py", environments / "torch", "gloo", "Gloo"),
    ]


def tensorflow_part(environments: Path) -> list[Job]:
    return beside_horovod("tensorflow_job.py", environments)


PARTS = {"mpi": mpi_part, "torch": torch_part, "tensorflow": tensorflow_part}
ROUNDS = {"mpi": 7, "torch": 5, "tensorflow": 3}
