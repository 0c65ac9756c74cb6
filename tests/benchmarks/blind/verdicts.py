"""How often a labelled set gets its verdicts. Usage: verdicts.py FOLDER [--seeds N] [--processes N] [NAME ...].

The folder's labels.json has each file's "verdict", and the "options" that its user would give.
"""

import argparse
import json
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import kernelscope


def judged(item):
    file, label, seed = item
    began = time.monotonic()
    report = kernelscope.check(str(file), seed=seed, explain=0, **label["options"])
    return file.name, seed, label["verdict"], report.verdict, time.monotonic() - began, report.summary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_intermixed_args()
    labels = json.loads((options.folder / "labels.json").read_text())
    chosen = [name for name in sorted(labels) if any(each in name for each in options.names or [""])]
    items = [(options.folder / name, labels[name], seed) for name in chosen for seed in range(options.seeds)]
    counts = Counter()
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for name, seed, wanted, verdict, seconds, summary in pool.map(judged, items):
            counts[wanted, verdict] += 1
            mark = "" if verdict == wanted else f" NOT {wanted}"
            print(f"{name}, seed {seed}: {verdict}{mark} in {seconds:.1f} s. {summary}", flush=True)
    for (wanted, verdict), count in sorted(counts.items()):
        print(f"Should {wanted}, and is {verdict}: {count}")


if __name__ == "__main__":
    main()
