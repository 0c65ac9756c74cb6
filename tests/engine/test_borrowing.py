"""A model file against a built-in op's reference, whose arguments and outputs have another form."""

import pytest

from kernelscope.schema.errors import RunError


@pytest.fixture
def kernel_file(source):
    """A file whose Model is the kernel."""

    def kernel_file(arguments, body, inputs, init="pass", more=""):
        text = f"""
            from kernelscope import references
            class Model(nn.Module):
                def __init__(self, eps=0.5):
                    super().__init__()
                    {init}

                def forward(self, {arguments}):
                    {body}

            def get_inputs():
                {inputs}
        """
        return source(text + more)

    return kernel_file


def warnings(report):
    return " ".join(report.judgements[0].warnings)


@pytest.mark.parametrize(("package", "candidates"), [("vllm_nonesuch", ("Model",)), ("json", ("Model", "ModelVLLM"))])
def test_model_is_the_candidate_and_a_librarys_class_runs_if_it_can(check, kernel_file, package, candidates):
    more = f"""
            class ModelVLLM(Model):
                def forward(self, x):
                    import {package}.tool
                    return x.tanh()
    """
    report = check(kernel_file("x", "return x.tanh()", "return [torch.randn(4)]", more=more), reference="fast_exp")
    assert report.verdict == "pass" and report.run.candidates == candidates
    assert ("ModelVLLM was left out, since vllm_nonesuch" in warnings(report)) == (len(candidates) == 1)


@pytest.mark.parametrize(
    ("arguments", "body", "words"),
    [
        ("weight, x", "return x @ weight.T", ""),
        ("a, x", "return a @ x.T", ""),
        ("a, b, block", "return a @ b.T", "no parameter for block"),
    ],
)
def test_arguments_are_paired_by_name_or_else_in_order(check, kernel_file, arguments, body, words):
    inputs = f"return [torch.randn(3, 8), torch.randn(5, 8), 16][:{arguments.count(',') + 1}]"
    report = check(kernel_file(arguments, body, inputs), reference="linear")
    assert report.verdict == "pass" and words in warnings(report) and bool(words) == bool(warnings(report))


def test_a_constructors_argument_reaches_the_reference(check, kernel_file):
    body = "return x / (x.square().sum(-1, keepdim=True) + self.tiny).sqrt()"
    path = kernel_file("x", body, "return [torch.randn(3, 8)]", "self.tiny = eps")
    assert check(path, reference="l2norm_fwd").verdict == "pass"


def test_an_attribute_is_known_by_its_alias_and_a_missing_one_is_named(check, kernel_file):
    body = "return references.fwd_diag_kernel.fwd_diag_kernel(query, key, value, s, 4)"
    inputs = "return [*torch.randn(3, 1, 2, 8, 4), torch.rand(2)]"

    def checked(init):
        return check(kernel_file("query, key, value, s", body, inputs, init), reference="fwd_diag_kernel")

    assert [checked(f"self.block_size = {size}").verdict for size in (4, 2)] == ["pass", "fail"]
    with pytest.raises(RunError, match="no argument, weight or attribute for C"):
        checked("pass")


@pytest.mark.parametrize(
    ("returned", "backward", "verdict", "words"),
    [
        ("out", False, "pass", "does not return out[1] (output_lse), so that was not compared"),
        ("out + 1", False, "fail", ""),
        ("out, lse + 1", False, "fail", ""),
        ("out", True, "fail", "returned 1, and the reference 2"),
    ],
)
def test_an_optional_output_is_compared_if_it_is_there(check, kernel_file, returned, backward, verdict, words):
    body = f"out, lse = references.merge_attn_states.merge_attn_states(a, b, c, d); return {returned}"
    path = kernel_file("a, b, c, d", body, "return [torch.randn(*shape) for shape in [(3, 2, 4), (2, 3)] * 2]")
    report = check(path, reference="merge_attn_states", backward=backward)
    assert report.verdict == verdict and words in warnings(report) + report.judgements[0].summary


