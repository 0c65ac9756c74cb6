"""Known answers, invariants and refusals of the catalog's kernels, apart from their references."""

import math
from importlib import import_module

import numpy as np
import pytest
import torch

from kernelscope.engine.common.tensors import copy_inputs, same_bits
from kernelscope.engine.loading.case_inputs import make_inputs
from kernelscope.engine.loading.plan import plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.references import gumbel_sample_kernel as gumbel
from kernelscope.references.linear_attn_decode_kernel import decode
from kernelscope.schema.case import Case

pytestmark = pytest.mark.usefixtures("scope")


def kernel(name):
    return getattr(import_module(f"kernelscope.kernels.{name}"), name)


@pytest.fixture(params=["references", "kernels"])
def either(request):
    return lambda name: getattr(import_module(f"kernelscope.{request.param}.{name}"), name)


@pytest.fixture
def given(device):
    def given(name, preset="small", dtype=None):
        case = Case(name, preset, dtype=dtype)
        return copy_inputs(make_inputs(plan_case(load(case), case), torch.device("cpu")).inputs, torch.device(device))

    return given


@pytest.mark.parametrize(
    ("seed", "pos", "key", "u", "g"),
    [
        (0, 0, 0x6627E8D5, [0.00817324407, 0.593496501, 0.504869878], [-1.57005, 0.6506166, 0.3805951]),
        (42, 7, 0x5BBD83B1, [0.167160779, 0.517936409, 0.441732973], [-0.5815445, 0.4186981, 0.2020553]),
    ],
)
def test_gumbel_noise(either, device, seed, pos, key, u, g):
    assert gumbel.row_key(seed, pos) == key and (gumbel.uniforms(seed, pos, 3) == np.float32(u)).all()
    arguments = (torch.tensor([each], device=device) for each in ([0.0] * 3, 1.0, seed, pos))
    sampled, scores = either("gumbel_sample_kernel")(*arguments, True)
    assert scores[0].tolist() == pytest.approx(g, abs=2e-6) and sampled.item() == 1


def test_permuting_rows_permutes_the_samples(given):
    *rows, flag = given("gumbel_sample_kernel").values()
    sample = kernel("gumbel_sample_kernel")
    assert torch.equal(sample(*(each.flip(0) for each in rows), flag)[0], sample(*rows, flag)[0].flip(0))


@pytest.mark.parametrize(("ids", "words"), [([33, 5], [32, 2]), ([3, 3], [8, 0]), ([31, -1], [-(2**31), 0])])
def test_bitmatrix(either, device, ids, words):
    assert either("pack_bitmatrix")(torch.tensor([ids], device=device), 64).tolist() == [words]


def test_small_known_answers(either, device):
    def t(values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=device)

    assert either("l2norm_fwd")(t([[3.0, 4.0], [0.0, 0.0]]), 0.0)[0].tolist() == pytest.approx([0.6, 0.8])
    assert either("log_softmax_kernel")(t([[5.0]])).item() == 0
    assert either("ranks_kernel")(t([[1.0, 3.0, 3.0, 2.0]] * 2), t([1, 3])).tolist() == [0, 2]
    assert either("count_expert_num_tokens")(t([-1, 0, 2, 2, 1]), 2, t([1, -1, 0])).tolist() == [2, 1]
    assert either("layernorm_fn")(t([[7.0, 7.0]]), t([2.0, 3.0]), t([4.0, 5.0])).tolist() == [[4, 5]]
    assert either("kda_gate_fwd_kernel")(t([[100.0, 0.0]]), t([0.0])).flatten().tolist() == pytest.approx(
        [-100, -math.log(2)]
    )
    assert either("compute_identity_kernel")(t([[2.0]]), t([[1.0, -4.0]])).item() == -6
    merged, lse = either("merge_attn_states")(t([[[1.0]]]), t([[math.inf]]), t([[[2.0]]]), t([[0.5]]))
    assert (merged.item(), lse.item()) == (2, 0.5)
    pos, lengths = either("prepare_pos_seq_lens_kernel")(t([2]), t([0, 2]), t([0, 0, 7]), t([-1] * 3), t([9] * 3))
    assert (pos.tolist(), lengths.tolist()) == ([7, 8, -1], [9, 0, 0])


