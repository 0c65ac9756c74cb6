"""Known answers, refusals and edges of linear, cross_entropy and paged_gather."""

import math

import pytest
import torch

from kernelscope.kernels import cross_entropy, linear, paged_gather
from kernelscope.references import cross_entropy as cross_entropy_reference
from kernelscope.references import paged_gather as paged_gather_reference
from kernelscope.schema.errors import RunError

pytestmark = pytest.mark.usefixtures("scope")


@pytest.mark.parametrize("sizes", [{"M": 257, "K": 72, "N": 264}, {"M": 1100, "K": 8, "N": 8}])
def test_linear_with_many_rows_is_right_at_every_edge(check, sizes):
    report = check("linear", preset="small", sizes=sizes)
    assert report.verdict == "pass" and report.run.implementations["triton"].launches[0].kernel == "_large_linear"


def test_linear_flattens_leading_axes_and_refuses_unequal_k(device):
    x, weight = torch.ones(2, 3, 5, device=device), torch.ones(7, 5, device=device)
    assert torch.equal(linear.linear(x, weight), torch.full((2, 3, 7), 5.0, device=device))
    with pytest.raises(ValueError, match="K must be equal"):
        linear.linear(x, weight[:, :4])


@pytest.mark.parametrize("function", [cross_entropy.cross_entropy, cross_entropy_reference.cross_entropy])
class TestCrossEntropy:
    def test_agrees_with_pytorch_at_the_edges(self, device, function):
        logits = 100 * torch.rand(4, 5000, generator=torch.Generator().manual_seed(0)).to(device)
        logits[1, :4500] = -math.inf  # This covers a whole tile.
        target = torch.tensor([0, 4999, 17, -100], device=device)
        want = torch.nn.functional.cross_entropy(logits, target, reduction="none")
        torch.testing.assert_close(function(logits, target), want, atol=1e-5, rtol=1e-5)

    def test_one_class_and_targets_out_of_range_give_zero(self, device, function):
        assert function(torch.ones(3, 1, device=device), torch.tensor([0, 1, -1], device=device)).tolist() == [0, 0, 0]

    def test_a_strided_vocabulary(self, device, function):
        logits = torch.tensor([[0.0, 1.0], [0.0, 1.0], [0.0, 1.0]], device=device).T
        assert function(logits, torch.tensor([0, 2], device=device)).tolist() == pytest.approx([math.log(3)] * 2)


def test_paged_gather_gives_the_published_rows(run):
    result = run("paged_gather", preset="published")
    want = [[10 * row + column for column in range(4)] for row in (18, 25, 14, 14, 12, 26, 14, 13)]
    assert result.values("reference", "out").tolist() == result.values("triton", "out").tolist() == want


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"K": 13}, "More tokens are asked for"),
        ({"K": 13, "NT": 3}, "More tokens are asked for"),
        ({"NT": 3}, "smaller than one block"),
        ({"BS": 0}, "BS must be at least 1"),
        ({"D": -1}, "D must be at least 1"),
        ({"NT": 7000}, "overflow fp16"),
    ],
)
def test_paged_gather_refuses_configurations(run, sizes, words):
    with pytest.raises(RunError, match=words):
        run("paged_gather", preset="published", sizes=sizes)


def gather_arguments(device="cpu", **changes):
    given = {"buffer": torch.arange(16.0).view(8, 2), "topk_indices": [[3, 0]], "page_table": [[3, 3]]} | changes
    return [*(torch.as_tensor(each, device=device) for each in given.values()), 2, 2, 8, 2, 2]


@pytest.mark.parametrize("function", [paged_gather.paged_gather, paged_gather_reference.paged_gather])
def test_paged_gather_takes_flat_indices_and_shared_blocks(device, function):
    assert function(*gather_arguments(device, topk_indices=[3, 0], page_table=[3, 3])).tolist() == [[14, 15], [12, 13]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"topk_indices": [[3], [0]]}, "topk_indices must be"),
        ({"topk_indices": [[3]]}, "topk_indices must be"),
        ({"page_table": [[3, 3, 3]]}, "page_table must be"),
        ({"buffer": torch.zeros(8, 3)}, "buffer must be"),
        ({"topk_indices": [[4, 0]]}, "logical index 4"),
        ({"topk_indices": [[-1, 0]]}, "logical index -1"),
        ({"page_table": [[4, 0]]}, "physical row 8"),
    ],
)
def test_the_gather_reference_names_bad_inputs(changes, words):
    with pytest.raises((ValueError, IndexError), match=words):
        paged_gather_reference.paged_gather(*gather_arguments(**changes))
