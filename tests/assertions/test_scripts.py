"""kernelscope run, and the folder that it writes."""

import json

import pytest

from kernelscope.schema.errors import RunError
from kernelscope.storage.assertion_folder import AssertionFolder

SCRIPT = """
import sys, torch
from ops import DEVICE, norm, plain_norm

x, gain = torch.randn(4, 48).to(DEVICE).bfloat16(), torch.randn(48).to(DEVICE).bfloat16()
print(__name__, sys.argv[1:], torch.allclose(norm(x, gain), plain_norm(x, gain)))
try:
    torch.testing.assert_close(norm(x, gain, faulty=True), plain_norm(x, gain), atol=1e-3, rtol=0)
except AssertionError:
    sys.exit(7)
"""


@pytest.mark.slow
def test_a_script_keeps_its_arguments_its_output_and_its_status(users_suite, python):
    root = users_suite()
    (root / "my script.py").write_text(SCRIPT)
    done = python(root, "-m", "kernelscope", "run", "--explain", "0", "my script.py", "--json", "a b")
    assert (done.returncode, done.stdout) == (7, "__main__ ['--json', 'a b'] False\n")
    records = AssertionFolder(root / "kernelscope-runs").read()
    assert [(each.assertion.line, each.conclusion) for each in records] == [(6, "rounding"), (8, "logic")]
    assert "1 only rounding, 1 wrong logic." in done.stderr


@pytest.mark.slow
def test_a_scripts_own_error_is_printed_as_python_prints_it(tmp_path, python):
    (tmp_path / "broken.py").write_text("def f():\n    raise KeyError('gain')\nf()\n")
    ours, plain = python(tmp_path, "-m", "kernelscope", "run", "broken.py"), python(tmp_path, "broken.py")
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)


@pytest.fixture
def line(file):
    with open(file("assertions-v1.jsonl")) as lines:
        return next(lines).rstrip("\n")


@pytest.mark.parametrize("form", ["{0}\n{0}\n", "\ufeff{0}\r\n\r\n{0}", '{0}\n{0}\n{{"test": "cut sho'])
def test_a_list_as_it_may_have_been_saved(tmp_path, line, form):
    (tmp_path / "assertions.jsonl").write_bytes(form.format(line).encode())
    assert [each.test for each in AssertionFolder(tmp_path).read()] == 2 * [json.loads(line)["test"]]


def test_a_damaged_list_names_its_line(tmp_path, line):
    (tmp_path / "assertions.jsonl").write_text(f"{line}\nnonsense\n{line}\n")
    with pytest.raises(RunError, match="Line 2 of"):
        AssertionFolder(tmp_path).read()


def test_a_new_run_removes_only_the_runs_that_the_folder_lists(tmp_path, line):
    folder, files = tmp_path / "runs", ["listed.ksrun", "kept.ksrun", "../outside.ksrun"]
    folder.mkdir()
    for name in files:
        (folder / name).touch()
    records = (json.dumps(json.loads(line) | {"run": name}) for name in files[::2])
    (folder / "assertions.jsonl").write_text("\n".join(records))
    AssertionFolder(folder).begin()
    assert [(folder / name).exists() for name in files] == [False, True, True]
    assert AssertionFolder(folder).read() == []
