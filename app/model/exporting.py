"""A case or a tolerance, as a command or as code for the user's own tests."""

import re

from kernelscope.model.case import Case
from kernelscope.model.report import Report
from kernelscope.model.rules import Choice, Tolerance
from kernelscope.model.variants import AS_GIVEN


def assert_close_line(tolerance: Tolerance, has_nan: bool) -> str:
    nan = ", equal_nan=True" if has_nan else ""
    return f"torch.testing.assert_close(actual, expected, atol={tolerance.atol!r}, rtol={tolerance.rtol!r}{nan})"


def command(case: Case, choice: Choice) -> str:
    if isinstance(choice, Tolerance):
        return f"{case.command()} --atol {choice.atol} --rtol {choice.rtol}"
    return case.command() + f" --rule {choice}" * bool(choice)


def script(case: Case, choice: Choice) -> str:
    """It runs the case again, and ends with the report if that still fails."""
    call = _call(case, choice, str(case.seed))
    return f'import kernelscope\n\nif __name__ == "__main__":\n{call}    print("It passes.")\n'


def pytest_file(report: Report, candidate: str, seeds: int = 3) -> str:
    """It runs the same case, under the same rule or tolerance."""
    case = report.run.case_of(candidate)
    first = case.seed or 0
    name = re.sub(r"[^0-9a-zA-Z]+", "_", report.run.name).strip("_")
    return (
        "import pytest\n\nimport kernelscope\n\n\n"
        f'@pytest.mark.parametrize("seed", {list(range(first, first + seeds))})\n'
        f"def test_{name}(seed):\n{_call(case, report.choice, 'seed')}"
    )


def _call(case: Case, choice: Choice, seed: str) -> str:
    """Whatever the user named goes in as a literal."""
    fields = ("reference", "preset", "sizes", "dtype", "backward", "inputs", "values", "layout", "precision")
    options = {name: getattr(case, name) for name in (*fields, "in_place", "padding", "device")}
    options = {{"reference": "against", "inputs": "replay"}.get(name, name): each for name, each in options.items()}
    options = {name: value for name, value in options.items() if value not in _UNSET}
    options |= {} if case.config is None else {"config": case.config}
    options |= {"atol": choice.atol, "rtol": choice.rtol} if isinstance(choice, Tolerance) else {}
    options |= {"rule": choice} if isinstance(choice, str) else {}
    given = [repr(case.target), repr(case.candidates[0]), *(f"{name}={value!r}" for name, value in options.items())]
    arguments = "".join(f"        {each},\n" for each in (*given, f"seed={seed}"))
    return f"    kernelscope.assert_matches(\n{arguments}    )\n"


_UNSET: tuple[object, ...] = (None, False, (), {}, AS_GIVEN)
