"""Run the checks on each host, collect their results, and compare the hosts."""

import ipaddress
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

from rondel._command.doctor import gpu, machine, network, probes, software
from rondel._command.doctor.findings import Finding, problem
from rondel._command.hosts import Host
from rondel._command.job import Job
from rondel._command.mpi import Mpi, identify_launcher

IMPORTS_PER_HOST = len(software.OLDEST) + 1
TOPIC_OF = {"MPI": "mpi", "Rondel": "python", "Python": "python", "CUDA driver": "gpu"}


@dataclass
class HostReport:
    findings: list[Finding] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    interfaces: network.Interfaces = field(default_factory=list)
    complete: bool = False

    @property
    def has_gpu(self) -> bool:
        """Whether the host has a GPU that Rondel can use."""
        return "CUDA driver" in self.versions


def checks(
    report: HostReport, ranks: int, threads: str, seconds: float, launcher: Mpi | None
) -> Iterator[Finding]:
    yield from software.check_python(report.versions, seconds)
    yield from software.check_frameworks(report.versions, seconds)
    if launcher:
        yield software.check_launcher(launcher, report.versions)
        yield from software.check_mpi4py(launcher, seconds)
    yield machine.check_shm(ranks, launcher)
    yield network.check(report.interfaces)
    yield from machine.check_binding(ranks, threads)
    yield from gpu.check(report.versions, seconds)


def of_this_host(ranks: int, threads: str, seconds: float, launcher: Mpi | None) -> HostReport:
    report = HostReport(interfaces=network.list_interfaces(), complete=True)
    report.findings = list(checks(report, ranks, threads, seconds, launcher))
    return report


def main(threads: str, seconds: str, mpirun: str, *slots: str) -> None:
    """Check this host and print the results. This runs as the one rank of each host."""
    host = int(os.environ["RANK"])
    report = of_this_host(int(slots[host]), threads, int(seconds), identify_launcher(mpirun))
    for finding in report.findings:
        probes.report(host=host, finding=asdict(finding))
    for name, address in report.interfaces:
        probes.report(host=host, interface=name, address=str(address))
    probes.report(host=host, versions=report.versions)


def collect(hosts: list[Host], outcome: probes.Outcome) -> dict[str, HostReport]:
    reports = {host.name: HostReport() for host in hosts}
    for record in outcome.records:
        name = hosts[record["host"]].name
        report = reports[name]
        if "finding" in record:
            report.findings.append(replace(Finding(**record["finding"]), hosts=(name,)))
        elif "interface" in record:
            address = ipaddress.ip_interface(record["address"])
            report.interfaces.append((record["interface"], address))
        else:
            report.versions, report.complete = record["versions"], True
    return reports


def explain_unreachable(host: Host, outcome: probes.Outcome, uses_mpi: bool) -> Finding:
    if sys.executable in outcome.output or "Traceback" in outcome.output:
        parts = "Python, Rondel and MPI" if uses_mpi else "Python and Rondel"
        fix = f"install {parts} there under the same paths as here, or share them"
        found = problem("python", f"Rondel does not start there: {outcome.cause}", fix)
    else:
        fix = f'see that "ssh {host.name} true" works with no question asked'
        if uses_mpi:
            fix += (
                ", that MPI has the same path there, and that no firewall keeps that host from "
                "connecting back"
            )
        found = problem("network", f"the launcher cannot reach it: {outcome.cause}", fix)
    return replace(found, hosts=(host.name,))


def of_hosts(
    hosts: list[Host], threads: str, seconds: int, launcher: Mpi | None
) -> dict[str, HostReport]:
    mpirun = str(launcher.path) if launcher else ""
    command = probes.main_command(
        "host_report", threads, str(seconds), mpirun, *(str(host.slots) for host in hosts)
    )
    one_each = [Host(host.name) for host in hosts]
    job = Job(command, len(hosts), one_each, bind=False, like_torchrun=True)
    outcome = probes.run_job(job, launcher, seconds * IMPORTS_PER_HOST)
    reports = collect(hosts, outcome)
    # One faulty host ends the whole launch, so halve the list until that host is tested alone.
    missing = [host for host in hosts if not reports[host.name].complete]
    if missing and len(hosts) == 1:
        reports[hosts[0].name].findings.append(
            explain_unreachable(hosts[0], outcome, bool(launcher))
        )
    elif missing:
        half = len(missing) // 2
        for part in filter(None, (missing[:half], missing[half:])):
            reports |= of_hosts(part, threads, seconds, launcher)
    return reports


def compare(reports: dict[str, HostReport]) -> Iterator[Finding]:
    answered = {name: report.versions for name, report in reports.items() if report.complete}
    for part in dict.fromkeys(part for versions in answered.values() for part in versions):
        holders: dict[str, list[str]] = {}
        for name, versions in answered.items():
            holders.setdefault(versions.get(part, "none"), []).append(name)
        if len(holders) > 1:
            spread = "; ".join(f"{have} on {', '.join(names)}" for have, names in holders.items())
            yield Finding(
                "problem" if part in ("MPI", "Rondel") else "warning",
                TOPIC_OF.get(part, "frameworks"),
                f"the hosts differ in {part}: {spread}",
                "install one version on all",
            )
