import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.ops import cached_catalog
from kernelscope.search import suite
from kernelscope.storage.journal import Journal


def check(*arguments):
    command = [sys.executable, "-m", "kernelscope", "check", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_a_crash_or_a_hang_costs_one_case_and_the_rest_resumes(folder, tmp_path):
    journal, xml = tmp_path / "journal", tmp_path / "results.xml"
    first = check(folder, "--timeout", 8, "--resume", journal, "--junit", xml, "--json")
    verdicts = {
        each["target"].rpartition("/")[2]: each["verdict"] for each in map(json.loads, first.stdout.splitlines())
    }
    assert verdicts == {"a_crash.py": "error", "b_hang.py": "error", "c_torch.py": "pass", "d_wrong.py": "fail"}
    (results,) = ElementTree.parse(xml).getroot()
    assert first.returncode == 2 and [results.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert "segmentation fault" in results[0].find("error").get("message")

    for name in ("a_crash.py", "b_hang.py"):
        (folder / name).unlink()
    with journal.open("a") as file:
        file.write('{"key": "cut sh')
    (folder / "helper.py").write_text("factor = 2")
    second = check(folder, "--timeout", 8, "--resume", journal, "--junit", xml)
    assert second.returncode == 0 and second.stdout.endswith("2 pass\n")
    assert ["(earlier)" in line for line in second.stdout.splitlines()[:2]] == [True, False]
    assert ElementTree.parse(xml).getroot()[0].get("tests") == "2"


@pytest.mark.slow
def test_a_journal_of_format_1_resumes_with_every_field(file, tmp_path):
    def fields(record):
        return {*record}, {*record["case"]}, {*record["outputs"][0]}

    journal = shutil.copy(file("journal-v1.jsonl"), tmp_path)
    before, cases = Path(journal).read_text(), ("lost_tail", "ranks_kernel", "--preset", "small")
    done = check(*cases, "--device", "cpu", "--resume", journal, "--json")
    resumed = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each["verdict"] for each in resumed] == ["fail", "pass"] and Path(journal).read_text() == before
    assert fields(resumed[1]) == fields(json.loads(check(*cases[1:], "--json").stdout))


@pytest.mark.slow
def test_shards_share_out_every_preset_dtype_and_seed():
    def cases(*more):
        done = check("ranks_kernel", "--preset", "small", "--dtype", "all", "--seeds", 2, "--json", *more)
        return [(each["case"]["dtype"], each["case"]["seed"]) for each in map(json.loads, done.stdout.splitlines())]

    shards = cases("--shard", "1/2") + cases("--shard", "2/2")
    assert sorted(shards) == [(dtype, seed) for dtype in ("bf16", "fp16", "fp32") for seed in (0, 1)]


@pytest.mark.slow
def test_seeds_count_on_from_the_presets():
    done = check("linear", "--preset", "published", "--set", "K=8", "--set", "N=8", "--seeds", 2, "--json")
    assert [json.loads(line)["case"]["seed"] for line in done.stdout.splitlines()] == [1111, 1112]


def test_a_journal_that_can_no_longer_be_written_is_named(tmp_path):
    journal = Journal(path := tmp_path / "journal")
    path.unlink()
    path.mkdir()
    with pytest.raises(RunError, match="journal cannot be written"):
        journal.add(Case("linear"), None, [], [])


def test_a_journal_never_overwrites_another_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    done = check("linear", "--resume", tmp_path / "notes")
    assert done.returncode == 2 and "left alone" in done.stderr and (tmp_path / "notes").read_text() == "mine"


def test_families_presets_and_bad_shards():
    ops = cached_catalog().ops
    assert len(suite.built_in(ops, None)) == 39
    assert [len(suite.built_in(ops, name)) for name in ("attention", "experts", "Sampling")] == [5, 3, 3]
    assert len(suite.expand(Case("", "all", dtype="all"), ops[0])) == 3 * len(ops[0].presets)
    for wrong in (lambda: suite.built_in(ops, "at"), lambda: suite.shard([], "0/2"), lambda: suite.shard([], "3")):
        with pytest.raises(RunError):
            wrong()
