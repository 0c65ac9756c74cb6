import os
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_every_kernel_of_ours_compiles_for_a_gpu(file):
    """The interpreter accepts Python that the compiler refuses."""
    command, environment = [sys.executable, "-P", file("compile_all.py")], os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert {"_log_softmax", "_large_linear", "_silu"} <= set(done.stdout.split())
    assert {"quick_pass", "careful_pass", "reduce_cells", "_picture"} <= set(done.stdout.split())
