import os
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from kernelscope.schema.errors import RunError

X = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
WRITERS = {
    "a.npy": lambda path, x: np.save(path, x.numpy()),
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x.numpy())),
    "big endian.npy": lambda path, x: np.save(path, x.numpy().astype(">f8")),
    "raw-bf16.npy": lambda path, x: np.save(path, x.bfloat16().view(torch.int16).numpy().view("V2")),
    "a.npz": lambda path, x: np.savez_compressed(path, y=x.half().numpy(), note="text"),
    "a.pt": lambda path, x: torch.save(torch.nn.Parameter(x.T.contiguous().T), path),
    "old.PTH": lambda path, x: torch.save({"a": [x.to_sparse()]}, path, _use_new_zipfile_serialization=False),
    "a.safetensors": lambda path, x: save_file({"y": x.bfloat16()}, path),
}


@pytest.fixture
def diff(check, tmp_path):
    def diff(expected, actual):
        return check(str(tmp_path / expected), candidates=(str(tmp_path / actual),)).judgements[0]

    torch.save(X, tmp_path / "x.pt")
    return diff


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_order_and_dtype(diff, tmp_path, name):
    WRITERS[name](tmp_path / name, X)
    assert diff("x.pt", name).verdict == diff(name, "x.pt").verdict == "pass"
    wrong = X.clone()
    wrong[1, 4] += 0.5
    WRITERS[name](tmp_path / name, wrong)
    metrics = diff("x.pt", name).checks[0].metrics
    assert (metrics.mismatched, metrics.worst_index) == (1, (1, 4))


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.9])
@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_named(diff, tmp_path, name, kept):
    WRITERS[name](tmp_path / name, X)
    os.truncate(tmp_path / name, int(kept * (tmp_path / name).stat().st_size))
    judgement = diff("x.pt", name)
    assert judgement.verdict == "error" and f"{name} is {'truncated' if kept else 'empty'}" in judgement.summary


def test_several_tensors_are_paired_by_name(diff, tmp_path):
    save_file({"a": X, "b:c": -X}, tmp_path / "e.safetensors")
    np.savez(tmp_path / "more.npz", **{"extra": X, "b:c": -X, "a": X})
    np.savez(tmp_path / "fewer.npz", a=X)
    np.savez(tmp_path / "others.npz", p=X, q=-X)
    more = diff("e.safetensors", "more.npz")
    assert more.verdict == "pass" and "extra" in more.warnings[0]
    assert "b:c" in diff("e.safetensors", "fewer.npz").summary and diff("e.safetensors", "fewer.npz").verdict == "fail"
    assert "no name in common" in diff("e.safetensors", "others.npz").summary
    assert diff("e.safetensors:b:c", "others.npz:q").verdict == "pass"
    assert "no tensor named 'z'" in diff("x.pt", "others.npz:z").summary


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.pt", lambda path, payload: torch.save({"x": X, "p": payload}, path)),
        ("a.npy", lambda path, payload: np.save(path, np.array([payload]))),
        ("a.npz", lambda path, payload: np.savez(path, p=np.array([payload]))),
        ("bare.npy", lambda path, payload: path.write_bytes(pickle.dumps(payload))),
    ],
)
def test_opening_never_runs_code(diff, tmp_path, name, write):
    write(tmp_path / name, Payload(tmp_path / "ran"))
    with pytest.raises(RunError, match=r"could run code|not a \.npy file"):
        diff(name, "x.pt")
    assert not (tmp_path / "ran").exists()
