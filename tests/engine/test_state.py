"""What an implementation keeps between calls: caches, workspaces and running statistics."""

import pytest
import torch
import triton
import triton.language as tl
from torch import nn
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.loading.other_inputs import perturbed


@pytest.fixture
def draw(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(*shape, generator=generator).to(device)


def outcome(report):
    record = report.to_dict()
    return record["verdict"], [each["cause"] for each in record["findings"]], record["warnings"]


STALE, CLEAN = ("fail", ["state"], []), ("pass", [], [])


def remembering(function, key):
    known = {}

    def cached(*arguments):
        if key(*arguments) not in known:
            known[key(*arguments)] = function(*arguments)
        return known[key(*arguments)]

    return cached


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_answer_that_is_cached_by_shape(draw, dtype):
    candidate = remembering(torch.tanh, lambda x: x.shape)
    assert outcome(kernelscope.check(torch.tanh, candidate, draw(8, 16).to(dtype))) == STALE


def test_an_answer_that_is_cached_by_tensor(draw):
    seen = []
    candidate = remembering(torch.tanh, lambda x: seen.append(x) or x.data_ptr())
    kept = draw(16)
    report = kernelscope.check(torch.tanh, lambda x: candidate(x) + 0 * kept, draw(8, 16))
    assert outcome(report) == STALE and "in the same tensor" in report.summary


def test_a_cached_answer_for_integers(device):
    x = torch.randint(9, (40,), generator=torch.Generator().manual_seed(0)).to(device)
    assert outcome(kernelscope.check(lambda x: x * 3, remembering(lambda x: x * 3, len), x)) == STALE


@pytest.mark.parametrize("kept", [lambda x: x.abs().max(), lambda x: x.abs().max().item()], ids=["tensor", "number"])
def test_a_statistic_of_the_first_call(draw, kept):
    largest = remembering(kept, len)
    assert outcome(kernelscope.check(lambda x: x / x.abs().max(), lambda x: x / largest(x), draw(8, 16))) == STALE


@triton.jit
def positive_part(x, y, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(y + at, values, mask=values > 0)


@pytest.mark.parametrize("cleared", [False, True])
def test_a_workspace_that_a_kernel_writes_only_in_part(draw, device, cleared):
    workspace = torch.zeros(64, device=device)

    def relu(x):
        positive_part[(1,)](x, workspace.zero_() if cleared else workspace, 64)
        return workspace

    assert outcome(kernelscope.check(torch.relu, relu, draw(64))) == (CLEAN if cleared else STALE)


def test_a_kernel_without_state_costs_the_interpreter_no_further_call(draw, device):
    given = []

    def relu(x):
        given.append(x.clone())
        positive_part[(1,)](x, y := torch.zeros_like(x), 64)
        return y

    assert kernelscope.check(torch.relu, relu, x := draw(64))
    assert sum(not torch.equal(each.float(), x) for each in given if each.dtype == x.dtype) == (device != "cpu")


def test_a_model_that_keeps_its_second_input(check, model, findings):
    keeping = "self.w = getattr(self, 'w', w); return x * self.w"
    report = check(model("return x * w", keeping, "torch.randn(6, 8), torch.randn(8)", "x, w"))
    assert "A new instance is right" in findings(report)[0].summary


class Summing(nn.Module):
    def __init__(self, cleared):
        super().__init__()
        self.cleared = cleared
        self.register_buffer("total", torch.zeros(16))

    def forward(self, x):
        return (self.total.zero_() if self.cleared else self.total).add_(x.sum(0)).clone()


@pytest.mark.parametrize("cleared", [False, True])
def test_a_workspace_among_the_buffers(draw, device, cleared):
    candidate = Summing(cleared).to(device)
    assert outcome(kernelscope.check(lambda x: x.sum(0), candidate, draw(8, 16))) == (CLEAN if cleared else STALE)
    assert not candidate.total.any()


@pytest.mark.parametrize("key", [torch.Tensor.data_ptr, lambda w: (w.data_ptr(), w._version)], ids=["address", "both"])
def test_packed_weights_may_be_cached(draw, key):
    packed = remembering(lambda w: w.T.contiguous(), key)
    assert outcome(kernelscope.check(F.linear, lambda x, w: x @ packed(w), draw(16, 16), draw(16, 16))) == CLEAN


class Tabled(nn.Module):
    def __init__(self):
        super().__init__()
        self.ready = False
        self.register_buffer("table", torch.zeros(16))

    def forward(self, x):
        if not self.ready:
            self.ready = True
            self.table.copy_(torch.arange(16).cos())
        return x * self.table


def test_a_table_may_be_filled_on_first_use(draw, device):
    table = torch.arange(16).cos().to(device)
    assert outcome(kernelscope.check(lambda x: x * table, Tabled().to(device), draw(8, 16))) == CLEAN


def test_a_mask_that_a_kernel_works_out_itself_stays_as_it_is(draw, device):
    mask = torch.full((16, 16), -torch.inf, device=device).triu(1)
    report = kernelscope.check(
        lambda x, given: (x + given).softmax(1), lambda x, _: (x + mask).softmax(1), draw(16, 16), mask
    )
    assert outcome(report) == CLEAN


@pytest.mark.parametrize(
    ("make", "holds"),
    [
        (lambda x: x.softmax(1), lambda x: torch.allclose(x.sum(1), torch.ones(8))),
        (lambda x: x.log_softmax(0), lambda x: torch.allclose(x.exp().sum(0), torch.ones(8))),
        (lambda x: F.normalize(x), lambda x: torch.allclose(x.norm(dim=1), torch.ones(8))),
        (lambda x: x.sigmoid(), lambda x: ((x > 0) & (x < 1)).all()),
        (lambda x: x.tril(), lambda x: not x.triu(1).any()),
        (lambda x: x.abs().cumsum(0), lambda x: (x.diff(dim=0) > 0).all()),
        (lambda x: x @ x.T, lambda x: torch.linalg.cholesky_ex(x).info == 0 and torch.allclose(x, x.T)),
        (lambda x: x.index_fill(0, torch.tensor([0]), -torch.inf), lambda x: x[0].isneginf().all()),
    ],
)
def test_other_inputs_keep_their_structure(draw, make, holds):
    given = {"x": make(draw(8, 8).cpu()), "index": torch.arange(8).flip(0), "mask": (draw(8) > 0).float()}
    other = perturbed(given)
    assert holds(other["x"]) and not torch.equal(other["x"], given["x"])
    assert all(torch.equal(other[name], given[name]) for name in ("index", "mask"))


class Norm(nn.Module):
    """A batch norm under its own names, with no count of batches."""

    def __init__(self, momentum=0.1, updates=True):
        super().__init__()
        self.momentum, self.updates = momentum, updates
        self.register_buffer("mean", torch.zeros(16))
        self.register_buffer("variance", torch.ones(16))

    def forward(self, x):
        running = (self.mean, self.variance) if self.updates else (None, None)
        return F.batch_norm(x, *running, training=True, momentum=self.momentum)


@pytest.mark.parametrize(("options", "verdict"), [({}, "pass"), ({"momentum": 0.9}, "fail"), ({"updates": 0}, "fail")])
def test_running_statistics_are_compared(draw, device, options, verdict):
    reference = nn.BatchNorm1d(16, affine=False).to(device)
    record = kernelscope.check(reference, Norm(**options).to(device), draw(8, 16), explain=0).to_dict()
    verdicts = {each["name"]: each["verdict"] for each in record["outputs"]}
    assert (verdicts["out"], verdicts["running_mean (buffer)"], verdicts["running_var (buffer)"]) == (
        "pass",
        verdict,
        verdict,
    )
    assert record["verdict"] == verdict and "num_batches_tracked" in record["warnings"][0]
    assert not reference.running_mean.any()


class Average(nn.Module):
    def __init__(self, decay, persistent=True):
        super().__init__()
        self.decay = decay
        self.register_buffer("average", torch.zeros(16), persistent)

    def forward(self, x):
        self.average = self.decay * self.average + x.mean(0)
        return x + self.average


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize(("decay", "expected"), [(0.9, CLEAN), (0.99, STALE)])
def test_a_decay_that_the_first_call_multiplies_by_zero(draw, device, decay, expected, persistent):
    reference, candidate = (Average(each, persistent).to(device) for each in (0.9, decay))
    assert outcome(kernelscope.check(reference, candidate, draw(8, 16))) == expected


def test_a_buffer_that_should_stay(draw, device):
    reference, candidate = (Average(1).to(device) for _ in range(2))
    reference.forward = lambda x: x + x.mean(0)
    assert "changed its buffer average" in kernelscope.check(reference, candidate, draw(8, 16)).summary


@pytest.mark.parametrize(("update", "verdict"), [("maximum", "pass"), ("minimum", "fail")])
def test_state_that_equal_inputs_do_not_show(check, model, update, verdict):
    def running(op):
        return f"self.top = torch.{op}(getattr(self, 'top', x), x); return self.top * 2"

    assert check(model(running("maximum"), running(update))).verdict == verdict


def test_a_module_may_return_the_buffer_that_it_updates(normal):
    class Average(torch.nn.Module):
        def __init__(self, update):
            super().__init__()
            self.register_buffer("mean", normal(64).zero_())
            self.update = update

        def forward(self, x):
            return self.update(self.mean, x.mean(0))

    pair = Average(lambda old, new: old.lerp_(new, 0.25)), Average(lambda old, new: old.mul_(0.75).add_(new / 4))
    assert kernelscope.check(*pair, normal(8, 64))
