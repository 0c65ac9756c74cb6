from pathlib import Path

import pytest
from msgspec.structs import replace

from kernelscope.engine.verdict.judge import judge
from kernelscope.reporting import source_diff
from kernelscope.reporting.changes import Result, caveat, changes
from kernelscope.reporting.tables import as_markdown
from kernelscope.schema.rules import NOISE, Tolerance


def states(before, after):
    return [each.state for each in changes(before, after)]


def test_what_was_fixed_and_newly_broken(check):
    faulty, fixed = (Result(check("scratch_in_input", candidates=(name,)), name) for name in ("triton", "fixed"))
    states = [(each.state, each.subject) for each in changes(faulty, fixed)]
    assert states == [("fixed", "x (changed input)"), ("fixed", "input-mutated (confirmed)"), ("still right", "y")]
    assert changes(fixed, faulty)[0].state == "newly broken" and not caveat(faulty, fixed)
    assert "seed (0, then 4)" in caveat(faulty, Result(check("scratch_in_input", seed=4), "triton"))


def test_the_change_to_the_source_is_shown(check, file, tmp_path):
    path, results = tmp_path / "mine.py", []
    for text in ("x + 1", "x + x"):
        path.write_text(Path(file("swizzled.py")).read_text().replace("return 2 * x", f"return {text}"))
        results.append(Result(check(str(path), candidates=("persistent",)), "persistent", notes=text))
    text = as_markdown(results[1].report, before=results[0])
    assert "> x + 1\n\n```diff" in text
    assert "-        return x + 1\n+        return x + x" in text


def test_a_looser_tolerance_fixes_nothing(checked):
    report, run = checked("lost_tail", preset="small", candidates=("triton", "fixed"))
    faulty, loose = Result(report, "triton"), Result(judge(run, Tolerance(2, 0)), "triton")
    assert states(faulty, loose) == states(loose, faulty) == ["not comparable"]
    assert caveat(faulty, loose).endswith("differ in rule (the noise rule, then atol=2 rtol=0).")
    assert states(faulty, Result(judge(run, NOISE), "fixed")) == ["fixed"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"sizes": {"N": 128}}, "sizes (M=64 K=256 N=150, then M=64 K=256 N=128)"),
        ({"dtype": "fp32"}, "dtype (fp16, then fp32)"),
        ({"seed": 3}, "seed (0, then 3)"),
    ],
)
def test_another_case_fixes_nothing(check, options, named):
    before = Result(check("lost_tail", preset="small"), "triton")
    after = Result(check("lost_tail", preset="small", candidates=("fixed",), **options), "fixed")
    assert states(before, after) == ["not comparable"] and caveat(before, after).endswith(f"differ in {named}.")


def test_other_inputs_in_the_file_fix_nothing(check, model):
    def result(candidate, inputs, name):
        return Result(check(model("return 2 * x.abs()", candidate, inputs, name=name)), "ModelNew")

    before = result("return 2 * x", "torch.randn(6, 8)", "old.py")
    other = result("return 2 * x.abs()", "3 * torch.randn(6, 8)", "other.py")
    assert states(before, other) == ["not comparable"] and "their inputs or their reference" in caveat(before, other)
    assert states(before, result("return 2 * x.abs()", "torch.randn(6, 8)", "new.py")) == ["fixed"]


@pytest.mark.parametrize(
    ("name", "removed", "added"),
    [
        ("lost_tail", "(M // 64, N // 64)", "triton.cdiv"),
        ("sample_variance", "/ (width - 1)", "def cancelling_mean"),
        ("drifting_state", "tl.bfloat16", "FIXED = "),
    ],
)
def test_a_gallery_kernel_is_set_against_its_twin(check, name, removed, added):
    report = check(name, preset="small", candidates=("triton", "fixed"))
    lines, note = source_diff.between(Result(report, "triton"), Result(report, "fixed"), 120)
    gone, come = ("\n".join(line for line in lines if line.startswith(sign)) for sign in "-+")
    assert removed in gone and added in come and "cut" not in note
    assert gone.count("# The fault") <= 1  # The other kernels of its file are left out.


def test_renamed_added_and_removed_files_and_a_diff_that_is_empty_or_cut(check, model):
    report, body = check(model("return x", "return x + 0")), "a = 1\nb = 2\nc = 3\n"

    def diff(old, new, most=100):
        results = (Result(replace(report, run=replace(report.run, sources=each)), "ModelNew") for each in (old, new))
        return source_diff.between(*results, most)

    old = {"/a/main.py": "same\n", "/a/util.py": body, "/a/gone.py": "old\n"}
    new = {"/b/main.py": "same\n", "/b/extra.py": "new\n", "/b/helpers.py": body.replace("3", "4")}
    lines, note = diff(old, new)
    assert not note and [line for line in lines if line[0] not in " @"] == [
        *("rename from util.py", "rename to helpers.py", "--- util.py", "+++ helpers.py", "-c = 3", "+c = 4"),
        *("--- gone.py", "+++ /dev/null", "-old", "--- /dev/null", "+++ extra.py", "+new"),
    ]
    assert diff(old, new, 4) == (lines[:4], "The diff is cut: these are the first 4 of its 17 lines.")
    assert diff(old, old) == ([], "The source has not changed.")
    assert diff({}, new) == ([], "The run before holds no source to compare.")
