"""KernelBench's problems at their published sizes, each against its own torch.compile, on a GPU.

Usage: kernelbench.py FOLDER [COUNT [FIRST]], where the folder holds level1 and level2. It takes the ten largest, and
others at even steps up to COUNT, in one process. A check's time is given less that which torch.compile has noted for
compiling. FIRST goes on from an earlier call.
"""

import gc
import runpy
import statistics
import sys
import time
from pathlib import Path

import torch
from measuring import DEVICE, peak_bytes
from torch._dynamo.utils import calculate_time_spent

import kernelscope
from kernelscope.engine.backends import machine

LARGEST = 10


def built(path, device):
    with torch.device(device):
        names = runpy.run_path(str(path))
        return names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()


def size_of(path):
    """Returns the bytes of the inputs, the weights and the result."""
    model, inputs = built(path, "meta")
    return sum(each.nbytes for each in (*inputs, *model.parameters(), model(*inputs)) if torch.is_tensor(each))


def chosen(folder, count):
    paths = sorted(Path(folder).glob("level[12]/*.py"), key=size_of, reverse=True)
    rest, more = paths[LARGEST:], count - LARGEST
    return [*paths[:LARGEST], *(rest[at * len(rest) // more] for at in range(more))]


def clock():
    """Stands still while torch.compile compiles."""
    return time.perf_counter() - calculate_time_spent().get("entire_frame_compile", 0)


def measure(path):
    model, inputs = built(path, DEVICE)
    compiled, records = torch.compile(model), []

    def check():
        report = kernelscope.check(model, compiled, *inputs, explain=0)
        records.append(report.to_dict())

    start = clock()
    peak = peak_bytes(check) / size_of(path)
    seconds, record = clock() - start, records[-1]
    has_truth = record["verdict"] != "error" and not any("there is no truth" in each for each in record["warnings"])
    print(f"| {path.stem} | {record['verdict']} | {has_truth} | {seconds:.1f} s | {peak:.1f} |", flush=True)
    if record["verdict"] != "pass":
        print(f"  {record['summary']}")
    return record["error_kind"] == "memory", has_truth, seconds


if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions)
    count, first = (int(sys.argv[at]) if len(sys.argv) > at else default for at, default in ((2, 60), (3, 0)))
    print("| problem | verdict | truth | time | peak over inputs, weights and outputs |")
    results = []
    torch.set_grad_enabled(False)
    for path in chosen(sys.argv[1], count)[first:]:
        results.append(measure(path))
        torch.compiler.reset()
        gc.collect()
    out_of_memory, truths, times = zip(*results, strict=True)
    print(f"{len(results)} problems: {sum(out_of_memory)} out of memory, {sum(truths)} with a truth, ", end="")
    print(f"median {statistics.median(times):.1f} s")
