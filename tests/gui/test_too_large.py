import pytest
import torch

from kernelscope.schema.case import Case


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs it in no time")
def test_a_case_too_large_to_interpret_offers_a_smaller_one(user, file):
    user.session.timeout = 6
    user.window.loader.open(Case(file("slow_to_interpret.py")))
    user.settle()
    error, button = user.session.error, user.results.run_smaller
    assert "too large for the interpreter" in error.message and "--timeout" in error.message
    for name, size in error.smaller_sizes:
        assert f"--set {name}={size}" in error.message and f"{name}={size}" in button.text()
    user.session.timeout = 120
    user.click(button)
    assert user.session.report.verdict == "pass" and not button.isVisible()
