"""Check this host or a cluster, and say how to mend each problem."""

import argparse
import os
from collections.abc import Iterator

from rondel._command import cli, hosts, mpi
from rondel._command.cli import CommandError, count
from rondel._command.doctor import findings, host_report, network, software
from rondel._command.doctor.findings import Finding, ok, problem
from rondel._command.doctor.host_report import HostReport
from rondel._command.doctor.selftest import SelfTest
from rondel._command.hosts import Host
from rondel._command.job import Job

RANKS = 2


def declare(parser: argparse.ArgumentParser) -> None:
    hosts.declare(parser)
    add = parser.add_argument
    add("-n", dest="ranks", type=count, metavar="N", help="ranks of the job to check for")
    add("--json", action="store_true", help="print one object, for programs")
    add("--timeout", type=count, default=60, metavar="SECONDS", help="for each step (default: 60)")
    add("--mpirun", metavar="PROGRAM", help="the launcher, if it is not found")


def ranks_to_check(options: argparse.Namespace) -> list[Host]:
    listed = hosts.chosen(options) or [Host("localhost", stated=False)]
    if len(listed) == 1 and listed[0].slots < RANKS and not options.ranks:
        return [Host(listed[0].name, RANKS)]
    return hosts.distribute_ranks(listed, options.ranks) if options.ranks else listed


class Doctor:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.hosts = ranks_to_check(options)
        self.job = Job([], sum(host.slots for host in self.hosts), self.hosts)
        self.data_path: str | None = None

    def check(self) -> Iterator[Finding]:
        launcher = None
        try:
            launcher = mpi.launcher(self.options.mpirun)
        except CommandError as error:
            text, _, fix = str(error).rpartition(": ")
            yield problem("mpi", text, fix)
        reports = self.check_hosts(launcher)
        for each in reports.values():
            yield from each.findings
        yield from host_report.compare(reports)
        if not launcher:
            return
        yield ok("mpi", f"launcher: {launcher}")
        yield from software.check_plain_mpirun(launcher)
        if all(each.complete for each in reports.values()):
            yield from self.run_self_test(launcher, list(reports.values()))

    def check_hosts(self, launcher: mpi.Mpi | None) -> dict[str, HostReport]:
        threads, seconds = os.environ.get("OMP_NUM_THREADS", ""), self.options.timeout
        if launcher and not self.job.is_local:
            return host_report.of_hosts(self.hosts, threads, seconds, launcher)
        return {"localhost": host_report.of_this_host(self.hosts[0].slots, threads, seconds)}

    def run_self_test(self, launcher: mpi.Mpi, reports: list[HostReport]) -> Iterator[Finding]:
        choices = (
            network.common_networks([each.interfaces for each in reports]) if reports[1:] else []
        )
        if choices:
            yield ok("network", f"all hosts are on {', '.join(choices)}")
        test = SelfTest(self.job, launcher, self.options.timeout)
        yield from test.on_cpus(choices)
        if test.data_path and all(each.has_gpu for each in reports):
            yield from test.on_gpus()
        self.data_path = test.data_path


def main(options: argparse.Namespace) -> int:
    doctor = Doctor(options)
    found = findings.grouped(list(doctor.check()))
    cli.show((findings.as_json if options.json else findings.as_text)(found, doctor.data_path))
    return 0 if findings.is_healthy(found) else 1
