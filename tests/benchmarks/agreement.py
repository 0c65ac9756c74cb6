"""Whether Triton's interpreter gives the verdicts that compiled kernels get.

`run` checks one corpus, compiled if there is a GPU and interpreted if not: the ops of Liger and flash-linear-attention
with their gradients, and each kernel of the gallery with its fixed twin. `compare` lists where two such runs differ.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("libraries")))

from pool import Pool
from run import chosen_ops, install
from worker import AGREEMENT, Job

GALLERY = "gallery."


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    running = commands.add_parser("run", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    running.set_defaults(command=run)
    add = running.add_argument
    add("results", type=Path, help="a JSON file, which is written again after each verdict")
    add("--ops", nargs="+", default=["*"], metavar="PATTERN", help="such as liger.rope, or 'gallery.*'")
    add("--processes", type=int, default=1, help="that check side by side")
    add("--budget", type=float, default=float("inf"), help="seconds, after which the rest is left out")
    add("--timeout", type=float, default=300.0, help="seconds for one kernel")
    add("--site", type=Path, help="a folder in which the libraries are installed already")
    add("--wheels", type=Path, help="a folder of wheels to install from, with no index")
    add("--resume", action="store_true", help="keep the verdicts that the file has, and run the other kernels")
    comparing = commands.add_parser("compare")
    comparing.set_defaults(command=compare)
    for name in ("compiled", "interpreted"):
        comparing.add_argument(name, type=Path)
    return parser.parse_args()


def read(path):
    return json.loads(path.read_text("utf-8"))


def write(path, rows):
    """Replaces the file at once, so that a run which is killed leaves a whole one."""
    scratch = path.with_name(f"{path.name}.part")
    scratch.write_text(json.dumps(rows, indent=1, sort_keys=True), "utf-8")
    scratch.replace(path)


def run(settings):
    start, rows = time.monotonic(), read(settings.results) if settings.resume and settings.results.exists() else {}
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as folder:
        if not settings.site:
            install(folder, settings.wheels)
        settings.site = Path(settings.site or folder).resolve()
        shared = argparse.Namespace(site=settings.site, timeout=settings.timeout)
        with Pool({AGREEMENT: settings.processes}, shared, start + settings.budget) as pool:
            names = chosen_ops(pool.ops(), settings.ops)
            rows = dict.fromkeys(names) | rows  # A kernel that is never reached stays null.
            write(settings.results, rows)
            for name in (name for name in names if not rows[name]):
                pool.submit(Job(AGREEMENT, name), rank=0)
            for job, row, seconds in pool.results():
                if "error" in row:
                    row = {"verdict": "error", "summary": row["error"].strip().splitlines()[-1]}
                rows[job.op] = row | {"seconds": round(seconds, 1)}
                write(settings.results, rows)
                print(f"{time.monotonic() - start:4.0f} s", job.op, row["verdict"], flush=True)
    print(f"{sum(not rows[name] for name in names)} of {len(names)} kernels were not reached.")


def compare(settings):
    sides = {"compiled": read(settings.compiled), "interpreted": read(settings.interpreted)}
    names = sorted({name for rows in sides.values() for name in rows})
    for title, in_gallery in (("Libraries", False), ("Gallery", True)):
        group = [name for name in names if name.startswith(GALLERY) == in_gallery]
        both = [name for name in group if all(rows.get(name) for rows in sides.values())]
        # Two errors are no agreement, since neither is a verdict on the values.
        verdicts = {name: {rows[name]["verdict"] for rows in sides.values()} for name in both}
        differing = [name for name, found in verdicts.items() if len(found) > 1 or "error" in found]
        agreeing = len(both) - len(differing)
        share = f" ({agreeing / len(both):.1%})" if both else ""
        print(f"{title}: {agreeing} of {len(both)} agree{share}; {len(group) - len(both)} were not run on both sides.")
        for name in differing:
            print(f"  {name}")
            for side, rows in sides.items():
                print(f"    {side}: {rows[name]['verdict']}. {rows[name]['summary']}")


if __name__ == "__main__":
    arguments = parse_arguments()
    arguments.command(arguments)
