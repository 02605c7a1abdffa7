"""Run a small job, which shows whether ranks start, connect and sum correctly."""

import ctypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

import numpy

import rondel
from rondel._command.cli import BENCH
from rondel._command.doctor import probes
from rondel._command.doctor.findings import Finding, ok, problem, warning
from rondel._command.job import Job
from rondel._command.mpi import Mpi, identify
from rondel._command.rank import read

TOPIC = "self-test"
LENGTHS = (1, 1 << 20)  # Small and large tensors take different code paths.


def loaded_library(transport: str) -> str:
    """Name the transport's library, with its version. That takes Linux's /proc."""
    name = "libucp" if transport == "ucx" else "libmpi(ch|_abi|_cray|_ibm)?"
    if not (found := re.search(rf"/.*/{name}(-\w+)?\.so[.\d]*$", read("/proc/self/maps"), re.M)):
        return ""
    library = ctypes.CDLL(found[0])
    if transport == "ucx":
        library.ucp_get_version_string.restype = ctypes.c_char_p
        return f"UCX {library.ucp_get_version_string().decode()} ({found[0]})"
    banner = ctypes.create_string_buffer(1 << 16)
    library.MPI_Get_library_version(banner, ctypes.byref(ctypes.c_int()))
    return str(identify(banner.value.decode(errors="replace"), Path(found[0])))


def main(ranks: str, transport: str) -> None:
    """Sum test tensors. This runs on every rank."""
    rondel.init()
    size = rondel.size()
    if size != int(ranks):
        raise RuntimeError(f"{ranks} processes were started, but the job has {size}")
    for length in LENGTHS:
        values = numpy.arange(length, dtype=numpy.int64)
        total = rondel.allreduce(values + rondel.rank(), op=rondel.Sum)
        if not numpy.array_equal(total, values * size + size * (size - 1) // 2):
            raise RuntimeError(f"a sum of {length} elements is wrong")
    if rondel.local_rank() == 0 and (library := loaded_library(transport)):
        probes.report(rank=rondel.rank(), library=library)
    rondel.barrier()
    if rondel.rank() == 0:
        probes.report(data_path=rondel.describe())


@dataclass
class SelfTest:
    job: Job
    launcher: Mpi | None
    transport: str
    seconds: int
    data_path: str | None = None  # It is set once the test has passed.

    def attempt(self, command: list[str], **variables: str) -> probes.Outcome:
        # A trace of this job would overwrite that of the user's last job.
        variables |= {"RONDEL_TIMELINE": "", "RONDEL_TRANSPORT": self.transport}
        job = replace(self.job, command=command, variables=variables)
        return probes.run_job(job, self.launcher, self.seconds)

    def sum_with(self, **variables: str) -> probes.Outcome:
        command = probes.main_command("selftest", str(self.job.ranks), self.transport)
        return self.attempt(command, **variables)

    def libraries(self, outcome: probes.Outcome) -> Iterator[Finding]:
        names = [host.name for host in self.job.hosts for _ in range(host.slots)]
        for record in sorted(
            (x for x in outcome.records if "library" in x), key=itemgetter("rank")
        ):
            where = () if self.job.is_local else (names[record["rank"]],)
            yield Finding("ok", self.transport, f"library: {record['library']}", hosts=where)

    def on_cpus(self, choices: list[str]) -> Iterator[Finding]:
        """Test host tensors. If that fails, try each of `choices` as RONDEL_INTERFACE."""
        outcome = self.sum_with()
        for name in dict.fromkeys(re.findall(r"(\w+) is not a Rondel setting", outcome.output)):
            text = f"{name} is not a Rondel setting, and is ignored"
            yield warning(TOPIC, text, "correct its spelling, or unset it")
        yield from self.libraries(outcome)
        paths = [record["data_path"] for record in outcome.records if "data_path" in record]
        if outcome.status != 0 or not paths:
            yield self.explain(outcome, choices)
            return
        self.data_path = paths[0]
        fabric = paths[0].partition("; ")[2]
        yield ok(TOPIC, f"{self.job.ranks} ranks summed host tensors rightly on {fabric}")

    def explain(self, outcome: probes.Outcome, choices: list[str]) -> Finding:
        hung = outcome.status is None
        job = f"the job on {self.transport.upper()}"
        text = f"{job} hung for {self.seconds} s" if hung else f"{job} failed: {outcome.cause}"
        if self.transport == "ucx" and "libucp" in text:
            return problem("ucx", text, "install libucx0 (Debian, Ubuntu) or ucx (conda-forge)")
        if setting := re.search(r"\bRONDEL_[A-Z_]+", text):
            return problem(TOPIC, text, f"correct {setting[0]}, or unset it")
        for choice in choices:
            if self.sum_with(RONDEL_INTERFACE=choice).status == 0:
                text += f", but passed on {choice} alone: it tries an interface that leads nowhere"
                return problem("network", text, f"export RONDEL_INTERFACE={choice}")
        fixes = ["mend the other problems first"]
        if tuning := [name for name in os.environ if re.match("(OMPI|PRTE)_MCA_|UCX_|FI_", name)]:
            fixes.append(f"try without {', '.join(sorted(tuning))}")
        if not self.job.is_local:
            fixes.append("see that no firewall blocks TCP between the hosts, on any port")
        return problem(TOPIC, text, "; ".join(fixes + ["raise --timeout"] * hung))

    def on_gpus(self) -> Iterator[Finding]:
        sizes = ["-b", "4K", "-e", "4M", "-f", "1024", "-n", "1", "-w", "0"]
        outcome = self.attempt([str(BENCH), "--device", "gpu", *sizes], RONDEL_LOG="info")
        taken = re.search(r"device tensors take the (\w+) path", outcome.output)
        if outcome.status != 0 or not taken:
            fix = "see what nvidia-smi and dmesg say, and try RONDEL_GPU=staged"
            yield problem(TOPIC, f"on device tensors the job failed: {outcome.cause}", fix)
            return
        for text in re.findall(r"device tensors cannot take .*", outcome.output):
            yield warning("gpu", text, f"remove that cause, or export RONDEL_GPU={taken[1]}")
        self.data_path = f"{self.data_path}; the {taken[1]} path for device tensors"
        yield ok(TOPIC, f"{self.job.ranks} ranks summed device tensors rightly")
