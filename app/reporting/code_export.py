"""A case or a tolerance, as a command or as code for the user's own tests."""

import os
import re
from contextlib import suppress
from pathlib import Path

from kernelscope.schema import choices, command_lines, targets
from kernelscope.schema.case import Case
from kernelscope.schema.machine import AUTO, CPU
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Choice, Tolerance


def assert_close_line(tolerance: Tolerance, has_nan: bool, output: str | None = None) -> str:
    nan = ", equal_nan=True" if has_nan else ""
    line = f"torch.testing.assert_close(actual, expected, atol={tolerance.atol!r}, rtol={tolerance.rtol!r}{nan})"
    return line if output is None else f"{line}  # for {output!r}"


def command(case: Case, choice: Choice) -> str:
    """Returns the command line that runs a resolved case again."""
    given = case.given()
    if targets.is_tensors(case.target):
        words = ["diff", case.reference or case.target, *case.candidates]
        given = {option: value for option, value in given.items() if option.for_tensors}
    else:
        words = ["check", case.target]
    words += [word for option, value in given.items() for word in option.words(value)]
    return command_lines.join(["kernelscope", *words, *_rule_words(choice)])


def _rule_words(choice: Choice) -> list[str]:
    named, others = choices.split(choice)
    words = ["--rule", others] if isinstance(others, str) else []
    if isinstance(others, Tolerance):
        words += ["--atol", repr(others.atol), "--rtol", repr(others.rtol)]
    for name, each in named.items():
        words += ["--atol", f"{name}={each.atol!r}", "--rtol", f"{name}={each.rtol!r}"]
    return words


def _rule_keywords(choice: Choice) -> dict[str, object]:
    named, others = choices.split(choice)
    keywords: dict[str, object] = {"rule": others} if isinstance(others, str) else {}
    if named:
        tolerances = [*named.items(), *([(None, others)] if isinstance(others, Tolerance) else [])]
        return keywords | {key: {name: getattr(each, key) for name, each in tolerances} for key in ("atol", "rtol")}
    return {"atol": others.atol, "rtol": others.rtol} if isinstance(others, Tolerance) else keywords


def script(case: Case, choice: Choice, path: str | Path) -> str:
    """Returns a script, to be written to `path`, that runs the case again and ends with the report if it fails."""
    call = _call(case, choice, str(case.seed), path)
    return f'{_imports(case)}\nif __name__ == "__main__":\n{call}    print("It passes.")\n'


def exported_seeds(choice: Choice, is_suggested: bool) -> int:
    return 1 if choices.is_hand_set(choice) and not is_suggested else 3


def pytest_file(report: Report, candidate: str, path: str | Path, is_suggested: bool = False) -> str:
    """Returns a test of the same case under the same rule. Unless Suggest has tested a tolerance, it has one seed."""
    case = report.run.case_of(candidate)
    if case.device == CPU:  # The test should use a GPU wherever there is one.
        case = case.changed(device=AUTO)
    first, seeds = case.seed or 0, exported_seeds(report.choice, is_suggested)
    note = "# The tolerance was set on this seed alone. Suggest, in the Tolerance tab, finds one for several.\n"
    name = re.sub(r"[^0-9a-zA-Z]+", "_", report.run.name).strip("_")
    return (
        f"{_imports(case, 'pytest')}\n\n"
        f"{note if seeds == 1 else ''}"
        f'@pytest.mark.parametrize("seed", {list(range(first, first + seeds))})\n'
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
        spec = targets.absolute(str(value))
        with suppress(ValueError):  # On Windows no relative path leads to another drive.
            spec = os.path.relpath(spec, Path(path).resolve().parent)
        return f"str(HERE / {spec.replace(os.sep, '/')!r})"  # Forward slashes work on every system.

    options = {option.keyword: value for option, value in case.given().items() if option.keyword not in (None, "seed")}
    options |= _rule_keywords(choice)
    given = [text(case.target), text(case.candidates[0]), *(f"{name}={text(value)}" for name, value in options.items())]
    arguments = "".join(f"        {each},\n" for each in (*given, f"seed={seed}"))
    return f"    kernelscope.assert_matches(\n{arguments}    )\n"
