"""Installed outside the checkout, the program has all its parts. Its dependencies come from this environment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works(source, tmp_path):
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, package)
    assert {each.name for each in site.iterdir() if each.suffix != ".dist-info"} == {"bin", "kernelscope"}
    if source == "wheel":
        shipped = {each.name for each in site.rglob("*")}
        sources = (
            each for folder in ("app", "kernels", "references", "resources") for each in (ROOT / folder).rglob("*.*")
        )
        assert {each.name for each in sources if each.suffix != ".pyc"} <= shipped

    (tmp_path / "torch.py").write_text("raise SystemExit('the current folder must shadow nothing')")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    output = python(
        site / "bin/kernelscope", "check", "linear", "--json", cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}
    )
    assert json.loads(output)["verdict"] == "pass"
