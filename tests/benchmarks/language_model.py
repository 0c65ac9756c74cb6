"""A real language model with Triton kernels swapped in: is each fault named with its layer and token, and how soon?

It needs `transformers`. The weights are downloaded unless --random is given, which builds the same architecture.
"""

import argparse
import copy
import inspect
import runpy
import time
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, SimpleNamespace

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import kernelscope
from kernelscope.engine.checking import engine_scope

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
HEADS = {"num_attention_heads": 9, "num_key_value_heads": 3, "rope_theta": 1e5, "tie_word_embeddings": True}
PROMPT = [504, 3575, 282, 4649, 314, 253, 2240, 338]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
with engine_scope():
    kernels = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "files/fused_layers.py")))


def with_rope(attention, wrong_from=2**30):
    """The class calls a global of its module, so this one instance gets a copy of its forward that has ours."""
    plain = type(attention).forward
    plain = inspect.unwrap(plain)

    def forward(self, *args, position_ids, **kwargs):
        def rotated(q, k, cos, sin):
            return [kernels.rope(each, cos, sin, position_ids, wrong_from) for each in (q, k)]

        names = plain.__globals__ | {"apply_rotary_pos_emb": rotated}
        return FunctionType(plain.__code__, names, argdefs=plain.__defaults__, closure=plain.__closure__)(
            self, *args, **kwargs
        )

    attention.forward = MethodType(forward, attention)


def with_norm(norm, fewer=0):
    norm.forward = MethodType(lambda self, x: kernels.rms_norm(x, self.weight, self.variance_epsilon, fewer), norm)


def with_kernels(reference):
    candidate = copy.deepcopy(reference)
    with_norm(candidate.model.norm)
    for layer in candidate.model.layers:
        with_norm(layer.input_layernorm)
        with_norm(layer.post_attention_layernorm)
        with_rope(layer.self_attn)
        layer.mlp.forward = MethodType(
            lambda self, x: self.down_proj(kernels.swiglu(self.gate_proj(x), self.up_proj(x))), layer.mlp
        )
    return candidate


def generate(count, model):
    prompt = torch.tensor([PROMPT], device=DEVICE)
    return model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=count,
        min_new_tokens=count,
        do_sample=False,
        pad_token_id=2,
    )


def train(steps, optimizers, model):
    optimizer, losses = optimizers[model](model.parameters(), 1e-4), []
    for _ in range(steps):
        tokens = torch.randint(1000, (2, 32), device=DEVICE)
        optimizer.zero_grad()
        (loss := model(tokens, labels=tokens, use_cache=False).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def case(name, reference, options):
    if name.endswith("optimizer"):
        reference = copy.deepcopy(reference).float()
        candidate, fault = (
            copy.deepcopy(reference),
            {"counts_up_to": options.steps * 3 // 5} if name != "optimizer" else {},
        )
        optimizers = {reference: torch.optim.AdamW, candidate: partial(kernels.FusedAdamW, **fault)}
        return reference, candidate, partial(train, options.steps, optimizers)
    candidate = with_kernels(reference)
    layers = candidate.model.layers
    if name == "wrong-norm":
        with_norm(layers[len(layers) * 17 // 30].post_attention_layernorm, fewer=1)
    if name == "wrong-rope":
        with_rope(layers[len(layers) * 11 // 30].self_attn, wrong_from=len(PROMPT) + options.tokens // 2)
    return reference, candidate, partial(generate, options.tokens)


def main():
    cases = ["right", "wrong-norm", "wrong-rope", "optimizer", "wrong-optimizer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--steps", type=int, default=50, help="of the optimizer")
    parser.add_argument("--layers", type=int, default=SHAPE["num_hidden_layers"])
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.random:
        reference = LlamaForCausalLM(LlamaConfig(**SHAPE | HEADS | {"num_hidden_layers": options.layers}))
    else:
        reference = AutoModelForCausalLM.from_pretrained(NAME, num_hidden_layers=options.layers)
    reference = reference.to(DEVICE, torch.bfloat16).eval()
    for name in options.cases:
        arguments, began = case(name, reference, options), time.monotonic()
        report = kernelscope.check_model(*arguments)
        print(f"== {name}: {report.verdict} in {time.monotonic() - began:.0f} s\n{report}", flush=True)


if __name__ == "__main__":
    main()
