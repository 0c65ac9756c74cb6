"""The loop of a worker process."""

import sys
import traceback
from contextlib import nullcontext
from typing import NamedTuple

from mutations import Fault

VERDICT, FLOAT64, AGREEMENT = "verdict", "float64", "agreement"


class Job(NamedTuple):
    kind: str  # one of the three above
    op: str
    fault: Fault | None = None


def serve(kind, settings, connection):
    """Sends the names of the ops, and then for each job its result and whether this process can go on."""
    sys.path.insert(0, str(settings.site))
    sys.stdout = sys.stderr
    # The parent imports this module too, and must not wait for PyTorch.
    from planting import planted

    if kind == VERDICT:
        from verdict_worker import VerdictWorker as Worker
    elif kind == AGREEMENT:
        from agreement_worker import AgreementWorker as Worker
    else:
        from float64_worker import Float64Worker as Worker

    worker = Worker(settings)
    _has_device()
    connection.send(list(worker.ops))
    while True:
        job = connection.recv()
        try:
            worker.prepare(job.op)
            with planted(job.fault, settings.site) if job.fault else nullcontext():
                result = worker.run(job.op, is_mutant=bool(job.fault))
        except Exception:
            result = {"error": traceback.format_exc()}
        connection.send((result, _has_device()))


def _has_device():
    """Starts the GPU if need be. After an illegal access it is lost to the process."""
    import torch

    try:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
