"""Runs a case in the benchmark's own process."""

from kernelscope.engine import checking
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.pipeline import execute


def run_case(case):
    with checking.engine_scope(case):
        return execute(checking.prepare(case, Monitor()), Monitor()).run
