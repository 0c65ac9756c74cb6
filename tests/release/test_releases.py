"""What was written against a release, or stored by it, keeps working. Each folder holds one release's output."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import torch

from kernelscope.engine.saving import packing
from kernelscope.engine.verdict.judge import judge
from kernelscope.reporting import records
from kernelscope.schema.records import json_schema
from kernelscope.schema.saved import TensorKey

HERE = Path(__file__).parent
RELEASES = sorted(each.parent for each in HERE.glob("*/surface.json"))
TODAY = runpy.run_path(str(HERE / "surface.py"))
# These were released for one value, and may now repeat. Of plain numbers the last still counts.
REPEATABLE = ("--atol", "--rtol")
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def released(release, part):
    return json.loads((release / "surface.json").read_text())[part]


def is_within(old, new):
    """Says whether the new JSON has all of the old. Objects may gain fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_within(each, new[key]) for key, each in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@each_release
@pytest.mark.parametrize("part", ["names", "flags"])
def test_names_arguments_and_flags_are_all_there_and_new_ones_are_optional(release, part):
    today = json.loads(json.dumps(TODAY[part]()))
    for name, old in released(release, part).items():
        old |= {flag: [old[flag][0], True, *old[flag][2:]] for flag in REPEATABLE if flag in old}
        assert {each: today[name].get(each) for each in old} == old, name
        added = [about for each, about in today[name].items() if each not in old]
        assert not any(about[0] is True or about[2] == "required" for about in added), name


@pytest.fixture(scope="module")
def printed():
    return TODAY["surface"]()


@pytest.mark.slow
def test_json_fields_keep_their_names_and_types_and_follow_the_published_schema(printed):
    today, lines = printed
    for release in RELEASES:
        for path, kinds in released(release, "fields").items():
            assert path in today["fields"] and set(today["fields"][path]) - {"NoneType"} <= set(kinds), path
    validator = jsonschema.Draft202012Validator(json_schema())
    for name, each in lines.items():
        assert each, name
        for line in each:
            validator.validate(line)
    assert not validator.is_valid(lines["check"][0] | {"verdict": "maybe"})


def test_the_published_schema_is_up_to_date():
    def read(text):  # The order of alternatives means nothing, and differs between versions of msgspec.
        return json.loads(text, object_hook=lambda each: each | {"anyOf": sorted(each.get("anyOf", ()), key=str)})

    published = (HERE.parents[1] / "docs/json-schema.json").read_text()
    assert read(published) == read(json.dumps(json_schema())), "Run `make generated`."


@pytest.mark.slow
@each_release
def test_exported_tests_still_pass_and_an_exported_script_still_fails(release, tmp_path):
    for each in (*release.glob("*.py"), *release.glob("*.py.txt")):
        shutil.copy(each, tmp_path / each.name.removesuffix(".txt"))
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # They were exported from runs in the interpreter.
    tests, script = (
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=no_gpu, capture_output=True, text=True)
        for arguments in (["-m", "pytest", "-q"], ["script.py"])
    )
    assert tests.returncode == 0 and "4 passed" in tests.stdout, tests.stdout
    assert script.returncode == 1 and "never written" in script.stderr


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*.ksrun")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_run_reads_as_it_did_and_survives_saving_again(path, tmp_path):
    saved, run = packing.unpack(str(path))
    now = [records.as_dict(each) | {"notes": saved.notes} for each in records.records_of(path.name, saved.report)]
    then = list(map(json.loads, path.with_suffix(".jsonl").read_text().splitlines()))
    assert is_within(then, now)
    if not run.info.kept:
        assert [each.verdict for each in judge(run, saved.report.choice).judgements] == [
            each["verdict"] for each in then
        ]
        packing.write(tmp_path / "again.ksrun", saved.report, run)
        again, copy = packing.unpack(str(tmp_path / "again.ksrun"))
        assert again.report.judgements == saved.report.judgements and again.report.diagnoses == saved.report.diagnoses
        torch.testing.assert_close(copy.tensors, run.tensors, atol=0, rtol=0, equal_nan=True)


def test_format_1_keeps_its_masks_and_tables():
    _, run = packing.unpack(str(HERE / "458d601/candidates.ksrun"))
    assert run.find("unwritten", "short_grid", "out").tolist() == [False] * 32 + [True] * 8
    assert len(run.find("store marks", "short_grid", "out").unique()) == 3 and run.noise("out").shape == (40,)
    assert TensorKey("store table", "short_grid", None) in run.tensors
    _, excerpt = packing.unpack(str(HERE / "458d601/excerpt.ksrun"))
    assert len(excerpt.find("positions", None, "out")) == len(excerpt.values("scaled", "out")) < 20000
