"""Prints all that programs may rely on: public names, arguments, flags and JSON fields.

At a release, keep its output as surface.json in a folder named after the commit. Later code is held to every one.
"""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import typer

import kernelscope
from kernelscope.cli.main import app

SMALL = "--preset", "small", "--device", "cpu"
COMMANDS = {
    "check": [
        ["check", "lost_tail", "drifting_state", "unmasked_store", "linear", *SMALL, "--explain", "1"],
        ["check", "lost_tail", *SMALL, "--atol", "1", "--explain", "0", "--save", "run.ksrun"],
        ["check", "raises.py"],
        ["check", "nonesuch"],
    ],
    "diff": [["diff", "a.npy", "b.npy"]],
    "sweep": [["sweep", "lost_tail", *SMALL, "--over", "N=100,128"]],
    "list": [["list"]],
    "doctor": [["doctor"]],
}
AFTERWARDS = {"report": [["report", "run.ksrun"]], "workers": [["workers", "--add", "near", "--command", "false"]]}
# Objects whose keys are data, and no fields.
MAPPINGS = ("sizes", "constants", "presets", "versions", "missing")
RAISES = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return x
class ModelNew(Model):
    def forward(self, x): return 1 / 0
get_inputs = lambda: [torch.ones(3)]
"""


def parameters(function):
    """Each parameter's kind, position and default. A default that is not plain data counts only as being there."""
    found = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        plain = isinstance(each.default, bool | int | float | str | tuple | None)
        default = "required" if each.default is each.empty else repr(each.default) if plain else "optional"
        found[each.name] = [each.kind.name, position if each.kind < each.KEYWORD_ONLY else None, default]
    return found


def names():
    found = {}
    for name in kernelscope.__all__:
        value = getattr(kernelscope, name)
        found[name] = {} if name == "Report" else parameters(value)  # Only the functions make a Report.
        for member in dir(value) if inspect.isclass(value) else ():
            if not member.startswith("_"):
                attribute = getattr(value, member)
                found[f"{name}.{member}"] = parameters(attribute) if inspect.isfunction(attribute) else {}
    return found


def flags():
    def described(each, position):
        default = each.default if isinstance(each.default, bool | int | float | str | None) else "optional"
        many, switch = each.multiple or each.nargs == -1, getattr(each, "is_flag", False)
        words = each.opts if each.param_type_name == "option" else [f"argument {position}"]
        return dict.fromkeys(words, (each.required, many, switch, default))

    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        ordered = sorted(command.params, key=lambda each: each.param_type_name)
        public = [each for each in ordered if not getattr(each, "hidden", False)]
        found[name] = {word: about for at, each in enumerate(public) for word, about in described(each, at).items()}
    return found


def note_fields(value, path, found):
    """Adds the JSON type of each field, by its path."""
    kind = "number" if type(value) in (int, float) else type(value).__name__
    found[path] = sorted({*found.get(path, ()), kind})
    for key, each in value.items() if isinstance(value, dict) else ():
        note_fields(each, f"{path}.{'*' if path.endswith(MAPPINGS) else key}", found)
    for each in value if isinstance(value, list) else ():
        note_fields(each, f"{path}[]", found)


def printed(folder):
    """Each line of JSON that the commands print, by command."""
    np.save(f"{folder}/a.npy", np.arange(4.0))
    np.save(f"{folder}/b.npy", np.ones(4))
    with open(f"{folder}/raises.py", "w") as file:
        file.write(RAISES)

    def run(arguments):
        command = [sys.executable, "-m", "kernelscope", *arguments, "--json"]
        environment = os.environ | {"XDG_CONFIG_HOME": folder, "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    lines = {}
    with ThreadPoolExecutor(2) as pool:
        for commands in (COMMANDS, AFTERWARDS):
            started = {name: pool.map(run, calls) for name, calls in commands.items()}
            lines |= {name: [line for each in results for line in each] for name, results in started.items()}
    return lines


def surface():
    with tempfile.TemporaryDirectory() as folder:
        lines = printed(folder)
    lines["to_dict"] = [kernelscope.compare(np.arange(4.0), np.ones(4)).to_dict()]
    fields = {}
    for name, records in lines.items():
        for each in records:
            note_fields(each, name, fields)
    return {"names": names(), "flags": flags(), "fields": fields}, lines


if __name__ == "__main__":
    parts = (
        f'"{part}": {{\n' + ",\n".join(f"{json.dumps(key)}: {json.dumps(each)}" for key, each in items.items()) + "\n}"
        for part, items in surface()[0].items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
