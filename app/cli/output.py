"""The two streams. Everything printed is literal text, never markup."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.text import Text

from kernelscope.reporting.records import error_record
from kernelscope.schema import encoding
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.progress import Progress
from kernelscope.worker.postmortem import is_stack_dump

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_json(record: msgspec.Struct) -> None:
    sys.stdout.buffer.write(encoding.as_json(record) + b"\n")
    sys.stdout.buffer.flush()


def show(console: Console, items: Iterable[RenderableType]) -> None:
    for item in items:
        console.print(item, soft_wrap=isinstance(item, Text))


def echo(line: str) -> None:
    """Prints a line of the engine's log."""
    if line and not is_stack_dump(line):
        err.print(line, style="dim", soft_wrap=True)


def print_usage_error(message: str, as_json: bool, target: str | None = None) -> None:
    if as_json:
        print_json(error_record(target, ErrorInfo("usage", message)))
    else:
        err.print(f"Error: {message}\nSee `kernelscope --help`.", soft_wrap=True)


@contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[Callable[[Progress], None]]:
    """Shows progress on standard error, if that is a terminal."""
    text = bars.TextColumn("{task.description}", markup=False)
    columns = bars.SpinnerColumn(), text, bars.BarColumn(), bars.TimeElapsedColumn()
    hidden = not (wanted and err.is_terminal)
    with bars.Progress(*columns, console=err, transient=True, redirect_stdout=False, disable=hidden) as bar:
        task = bar.add_task(title, total=1.0)
        yield lambda progress: bar.update(task, description=f"{title}: {progress.text}", completed=progress.fraction)
