"""Say from a trace which rank is slow, where the time goes, and what to try."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from rondel._command import cli
from rondel._command.cli import CommandError
from rondel._command.trace import files, formatting, page
from rondel._command.trace.advice import advise
from rondel._command.trace.files import ProgressBar
from rondel._command.trace.job_totals import JobTotals
from rondel._command.trace.report import summarise

JSON_VERSION = 1


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="a job's trace, or its ranks' files")
    add("--json", action="store_true", help="print one object, for programs")
    add("--html", type=Path, metavar="PAGE", help="also write a page with charts")


def read(paths: list[Path]) -> JobTotals:
    job = JobTotals()
    with ProgressBar(sum(path.stat().st_size for path in paths), sys.stderr) as bar:
        for path in paths:
            with path.open("rb") as file:
                job.add(files.TraceFile(path, file, bar.advance))
    return job


def check_page(path: Path) -> None:
    """Check the page's path before a long read. In `--html trace.rank*.json` it is a trace."""
    if files.is_trace(path):
        raise CommandError(f"{path} is a trace: give --html the name of a page to write")
    if not path.parent.is_dir():
        raise CommandError(f"cannot write {path}: there is no folder {path.parent}")


def report_on(options: argparse.Namespace) -> str:
    if options.html:
        check_page(options.html)
    job = read(files.find(options.files))
    report = summarise(job)
    advice = advise(report)
    if options.html:
        columns = {rank: each.columns(report.steps > 0) for rank, each in job.by_rank.items()}
        text = page.render(options.files[0].name, report, advice, columns)
        options.html.write_text(text, encoding="utf-8")
    if not options.json:
        return formatting.render(report, advice)
    head = {"format": "rondel-report", "version": JSON_VERSION}
    return json.dumps(head | asdict(report) | {"advice": advice}, indent=2)


def main(options: argparse.Namespace) -> int:
    try:
        text = report_on(options)
    except OSError as error:
        raise CommandError(f"{error.filename or options.html}: {error.strerror}") from None
    cli.show(text)
    return 0
