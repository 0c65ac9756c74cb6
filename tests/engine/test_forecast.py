"""A launch that cannot end in time is given up early, and no other is."""

import pytest
import torch

from kernelscope.engine import checking
from kernelscope.engine.backends.triton.interpreter import forecast
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.execution import oversize
from kernelscope.schema.case import Case

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs these in no time")


@pytest.fixture
def judged(file, monkeypatch):
    monkeypatch.setattr(forecast, "_FIRST_LOOK", 0.02)
    monkeypatch.setattr(oversize, "_smaller_sizes", lambda *_: ())

    def judged(limit, **sizes):
        monitor = Monitor()
        monitor.time_limit = limit
        with checking.engine_scope(case := Case(file("slow_to_interpret.py"), sizes=sizes)):
            return checking.check(checking.prepare(case, monitor, "once"), monitor)[0].judgements[0]

    return judged


@pytest.mark.parametrize(("rows", "columns"), [(2048, 1024), (1, 2**21)])
def test_many_programs_or_one_long_one(judged, rows, columns):
    error = judged(5, ROWS=rows, COLUMNS=columns).error
    assert error.kind == "timeout" and "too large for the interpreter" in error.message


def test_programs_that_return_at_once_are_not_taken_for_the_first_ones(judged):
    assert judged(10, ROWS=2048, COLUMNS=2048, BUSY=4).verdict == "pass"
