import pytest
import torch

from kernelscope.engine.saving.run_cache import RunCache
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema.errors import RunError


def test_another_engine_reads_a_run_whole(run, file, tmp_path):
    saved = run(file("many_outputs.py"))
    RunCache(tmp_path).add(judge(saved), saved)
    loaded = RunCache(tmp_path).get(saved.info.id)
    assert loaded.info == saved.info and loaded.tensors.keys() == saved.tensors.keys()
    for key, tensor in saved.tensors.items():
        assert loaded.tensors[key].dtype == tensor.dtype and torch.equal(loaded.tensors[key].double(), tensor.double())


@pytest.mark.slow
def test_the_oldest_runs_make_way_and_say_so(run, tmp_path):
    runs = [run("paged_gather", preset="small", sizes={"D": 2048}) for _ in range(3)]
    cache = RunCache(tmp_path, disk_budget=int(2.5 * runs[0].nbytes))
    for each in runs:
        cache.add(judge(each), each)
    assert [RunCache(tmp_path).get(each.info.id).info for each in runs[1:]] == [each.info for each in runs[1:]]
    with pytest.raises(RunError, match="no longer kept"):
        RunCache(tmp_path).get(runs[0].info.id)


def test_a_large_run_makes_way_for_the_next_case_and_comes_back_from_disk(run, tmp_path, monkeypatch):
    cache, saved = RunCache(tmp_path), run("paged_gather", preset="small")
    cache.add(judge(saved), saved)
    cache.make_room({saved.info.device: 0})
    assert cache.get(saved.info.id) is saved
    monkeypatch.setattr("kernelscope.engine.saving.run_cache._MEMORY_SHARE", 0)
    cache.make_room({saved.info.device: 0})
    assert (read := cache.get(saved.info.id)) is not saved and read.info == saved.info


def test_a_disk_that_cannot_be_written_loses_no_run(run, tmp_path, caplog):
    cache, saved = RunCache(tmp_path / "gone"), run("paged_gather", preset="small")
    cache.add(judge(saved), saved)
    assert cache.get(saved.info.id) is saved and "could not be kept on disk" in caplog.text
