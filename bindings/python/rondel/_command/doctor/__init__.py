"""Check this host or a cluster, and say how to mend each problem."""

import argparse
import os
from collections.abc import Iterator

from rondel._command import cli, hosts, mpi
from rondel._command.cli import CommandError, count
from rondel._command.doctor import findings, host_report, network, software
from rondel._command.doctor.findings import Finding, ok, problem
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
    return hosts.share_out(listed, options.ranks) if options.ranks else listed


class Visit:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.hosts = ranks_to_check(options)
        self.job = Job([], sum(host.slots for host in self.hosts), self.hosts)
        self.data_path: str | None = None

    def examine(self) -> Iterator[Finding]:
        launcher = None
        try:
            launcher = mpi.launcher(self.options.mpirun)
        except CommandError as error:
            text, _, fix = str(error).rpartition(": ")
            yield problem("mpi", text, fix)
        surveys = self.look_around(launcher)
        for each in surveys.values():
            yield from each.findings
        yield from host_report.compare(surveys)
        if not launcher:
            return
        yield ok("mpi", f"launcher: {launcher}")
        yield from software.check_plain_mpirun(launcher)
        if all(each.complete for each in surveys.values()):
            yield from self.try_out(launcher, list(surveys.values()))

    def look_around(self, launcher: mpi.Mpi | None) -> dict[str, host_report.Survey]:
        threads, seconds = os.environ.get("OMP_NUM_THREADS", ""), self.options.timeout
        if launcher and not self.job.is_local:
            return host_report.of_hosts(self.hosts, threads, seconds, launcher)
        return {"localhost": host_report.of_this_host(self.hosts[0].slots, threads, seconds)}

    def try_out(self, launcher: mpi.Mpi, surveys: list[host_report.Survey]) -> Iterator[Finding]:
        ways = network.common_ways([each.interfaces for each in surveys]) if surveys[1:] else []
        if ways:
            yield ok("network", f"all hosts are on {', '.join(ways)}")
        test = SelfTest(self.job, launcher, self.options.timeout)
        yield from test.on_cpus(ways)
        if test.data_path and all(each.has_gpu for each in surveys):
            yield from test.on_gpus()
        self.data_path = test.data_path


def main(options: argparse.Namespace) -> int:
    visit = Visit(options)
    found = findings.grouped(list(visit.examine()))
    cli.show((findings.as_json if options.json else findings.as_text)(found, visit.data_path))
    return 0 if findings.is_healthy(found) else 1
