"""Lists the commands that each part of the comparison runs, and how each library is tuned."""

import os
from dataclasses import dataclass
from pathlib import Path

Environment = dict[str, str]

JOBS = Path(__file__).parent / "jobs"
STORE = Path("build/python/gloo-store").absolute()
TWO_HOSTS = Path("test/hosts/two-hosts.sh")

# This takes the path between hosts, on the loopback interface.
OVER_TCP = {"RONDEL_SHM": "0", "OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"}
DATA_PATHS = {"shared memory": {}, "TCP": OVER_TCP}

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
    "-b 256 -e 4M -f 4 -n 101",
    "-b 16M -e 256M -f 4 -n 5 -w 1",
    "--model all -n 5 -w 1",
]
TRANSPORT_WORKLOADS = ["-b 8 -e 8", "-b 1M -e 1M", "--model resnet50 -n 7 -w 1"]
COMPRESSIONS = {"Uncompressed": "none", "16 bits": "bfloat16", "8 bits": "int8"}


@dataclass
class Job:
    """A job is a command that prints one JSON object for each workload."""

    command: list[str]
    environment: Environment
    series: dict[str, str]  # maps a key of those objects to the series whose time it holds
    prefix: str = ""  # goes in front of the workloads' names
    waiting_ranks: int = 0  # If it has any, it takes --rounds, and is started only once.


def launch(mpirun: str | Path, ranks: int, binding: str, *command: str | Path) -> list[str]:
    return [str(word) for word in (mpirun, "-n", ranks, "--bind-to", binding, *command)]


def program(flavour: str, name: str, *options: str) -> list[str]:
    folder = Path("build", flavour, "bench")
    return launch((folder / "launcher").read_text().strip(), 2, "core", folder / name, *options)


def mpi_jobs(workloads: str) -> list[Job]:
    options = ["--json", *workloads.split()]
    ours = program("release", "rondel-bench", *options)
    jobs = [
        Job(ours, {}, {"rondel_us": "Rondel", "mpi_us": "Open MPI 4"}),
        Job([*ours, "--plan"], {}, {"rondel_us": "Rondel, plan"}),
        Job([*ours, "--shared"], {}, {"rondel_us": "Rondel, shared"}),
    ]
    for mpi, (flavour, tunings) in MPIS.items():
        for name, tuning in tunings.items():
            series = {"mpi_us": f"{mpi}, tuned: {name}", "floor_us": "Floor"}
            jobs.append(Job(program(flavour, "mpi-baseline", *options), KEPT_HEAP | tuning, series))
    return jobs


def mpi_part(_: Path) -> list[Job]:
    return [job for workloads in MPI_WORKLOADS for job in mpi_jobs(workloads)]


def framework_job(
    script: str,
    folder: Path,
    library: str,
    series: dict[str, str],
    tuning: Environment,
    ranks: int = 2,
) -> Job:
    """Untuned ranks are unbound, as horovodrun and torchrun leave them."""
    mpirun = folder / "bin/mpirun" if library == "horovod" else "mpirun"
    command = [folder / "bin/python", "-B", JOBS / script, library, "--store", STORE]
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | tuning
    if library != "horovod":
        environment["PYTHONPATH"] = str(Path("build/python/site").absolute())
    binding = "core" if tuning else "none"
    return Job(launch(mpirun, ranks, binding, *command), environment, series, waiting_ranks=ranks)


def beside_horovod(script: str, environments: Path) -> list[Job]:
    def series(library: str) -> dict[str, str]:
        return {"us": library, "step": f"Step with {library}", "alone": "Step alone"}

    ours, theirs = environments / "like-horovod", environments / "horovod"
    return [
        framework_job(script, theirs, "horovod", series("Horovod"), {}),
        framework_job(script, ours, "rondel", series("Rondel"), {}),
        framework_job(script, theirs, "horovod", series("Horovod, tuned"), HOROVOD_TUNING),
    ]


def torch_part(environments: Path) -> list[Job]:
    newest = environments / "torch"
    return [
        *beside_horovod("torch_job.py", environments),
        framework_job("torch_job.py", newest, "rondel", {"us": "Rondel, newest"}, {}),
        framework_job("torch_job.py", newest, "gloo", {"us": "Gloo"}, {}),
    ]


