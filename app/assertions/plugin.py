"""The pytest plugin. Every pytest run in the environment loads this, so it imports nothing until the flag is given."""

from collections.abc import Generator

import pytest

_FLAG = "--kernelscope"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelscope")
    group.addoption(
        _FLAG,
        nargs="?",
        const="",
        metavar="=DIR",
        help="run each test whose tensors are not close a second time, and say whether that is logic or rounding. "
        "The runs are saved in DIR (default: kernelscope-runs)",
    )
    group.addoption(
        f"{_FLAG}-audit",
        action="store_true",
        help="also report passing assertions that hide wrong logic, or would accept zeros",
    )
    group.addoption(
        f"{_FLAG}-explain", type=float, metavar="SECONDS", help="for the suspects and the fix of each (default: 20)"
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None, None, None]:
    """Keeps a path that follows the bare flag from being taken for its folder."""
    if _FLAG in args:
        known = early_config.known_args_namespace
        if known.kernelscope and args[args.index(_FLAG) + 1 :][:1] == [known.kernelscope]:
            known.file_or_dir.append(known.kernelscope)
        args[:] = [f"{_FLAG}=" if each == _FLAG else each for each in args]
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.kernelscope is not None or config.option.kernelscope_audit:
        from kernelscope.assertions.pytest_hooks import Hooks

        config.pluginmanager.register(Hooks(config), "kernelscope-hooks")
