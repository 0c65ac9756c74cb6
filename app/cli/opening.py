"""`kernelscope` with no command: the window, or the same example in the terminal where none can open."""

from kernelscope.cli.display import why_no_display, why_qt_fails
from kernelscope.model.ops import OPENING_EXAMPLE


def open_window(target: str | None) -> int:
    reason = why_no_display() or why_qt_fails()
    if reason is None:
        from kernelscope.gui.app import run

        return run(target)

    from kernelscope.cli import checking
    from kernelscope.cli.output import err

    what = target or f"the opening example, {OPENING_EXAMPLE}, which is faulty on purpose"
    err.print(f"No window can open: {reason}.\nRunning {what}, in the terminal instead.\n", soft_wrap=True)
    status = checking.check([target or OPENING_EXAMPLE], checking.Options())
    # The example is meant to fail; only a target of the user's passes its verdict on.
    return 0 if target is None and status == checking.STATUS["fail"] else status
