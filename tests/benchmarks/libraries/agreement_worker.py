"""Gives the verdict on a library op or a kernel of the gallery, at sizes that the interpreter can run too."""

from catalog import DEVICE, load_ops

import kernelscope
from kernelscope.engine import checking
from kernelscope.engine.backends import machine
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading.built_in import catalog
from kernelscope.reporting import records
from kernelscope.schema.case import Case

_SEED = 0


class AgreementWorker:
    def __init__(self, settings):
        self.ops = load_ops()
        for op in (op for op in catalog().ops if op.gallery):
            for candidate in ("triton", "fixed"):
                if candidate in op.candidates:
                    self.ops[f"gallery.{op.name}.{candidate}"] = Case(
                        op.name, "small", candidates=(candidate,), config=0
                    )

    def prepare(self, name):
        """A check needs nothing beforehand."""

    def run(self, name, is_mutant):
        op = self.ops[name]
        record = _of_case(op) if isinstance(op, Case) else _of_library_op(op)
        return {
            "verdict": record["verdict"],
            "logic": record.get("logic"),
            "summary": record["summary"],
            "causes": sorted({each["cause"] for each in record["findings"] if each["confirmed"]}),
            "device": machine.describe().devices[0].name,
            "triton": machine.describe().versions["triton"],
        }


def _of_case(case):
    with checking.engine_scope(case):
        report, _ = checking.check(checking.prepare(case, Monitor(), "verdict"), Monitor())
    return records.as_dict(records.record(case.target, report, report.worst_judgement()))


def _of_library_op(op):
    options = {"backward": op.backward, "in_place": op.in_place, "seed": _SEED, "config": 0, "explain": 0}
    return kernelscope.check(op.reference, op.candidate, kwargs=op.draw(_SEED, True, DEVICE), **options).to_dict()
