"""Commands and options. Each command imports what it needs, so that --help is instant."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from kernelscope.cli import help_text, streams
from kernelscope.cli.case_options import takes_case_options
from kernelscope.schema.assertions import DEFAULT_FOLDER
from kernelscope.schema.case import DEFAULT_BUDGET, DEFAULT_TIMEOUT, HUNT_BUDGET
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.machine import CPU
from kernelscope.schema.rules import RULES

ERROR = 2
_KILLED_BY = 128  # plus the signal's number is the status that a shell gives
app = typer.Typer(
    cls=help_text.Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
subcommand = partial(app.command, cls=help_text.Command)
CaseOptions = dict[str, Any]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")]
_TOLERANCE_HELP = "Replaces the rule, for one output if it is named; may repeat. Alone, {} is 0."
Atol = Annotated[list[str] | None, typer.Option(metavar="[OUTPUT=]A", help=_TOLERANCE_HELP.format("rtol"))]
Rtol = Annotated[list[str] | None, typer.Option(metavar="[OUTPUT=]R", help=_TOLERANCE_HELP.format("atol"))]
RuleName = Annotated[str | None, typer.Option(metavar="NAME", help=", ".join(RULES) + ".")]
Save = Annotated[Path | None, typer.Option(metavar="RUN.ksrun", help="Save the run; of several, the worst.")]
Notes = Annotated[str, typer.Option(metavar="TEXT", help="To go into the saved run.")]


@app.callback()
def kernelscope() -> None:
    """Is this GPU kernel wrong, and where? With no command, or with only a kernel or files, the window opens."""


@subcommand(hidden=True)
@takes_case_options()
def window(
    case: CaseOptions,
    targets: Annotated[
        list[str] | None, typer.Argument(help="A built-in name, a saved run, or one or two files.")
    ] = None,
    handed: Annotated[Path | None, typer.Option(hidden=True)] = None,  # kernelscope.show passes it.
    rule: RuleName = None,
    atol: Atol = None,
    rtol: Rtol = None,
) -> int:
    """Open the window."""
    from kernelscope.cli.opening import open_window
    from kernelscope.cli.planning import Options

    return open_window(targets or [], Options(case, rule, atol, rtol), handed)


@subcommand("list")
def list_kernels(json: Json = False) -> int:
    """List the built-in kernels."""
    from kernelscope.cli import listing

    return listing.show(json)


@subcommand()
@takes_case_options()
def check(
    case: CaseOptions,
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="TARGET...", help="Built-in names, .py files or folders.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every built-in kernel outside the faulty gallery.")] = False,
    rule: RuleName = None,
    atol: Atol = None,
    rtol: Rtol = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each target.")] = DEFAULT_TIMEOUT,
    explain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="For experiments on each candidate that fails; 0 for none.")
    ] = DEFAULT_BUDGET,
    save: Save = None,
    notes: Notes = "",
    family: Annotated[str | None, typer.Option(metavar="NAME", help="Every built-in kernel of this family.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="Run each case on N seeds in a row.")] = 1,
    shard: Annotated[str | None, typer.Option(metavar="K/N", help="Only the K-th of N parts of the suite.")] = None,
    resume: Annotated[Path | None, typer.Option(metavar="FILE", help="Note results here; skip those it has.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    in_process: Annotated[bool, typer.Option("--in-process", help="For a debugger: no crash isolation.")] = False,
    json: Json = False,
) -> int:
    """Run kernels against their references. Exit status: 0 pass, 1 fail, 2 error, 3 unsure.

    --preset and --dtype also take 'all', for a case of each.
    """
    from kernelscope.cli import checking, planning

    options = planning.Options(case, rule, atol, rtol, timeout, explain, notes)
    suite = planning.Suite(every, family, seeds, shard, resume, junit, save)
    return checking.check(targets or [], options, suite, in_process=in_process, as_json=json)


@subcommand()
@takes_case_options(lambda option: option.for_tensors, device=CPU)
def diff(
    case: CaseOptions,
    expected: Annotated[str, typer.Argument(help="A .npy, .npz, .pt or .safetensors file, or FILE:NAME in one.")],
    actual: Annotated[str, typer.Argument(help="The file, or FILE:NAME, that is held against it.")],
    rule: RuleName = None,
    atol: Atol = None,
    rtol: Rtol = None,
    save: Save = None,
    notes: Notes = "",
    json: Json = False,
) -> int:
    """Compare saved tensors. Exit status: 0 pass, 1 fail, 2 error, 3 unsure."""
    from kernelscope.cli import checking, planning

    return checking.diff(expected, actual, planning.Options(case, rule, atol, rtol, notes=notes), save, as_json=json)


@subcommand()
@takes_case_options()
def sweep(
    case: CaseOptions,
    targets: Annotated[list[str], typer.Argument(metavar="TARGET", help="A built-in name, or one or two .py files.")],
    over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS[=A,B,C..D]", help="Map one or two axes: a size, dtype, seed, values, layout, config."
        ),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="For each candidate's hunt.")] = HUNT_BUDGET,
    script: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a script that fails as it does.")] = None,
    rule: RuleName = None,
    atol: Atol = None,
    rtol: Rtol = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each case.")] = DEFAULT_TIMEOUT,
    json: Json = False,
) -> int:
    """Hunt for cases that fail, and shrink them. Exit status: 0 none fails, 1 one does, 2 error, 3 out of time."""
    from kernelscope.cli import planning, sweeping

    options = planning.Options(case, rule, atol, rtol, timeout)
    return sweeping.sweep(targets, options, sweeping.SweepOptions(over or [], budget, script), as_json=json)


@subcommand(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file. Our options go before it.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="For the script.")] = None,
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Gets the saved runs.")] = Path(DEFAULT_FOLDER),
    audit: Annotated[
        bool, typer.Option("--audit", help="Also report passing assertions that hide wrong logic, or accept zeros.")
    ] = False,
    explain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="For the suspects and the fix of each; 0 for none.")
    ] = DEFAULT_BUDGET,
) -> int:
    """Run a script, and say of each failing assertion whether it is logic or rounding. The status is the script's."""
    from kernelscope.cli import running

    return running.run(script, arguments or [], folder, audit, explain)


