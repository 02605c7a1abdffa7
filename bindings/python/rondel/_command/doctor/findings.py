"""What the doctor has found, and how it is shown."""

import json
import textwrap
from dataclasses import asdict, dataclass, replace
from typing import Literal

TOPICS = (
    *("mpi", "ucx", "python", "frameworks", "shm", "network", "binding"),
    *("gpu", "nccl", "self-test"),
)


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    topic: str
    text: str
    fix: str = ""
    hosts: tuple[str, ...] = ()  # Empty if the finding is about the whole job.


def ok(topic: str, text: str) -> Finding:
    return Finding("ok", topic, text)


def warning(topic: str, text: str, fix: str) -> Finding:
    return Finding("warning", topic, text, fix)


def problem(topic: str, text: str, fix: str) -> Finding:
    return Finding("problem", topic, text, fix)


def grouped(findings: list[Finding]) -> list[Finding]:
    """Sort by topic, and merge the findings that several hosts have in common."""
    hosts: dict[Finding, tuple[str, ...]] = {}
    for finding in sorted(findings, key=lambda finding: TOPICS.index(finding.topic)):
        key = replace(finding, hosts=())
        hosts[key] = hosts.get(key, ()) + finding.hosts
    return [replace(finding, hosts=names) for finding, names in hosts.items()]


def is_healthy(findings: list[Finding]) -> bool:
    return all(finding.level != "problem" for finding in findings)


def as_json(findings: list[Finding], transport: str | None, data_path: str | None) -> str:
    listed = [asdict(finding) for finding in findings]
    report = {"ok": is_healthy(findings), "transport": transport, "data_path": data_path}
    return json.dumps(report | {"findings": listed}, indent=2)


def paragraph(label: str, text: str) -> str:
    """Wrap text without its control characters, since much of it comes from other programs."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(
        text,
        width=100,
        initial_indent=f"{label:<20}",
        subsequent_indent=" " * 20,
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_text(findings: list[Finding], transport: str | None, data_path: str | None) -> str:
    lines = []
    for finding in findings:
        where = f"{', '.join(finding.hosts)}: " if finding.hosts else ""
        level = finding.level.upper() if finding.fix else finding.level
        lines.append(paragraph(f"{level:<9}{finding.topic}", where + finding.text))
        if finding.fix:
            lines.append(paragraph(f"{'':<9}fix", finding.fix))
    levels = [finding.level for finding in findings]
    return "\n".join(
        [
            *lines,
            "",
            f"Transport: {transport.upper() if transport else 'unknown'}",
            f"Data path: {data_path or 'unknown, since no self-test has passed'}",
            f"Problems: {levels.count('problem')}. Warnings: {levels.count('warning')}.",
        ]
    )
