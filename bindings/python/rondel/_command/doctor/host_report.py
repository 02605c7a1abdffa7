"""The checks that run on each host, and their way back to the doctor."""

import ipaddress
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

from rondel._command.doctor import gpu, machine, network, probes, software
from rondel._command.doctor.findings import Finding, problem
from rondel._command.hosts import Host
from rondel._command.job import Job
from rondel._command.mpi import Mpi

IMPORTS_IN_A_SURVEY = len(software.OLDEST) + 1
TOPIC_OF = {"MPI": "mpi", "Rondel": "python", "Python": "python", "CUDA driver": "gpu"}


@dataclass
class Survey:
    findings: list[Finding] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    interfaces: network.Interfaces = field(default_factory=list)
    complete: bool = False

    @property
    def has_gpu(self) -> bool:
        """One that Rondel can use."""
        return "CUDA driver" in self.versions


def checks(survey: Survey, ranks: int, threads: str, seconds: float) -> Iterator[Finding]:
    yield from software.check_library(survey.versions)
    yield from software.check_python(survey.versions, seconds)
    yield from software.check_frameworks(survey.versions, seconds)
    yield from software.check_mpi4py(seconds)
    yield machine.check_shm(ranks)
    yield network.check(survey.interfaces)
    yield from machine.check_binding(ranks, threads)
    yield from gpu.check(survey.versions, seconds)


def of_this_host(ranks: int, threads: str, seconds: float) -> Survey:
    survey = Survey(interfaces=network.list_interfaces(), complete=True)
    survey.findings = list(checks(survey, ranks, threads, seconds))
    return survey


def main(threads: str, seconds: str, *slots: str) -> None:
    """Runs as the one rank of each host."""
    host = int(os.environ["RANK"])
    survey = of_this_host(int(slots[host]), threads, int(seconds))
    for finding in survey.findings:
        probes.report(host=host, finding=asdict(finding))
    for name, address in survey.interfaces:
        probes.report(host=host, interface=name, address=str(address))
    probes.report(host=host, versions=survey.versions)


def collect(hosts: list[Host], outcome: probes.Outcome) -> dict[str, Survey]:
    surveys = {host.name: Survey() for host in hosts}
    for record in outcome.records:
        name = hosts[record["host"]].name
        survey = surveys[name]
        if "finding" in record:
            survey.findings.append(replace(Finding(**record["finding"]), hosts=(name,)))
        elif "interface" in record:
            address = ipaddress.ip_interface(record["address"])
            survey.interfaces.append((record["interface"], address))
        else:
            survey.versions, survey.complete = record["versions"], True
    return surveys


def out_of_reach(host: Host, outcome: probes.Outcome) -> Finding:
    if sys.executable in outcome.output or "Traceback" in outcome.output:
        fix = "install Python, Rondel and MPI there under the same paths as here, or share them"
        found = problem("python", f"Rondel does not start there: {outcome.cause}", fix)
    else:
        fix = (
            f'see that "ssh {host.name} true" works with no question asked, that MPI has the same '
            "path there, and that no firewall keeps that host from connecting back"
        )
        found = problem("network", f"the launcher cannot reach it: {outcome.cause}", fix)
    return replace(found, hosts=(host.name,))


def of_hosts(hosts: list[Host], threads: str, seconds: int, launcher: Mpi) -> dict[str, Survey]:
    command = probes.entry(
        "host_report", threads, str(seconds), *(str(host.slots) for host in hosts)
    )
    one_each = [Host(host.name) for host in hosts]
    job = Job(command, len(hosts), one_each, bind=False, like_torchrun=True)
    outcome = probes.run_job(job, launcher, seconds * IMPORTS_IN_A_SURVEY)
    surveys = collect(hosts, outcome)
    # One host's fault ends the whole launch, so halve the list until it stands alone.
    missing = [host for host in hosts if not surveys[host.name].complete]
    if missing and len(hosts) == 1:
        surveys[hosts[0].name].findings.append(out_of_reach(hosts[0], outcome))
    elif missing:
        half = len(missing) // 2
        for part in filter(None, (missing[:half], missing[half:])):
            surveys |= of_hosts(part, threads, seconds, launcher)
    return surveys


def compare(surveys: dict[str, Survey]) -> Iterator[Finding]:
    answered = {name: survey.versions for name, survey in surveys.items() if survey.complete}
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