def test_any_other_output_is_required(check, kernel_file):
    body = "return references.triton_mrope.triton_mrope(q, k, cos, sin, (1, 1, 0), 4, 4)[{}]"
    init = "self.mrope_section, self.head_size, self.rotary_dim = [1, 1, 0], 4, 4"
    inputs = "return [*torch.randn(2, 5, 8), *torch.randn(2, 3, 5, 2)]"
    files = (kernel_file("q, k, cos, sin", body.format(part), inputs, init) for part in (":", "0"))
    assert [check(each, reference="triton_mrope").verdict for each in files] == ["pass", "fail"]


@pytest.mark.parametrize(("chosen", "verdict"), [(2, "pass"), (1, "fail")])
def test_the_ops_ties_hold(check, kernel_file, chosen, verdict):
    inputs = "return [torch.tensor([[1e9, 1, 1e9]]), torch.ones(1), torch.tensor([1]), torch.tensor([0]), True]"
    path = kernel_file("logits, t, seed, pos, apply", f"return pos + {chosen}", inputs)
    assert check(path, reference="gumbel_sample_kernel").verdict == verdict


def test_a_stepped_op_lends_one_step_and_refuses_a_repeated_slot(check, kernel_file):
    def checked(slots, after="pass"):
        body = f"out = references.linear_attn_decode_kernel.decode(q, k, v, cache, s, slots); {after}; return out"
        inputs = f"return [*torch.randn(3, 2, 1, 1, 4), torch.randn(3, 1, 4, 4), torch.rand(1), torch.tensor({slots})]"
        return check(kernel_file("q, k, v, cache, s, slots", body, inputs), reference="linear_attn_decode_kernel")

    assert [checked([2, 0]).verdict, checked([2, 0], "cache[1] = 0").verdict] == ["pass", "fail"]
    with pytest.raises(RunError, match="break the op's contract: slot_idx holds the slot 2 more than once"):
        checked([2, 2])


BY_ADDRESS = """
    @triton.jit
    def kernel(rows, sources, targets, counts):
        source = tl.load(sources).to(tl.pointer_type(tl.{dtype}))
        target = tl.load(targets).to(tl.pointer_type(tl.{dtype}))
        row, column = tl.load(rows + tl.program_id(0)), tl.arange(0, 8)
        used = column < tl.load(counts + row) {slip}
        tl.store(target + tl.program_id(0) * 8 + column, tl.load(source + row * 8 + column, used), used)

    class Model(nn.Module):
        def forward(self, rows, src_block_table_ptrs, dst_block_table_ptrs, num_blocks, result):
            kernel[(len(rows),)](rows, src_block_table_ptrs, dst_block_table_ptrs, num_blocks)
            return result

    def get_inputs():
        source, result = torch.arange(1, 33, dtype=torch.{dtype}).view(4, 8), torch.zeros(4, 8, dtype=torch.{dtype})
        addresses = [torch.tensor([each.data_ptr()], dtype=torch.uint64) for each in (source, result)]
        return [torch.tensor([3, 1]), *addresses, torch.tensor([[1, 5, 2, 7]]), result]
"""


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(("slip", "verdict"), [("", "pass"), ("- 1", "fail")])
def test_addresses_follow_the_copies_of_their_tensors(checked, source, dtype, slip, verdict):
    report, run = checked(source(BY_ADDRESS.format(dtype=dtype, slip=slip)), reference="gather_block_tables_kernel")
    assert report.verdict == verdict and "src_block_table_ptrs holds addresses" in warnings(report)
    assert run.values("reference", "out")[1].tolist() == [9, 10, 11, 12, 13, 0, 0, 0]


def test_floats_that_are_passed_by_address_keep_their_dtype_and_layout(check, source):
    path = source(BY_ADDRESS.format(dtype="float32", slip=""))
    for change in ({"dtype": "fp16"}, {"layout": "transposed"}):
        with pytest.raises(RunError, match="must keep their dtype and layout"):
            check(path, reference="gather_block_tables_kernel", **change)
