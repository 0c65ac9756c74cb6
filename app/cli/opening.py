"""`kernelscope` with no command: the window, or the same case in the terminal where none can open."""

from importlib import import_module
from pathlib import Path

from kernelscope.cli import checking, reporting, running
from kernelscope.cli.display import why_no_display, why_qt_fails
from kernelscope.cli.output import err, out, print_usage_error
from kernelscope.cli.planning import Options
from kernelscope.schema.errors import RunError
from kernelscope.schema.ops import OPENING_EXAMPLE
from kernelscope.storage.assertion_folder import AssertionFolder, holds_assertions
from kernelscope.storage.run_file import is_saved_run
from kernelscope.worker.remote.registry import LOCAL, Registry


def open_window(targets: list[str], options: Options, handed: Path | None) -> int:
    targets, options = options.pairing(targets)
    try:
        requests = [options.request(target) for target in targets or [OPENING_EXAMPLE]]
        hosts = [name for spec in options.workers for name in Registry().matching(spec)]
        host = next((None if each == LOCAL else each for each in hosts), None)
    except RunError as error:
        print_usage_error(str(error), as_json=False)
        return checking.STATUS["error"]
    reason = None if handed else why_no_display() or why_qt_fails(lambda: import_module("kernelscope.gui.app"))
    if reason is None:
        from kernelscope.gui.app import run

        return run(
            [case.changed(host=host) for case, _ in requests] if targets or host else [], requests[0][1], handed, hosts
        )

    if len(targets) == 1 and holds_assertions(targets[0]):
        err.print(f"No window can open: {reason}.\n", soft_wrap=True)
        if not running.show(AssertionFolder(targets[0]), out):
            out.print("No assertion has failed.")
        return 0
    if targets and all(map(is_saved_run, targets)):
        err.print(f"No window can open: {reason}.\n", soft_wrap=True)
        before = targets[0] if len(targets) > 1 else None
        return reporting.report(targets[-1], [], before, None, requests[0][1], as_json=False)
    what = ", ".join(targets) or f"the opening example, {OPENING_EXAMPLE}, which is faulty on purpose"
    err.print(f"No window can open: {reason}.\nRunning {what}, in the terminal instead.\n", soft_wrap=True)
    status = checking.check(targets or [OPENING_EXAMPLE], options)
    # The example is meant to fail; only a target of the user's passes its verdict on.
    return 0 if not targets and status == checking.STATUS["fail"] else status
