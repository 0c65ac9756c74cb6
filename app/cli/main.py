"""Commands and options. Each command imports what it needs, so that --help is instant."""

import sys
from typing import Annotated, NoReturn

import typer

from kernelscope.model.case import DEFAULT_TIMEOUT, SEED
from kernelscope.model.machine import AUTO

ERROR = 2
app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")]


@app.callback()
def kernelscope() -> None:
    """Is this GPU kernel wrong, and where? With no command, or with only a TARGET, the window opens."""


@app.command(hidden=True)
def window(target: Annotated[str | None, typer.Argument(help="A built-in name or a .py file.")] = None) -> int:
    """Open the window."""
    from kernelscope.cli.opening import open_window

    return open_window(target)


@app.command("list")
def list_kernels(json: Json = False) -> int:
    """List the built-in kernels."""
    from kernelscope.cli import listing

    return listing.show(json)


@app.command()
def check(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="TARGET...", help="Built-in names, or .py files that declare an op.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every built-in kernel outside the faulty gallery.")] = False,
    candidate: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one; may repeat.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="On a CPU the default is 'small'.")] = None,
    sizes: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A size; may repeat.")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="NAME", help="fp32, fp16 or bf16.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help=f"{SEED.meaning}.")] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N.")] = AUTO,
    atol: Annotated[float | None, typer.Option(help="Replaces the op's rule. Alone, rtol is 0.")] = None,
    rtol: Annotated[float | None, typer.Option(help="Replaces the op's rule. Alone, atol is 0.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each target.")] = DEFAULT_TIMEOUT,
    in_process: Annotated[bool, typer.Option("--in-process", help="For a debugger: no crash isolation.")] = False,
    json: Json = False,
) -> int:
    """Run kernels against their references. Exit status: 0 pass, 1 fail, 2 error, 3 unsure."""
    from kernelscope.cli import checking

    options = checking.Options(candidate or [], preset, sizes or [], dtype, seed, device, atol, rtol, timeout)
    return checking.check(targets or [], options, every=every, in_process=in_process, as_json=json)


@app.command()
def doctor(json: Json = False) -> int:
    """Show versions and devices, and what is missing."""
    from kernelscope.cli import health

    return health.show(json)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    commands = {"window", "list", "check", "doctor", "-h", "--help"}
    if not arguments or arguments[0] not in commands:
        arguments = ["window", *arguments]
    try:
        status = app(arguments, prog_name="kernelscope", standalone_mode=False)
    except (typer.Abort, KeyboardInterrupt):
        status = 130
    except typer.TyperException as error:
        from kernelscope.cli.output import usage_error

        usage_error(error.format_message(), as_json="--json" in arguments)
        status = ERROR
    sys.exit(status)
