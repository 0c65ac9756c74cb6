import csv
import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kernelscope
from kernelscope.engine.saving import packing
from kernelscope.reporting.changes import Result
from kernelscope.reporting.code_export import pytest_file
from kernelscope.reporting.page import as_html
from kernelscope.reporting.tables import as_csv, as_markdown

ODD = "=1+1 </script><img src=x onerror='document.title=1'> *a* | @b"


def cli(*arguments, **options):
    headless = {
        name: value
        for name, value in os.environ.items()
        if name not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    }
    command = [sys.executable, "-m", "kernelscope", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=headless, **options)


@pytest.mark.slow
def test_a_saved_run_becomes_a_page_with_no_display_and_without_its_kernel(file, tmp_path, browse):
    (tmp_path / "mine.py").write_text("open('ran', 'w')\nfrom kernelscope.references.faulty.drifting_state import OP")
    options = "--candidate", "fixed", "--preset", "small", "--save", "after.ksrun", "--notes", ODD, "--json"
    done = cli("check", "mine.py", *options, cwd=tmp_path)
    assert done.returncode == 0 and "kernelscope after.ksrun" in done.stderr
    (tmp_path / "ran").unlink()
    outputs = "-o", "a.html", "-o", "a.md", "-o", "a.csv"
    shown = cli("report", "after.ksrun", "--before", file("run-v1.ksrun"), *outputs, "--json", cwd=tmp_path)
    assert json.loads(shown.stdout) == json.loads(done.stdout) | {"target": "after.ksrun", "notes": ODD}
    assert not (tmp_path / "ran").exists() and "not comparable: out" in (tmp_path / "a.md").read_text()

    page = browse(tmp_path / "a.html")
    assert page.title() == "PASS: drifting_state"
    assert page.locator("blockquote").all_inner_texts() == [ODD, "The decay is rounded."]
    headings = ["The source", "Where", "Drift", "Metrics", "The tolerance, and its evidence"]
    assert page.locator("h2").all_inner_texts() == ["Before and after", "✓ PASS fixed", "To run it again"]
    assert page.locator("h3").all_inner_texts() == headings and page.locator("#changes .comparable").count() == 2
    assert page.locator("polyline").count() == 8
    assert "--candidate fixed" in page.locator('h2:text-is("To run it again") + pre').inner_text()
    assert page.evaluate(
        "[...document.images].every(each => each.naturalWidth) && document.body.scrollWidth <= innerWidth"
    )


@pytest.mark.slow
def test_pointing_at_a_cell_gives_its_values(engines, tmp_path, browse):
    expected = torch.arange(1.0, 201).view(10, 20)
    kernelscope.compare({ODD: expected}, {ODD: expected.index_fill(1, torch.tensor(19), 0.5)}).save(
        tmp_path / "a.ksrun"
    )
    report = engines.open(str(tmp_path / "a.ksrun")).report
    (tmp_path / "a.html").write_text(as_html(engines.query_run, report), "utf-8")
    page = browse(tmp_path / "a.html")
    close_up, readout = page.locator(".cells"), page.locator("output")
    box = close_up.bounding_box()
    close_up.hover(position={"x": box["width"] - 3, "y": 3})
    assert readout.inner_text().startswith(f"{ODD}[0, 19]: actual 0.5; reference 20; error / limit ")
    close_up.press("ArrowLeft")
    assert (
        readout.inner_text() == f"{ODD}[0, 18]: actual 19; reference 19; error / limit 0"
        and page.title() == "FAIL: compare"
    )
    assert next(csv.DictReader(io.StringIO(as_csv(report))))["output"] == f"'{ODD}"
    assert r"\</script\>\<img" in as_markdown(report) and r"\*a\* \| @" in as_markdown(report)


@pytest.mark.slow
def test_the_page_stays_under_5_mb(engines, tmp_path):
    draw = torch.Generator().manual_seed(0)
    expected = {
        f"{number} " + "<" * 3000: torch.randn(96 if number < 9 else 2, 224, generator=draw) for number in range(60)
    }
    actual = {
        name: each + 10 ** (6 * torch.rand(each.shape, generator=draw) - 6) * len(each)
        for name, each in expected.items()
    }
    kernelscope.compare(expected, actual).save(tmp_path / "a.ksrun")
    report = engines.open(str(tmp_path / "a.ksrun")).report
    page = as_html(engines.query_run, report, "<" * 10**7, Result(report, "actual"))
    assert 1e6 < len(page.encode()) < 5e6


def test_a_mistyped_output_path_overwrites_nothing(tmp_path):
    (tmp_path / "kernel.py").write_text("mine")
    for arguments in (("check", "linear", "--save", "kernel.py"), ("report", "a.ksrun", "-o", "kernel.py")):
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == 2 and "end" in done.stderr and (tmp_path / "kernel.py").read_text() == "mine"


@pytest.mark.slow
def test_a_models_report_lists_its_modules_and_its_exported_test_names_the_wrong_one(checked, tmp_path):
    demo = str(Path(__file__).parents[2] / "examples/small_model.py")
    report, run = checked(demo, layers=True, sizes={"LAYERS": 1, "FAULTY_LAYER": 0, "NEW_TOKENS": 2})
    packing.write(tmp_path / "a.ksrun", report, run)
    cli("report", "a.ksrun", "-o", "a.html", cwd=tmp_path)
    page, markdown = (tmp_path / "a.html").read_text(), as_markdown(report)
    assert "Logits: mean KL" in page and page.index("<td>layers.0.mlp_norm") < page.index("<td>layers.0.attention_norm")
    assert "| layers.0.mlp_norm | fail |" in markdown and "| layers.0.attention_norm | pass |" in markdown
    path = tmp_path / "test_it.py"
    path.write_text(pytest_file(report, "ModelNew", path).replace("seed=seed", "explain=0"))
    with pytest.raises(AssertionError, match=r"first wrong module is layers\.0\.mlp_norm"):
        runpy.run_path(str(path))["test_small_model"](0)
