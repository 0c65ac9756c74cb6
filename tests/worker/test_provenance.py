"""Who stored what, asked of real engines. With a GPU the answers come from a replay."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from kernelscope.schema.case import Case
from kernelscope.schema.machine import Place
from kernelscope.schema.queries import ErrorMap, Grid, GridRequest, Origin, OriginRequest, TileRequest
from kernelscope.schema.rules import REFERENCE, Limit


@pytest.fixture
def traced(engines, file):
    def traced(candidate):
        run = engines.run(Case(file("swizzled.py"), candidates=(candidate,))).run
        run = run if run.environment.interpreted else engines.replay(run, candidate, 100).run
        return run, lambda *index: engines.query(
            Place("cpu"), OriginRequest(run.id, candidate, "out", (40, 72), index), Origin
        )

    return traced


def owner(row, column, down=3):
    return (column // 16 * down + down - 1 - row // 16) % 4


def test_each_element_has_its_program_and_line(engines, traced, file, line_of):
    run, origin = traced("persistent")
    (launch,) = run.implementations["persistent"].launches
    assert (launch.kernel, launch.grid, dict(launch.constants)["TILE"], launch.ranges) == ("double", (4,), "16", (16,))
    for row, column in np.random.default_rng(0).integers((40, 72), size=(20, 2)).tolist():
        (store,) = origin(row, column).stores
        assert (store.program, store.lines[0].line) == ((owner(row, column),), line_of(file("swizzled.py"), "store"))
    view = TileRequest(ErrorMap(run.id, "out", "persistent", REFERENCE, Limit()), ((0, 40), (0, 72)), 0, 1, 99, 99)
    down, across = engines.query(Place("cpu"), GridRequest(run.id, "persistent", (40, 72), view), Grid).edges
    owners = owner(*np.indices((40, 72)))
    assert (down.numpy() == (np.diff(owners, axis=0) != 0)).all() and (across.numpy() == (np.diff(owners) != 0)).all()


def test_marks_follow_copies_but_not_arithmetic(traced):
    assert traced("copied")[1](20, 70).stores[0].program == (owner(70, 20, down=5),)
    assert traced("computed")[1](0, 0).count is None


def test_never_and_twice(traced):
    origin = traced("short")[1]
    assert (origin(0, 71).count, origin(0, 71).stores, origin(39, 71).count) == (0, (), 1)
    twice = traced("twice")[1](20, 20)
    assert (twice.count, [each.program for each in twice.stores]) == (2, [(4,), (0,)])


@pytest.mark.slow
def test_a_case_too_large_to_interpret_is_shrunk_and_keeps_its_last_tile(engines, file):
    run = engines.run(Case(file("swizzled.py"), candidates=("short",))).run
    large = replace(run, case=run.case.changed(sizes={"M": 16, "N": 2**21 + 8}))
    replay = engines.replay(large, "short", 100).run
    assert replay.case.sizes["N"] < 2**20 and replay.case.sizes["N"] % 16 == 8
    ask = lambda column: OriginRequest(replay.id, "short", "out", (16, 2**21 + 8), (0, column))  # noqa: E731
    assert [engines.query(Place("cpu"), ask(column), Origin).count for column in (2**20 + 3, 2**21 - 1, 2**21)] == [
        1,
        1,
        0,
    ]


@pytest.mark.slow
def test_a_slow_start_shrinks_nothing(engines, file, tmp_path):
    run = engines.run(Case(file("swizzled.py"), candidates=("short",))).run
    slow = Path(file("swizzled.py")).read_text().replace("return 2 * x", "return __import__('time').sleep(5) or 2 * x")
    (tmp_path / "slow.py").write_text(slow)
    run = replace(run, case=run.case.changed(target=str(tmp_path / "slow.py")))
    assert engines.replay(run, "short", 100).run.case.sizes == run.case.sizes
