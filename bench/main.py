"""Takes the measurements, keeps each figure as it comes, and writes the tables and the chart."""

import json
import os
import sys
from argparse import ArgumentParser

import baseline
import console
import everyday
import failover
import groups
import pipelines
import producers
import report
import scale
import side_by_side
import sql
import under_load
from cluster import Pace
from processes import OUTPUT

MODULES = [side_by_side, under_load, failover, scale, everyday, groups, producers, pipelines, sql, console, baseline]
MEASUREMENTS = {name: measure for module in MODULES for name, measure in module.MEASUREMENTS.items()}


def main() -> None:
    parser = ArgumentParser("bench/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, help="take these again, and keep the other figures")
    parser.add_argument("--seconds", type=int, default=10, help="of each run (default: 10)")
    parser.add_argument("--runs", type=int, default=3, help="of each measurement (default: 3)")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("TRISTREAM_")]:
        del os.environ[name]

    OUTPUT.mkdir(exist_ok=True)
    saved = OUTPUT / "figures.json"
    taken = json.loads(saved.read_text()) if options.only and saved.exists() else {}
    for name in options.only or MEASUREMENTS:
        taken[name] = []
        for row, system, value in MEASUREMENTS[name](Pace(options.seconds, options.runs)):
            print(f"{system:<18} {row:<70} {report.number(value):>10}", file=sys.stderr)
            taken[name].append((row, system, value))
            saved.write_text(json.dumps(taken))
    rows = report.by_row(figure for name in MEASUREMENTS for figure in taken.get(name, []))
    (OUTPUT / "ingest.svg").write_text(report.chart(rows))
    print(report.tables(rows), f"\nThe chart and each run's figures are in {OUTPUT}.")


main()