def ddp_part(environments: Path) -> list[Job]:
    series = {
        "alone": "Step alone",
        "step": "DistributedOptimizer",
        "ddp": "DDP on Rondel",
        "gloo": "DDP on Gloo",
    }
    return [framework_job("torch_steps.py", environments / "torch", "ddp", series, {})]


def horovod_part(environments: Path) -> list[Job]:
    return beside_horovod("torch_steps.py", environments)


def tensorflow_part(environments: Path) -> list[Job]:
    return beside_horovod("tensorflow_job.py", environments)


def busy_job(folder: Path, path: str, ranks: int) -> Job:
    """The job keeps to two cores, so that a larger host is just as busy."""
    series = {"rondel": "Rondel", "gloo": "Gloo"}
    job = framework_job("busy_host.py", folder, "rondel", series, {}, ranks)
    job.command[:0] = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
    job.environment |= DATA_PATHS[path] | {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    job.prefix = f"{path}, {ranks} ranks, "
    return job


def busy_part(environments: Path) -> list[Job]:
    return [busy_job(environments / "torch", way, ranks) for way in DATA_PATHS for ranks in (2, 4)]


def link_part(_: Path) -> list[Job]:
    hosts = [str(TWO_HOSTS), "--rate", "1gbit"]
    bench = ["build/release/bench/rondel-bench", "--json", "--model", "resnet50", "-n2", "-w1"]
    command = [*hosts, *launch("mpirun", 2, "none", "-H", "h1,h2", *bench), "--compression"]
    return [
        Job([*command, option], {}, {"rondel_us": name, "mpi_us": "Open MPI 4"})
        for name, option in COMPRESSIONS.items()
    ]


def transport_job(transport: str, hosts: str, workloads: str) -> Job:
    """Each rank has a core, so it need not yield as two-hosts.sh would have it."""
    options = ["-H", hosts, "-x", f"RONDEL_TRANSPORT={transport.lower()}"]
    options += ["--mca", "mpi_yield_when_idle", "0", "--mca", "pml", "ob1"]
    bench = ["build/release/bench/rondel-bench", "--json", *workloads.split()]
    command = [str(TWO_HOSTS), *launch("mpirun", 2, "none", *options, *bench)]
    prefix = "two hosts, " if "," in hosts else "one host, "
    return Job(command, {}, {"rondel_us": f"Rondel on {transport}"}, prefix)


def transport_part(_: Path) -> list[Job]:
    return [
        transport_job(transport, hosts, workloads)
        for hosts in ("h1:2", "h1,h2")
        for workloads in TRANSPORT_WORKLOADS
        for transport in ("MPI", "UCX")
    ]


def idle_part(_: Path) -> list[Job]:
    series = {"without_us": "No idle group", "with_us": "512 idle groups"}
    return [
        Job(program("release", "idle-groups"), variables, series, prefix=f"{name}, ")
        for name, variables in DATA_PATHS.items()
    ]


def elastic_part(environments: Path) -> list[Job]:
    command = [str(environments / "torch/bin/python"), "-B", str(JOBS / "elastic_job.py")]
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    environment["PYTHONPATH"] = str(Path("build/python/site").absolute())
    series = {
        "rondel": {"us": "Rondel"},
        "gloo": {"us": "torchrun on Gloo"},
        "steps": {"ordinary": "Ordinary job", "elastic": "Elastic job"},
    }
    return [Job([*command, mode], environment, names) for mode, names in series.items()]


# Each part has its jobs, and its number of rounds.
PARTS = {
    "ddp": (ddp_part, 5),
    "horovod": (horovod_part, 3),
    "tensorflow": (tensorflow_part, 4),
    "mpi": (mpi_part, 4),
    "torch": (torch_part, 3),
    "busy": (busy_part, 3),
    "link": (link_part, 1),
    "transport": (transport_part, 9),
    "idle": (idle_part, 3),
    "elastic": (elastic_part, 3),
}
