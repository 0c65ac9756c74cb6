"""Traces of failing cases, and edits of their code."""

from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from kernelscope.engine import checking
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading import user_files
from kernelscope.engine.localisation.failing_case import traced
from kernelscope.engine.repair.edits import Change, Edit
from kernelscope.engine.tracing.source import Splice
from kernelscope.schema.case import Case


@pytest.fixture
def trace_of():
    @contextmanager
    def trace_of(path, logic=None, **options):
        user_files.forget()
        with checking.engine_scope(case := Case(path, **options)):
            report, execution = checking.check(checking.prepare(case, Monitor()), Monitor())
            name, observed = report.run.candidates[0], execution.run.info.implementations
            observed[name] = replace(observed[name], logic=logic or observed[name].logic)
            yield traced(execution, name)[0]

    return trace_of


@pytest.fixture
def edit():
    def edit(trace, old, new):
        function = next(each for each in trace.sources if old in each.file.text(each.tree))
        start = function.file.span(function.tree)[0] + function.file.text(function.tree).index(old)
        return Edit((Change(function, function.tree, (Splice(start, start + len(old), new),)),)).replacements()

    return edit