def test_each_fp8_block_has_its_own_scale(either, device):
    a, b = (torch.ones(rows, 130, device=device).to(torch.float8_e4m3fn) for rows in (1, 129))
    scales = (torch.tensor(each, device=device) for each in ([[1.0, 2.0]], [[1.0, 3.0], [0.5, 5.0]]))
    assert either("fp8_block_matmul")(a, b, *scales).tolist() == [[128 + 2 * 6] * 128 + [64 + 2 * 10]]


def test_the_low_nibble_comes_first_and_each_group_has_its_zero_point(either, device):
    x, scales = torch.eye(3, device=device), torch.tensor([[1.0, 0.5]], device=device)
    packed, zeros = (torch.tensor([each], dtype=torch.uint8, device=device) for each in ([0xF1, 0x72], [3, 8]))
    assert either("int4_matmul")(x, packed, scales, zeros, 2).tolist() == [[-2], [12], [-3]]


@pytest.mark.parametrize(
    ("fp8", "row", "rounded"),
    [(False, [-127, 0.4, 1.6, -2.7], [-127, 0, 2, -3]), (True, [-448, 17.5, 0.3, 100.5], [-448, 18, 0.3125, 104])],
)
def test_the_quantiser_rounds_to_nearest(either, device, fp8, row, rounded):
    q, scales = either("per_token_quant")(2 * torch.tensor([row, [0.0] * 4], device=device), fp8)
    assert q.float().tolist() == [rounded, [0] * 4] and scales[0].item() == pytest.approx(2) and scales[1] > 0


def test_routing_takes_distinct_experts_on_ties_underflow_and_nan(device):
    logits = torch.tensor([[0, 1, 1, 0, 1], [0, 0, 0, 500, -math.inf], [math.nan] * 5], device=device)
    weights, indices = kernel("topk_routing")(logits, 3)
    assert indices.tolist() == [[1, 2, 4], [3, 0, 1], [0, 1, 2]] and weights[2].isnan().all()
    assert weights[:2].flatten().tolist() == pytest.approx([1 / 3] * 3 + [1, 0, 0])


