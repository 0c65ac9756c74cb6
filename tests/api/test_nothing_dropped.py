"""Every argument reaches both implementations, and every output is compared."""

import collections
import dataclasses
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import kernelscope
from kernelscope.schema.errors import RunError

X = torch.linspace(-1, 1, 12).view(3, 4)


@dataclasses.dataclass
class Record:
    held: object


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


CONTAINERS = {
    "list": lambda each: [each],
    "deque": lambda each: collections.deque([each]),
    "named tuple": collections.namedtuple("Named", "held"),
    "dict": lambda each: {"held": each},
    "user dict": lambda each: collections.UserDict(held=each),
    "user list": lambda each: collections.UserList([each]),
    "read-only mapping": lambda each: types.MappingProxyType({0: each}),
    "dataclass": Record,
    "namespace": lambda each: types.SimpleNamespace(held=each),
    "slots": Slotted,
    "generator": lambda each: (one for one in [each]),
    "values of a dict": lambda each: {0: each}.values(),
}


@pytest.mark.slow
@given(st.lists(st.sampled_from(list(CONTAINERS)), min_size=1, max_size=3))
def test_a_wrong_output_fails_in_any_container(nesting):
    def returning(factor):
        def function(x):
            held = x * factor
            for name in nesting:
                held = CONTAINERS[name](held)
            return x * 2, held

        return function

    verdicts = [kernelscope.check(returning(3), returning(each), X, explain=0).verdict for each in (3, 4)]
    assert verdicts == ["pass", "fail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "outputs",
    [
        lambda a, b: {"a.b": a, "a": {"b": b}},
        lambda a, b: {"a[0]": a, "a": [b, b]},
        lambda a, b: {1: a, "1": b},
        lambda a, b: {"x.grad": a, "y": b},
        lambda a, b: {"": a, "out": b},
    ],
)
@pytest.mark.parametrize("factors", [(5, 3), (2, 5)])
def test_outputs_whose_names_collide_are_all_compared(outputs, factors):
    def returning(a, b):
        return lambda x: outputs(x + a, x + b)

    assert kernelscope.check(returning(2, 3), returning(2, 3), X, backward=True)
    assert kernelscope.check(returning(2, 3), returning(*factors), X, backward=True, explain=0).verdict == "fail"


def scaled(x, *, by=1.0, bias=None):
    return x * by + (0 if bias is None else bias)


def test_keyword_arguments_reach_both_and_are_guarded_like_the_others():
    kwargs = {"by": 3.0, "bias": torch.ones(4)}
    report = kernelscope.check(scaled, lambda x, bias, by: bias + by * x, X, kwargs=kwargs, backward=True)
    assert report and [each["name"] for each in report.to_dict()["outputs"]] == ["out", "x.grad", "bias.grad"]
    assert torch.equal(report.tensor(), 3 * X + 1)
    assert kernelscope.check(scaled, lambda x, **_: x, X, kwargs=kwargs, explain=0).verdict == "fail"
    overwriting = kernelscope.check(scaled, lambda x, by, bias: x * by + bias.clone() + bias.zero_(), X, kwargs=kwargs)
    assert "changed its input bias" in overwriting.summary and kwargs["bias"].all()


def test_a_keyword_that_is_no_option_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"'by'.*kwargs="):
        kernelscope.check(scaled, scaled, X, by=2)
    with pytest.raises(TypeError, match="'x' is given both"):
        kernelscope.check(scaled, scaled, X, kwargs={"x": X})


def test_an_ops_keyword_only_argument_is_passed_by_name():
    op = kernelscope.Op(
        name="scaled",
        inputs=lambda draw: {"x": draw.normal(4), "by": 2.0},
        reference=scaled,
        candidates={"right": lambda x, *, by: by * x, "wrong": lambda x, *, by=1: x},
    )
    assert [kernelscope.check(op, each, explain=0).verdict for each in ("right", "wrong")] == ["pass", "fail"]


def test_a_replayed_keyword_only_argument_reaches_a_model(check, model, tmp_path):
    path = model("return x * by", "return x", arguments="x, *, by=1")
    torch.save({"x": X, "by": 2.0}, tmp_path / "inputs.pt")
    assert [check(path, inputs=each).verdict for each in (None, str(tmp_path / "inputs.pt"))] == ["pass", "fail"]


class Squaring(torch.autograd.Function):
    """Its backward forgets the conjugate, which only a complex input shows."""

    @staticmethod
    def forward(context, z):
        context.save_for_backward(z)
        return z * z

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


def test_complex_gradients_are_compared():
    z = torch.complex(X, X.flip(0))
    assert kernelscope.check(torch.square, Squaring.apply, X, backward=True)
    assert kernelscope.check(torch.square, lambda z: z * z, z, backward=True)
    wrong = kernelscope.check(torch.square, Squaring.apply, z, backward=True, explain=0).to_dict()
    assert [each["verdict"] for each in wrong["outputs"]] == ["pass", "fail"]


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [True, False])
def test_gradients_come_through_checkpointing(reentrant):
    def checkpointed(function):
        return lambda x: checkpoint(function, x, use_reentrant=reentrant)

    assert kernelscope.check(torch.sin, checkpointed(torch.sin), X, backward=True)
    assert kernelscope.check(checkpointed(torch.sin), torch.sin, X, backward=True)
    wrong = checkpointed(lambda x: x.sin().detach() + x - x.detach())
    assert ".grad" in kernelscope.check(torch.sin, wrong, X, backward=True, explain=0).summary


def test_an_array_of_unknown_dtype_in_an_npz_is_refused_by_name(check, tmp_path):
    """NumPy saves fp8 and bf16 as raw bytes, which could be any of several formats."""
    for name, byte in (("a", b"\1"), ("b", b"\2")):
        np.savez(tmp_path / name, scale=np.ones(3), codes=np.frombuffer(3 * byte, "V1"))
    with pytest.raises(RunError, match=r"codes.*fp8"):
        check(str(tmp_path / "a.npz"), candidates=(str(tmp_path / "b.npz"),))
