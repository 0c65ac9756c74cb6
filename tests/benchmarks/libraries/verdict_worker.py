"""Asks Kernelscope for its verdict on an op, and whether the library's usual tolerance would pass the same result."""

import torch
from catalog import DEVICE, load_ops

import kernelscope

# Liger's tests give each op a tolerance of its own. This one, as atol and rtol, stands for those of bf16.
LIGER_TOLERANCE = 2e-2
FLA_RMS_RATIO = 5e-3


class VerdictWorker:
    def __init__(self, settings):
        self._settings, self._check = settings, kernelscope.check
        self.ops = load_ops()

    def prepare(self, name):
        """A check needs nothing of the unchanged op."""

    def run(self, name, is_mutant):
        op, seed = self.ops[name], self._settings.seed
        inputs = op.draw(seed, self._settings.tiny, DEVICE)
        options = {"backward": op.backward, "in_place": op.in_place, "seed": seed, "config": 0, "explain": 0}
        report = self._check(op.reference, op.candidate, kwargs=inputs, **options)
        record = report.to_dict()
        return {"record": record, "tolerated": _tolerated(name, report, record)}


def _tolerated(name, report, record):
    outputs = [each["name"] for each in record["outputs"] if each["kind"] in ("output", "gradient")]
    is_close = _is_close_for_fla if name.startswith("fla.") else _is_close_for_liger
    try:
        pairs = [(report.tensor(each).double(), report.tensor(each, "reference").double()) for each in outputs]
    except KeyError:
        return None
    return all(is_close(*pair) for pair in pairs) if pairs else None


def _is_close_for_liger(actual, expected):
    return torch.allclose(actual, expected, LIGER_TOLERANCE, LIGER_TOLERANCE)


def _is_close_for_fla(actual, expected):
    return bool((actual - expected).norm() <= FLA_RMS_RATIO * expected.norm())