def test_dropouts_mask_follows_the_seed_and_is_the_same_in_both_passes(either, device):
    x = torch.ones(4, 1024, device=device)
    dropout = either("dropout")
    y, dx = dropout(x, x.T.contiguous().T, 0.75, 1)
    assert torch.equal(y, dx) and y.unique().tolist() == [0, 4] and y.mean().item() == pytest.approx(1, abs=0.1)
    assert len(y.unique(dim=0)) == 4 and not torch.equal(y, dropout(x, x, 0.75, 2**40)[0])
    assert not dropout(x, x, 1.0, 1)[0].any()


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("preset", ["small", "ragged", pytest.param("default", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["log_softmax_kernel", "mean_kernel", "rms_norm_kernel"])
def test_a_row_has_the_same_bits_alone_and_in_a_batch(given, name, preset, dtype):
    x, *rest = given(name, preset, dtype).values()
    together = kernel(name)(x, *rest)
    for at in (np.s_[-1:], np.s_[:1]) if name == "mean_kernel" else (np.s_[-1:], np.s_[:1, 1:2]):
        assert torch.equal(kernel(name)(x[at].clone(), *rest), together[at])


def test_packing_then_unpacking_is_exact(given):
    x, lengths, _ = given("pack_seq_triton", "edge-empty-and-long").values()
    assert torch.equal(kernel("unpack_seq_triton")(kernel("pack_seq_triton")(x, lengths), lengths), x)


def test_real_angles_keep_each_heads_length(given):
    inputs = given("triton_mrope", "edge-real-angles", "fp32")
    before, after = (
        each.unflatten(1, (3, -1)).norm(dim=-1) for each in (inputs["q"], kernel("triton_mrope")(**inputs)[0])
    )
    torch.testing.assert_close(after, before)


def test_rotary_sections_are_not_interleaved_by_default(either, given):
    *arguments, _ = given("triton_mrope").values()
    rotate = either("triton_mrope")
    assert torch.equal(rotate(*arguments)[0], rotate(*arguments, False)[0])


def test_storing_no_tokens_leaves_the_caches_alone(either, given):
    inputs = given("reshape_and_cache_flash")
    before = inputs["key_cache"].clone()
    nothing = {name: inputs[name][:0] for name in ("key", "value", "slot_mapping")}
    assert torch.equal(either("reshape_and_cache_flash")(**inputs | nothing)[0], before)


def test_a_cache_in_a_wider_dtype_is_not_scaled(either, given):
    inputs = given("reshape_and_cache_flash", dtype="fp16")
    inputs |= {name: inputs[name].float() for name in ("key_cache", "value_cache")}
    cache, _ = either("reshape_and_cache_flash")(**inputs)
    assert torch.equal(cache.flatten(0, 1)[inputs["slot_mapping"][0]], inputs["key"][0].float())


def test_an_fp32_state_is_not_rounded_to_the_queries_dtype(either, device):
    q, output = torch.full((2, 1, 1, 1, 1), 2.0**-10, dtype=torch.float16, device=device)
    kv = torch.full((1, 1, 1, 1, 1), 2.0**17, device=device)  # This overflows fp16.
    assert either("fwd_none_diag_kernel")(q, output, torch.zeros(1, device=device), kv, 1).item() == 128


def test_the_scans_history_is_that_of_decoding_token_by_token(given):
    q, k, v, s, C = given("fwd_diag_kernel", dtype="fp32").values()
    v, N = v[..., :16], q.shape[2]
    summaries = []
    for keys, values in zip(k.split(C, 2), v.split(C, 2), strict=True):
        age = torch.arange(keys.shape[2] - 1, -1, -1, device=k.device)
        summaries.append((keys * (-s[:, None] * age).exp()[..., None]).mT @ values)
    history = kernel("fwd_kv_reduce")(s, torch.stack(summaries, 2), q.new_zeros(1, 2, 16, 16), N, C)
    cache = torch.zeros_like(history)
    for t in range(N):
        decode(*(each[:, :, t : t + 1] for each in (q, k, v)), cache, s, torch.tensor([0], device=q.device))
    torch.testing.assert_close(history, cache, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "argument", "change", "words"),
    [
        ("reshape_and_cache_flash", "slot_mapping", lambda slots: slots * 0, "distinct"),
        ("reshape_and_cache_flash", "slot_mapping", lambda slots: slots + 32, "exist"),
        ("merge_attn_states", "prefix_lse", lambda lse: lse.T, "heads first"),
        ("fwd_kv_reduce", "N", lambda N: N + 64, "blocks"),
        ("log_softmax_kernel", "dim", lambda _: 0, "last axis"),
        ("mean_kernel", "dim", lambda _: 3, "no axis"),
        ("topk_log_softmax_kernel", "token_ids", lambda ids: ids + 500, "vocabulary"),
        ("ranks_kernel", "token_ids", lambda ids: ids - 500, "vocabulary"),
        ("append_block_ids_kernel", "num_blocks", lambda counts: counts + 32, "do not fit"),
        ("gather_block_tables_kernel", "num_blocks", lambda counts: counts + 33, "count"),
        ("gather_block_tables_kernel", "idx_mapping", lambda slots: slots - 7, "does not exist"),
        ("prepare_prefill_inputs_kernel", "idx_mapping", lambda slots: slots * 0, "distinct"),
        ("prepare_pos_seq_lens_kernel", "query_start_loc", lambda starts: starts * 9, "past the tokens"),
        ("combine_sampled_and_draft_tokens_kernel", "num_logits", lambda count: count + 1, "num_logits"),
        ("post_update_kernel", "sampled_tokens", lambda tokens: tokens + 50, "vocabulary"),
        ("append_block_ids_kernel", "new_block_ids", lambda ids: ids[:1], "each group"),
        ("prepare_prefill_inputs_kernel", "next_prefill_tokens", lambda tokens: tokens[:1], "distinct slots"),
        ("combine_sampled_and_draft_tokens_kernel", "last_sampled_tokens", lambda tokens: tokens[:1], "distinct slots"),
        ("combine_sampled_and_draft_tokens_kernel", "seq_lens", lambda lengths: lengths[:1], "each entry"),
        ("post_update_kernel", "num_computed_tokens", lambda counts: counts[:1], "distinct slots"),
        ("post_update_kernel", "num_rejected", lambda counts: counts[:1], "each entry"),
        ("layernorm_fn", "group_size", lambda _: 7, "do not divide"),
        ("count_expert_num_tokens", "topk_ids", lambda ids: ids.to(torch.uint8), "signed"),
        ("pack_bitmatrix", "n_experts", lambda _: 3, "number of experts"),
        ("pack_seq_triton", "lengths", lambda lengths: lengths + 1, "add up"),
        ("unpack_seq_triton", "lengths", lambda lengths: lengths + 40, "length from 0"),
        ("triton_mrope", "rotary_dim", lambda _: 7, "even"),
        ("fp8_block_matmul", "b_scales", lambda scales: scales.T, "b_scales must be"),
        ("int4_matmul", "group_size", lambda _: 64, "each group"),
        ("per_token_quant", "x", lambda x: x[0], "matrix"),
        ("topk_routing", "k", lambda _: 33, "number of experts"),
        ("dropout", "p", lambda _: 1.5, "from 0 to 1"),
    ],
)
def test_invalid_inputs_are_refused_and_nothing_is_written(given, name, argument, change, words):
    inputs = given(name)
    before = {key: each.clone() for key, each in inputs.items() if torch.is_tensor(each)}
    with pytest.raises(ValueError, match=words):
        kernel(name)(**inputs | {argument: change(inputs.get(argument))})
    assert all(same_bits(each, inputs[key]) for key, each in before.items())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "state"), [("fwd_kv_reduce", "kv"), ("linear_attn_decode_kernel", "kv_caches")])
