"""The verdict on production kernels of Liger and flash-linear-attention, as they are and with planted faults.

Each op is checked in bf16 with its gradients. Faults are then planted, one at a time, in scratch copies of the kernels
that it launched. Separate processes measure how far each fault moves the result in float64, without our verdict. An op
that fails as it is gets no faults, since their failures would prove nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import results
import tables
from mutations import draw_faults
from pool import Pool
from worker import FLOAT64, VERDICT, Job

REQUIREMENTS = ("liger-kernel==0.8.7", "fla-core==0.6.2", "einops==0.8.2")


def parse_arguments():
    cores, scratch = os.cpu_count(), Path(tempfile.gettempdir())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--ops", nargs="+", default=["*"], metavar="PATTERN", help="such as liger.rope, or 'fla.chunk_*'")
    add("--faults", type=int, default=168, help="how many to share out among the ops; 0 for none")
    add("--processes", type=int, default=max(1, cores * 3 // 4), help="for the checks")
    add("--float64-processes", type=int, default=max(1, cores // 4), help="for measuring the faults; 0 for none")
    add("--budget", type=float, default=float("inf"), help="seconds, after which what has finished is printed")
    add("--timeout", type=float, default=300.0, help="seconds for one job")
    add("--site", type=Path, help="a folder in which the libraries are installed already")
    add("--wheels", type=Path, help="a folder of wheels to install from, with no index")
    add("--results", type=Path, default=scratch / "kernelscope-libraries.jsonl", help="gets a line for each job")
    add("--resume", action="store_true", help="keep the results that the file has, and run the other jobs")
    add("--print", action="store_true", help="only print the tables of the results file")
    add("--seed", type=int, default=0, help="of the inputs and the faults")
    add("--tiny", action="store_true", help="few rows, for the interpreter")
    return parser.parse_args()


def install(folder, wheels):
    source = ["--no-index", "--find-links", wheels] if wheels else []
    options = ["--quiet", "--no-deps", "--no-compile", "--target", folder, *source]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *REQUIREMENTS], check=True, stdout=sys.stderr)


def chosen_ops(names, patterns):
    if unknown := [pattern for pattern in patterns if not any(fnmatch(name, pattern) for name in names)]:
        sys.exit(f"No op matches {unknown[0]}. There are: {', '.join(names)}.")
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def measure(settings, rows, start):
    """Runs the jobs that have no row yet, and adds theirs. Returns how many were left unfinished."""
    counts, wanted = {VERDICT: settings.processes, FLOAT64: settings.float64_processes}, set()

    def submit(op, fault, rank):
        for job in (Job(kind, op, fault) for kind in counts if counts[kind]):
            wanted.add(job)
            if job not in rows:
                pool.submit(job, rank)

    def plant(op):
        row = rows.get(Job(VERDICT, op))
        if row and results.verdict(row) in ("pass", "unsure"):
            count = len(range(ops.index(op), settings.faults, len(ops)))
            faults = draw_faults(row["record"]["launches"], settings.site, count, f"{settings.seed} {op}")
            # Every op gets its first fault before any gets its second, so that a short run is a fair sample.
            for rank, fault in enumerate(faults, 1):
                submit(op, fault, rank)

    with Pool(counts, settings, start + settings.budget) as pool:
        ops = chosen_ops(pool.ops(), settings.ops)
        for op in ops:
            submit(op, None, 0)
            plant(op)
        for job, result, seconds in pool.results():
            row = rows[job] = results.append(settings.results, job, result, seconds)
            outcome = row.get("difference", results.verdict(row))
            print(f"{time.monotonic() - start:4.0f} s", job.kind, job.op, job.fault or "", outcome, file=sys.stderr)
            if job.kind == VERDICT and not job.fault:
                plant(job.op)
    return len(wanted - rows.keys())


def main():
    settings, start = parse_arguments(), time.monotonic()
    if settings.print:
        tables.print_all(results.read(settings.results))
        return
    if not (settings.resume and settings.results.exists()):
        settings.results.write_text("")
    rows = results.read(settings.results)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as folder:
        if not settings.site:
            install(folder, settings.wheels)
        settings.site = Path(settings.site or folder).resolve()
        unfinished = measure(settings, rows, start)
    tables.print_all(rows)
    print(f"\n{unfinished} jobs unfinished after {time.monotonic() - start:.0f} s. Records: {settings.results}")


if __name__ == "__main__":
    main()
