"""Count a learning step in ONNX Runtime's real CUDA provider, with no GPU.

Each row's model is exported, and then run through `edge_tta.load` over the stand-in, in the oldest
and the newest ONNX Runtime. It fails if a row does more than outcome.py allows.
"""

import argparse
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import stacks
import table
from outcome import Measurement, Outcome
from rows import ROWS, SLOW_ROWS, Export, Row, family_rows
from sources import is_at_hand, source_and_settings

import edge_tta.export

sys.path += [str(stacks.HERE.parent), str(stacks.HERE.parents[1] / "benchmarks")]

FROZEN = "frozen"  # the job beside those that are named after rows
MOST_WORKERS = 4  # each may take 3 GB
LONGEST_MEASUREMENT = 600  # seconds

Jobs = dict[str, dict | None]
Environments = dict[str, dict[str, str]]


def prepare(stack: str) -> dict[str, str]:
    environment = stacks.prepare(stack)
    if subprocess.run(
        [sys.executable, stacks.HERE / "driver_rules.py"], env=environment
    ).returncode:
        sys.exit(f"The stand-in breaks its own rules in the {stack} stack.")
    return environment


def export_and_measure(export: Export, jobs: Jobs, environments: Environments) -> dict[str, dict]:
    """By stack and job."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        bundle = Path(name) / "model.tta"
        try:
            source, settings = source_and_settings(export, bundle.parent)
            settings |= {"precision": export.precision, "targets": "sm_87"}
            edge_tta.export.export(source, bundle, **settings)
        except Exception as error:
            cause, log = f"the export failed: {error}", traceback.format_exc()
            return {stack: _failed(jobs, stack, cause, log) for stack in environments}
        exported = time.monotonic()
        found = {stack: measure(bundle, jobs, stack, environments[stack]) for stack in environments}
    print(
        f"{export.model.title}, opset {export.opset}, {export.precision}: exported in "
        f"{exported - started:.0f} s, measured in {time.monotonic() - exported:.0f} s.",
        file=sys.stderr,
    )
    return found


def measure(bundle: Path, jobs: Jobs, stack: str, environment: dict[str, str]) -> dict:
    asked, answered = bundle.with_name("jobs.json"), bundle.with_name(f"{stack}.json")
    asked.write_text(json.dumps(jobs))
    run = subprocess.run(
        [sys.executable, "-X", "faulthandler", stacks.HERE / "measure.py", bundle, asked, answered],
        env=environment,
        cwd=bundle.parent,
        capture_output=True,
        text=True,
        timeout=LONGEST_MEASUREMENT,
    )
    if run.returncode:
        last_words = run.stderr.strip().rpartition("\n")[2]
        return _failed(jobs, stack, f"it ended with {run.returncode}: {last_words}", run.stderr)
    return {job: Measurement(**found) for job, found in json.loads(answered.read_text()).items()}


def _failed(jobs: Jobs, stack: str, cause: str, log: str) -> dict[str, Measurement]:
    return dict.fromkeys(jobs, Measurement(stack, cause, log))


def run_rows(rows: list[Row], names: list[str]) -> list[Outcome]:
    with ThreadPoolExecutor() as pool:
        environments = dict(zip(names, pool.map(prepare, names), strict=True))
    jobs: dict[Export, Jobs] = {}
    for row in rows:
        jobs.setdefault(row.export, {FROZEN: None})[row.name] = row.load_options
        jobs.setdefault(row.export.baseline, {FROZEN: None})
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = {e: pool.submit(export_and_measure, e, jobs[e], environments) for e in jobs}
    found = {export: future.result() for export, future in futures.items()}

    def outcome(row: Row, stack: str) -> Outcome:
        # A later opset may launch less, as where it has LayerNorm, unless it falls to the CPU.
        frozen = (found[export][stack][FROZEN] for export in (row.export.baseline, row.export))
        best = min(frozen, key=lambda each: (bool(each.flaw_as_baseline()), each.launches))
        return Outcome(row, found[row.export][stack][row.name], best)

    return [outcome(row, stack) for row in rows for stack in names]


def print_details(outcome: Outcome) -> None:
    print(f"\n## {outcome.row.name} on {outcome.step.version}")
    for title, measurement in ("Frozen", outcome.frozen), ("Step", outcome.step):
        print(f"\n{title}:")
        for name, count in sorted(measurement.steady.items()):
            print(f"{count:9} {name}")
        for name, operator in measurement.cpu_nodes:
            print(f"On the CPU: {name} ({operator})")
        print(measurement.log, end="")


def print_faults(heading: str, outcomes: list[Outcome]) -> bool:
    faults = [(o, " ".join(fault.split())[:400]) for o in outcomes for fault in o.faults()]
    if faults:
        print(f"\n{heading}")
    for outcome, fault in faults:
        print(f"- {outcome.row.name} on {outcome.step.version}: {fault}")
    return bool(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"or a pattern: {', '.join(r.name for r in ROWS)}")
    add("--stack", choices=stacks.STACKS, help="only this one")
    add("--families", action="store_true", help="add benchmarks/families.py's, which never fail it")
    add("--details", action="store_true", help="print every count, and the product's log")
    options = parser.parse_args()
    rows = ROWS + (family_rows() if options.families else [])
    for pattern in options.rows:
        if not any(fnmatchcase(row.name, pattern) for row in rows):
            parser.error(f"no row is called {pattern}")
    rows = [row for row in rows if any(fnmatchcase(row.name, p) for p in options.rows or ["*"])]
    rows = [row for row in rows if options.rows or row.name not in SLOW_ROWS]
    if absent := [row for row in rows if not is_at_hand(row.export.model)]:
        print(f"Skipped for want of EDGE_TTA_DATA: {', '.join(row.name for row in absent)}.")
        rows = [row for row in rows if row not in absent]

    outcomes = run_rows(rows, [options.stack] if options.stack else list(stacks.STACKS))
    for outcome in outcomes if options.details else ():
        print_details(outcome)
    print("", *table.lines(outcomes), "", table.LEGEND, sep="\n")
    families = [outcome for outcome in outcomes if outcome.row.export.model.is_family]
    if families and not print_faults("Families that fall short:", families):
        print("\nNo family falls short.")
    if print_faults("Failed:", [outcome for outcome in outcomes if outcome not in families]):
        sys.exit(1)


if __name__ == "__main__":
    main()