def test_state_has_steps(check, name, state):
    output = check(name, preset="small").run.output(state)
    assert output.shape[output.step_axis] >= 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("append_block_ids_kernel", {"R": 3, "most": 1}),
        ("gather_block_tables_kernel", {"R": 5, "Q": 6, "MB": 3}),
        ("combine_sampled_and_draft_tokens_kernel", {"R": 5, "T": 23, "S": 2}),
        ("combine_sampled_and_draft_tokens_kernel", {"T": 9}),
        ("post_update_kernel", {"V": 1, "S": 0}),
        ("prepare_pos_seq_lens_kernel", {"R": 5}),
        ("prepare_pos_seq_lens_kernel", {"R": 0}),
        ("prepare_prefill_inputs_kernel", {"T": 9, "P": 12}),
        ("gumbel_sample_kernel", {"R": 3, "V": 100}),
        ("linear_attn_decode_kernel", {"B": 3, "H": 1, "D": 8}),
        ("linear_attn_decode_kernel", {"S": 5, "H": 1, "D": 8}),
        ("pack_seq_triton", {"B": 3}),
        ("unpack_seq_triton", {"B": 3}),
    ],
)
def test_published_presets_take_other_sizes(check, name, sizes):
    assert check(name, depth="verdict", preset="published", sizes=sizes).verdict == "pass"
