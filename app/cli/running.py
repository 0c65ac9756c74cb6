"""`kernelscope run`, and a folder of assertions in the terminal."""

from pathlib import Path

from rich.console import Console

from kernelscope.cli.output import err
from kernelscope.reporting.assertions import summary
from kernelscope.schema import command_lines
from kernelscope.schema.errors import usage_error
from kernelscope.storage.assertion_folder import AssertionFolder


def run(script: str, arguments: list[str], path: Path, audits: bool, budget: float) -> int:
    if not Path(script).is_file():
        raise usage_error(f"There is no file {script}.")
    folder = AssertionFolder(path)
    folder.begin()
    from kernelscope.assertions.scripts import run_script

    status = run_script(script, arguments, folder, audits, budget)
    if show(folder, err):  # Standard output is the script's.
        err.print(f"To look at them: kernelscope {command_lines.quote(str(folder.path))}", soft_wrap=True)
    return status


def show(folder: AssertionFolder, console: Console) -> int:
    """Prints a folder's assertions, and returns their number."""
    records = folder.read()
    for line in summary(records):
        console.print(line, soft_wrap=True)
    return len(records)
