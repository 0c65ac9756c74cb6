import json
import os
import random
import resource
import shlex
import zipfile

import pytest
import torch
from msgspec.structs import replace

import kernelscope
from kernelscope.engine.saving import packing
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.queries import Drift, DriftRequest, Elements, Tile, TileRequest, WorstRequest
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Tolerance
from kernelscope.storage import run_file
from kernelscope.worker.protocol import Judge


@pytest.fixture
def small(tmp_path):
    kernelscope.compare(torch.arange(6.0), torch.arange(6.0).flip(0)).save(tmp_path / "small.ksrun", "a note")
    return tmp_path / "small.ksrun"


def test_a_run_comes_back_whole_and_can_be_tuned(engines, tmp_path):
    report = engines.run(Case("lost_tail", "small"), Tolerance(1e-3, 0), explain=100)
    engines.save(report, tmp_path / "a é.ksrun", "Since the <b>merge</b>.")
    opened = engines.open(str(tmp_path / "a é.ksrun"))
    run = opened.report.run
    assert replace(opened.report, run=replace(run, id=report.run.id, file=None, inputs=report.run.inputs)) == report
    assert opened.notes == "Since the <b>merge</b>." and "M // 64" in "".join(run.sources.values())
    assert engines.query_run(run, Judge(run.id, Tolerance(100, 0)), Report).verdict == "pass"


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_that_a_gpu_wrote_opens_with_its_metrics(file, version):
    found, run = packing.unpack(file(f"run-v{version}.ksrun"))
    (stored,), (again,) = found.report.judgements, judge(run).judgements
    assert "H100" in run.info.environment.device and found.notes == "The decay is rounded."
    first = found.report.findings(stored)[0]
    assert (first.cause, first.confirmed, stored.verdict) == ("precision", True, again.verdict)
    for old, new in zip(stored.checks, again.checks, strict=True):
        assert (old.metrics.mismatched, old.metrics.worst_index) == (new.metrics.mismatched, new.metrics.worst_index)
        assert (old.metrics.max_abs, old.metrics.rms) == pytest.approx((new.metrics.max_abs, new.metrics.rms))
        assert (old.first_step, old.growth) == (new.first_step, new.growth)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.uint16, torch.complex64])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_and_shape_is_kept_to_the_bit(tmp_path, dtype, shape):
    report = kernelscope.compare(torch.ones(shape).to(dtype), torch.zeros(shape).to(dtype))
    report.save(tmp_path / "a.ksrun")
    found, run = packing.unpack(str(tmp_path / "a.ksrun"))
    assert judge(run).judgements == found.report.judgements == report._result.judgements


@pytest.mark.slow
def test_a_large_run_keeps_its_overview_and_worst_regions_and_says_so(engines, file, tmp_path):
    report = engines.run(Case(file("one_wrong.py"), sizes={"side": 700}))
    engines.save(report, tmp_path / "a.ksrun", most_bytes=2**20)
    opened = engines.open(str(tmp_path / "a.ksrun")).report
    (error_map,), run = opened.error_maps(), opened.run
    assert (tmp_path / "a.ksrun").stat().st_size < 2**20 and opened.judgements == report.judgements
    whole, worst = ((0, 700), (0, 700)), report.judgements[0].checks[0].metrics.worst_index
    pictures = [
        engines.query_run(each.run, TileRequest(each.error_maps()[0], whole, 0, 1, 44, 44), Tile)
        for each in (report, opened)
    ]
    assert pictures[0].values == pictures[1].values and not pictures[1].missing.numpy().any()
    near, far = (tuple((at - 8, at + 1) for at in each) for each in (worst, (400, 400)))
    missing = [
        engines.query_run(run, TileRequest(error_map, each, 0, 1, 9, 9), Tile).missing.numpy().any()
        for each in (near, far)
    ]
    assert missing == [False, True]
    assert engines.query_run(run, WorstRequest(error_map, whole, 1), Elements).worst_first[0].index == worst
    assert engines.query_run(run, DriftRequest((error_map,), 0), Drift).curves[0].first_over == worst[0]
    with pytest.raises(RunError, match="too large to save whole"):
        engines.query_run(run, Judge(run.id, Tolerance(1, 1)), Report)


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for each, data in members.items():
            archive.writestr(each, change(data) if each == name else data)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "damaged, cut short"),
        (lambda path: path.write_text("import os"), "no saved run"),
        (lambda path: rewritten(path, "tensors/0", lambda data: data[:-4]), "not as it is described"),
        (lambda path: os.truncate(path, 2**40), "at most 1 GiB"),
        (lambda path: rewritten(path, "run.msgpack", lambda data: bytes(2**27)), "unpacks to more"),
        (
            lambda path: rewritten(path, "format.json", lambda data: json.dumps(json.loads(data) | {"version": 3})),
            "newer",
        ),
        (lambda path: path.unlink(), "no file"),
    ],
)
def test_a_bad_file_is_refused(small, damage, words):
    damage(small)
    with pytest.raises(RunError, match=words):
        packing.unpack(str(small))


def test_no_flipped_byte_changes_what_is_read(small):
    data, (whole, run), chance = small.read_bytes(), packing.unpack(str(small)), random.Random(0)
    refused = 0
    for at in chance.sample(range(len(data)), 400):
        small.write_bytes(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])
        try:
            found, again = packing.unpack(str(small))
        except RunError:
            refused += 1
        else:
            assert (found.report.judgements, found.notes) == (whole.report.judgements, whole.notes)
            assert all(torch.equal(again.tensors[key], each) for key, each in run.tensors.items())
    assert refused > 300


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_file_whole(engines, small):
    report, before, limits = (
        engines.run(Case("linear", "small")),
        small.read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    with pytest.raises(RunError, match="cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            engines.save(report, small)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert small.read_bytes() == before and os.listdir(small.parent) == [small.name]
    engines.save(report, small)
    assert engines.open(str(small)).report.run.name == "linear"


def test_a_failing_assertion_saves_its_run_and_says_how_to_open_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELSCOPE_SAVE", str(tmp_path / "my runs"))
    kernelscope.assert_matches(torch.sin, torch.sin, torch.ones(3))
    with pytest.raises(AssertionError) as caught:
        kernelscope.assert_matches(torch.sin, torch.cos, torch.ones(3), explain=0)
    (path,) = (tmp_path / "my runs").iterdir()
    assert shlex.split(str(caught.value).splitlines()[-1])[-2:] == ["kernelscope", str(path)]
    with run_file.reading(str(path)) as (found, _):
        assert found.report.verdict == "fail" and found.report.run.scripted
    with pytest.raises(AssertionError, match="could not be saved"):
        kernelscope.assert_matches(torch.ones(3), torch.zeros(3), save=path / "below.ksrun")
