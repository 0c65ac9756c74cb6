"""A case or a tolerance, as a command or as code for the user's own tests."""

import os
import re
import shlex
from pathlib import Path

from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Choice, Tolerance


def assert_close_line(tolerance: Tolerance, has_nan: bool) -> str:
    nan = ", equal_nan=True" if has_nan else ""
    return f"torch.testing.assert_close(actual, expected, atol={tolerance.atol!r}, rtol={tolerance.rtol!r}{nan})"


def command(case: Case, choice: Choice) -> str:
    """Returns the command line that runs a resolved case again."""
    given = case.given()
    if targets.is_tensors(case.target):
        words = ["diff", case.reference or case.target, *case.candidates]
        given = {option: value for option, value in given.items() if option.for_tensors}
    else:
        words = ["check", case.target]
    words += [word for option, value in given.items() for word in option.words(value)]
    return shlex.join(["kernelscope", *words, *_rule_words(choice)])


def _rule_words(choice: Choice) -> list[str]:
    if isinstance(choice, Tolerance):
        return ["--atol", repr(choice.atol), "--rtol", repr(choice.rtol)]
    return ["--rule", choice] if choice else []


def script(case: Case, choice: Choice, path: str | Path) -> str:
    """Returns a script, to be written to `path`, that runs the case again and ends with the report if it fails."""
    call = _call(case, choice, str(case.seed), path)
    return f'{_imports(case)}\nif __name__ == "__main__":\n{call}    print("It passes.")\n'


def pytest_file(report: Report, candidate: str, path: str | Path) -> str:
    """Returns a test of the same case under the same rule. A tolerance is known to hold only for its own seed."""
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
    """Returns the call. The user's text goes in as literals, and paths are relative, so that the files can move."""

    def text(value: object) -> str:
        file = targets.split(value)[0] if isinstance(value, str) else None
        if file not in case.files():
            return repr(value)
        return f"str(HERE / {os.path.relpath(targets.absolute(str(value)), Path(path).resolve().parent)!r})"

    options = {option.keyword: value for option, value in case.given().items() if option.keyword not in (None, "seed")}
    options |= {"atol": choice.atol, "rtol": choice.rtol} if isinstance(choice, Tolerance) else {}
    options |= {"rule": choice} if isinstance(choice, str) else {}
    given = [text(case.target), text(case.candidates[0]), *(f"{name}={text(value)}" for name, value in options.items())]
    arguments = "".join(f"        {each},\n" for each in (*given, f"seed={seed}"))
    return f"    kernelscope.assert_matches(\n{arguments}    )\n"
