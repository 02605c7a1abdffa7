"""Check this host or a cluster, and say how to mend each problem."""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace

from rondel._command import cli, hosts, launchers, mpi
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
    launchers.declare(parser)


def ranks_to_check(options: argparse.Namespace) -> list[Host]:
    listed = hosts.chosen(options) or [Host("localhost", stated=False)]
    if len(listed) == 1 and listed[0].slots < RANKS and not options.ranks:
        return [Host(listed[0].name, RANKS)]
    return hosts.distribute_ranks(listed, options.ranks) if options.ranks else listed


class Doctor:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.hosts = hosts.join_local(ranks_to_check(options))
        self.job = Job([], sum(host.slots for host in self.hosts), self.hosts)
        self.launcher: mpi.Mpi | None = None
        self.transport: str | None = None  # that of rondel run
        self.data_path: str | None = None

    def check(self) -> Iterator[Finding]:
        yield from self.choose_launcher()
        reports = self.check_hosts()
        for each in reports.values():
            yield from each.findings
        yield from host_report.compare(reports)
        yield from software.check_plain_mpirun(self.launcher)
        if self.transport and all(each.complete for each in reports.values()):
            yield from self.run_self_tests(self.transport, list(reports.values()))

    def choose_launcher(self) -> Iterator[Finding]:
        try:
            self.launcher = launchers.chosen(self.options, os.environ)
        except CommandError as error:
            text, _, fix = str(error).rpartition(": ")
            yield problem("mpi", text, fix)
            return
        wants_ucx = self.options.no_mpi or os.environ.get("RONDEL_TRANSPORT") == "ucx"
        self.transport = "mpi" if self.launcher and not wants_ucx else "ucx"
        if not self.launcher:
            cause = "MPI is not to be used" if wants_ucx else mpi.absence()
            yield ok("mpi", f"{cause}, so rondel run starts the ranks itself")

    def check_hosts(self) -> dict[str, HostReport]:
        threads, seconds = os.environ.get("OMP_NUM_THREADS", ""), self.options.timeout
        if self.transport and not self.job.is_local:
            return host_report.of_hosts(self.hosts, threads, seconds, self.launcher)
        ranks = self.hosts[0].slots
        return {"localhost": host_report.of_this_host(ranks, threads, seconds, self.launcher)}

    def run_self_tests(self, transport: str, reports: list[HostReport]) -> Iterator[Finding]:
        choices = (
            network.common_networks([each.interfaces for each in reports]) if reports[1:] else []
        )
        if choices:
            yield ok("network", f"all hosts are on {', '.join(choices)}")
        test = SelfTest(self.job, self.launcher, transport, self.options.timeout)
        found = list(test.on_cpus(choices))
        if test.data_path and all(each.has_gpu for each in reports):
            found += test.on_gpus()
        self.data_path = test.data_path
        yield from found
        if transport == "mpi":
            yield from self.test_ucx_too(choices, {each.fix for each in found})

    def test_ucx_too(self, choices: list[str], known_fixes: set[str]) -> Iterator[Finding]:
        """Other launchers need UCX. But rondel run does not, so a failure is only a warning."""
        for finding in SelfTest(self.job, None, "ucx", self.options.timeout).on_cpus(choices):
            if finding.level != "problem":
                yield finding
            elif finding.fix not in known_fixes:
                text = f"only MPI's launcher can start jobs, since {finding.text}"
                yield replace(finding, level="warning", text=text)


def main(options: argparse.Namespace) -> int:
    doctor = Doctor(options)
    found = findings.grouped(list(doctor.check()))
    form = findings.as_json if options.json else findings.as_text
    cli.show(form(found, doctor.transport, doctor.data_path))
    return 0 if findings.is_healthy(found) else 1
