"""How often the true line is the first suspect, and how often a fix is proven.

Usage: run.py FOLDER [--explain SECONDS] [--processes N] [--verbose] [NAME ...]. A folder holds faulty model files and
a labels.json with each one's "lines", its true "causes" and its maintainer's "fix". Every file is checked with the
defaults. A proven fix counts as false if it fails under other seeds and sizes at which the maintainer's passes.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import kernelscope
from kernelscope.engine import checking
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.diagnosis.scheduler import run_experiments
from kernelscope.engine.loading import user_files
from kernelscope.schema.case import DEFAULT_BUDGET, Case
from kernelscope.schema.findings import Diagnosis
from kernelscope.storage.patching import apply_fix


def diagnosis_of(case, budget):
    """The diagnosis, the case's sizes, and the seconds from the verdict to the first suspects."""
    seen = []

    def note(progress):
        if progress.diagnosis and progress.diagnosis.localisation.suspects:
            seen.append(time.monotonic())

    user_files.forget()
    with checking.engine_scope(case):
        monitor = Monitor(note)
        report, execution = checking.check(checking.prepare(case, monitor), monitor)
        began, name = time.monotonic(), report.run.candidates[0]
        if report.verdict != "fail":  # A race may not show on every device.
            print(f"{Path(case.target).name} does not fail: {report.worst_judgement().summary}", flush=True)
            return Diagnosis(()), report.run.case.sizes, 0.0
        diagnosis = run_experiments(execution, name, report.diagnoses[name], budget)
    user_files.forget()
    return diagnosis, report.run.case.sizes, (seen or [time.monotonic()])[0] - began


def counterexample(file, label, fix, sizes):
    """A seed and a size that the proof has not used, at which the maintainer's fix passes and ours does not."""
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs, text = Path(folder, "ours.py"), Path(folder, "theirs.py"), file.read_text()
        ours.write_text(text)
        apply_fix(fix, ours)
        for old, new in label["fix"]:
            text = text.replace(old, new)
        theirs.write_text(text)
        others = [{}, *({name: other} for name, size in sizes.items() for other in (3 * size, size + 1) if size > 0)]
        for seed, changed in enumerate(others, 100):
            options = {"sizes": changed, "seed": seed, "backward": label["backward"], "explain": 0}
            if not _passes(ours, options) and _passes(theirs, options):
                return f"seed {seed} {changed}"
    return None


def _passes(file, options):
    try:
        return bool(kernelscope.check(str(file), **options))
    except ValueError:
        return False


def score(budget, audit, item):
    file, label = item
    diagnosis, sizes, wait = diagnosis_of(Case(str(file), backward=label["backward"]), budget)
    found = diagnosis.localisation
    lines = [each.location.line for each in found.suspects]
    return {
        "name": file.name,
        "rank": next((rank for rank, line in enumerate(lines, 1) if line in label["lines"]), None),
        "wait": wait,
        "diagnosis": diagnosis,
        "false fix": counterexample(file, label, found.fix, sizes) if found.fix and audit else None,
        "other causes": [
            each.cause for each in diagnosis.findings if each.confirmed and each.cause not in label["causes"]
        ],
        "label": label,
    }


def show(result, verbose):
    found = result["diagnosis"].localisation
    fix = "no fix" if not found.fix else f"FALSE FIX ({result['false fix']})" if result["false fix"] else "fix"
    causes = f", confirms {', '.join(result['other causes'])}" if result["other causes"] else ""
    print(
        f"{result['name']}: rank {result['rank']}, {result['wait']:.1f} s, {fix} in {found.tried} edits{causes}",
        flush=True,
    )
    if verbose:
        print(f"  label {result['label']['lines']} {result['label']['fix']} {found.note}")
        for each in found.suspects:
            print(f"  {each.location.line} {each.location.code[:70]} | {each.reason}")
        for hunk in found.fix.hunks if found.fix else ():
            print("  +", hunk.line, *map(str.strip, hunk.new))
        for each in result["diagnosis"].findings:
            print(f"  {each.cause}{'!' if each.confirmed else '?'} {each.summary}")
        for each in result["diagnosis"].experiments:
            if "inside Kernelscope" in each.outcome:
                print(" ", each)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--explain", type=float, default=DEFAULT_BUDGET)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--no-audit", action="store_true", help="take each proven fix for true")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_intermixed_args()
    labels = json.loads((options.folder / "labels.json").read_text())
    chosen = [name for name in sorted(labels) if any(each in name for each in options.names or [""])]
    items = [((options.folder / name).resolve(), labels[name]) for name in chosen]
    results = []
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for result in pool.map(partial(score, options.explain, not options.no_audit), items):
            results.append(result)
            show(result, options.verbose)
    counts = {
        "The true line is first": sum(each["rank"] == 1 for each in results),
        "It is within three": sum((each["rank"] or 4) <= 3 for each in results),
        "A fix is proven": sum(bool(each["diagnosis"].localisation.fix) for each in results),
        "The fix is false": sum(bool(each["false fix"]) for each in results),
        "A confirmed cause is not the label's": sum(bool(each["other causes"]) for each in results),
    }
    for name, count in counts.items():
        print(f"{name}: {count} of {len(results)} ({count / len(results):.0%})")
    waits = [each["wait"] for each in results]
    print(f"First suspects after the verdict: median {statistics.median(waits):.1f} s, at most {max(waits):.1f} s")


if __name__ == "__main__":
    main()