@subcommand()
def report(
    run: Annotated[str, typer.Argument(metavar="RUN.ksrun", help="A saved run. None of its code is run.")],
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", metavar="FILE", help="A .html, .md or .csv file; may repeat.")
    ] = None,
    before: Annotated[str | None, typer.Option(metavar="RUN.ksrun", help="An earlier run to set against it.")] = None,
    candidate: Annotated[str | None, typer.Option(metavar="NAME", help="The one to set against that.")] = None,
    rule: RuleName = None,
    atol: Atol = None,
    rtol: Rtol = None,
    json: Json = False,
) -> int:
    """Make a saved run into a page for a reviewer, or print it."""
    from kernelscope.cli import reporting
    from kernelscope.cli.tolerance_options import parse_choice

    try:
        choice = parse_choice(rule, atol, rtol)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return reporting.report(run, output or [], before, candidate, choice, as_json=json)


@subcommand()
def workers(
    add: Annotated[str | None, typer.Option(metavar="NAME", help="Remember this ssh host, and try it.")] = None,
    command: Annotated[
        str | None,
        # Typer 0.27 would name the flag after a metavar that spells it.
        typer.Option("--command", metavar="COMMAND", help="With --add: starts `kernelscope worker`, in place of ssh."),
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Forget this worker.")] = None,
    test: Annotated[bool, typer.Option("--test", help="Connect to each, and ask for its devices anew.")] = False,
    json: Json = False,
) -> int:
    """List, add or remove the machines that --on can use."""
    from kernelscope.cli.workers import manage

    return manage(add, command, remove, test, as_json=json)


@subcommand()
def worker() -> int:
    """Serve an engine on standard input and output. --on starts this on the other machine."""
    if sys.platform == "win32":
        raise usage_error("A worker cannot run on Windows. Start it in WSL, or on another machine with Linux.")
    else:
        from kernelscope.worker.remote.supervisor import serve

        return serve()


@subcommand()
def doctor(json: Json = False) -> int:
    """Show versions and devices, and what is missing."""
    from kernelscope.cli import health

    return health.show(json)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    commands = [each.name or each.callback.__name__ for each in app.registered_commands if each.callback]
    if not arguments or arguments[0] not in (*commands, "-h", "--help"):
        arguments = ["window", *arguments]
    if arguments[0] != "worker":  # A worker's streams are its connection, and it must notice when they close.
        streams.protect()
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_KILLED_BY + number))  # Exiting cleans up.
    status = _run(arguments)
    sys.exit(ERROR if streams.report_lost_output() else status)


def _run(arguments: list[str]) -> Any:
    try:
        return app(arguments, prog_name="kernelscope", standalone_mode=False)
    except (typer.Abort, KeyboardInterrupt):
        return _KILLED_BY + signal.SIGINT
    except (typer.TyperException, RunError) as error:
        from kernelscope.cli.output import print_usage_error

        print_usage_error(str(error) if isinstance(error, RunError) else error.format_message(), "--json" in arguments)
    except Exception:  # This is a bug of ours, which must not read as the status of a kernel that fails.
        sys.excepthook(*sys.exc_info())
    return ERROR
