"""The examples, and the code in the docs, run as a user would run them."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FRESH = {name: value for name, value in os.environ.items() if name not in ("TRITON_INTERPRET", "DISPLAY")}
FRESH["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{FRESH['PATH']}"  # as in an activated environment


def python(*arguments, cwd=ROOT, **environment):
    private = {name: os.environ[name] for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
    command, environment = [sys.executable, *map(str, arguments)], FRESH | private | environment
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


def test_the_model_file_fails_until_its_row_fills_the_tile(check):
    path = str(ROOT / "examples/model_file.py")
    assert [check(path, sizes={"dim": dim}).verdict for dim in (100, 128)] == ["fail", "pass"]


def test_the_c_library(check):
    candidate = f"{ROOT}/examples/c_library.py:cross_entropy"
    assert check("cross_entropy", preset="strided", dtype="fp32", candidates=(candidate,)).verdict == "pass"


def test_the_stepped_op(check):
    (judgement,) = check(str(ROOT / "examples/stepped_op.py")).judgements
    assert judgement.verdict == "fail" and judgement.check("total").first_step is not None


def test_the_extension(tmp_path):
    done = python("examples/extension.py", TORCH_EXTENSIONS_DIR=str(tmp_path))
    assert "PASS" in done.stdout, done.stdout + done.stderr


def test_torch_compile_really_compiles():
    done = python("-m", "pytest", "-s", "-p", "no:cacheprovider", "examples/test_compiled.py", TORCH_LOGS="aot_graphs")
    assert done.returncode == 0 and "Backward graph" in done.stderr, done.stdout


def test_a_script_that_imports_triton_first_and_has_no_display():
    done = python("examples/triton_stages.py", QT_QPA_PLATFORM="")
    assert "first stage to diverge is variance" in done.stdout and "no display" in done.stderr, done.stderr


def test_show_opens_a_window_that_outlives_the_script(tmp_path):
    script = "import torch, kernelscope as k; print(k.show(k.compare(torch.ones(3), torch.zeros(3), atol=0.5)).pid)"
    done = python("-c", script, XDG_CACHE_HOME=str(tmp_path))
    window = psutil.Process(int(done.stdout))
    try:
        while window.is_running() and not list(tmp_path.rglob(f"{window.pid}-*/*.ksrun")):
            time.sleep(0.1)
        assert window.is_running() and not list(tmp_path.rglob("handed-*/*"))
    finally:
        window.terminate()


def test_under_xdist_a_failure_is_printed_and_no_qt_is_loaded(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import sys, torch, kernelscope\n"
        "def test_wrong():\n"
        "    try:\n"
        "        kernelscope.assert_matches(torch.exp, lambda x: x.exp() * (x < 6), torch.arange(8.0))\n"
        "    finally:\n"
        "        assert 'PySide6' not in sys.modules\n"
    )
    done = python("-m", "pytest", "-n", "2", "-p", "no:pytest-qt", cwd=tmp_path)
    assert "1 failed" in done.stdout and "······##" in done.stdout and "sys.modules\nE" not in done.stdout


@pytest.mark.parametrize("page", ["ops.md", "your-kernels.md"])
def test_the_python_in_the_docs_runs(page, tmp_path, check):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    if page == "ops.md":
        assert check(str(tmp_path / "page.py"), preset="small").verdict == "pass"
    else:
        done = python("page.py", cwd=tmp_path, QT_QPA_PLATFORM="")
        assert blocks and done.returncode == 0, done.stderr
