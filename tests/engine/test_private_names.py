"""A private name of PyTorch's that goes away costs at most the feature that needs it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ENGINE = Path(__file__).parents[2] / "app"
SCRIPT = """
import torch
import torch.utils._config_module
del torch._C._are_functorch_transforms_active, torch._C._dynamo.eval_frame._FrameAction
del torch.utils._python_dispatch.TorchDispatchMode, torch.utils._python_dispatch._pop_mode
del torch.utils._config_module.ConfigModule
import kernelscope

right, wrong = (kernelscope.check(torch.exp, each, torch.randn(99)) for each in (torch.exp, torch.expm1))
built_in = kernelscope.check("linear", preset="small")
print(right.verdict, wrong.verdict, built_in.verdict, "TorchDispatchMode" in str(right))
"""


def test_the_engine_still_gives_verdicts_and_says_what_it_lacks():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout.split() == ["pass", "fail", "pass", "True"], done.stderr


def test_only_one_module_imports_a_private_name():
    private = re.compile(r"^\s*(from|import) torch[\w.]*(\._| import .*\b_)|\btorch\._C\.\w+\(", re.MULTILINE)
    assert [each.name for each in ENGINE.rglob("*.py") if private.search(each.read_text())] == ["torch_internals.py"]
