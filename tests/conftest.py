import gc
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from kernelscope.engine import checking
from kernelscope.engine.backends import machine
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.diagnosis.scheduler import run_experiments
from kernelscope.engine.pipeline import execute
from kernelscope.schema.case import Case
from kernelscope.worker.client import Engines

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# A shell's background job ignores Ctrl+C, and so would the commands to which tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
MACHINE = machine.describe()
FILES = Path(__file__).parent / "files"
HEAD = "import torch, triton\nimport triton.language as tl\nfrom torch import nn\n"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks all imported objects.


def pytest_sessionfinish():
    gc.unfreeze()  # Extensions report objects that outlive them as leaks.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not MACHINE.has_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def gpu_memory_given_back():
    """Test processes share one GPU, and PyTorch would keep for each the most that it ever used."""
    yield
    if MACHINE.has_gpu and torch.cuda.memory_reserved() > 2**29:
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or writes the user's settings or runs."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def device():
    """The GPU if there is one, so that the same tests prove both paths."""
    return MACHINE.devices[0].id


@pytest.fixture
def normal(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, generator=generator).to(device, dtype)


@pytest.fixture(scope="session")
def file():
    return lambda name: str(FILES / name)


@pytest.fixture(scope="session")
def program():
    """A program of the system's that some tests need. CI installs them all, and so must skip none."""

    def program(name):
        found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        return found or (pytest.fail if os.environ.get("KERNELSCOPE_CI") else pytest.skip)(f"needs {name}")

    return program


@pytest.fixture(scope="session")
def line_of():
    def find(path, marker):
        lines = Path(path).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))

    return find


@pytest.fixture(scope="session")
def run():
    """Runs a case in this process, for tests that look at its tensors."""

    def run(target, **case):
        with checking.engine_scope(case := Case(target, **case)):
            return execute(checking.prepare(case, Monitor()), Monitor()).run

    return run


@pytest.fixture(scope="session")
def checked():
    """A case's report and run, from this process. Experiments take up to `explain` seconds.

    They look `inside` the kernels only if asked to, since a search that finds no fix takes all the time that it has.
    """

    def checked(target, explain=0, depth="full", inside=False, **case):
        with checking.engine_scope(case := Case(target, **case)):
            report, execution = checking.check(checking.prepare(case, Monitor(), depth), Monitor())
            due = report.awaiting_experiments() if explain else ()
            diagnoses = {
                name: run_experiments(execution, name, report.diagnoses[name], explain, (), inside) for name in due
            }
            return report.with_diagnoses(diagnoses), execution.run

    return checked


@pytest.fixture(scope="session")
def check(checked):
    return lambda target, **case: checked(target, **case)[0]


@pytest.fixture(scope="session")
def explained(check):
    return partial(check, explain=100)


@pytest.fixture(scope="session")
def findings():
    """Why a report's first candidate fails."""
    return lambda report: report.findings(report.judgements[0])


@pytest.fixture
def scope():
    """For a test that loads a target, or launches a kernel, by itself."""
    with checking.engine_scope():
        yield


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """Real engine processes."""
    pool = Engines(tmp_path_factory.mktemp("store"))
    yield pool
    pool.close()


@pytest.fixture
def folder(tmp_path):
    """A user's folder: a crash, a hang, a right pair of files, and a wrong kernel with a helper."""

    def model(name, body):
        return f"class {name}(torch.nn.Module):\n  def forward(self, x): return {body}\n"

    reference = "import torch\n" + model("Model", "2 * x") + "get_inputs = lambda: [torch.ones(3)]\n"
    files = {
        "a_crash": reference + model("ModelNew", "__import__('ctypes').string_at(0)"),
        "b_hang": reference + model("ModelNew", "__import__('time').sleep(600)"),
        "c_torch": reference,
        "c_triton": "import torch\n" + model("ModelNew", "x + x"),
        "d_wrong": reference + "import helper\n" + model("ModelNew", "helper.factor * x"),
        "helper": "factor = 3",
    }
    (tmp_path / "mine").mkdir()
    for name, text in files.items():
        (tmp_path / "mine" / f"{name}.py").write_text(text)
    return tmp_path / "mine"


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Writes a file of the user's, in a folder with an awkward name."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # as in the engine process

    def source(text, name="problem.py", head=HEAD):
        path = tmp_path / "my kernels é" / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(head + textwrap.dedent(text))
        return str(path)

    return source


@pytest.fixture
def planted(source):
    """A copy of a right layer norm with each old text changed to the new one after it, and the first one's line."""

    def planted(*texts):
        text = (FILES / "row_norm.py").read_text()
        line = text[: text.index(texts[0])].count("\n") + 1
        for old, new in zip(texts[::2], texts[1::2], strict=True):
            assert text.count(old) == 1
            text = text.replace(old, new)
        return source(text, head=""), line

    return planted


@pytest.fixture
def model(source):
    """A model file from the bodies of its two forward methods."""

    def model(reference, candidate, inputs="torch.randn(6, 8)", arguments="x", more="", **options):
        text = textwrap.dedent(more)
        for name, body in (("Model", reference), ("ModelNew", candidate)):
            text += f"\nclass {name}(nn.Module):\n    def forward(self, {arguments}):\n        {body}\n"
        return source(text + f"\ndef get_inputs():\n    return [{inputs}]\n", **options)

    return model


@pytest.fixture(scope="session")
def users_suite(tmp_path_factory):
    """Returns a function that makes a copy of a user's project, with its tests."""

    def users_suite():
        root = tmp_path_factory.mktemp("suite") / "my project é"
        shutil.copytree(FILES / "users_suite", root)
        (root / "cases.py").rename(root / "test_ops.py")
        (root / "conftest.py").write_text(
            "import random, numpy, torch\ntorch.manual_seed(0), numpy.random.seed(0), random.seed(0)\n"
        )
        return root

    return users_suite


@pytest.fixture(scope="session")
def python():
    """Runs Python in a folder, as a user with this machine would."""

    def python(folder, *arguments):
        environment = {name: each for name, each in os.environ.items() if not name.startswith("PYTEST_")}
        environment |= {"TRITON_INTERPRET": str(int(not MACHINE.has_gpu)), "PYTEST_ADDOPTS": "-p no:pytest-qt"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)

    return python
