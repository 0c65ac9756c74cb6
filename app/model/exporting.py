"""A case or a tolerance, as a command or as code for the user's own tests."""

import os
import re
from pathlib import Path

from kernelscope.model import targets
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


def script(case: Case, choice: Choice, path: str | Path) -> str:
    """To be written to `path`. It runs the case again, and ends with the report if that still fails."""
    call = _call(case, choice, str(case.seed), path)
    return f'{_imports(case)}\nif __name__ == "__main__":\n{call}    print("It passes.")\n'


def pytest_file(report: Report, candidate: str, path: str | Path) -> str:
    """It runs the same case under the same rule. A tolerance is known to hold for its own seed, and no other."""
    case = report.run.case_of(candidate)
    first = case.seed or 0
    name = re.sub(r"[^0-9a-zA-Z]+", "_", report.run.name).strip("_")
    return (
        f"{_imports(case, 'pytest')}\n\n"
        f'@pytest.mark.parametrize("seed", {list(range(first, first + (1 if report.tolerance else 3)))})\n'
        f"def test_{name}(seed):\n{_call(case, report.choice, 'seed', path)}"
    )


def _imports(case: Case, *more: str) -> str:
    lines = "".join(f"import {name}\n" for name in (*more, "kernelscope"))
    return f"from pathlib import Path\n\n{lines}\nHERE = Path(__file__).resolve().parent\n" if case.files() else lines


def _call(case: Case, choice: Choice, seed: str, path: str | Path) -> str:
    """Whatever the user named goes in as a literal. Files are found from the one that is written, so both can move."""

    def text(value: object) -> str:
        file = targets.split(value)[0] if isinstance(value, str) else None
        if file not in case.files():
            return repr(value)
        return f"str(HERE / {os.path.relpath(targets.absolute(str(value)), Path(path).resolve().parent)!r})"

    fields = ("reference", "preset", "sizes", "dtype", "backward", "inputs", "values", "layout", "precision")
    options = {name: getattr(case, name) for name in (*fields, "in_place", "padding", "device")}
    options = {{"reference": "against", "inputs": "replay"}.get(name, name): each for name, each in options.items()}
    options = {name: value for name, value in options.items() if value not in _UNSET}
    options |= {} if case.config is None else {"config": case.config}
    options |= {"atol": choice.atol, "rtol": choice.rtol} if isinstance(choice, Tolerance) else {}
    options |= {"rule": choice} if isinstance(choice, str) else {}
    given = [text(case.target), text(case.candidates[0]), *(f"{name}={text(value)}" for name, value in options.items())]
    arguments = "".join(f"        {each},\n" for each in (*given, f"seed={seed}"))
    return f"    kernelscope.assert_matches(\n{arguments}    )\n"


_UNSET: tuple[object, ...] = (None, False, (), {}, AS_GIVEN)
