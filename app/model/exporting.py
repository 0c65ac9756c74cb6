"""A tolerance, as code for the user's own tests."""

import re

from kernelscope.model.report import Report
from kernelscope.model.rules import Tolerance
from kernelscope.model.variants import AS_GIVEN


def assert_close_line(tolerance: Tolerance, has_nan: bool) -> str:
    nan = ", equal_nan=True" if has_nan else ""
    return f"torch.testing.assert_close(actual, expected, atol={tolerance.atol!r}, rtol={tolerance.rtol!r}{nan})"


def pytest_file(report: Report, candidate: str, seeds: int = 3) -> str:
    """It runs the same case, under the same rule or tolerance. Whatever the user named goes in as a literal."""
    case = report.run.case
    spec = case.candidates[report.run.candidates.index(candidate)]
    fields = ("reference", "preset", "sizes", "dtype", "backward", "inputs", "values", "layout", "precision")
    options = {name: getattr(case, name) for name in (*fields, "in_place", "padding")} | {"device": case.device}
    options = {{"reference": "against", "inputs": "replay"}.get(name, name): each for name, each in options.items()}
    options |= {"atol": report.tolerance.atol, "rtol": report.tolerance.rtol} if report.tolerance else {}
    options |= {"rule": report.choice} if isinstance(report.choice, str) else {}
    given = [f"{name}={value!r}" for name, value in options.items() if name.endswith("tol") or value not in _UNSET]
    arguments = "".join(f"        {each},\n" for each in (repr(case.target), repr(spec), *given, "seed=seed"))
    first = case.seed or 0
    name = re.sub(r"[^0-9a-zA-Z]+", "_", report.run.name).strip("_")
    return (
        "import pytest\n\nimport kernelscope\n\n\n"
        f'@pytest.mark.parametrize("seed", {list(range(first, first + seeds))})\n'
        f"def test_{name}(seed):\n    kernelscope.assert_matches(\n{arguments}    )\n"
    )


_UNSET: tuple[object, ...] = (None, False, (), {}, AS_GIVEN)
