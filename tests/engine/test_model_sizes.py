"""Sizes that a model file sets inside its functions, and the axes that are named after them."""

import sys

import pytest

from kernelscope.engine.loading.targets import load
from kernelscope.schema.case import Case

SCALE = """
    class Model(nn.Module):
        def __init__(self, width, block=16):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(width))

        def forward(self, x):
            return x * self.weight

    class ModelNew(Model):
        def forward(self, x):
            return self.weight * x
"""


@pytest.fixture
def sizes_of(source, scope):
    def sizes_of(text, **case):
        return load(Case(source(text), **case)).info.presets.popitem()[1].sizes

    return sizes_of


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("rows = 3; area = rows * 2; big: int = 2**4", {"rows": 3, "big": 16}),
        ("a, b = 2, 3; shape = (a, 5); c = d = 7", {"a": 2, "b": 3, "shape[1]": 5, "c": 7, "d": 7}),
        ("n = 3; n = 3; twice = 3; twice = 4; again = 2; again = again + 1", {"n": 3}),
        ("total = 0; i = 0; counts = [0, 0]\n  for i in range(3): total += i; counts[0] += 1", {}),
        ("seed = 1; data_seed = 2; s = 3; torch.manual_seed(s); seeded_rows = 4", {"seeded_rows": 4}),
        ("with torch.no_grad(): n = 3\n  flag = True; eps = 1e-6", {"n": 3}),
    ],
)
def test_which_local_variables_are_sizes(sizes_of, body, sizes):
    assert sizes_of(f"def helper():\n  other = 9\ndef get_inputs():\n  {body}\n  return []") == sizes


def test_a_name_at_the_top_of_any_file_keeps_its_meaning(sizes_of, source):
    text = "n = 4\ndef get_inputs():\n  n = 4; m = 5; k = 6\ndef get_init_inputs():\n  k = 7"
    other = source("m = 8\nclass ModelNew(nn.Module): pass", "new.py")
    expected = {"n": 4, "get_inputs.n": 4, "get_inputs.m": 5, "k": 6, "get_init_inputs.k": 7, "m": 8}
    assert sizes_of(text, candidates=(other,)) == expected


def test_a_shadowed_constant_changes_apart_from_the_local_one(check, source):
    path = source("""
        n = 4
        class Model(nn.Module):
            forward = lambda _, x: x.expand(n, -1)
        ModelNew = Model
        def get_inputs():
            n = 4
            return [torch.randn(n)]
    """)
    assert check(path, sizes={"n": 2}).run.outputs[0].shape == (2, 4)
    (output,) = check(path, sizes={"get_inputs.n": 3}).run.outputs
    assert (output.shape, output.axes) == ((4, 3), ("n", "get_inputs.n"))


@pytest.mark.parametrize("init", ["width = 16; return [width, 16]", "return [16, 16]", "return {'width': 16}"])
def test_a_size_changes_in_the_inputs_and_in_the_constructor(check, source, init):
    makers = f"""
    def get_inputs():
        rows, width = 16, 16
        return [torch.randn(rows, width)]

    def get_init_inputs():
        {init}
    """
    report = check(source(SCALE + makers), sizes={"width": "5"}, backward=True)
    assert report.verdict == "pass" and report.run.case.sizes == {"rows": 16, "width": 5}
    assert report.run.input_shapes == {"weight": (5,), "x": (16, 5)}
    assert {each.name: each.axes for each in report.run.outputs}["weight.grad"] == ("width",)


def test_the_list_of_cases_has_the_sizes(check, model):
    more = "def get_inputs_dyn_list():\n  width = 4\n  return [[torch.randn(rows, width)] for rows in (2, 4)]"
    report = check(model("return x", "return x", more=more), preset="case-2", sizes={"width": 7})
    assert (report.run.outputs[0].shape, report.run.outputs[0].axes) == ((4, 7), ("axis 0", "width"))


EQUAL = "rows = 4; width = 4; BLOCK = 4; heads = 2; one = 1; area = rows * width"


@pytest.mark.parametrize(
    ("body", "axes"),
    [
        ("return x.T", ("width", "rows")),
        ("return x.sum(0)", ("width",)),
        ("return x.new_ones(4, one)", ("axis 0", "one")),
        ("return x.reshape(area).repeat(heads, 2)", ("heads", "axis 1")),
        ("return x.reshape(area)", ("rows*width",)),
        ("return x.view(rows, heads, -1)", ("rows", "heads", "axis 2")),
        ("return x @ x.T", ("rows (axis 0)", "rows (axis 1)")),
        ("return x.cuda().softmax(1) + torch.ones(width, device='cuda')", ("rows", "width")),
    ],
)
def test_axes_are_named_after_what_they_follow(check, model, body, axes):
    report = check(model(body, body, "torch.randn(rows, width)", more=EQUAL))
    assert report.verdict == "pass" and report.run.outputs[0].axes == axes


@pytest.mark.parametrize(
    ("width", "axes"), [(5, ("width", "rows")), (4, ("axis 0", "rows")), (3, ("axis 0", "axis 1"))]
)
def test_a_reference_that_needs_data_names_only_what_is_certain(check, model, width, axes):
    body = "return x.T * x.max().item()"
    path = model(body, body, "torch.randn(rows, width)", more="rows = 3; width = 5; BLOCK = 4")
    out, gradient = check(path, sizes={"width": width}, backward=True).run.outputs
    assert (out.axes, gradient.axes) == (axes, ("rows", "width"))


def test_finding_the_axes_calls_no_candidate_and_leaves_the_file_as_it_was(check, model):
    more = "rows = 3; twice = 2 * rows; calls = []"
    path = model("return x + 1", "calls.append(x.device.type); return x + 1", "torch.randn(twice, rows)", more=more)
    assert check(path).run.outputs[0].axes == ("axis 0", "rows")
    module = sys.modules["problem"]
    assert module.calls and "meta" not in module.calls and (module.rows, module.twice) == (3, 6)


KERNEL = """
    rows = 4; width = 8; reached = []

    @triton.jit
    def kernel(x, y):
        tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0)))
"""


@pytest.mark.parametrize(
    "use", ["kernel[(x.numel(),)](x, torch.empty_like(x))", "x.data_ptr()", "import msgspec; msgspec.json.encode(1)"]
)
def test_a_tensor_without_data_never_reaches_a_kernel_or_an_extension(check, model, use):
    body = f"try: {use}\n        except Exception: pass\n        reached.append(x.device.type); return x + 1"
    report = check(model(body, "return x + 1", "torch.randn(rows, width)", more=KERNEL))
    assert report.run.outputs[0].axes == ("rows", "width") and "meta" not in sys.modules["problem"].reached


def test_only_the_failing_cases_of_a_sweep_get_names(check, model):
    path = model("return x", "return x * (rows < 4)", "torch.randn(rows)", more="rows = 3")
    axes = [check(path, depth="verdict", sizes={"rows": rows}).run.outputs[0].axes for rows in (3, 4)]
    assert axes == [("axis 0",), ("rows",)]
