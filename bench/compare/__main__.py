"""Measure Rondel beside other libraries, and update docs/performance.md."""

import argparse
import sys
from pathlib import Path

import commands
import measure
import plot
import results
import tables

parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
parser.add_argument("parts", nargs="*", help="with none, write from the last results")
parser.add_argument("--rounds", type=int)
parser.add_argument("--environments", type=Path, help="the folder of the conda environments")
options = parser.parse_args()

page = Path("docs/performance.md")
kept = page.with_suffix(".json")
try:
    parts = results.load(kept) if kept.exists() or not options.parts else {}
    for name in options.parts:
        jobs_in, rounds = commands.PARTS[name]
        parts[name] = measure.measure(name, jobs_in(options.environments), options.rounds or rounds)
        results.save(kept, parts)
    page.write_text(tables.rewrite(page.read_text("utf-8"), parts), "utf-8")
except (OSError, results.BenchError) as error:
    sys.exit(f"dev: {error}")
plot.draw(parts, page.with_suffix(".svg"))
print(f"== Wrote {page} and its plot")
