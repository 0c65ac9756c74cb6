"""Takes each side through its guards and experiments, and keeps the tensors that result."""

from collections.abc import Collection
from functools import partial
from typing import Any

import torch

from kernelscope.engine import weights
from kernelscope.engine.bench import Bench
from kernelscope.engine.calling import Outputs
from kernelscope.engine.case_inputs import draw_for
from kernelscope.engine.contract import Contract, Delivery, changed_input
from kernelscope.engine.declaration import Stepped
from kernelscope.engine.explain import explain
from kernelscope.engine.guards import padding, repeating
from kernelscope.engine.guards.repeating import FIRST, Repeated
from kernelscope.engine.inputs import copy_inputs, main_dtype, same_bits
from kernelscope.engine.nested import comparable, named_tensors
from kernelscope.engine.stores import origins
from kernelscope.engine.truth.measure import Truth, find_truth
from kernelscope.engine.truth.probe import probe, worth_probing
from kernelscope.model.case import UNWRITTEN
from kernelscope.model.dtypes import short_name
from kernelscope.model.findings import Finding
from kernelscope.model.report import NoiseInfo, OutputInfo, Probe, Side
from kernelscope.model.rules import NOISE, OWN_TRUTH, REFERENCE, TRUTH, restarted, unwritten_by

_TF32 = "It multiplies fp32 matrices in TF32, which keeps 11 bits."
_TF32_HINT = 'Give tl.dot input_precision="ieee", or declare it with --precision tf32.'
_RANDOM = (
    "The reference draws random numbers, which a kernel's own generator will not repeat. "
    "Modules run as constructed, in training mode; self.eval() in the constructor turns dropout off."
)


class Trials:
    def __init__(self, bench: Bench, thorough: bool, light: bool, skipped: Collection[str]) -> None:
        self._bench, self._thorough, self._skipped = bench, thorough, skipped
        self._light = light
        self._timed = thorough and not light and bench.device.type == "cuda"
        self._truth: Truth | None = None
        self._tensors: dict[tuple[str, str], torch.Tensor] = {}
        self.outputs: dict[str, OutputInfo] = {}
        self.no_truth: str | None = None
        self._random = False

    @property
    def noise_info(self) -> dict[str, NoiseInfo]:
        return self._truth.info if self._truth else {}

    def reference(self) -> Side:
        bench = self._bench
        self._reference = bench.ready(REFERENCE)
        outcome = bench.observe(REFERENCE, self._reference, FIRST)
        bench.contract = Contract(bench.loaded, bench.case, outcome)
        self.outputs = dict(bench.contract.outputs)
        first = bench.contract.receive(outcome, bench.device)
        del outcome
        self._baseline = first.tensors
        self._ignored = padding.declared(bench.loaded.op, bench.case, bench.inputs, first.tensors)
        self._stateful = False
        if self._thorough:
            runs = repeating.repeat(bench, REFERENCE, self._reference, first)
            for key, mask in runs.unwritten.items():  # what the reference leaves unwritten is padding
                self._ignored[key] = self._ignored.get(key, mask) | mask
                self._baseline[key] = padding.with_values(first.tensors[key], mask, mask.new_zeros(mask.shape))
            self._stateful = repeating.varies(first.tensors, runs.second.tensors, self._ignored) is not None
        self._keep(REFERENCE, self._baseline)
        time_ms = bench.time_ms(REFERENCE, self._reference) if self._timed else None
        return Side(REFERENCE, time_ms, outputs=tuple(self._baseline))

    def truth(self) -> list[Side]:
        if not self._thorough:
            self.no_truth = "there are only the two results"
            return []
        found = find_truth(self._bench, partial(self._anew, REFERENCE, self._reference), self._baseline)
        if isinstance(found, str):
            self.no_truth = found
            return []
        self._truth, self._random = found, found.random
        for key, mask in self._ignored.items():
            found.values[key] = padding.with_values(found.values[key], mask, self._baseline[key])
        self._keep(TRUTH, found.values)
        self._keep(NOISE, found.noise)
        return [Side(TRUTH, outputs=tuple(found.values))]

    def own_truth(self) -> Side:
        bench, op = self._bench, self._bench.loaded.op
        assert op.truth
        with bench.setting(REFERENCE):
            made = op.truth(copy_inputs(bench.inputs), draw_for(bench.case, bench.device), **bench.case.sizes)
        side = bench.ready(REFERENCE, main_dtype(made))
        outcome = bench.observe(REFERENCE, side, FIRST, copy_inputs(dict(made), bench.device))
        tensors = bench.contract.receive(outcome, bench.device).tensors
        self._keep(OWN_TRUTH, tensors)
        return Side(OWN_TRUTH, outputs=tuple(tensors))

    def candidate(self, name: str, label: str) -> Side:
        bench = self._bench
        side = bench.ready(name)
        outcome = bench.observe(name, side, FIRST._replace(traced=not self._light))
        first, watch = bench.contract.receive(outcome, bench.device), outcome.watch
        if watch.trace:
            self._tensors |= origins.kept(watch, label, bench.contract.gather(outcome))
        doubts = tuple(filter(None, [weights.doubt(bench.contract.weights, outcome.weights), _RANDOM * self._random]))
        tf32 = (watch.tf32 or bench.switches(name).matmul_tf32) and not bench.case.precision
        suspicions = [Finding("precision", f"{_TF32} {_TF32_HINT}")] * tf32
        mutated = {key: outcome.arguments[key] for key in first.mutated}
        del outcome
        runs = Repeated(first, Delivery())
        if self._thorough and (not self._stateful or bench.loaded.can_rebuild(name)):
            runs = repeating.repeat(bench, name, self._anew(name, side), first)
        findings, ignored = self._unwritten(label, runs)
        findings += first.findings or runs.second.findings
        if runs.second.tensors and not findings:
            observe = lambda under: bench.observe(name, self._anew(name, side), under)  # noqa: E731
            suspicions[:0] = filter(None, [repeating.explain_variation(observe, bench, runs, ignored)])
        tensors = self._settle(runs, ignored)
        self._keep(label, tensors)
        if isinstance(side, Stepped) and self._thorough and not self._light:
            self._keep(restarted(label), self._restarted(name, side, tensors))
        kept = (*tensors, *self._keep_mutated(label, mutated))
        warnings = (*bench.warnings, *first.warnings, *self._padding_notes(ignored))
        time_ms = bench.time_ms(name, side) if self._timed and not findings else None
        probed = None if findings else self._probe(name, label, tensors)
        return Side(
            label,
            time_ms,
            None,
            tuple(findings),
            kept,
            warnings,
            doubts,
            tuple(suspicions),
            probed,
            tuple(first.unchecked),
            launches=origins.distinct(watch.launches),
            sites=origins.sites(watch),
            tf32=tf32,
        )

    def finished(self) -> dict[tuple[str, str], torch.Tensor]:
        return self._tensors

    def _anew(self, name: str, side: Any) -> Any:
        """Where the reference keeps state between calls, each call needs a new instance."""
        return self._bench.ready(name) if self._stateful else side

    def _keep(self, side: str, tensors: Outputs) -> None:
        self._tensors |= {(side, key): each for key, each in tensors.items()}

    def _restarted(self, name: str, side: Stepped, free: Outputs) -> Outputs:
        """Its results when each step starts from the true state, so that no step inherits another's error."""
        bench, true = self._bench, self._truth.values if self._truth else self._baseline
        bench.caller.true_states = {key: true[key] for key in bench.caller.states if key in free}
        if not bench.caller.true_states:
            return {}
        try:
            found = bench.contract.receive(bench.observe(name, side, FIRST), bench.device).tensors
        except RuntimeError as error:  # it ran a moment ago: its state cannot be written to, or there is no room
            if explain(error).fatal:
                raise
            return {}
        finally:
            bench.caller.true_states = {}
        found = {key: each for key, each in found.items() if self.outputs[key].step_axis is not None}
        ignored = self._ignored.keys() & found.keys()
        return found | {key: padding.with_values(found[key], self._ignored[key], free[key]) for key in ignored}

    def _unwritten(self, label: str, runs: Repeated) -> tuple[list[Finding], Outputs]:
        """Its findings, and the elements that do not count for this candidate."""
        findings, ignored = [], dict(self._ignored)
        for key, mask in runs.unwritten.items():
            mask = mask & ~ignored[key] if key in ignored else mask
            if not mask.any():
                continue
            filler = padding.is_constant(self._baseline[key], mask)
            if filler and UNWRITTEN in self._bench.case.padding:
                ignored[key] = ignored.get(key, mask) | mask
                continue
            self._tensors[unwritten_by(label), key] = mask
            summary = f"{int(mask.sum()):,} of {mask.numel():,} elements of {key} were never written"
            summary += f", the first at {mask.nonzero()[0].tolist()}." if mask.dim() else "."
            hint = f" If they are padding, declare it with --padding {UNWRITTEN}." if filler else ""
            findings.append(Finding("unwritten", summary + hint, confirmed=True, output=key))
        return findings, ignored

    def _settle(self, runs: Repeated, ignored: Outputs) -> Outputs:
        """The worse of its runs, with the expected values wherever the contract leaves it free."""
        op, settled = self._bench.loaded.op, {}
        for key, values in runs.first.tensors.items():
            baseline = self._baseline[key]
            expected = self._truth.values[key] if self._truth and baseline.is_floating_point() else baseline
            both = [values, *([runs.second.tensors[key]] if key in runs.second.tensors else [])]
            if key in ignored:
                both = [padding.with_values(each, ignored[key], baseline) for each in both]
            if key in op.ties and not all(same_bits(each, baseline) for each in both):
                ties = [padding.tied(op, key, self._bench.inputs, baseline, each) for each in both]
                both = [padding.with_values(each, mask, baseline) for each, mask in zip(both, ties, strict=True)]
            settled[key] = repeating.worse(both[0], both[-1], expected)
        return settled

    def _keep_mutated(self, label: str, mutated: Outputs) -> list[str]:
        """Each gets a heatmap of its own: the input as it was, against what the candidate left."""
        before, names = named_tensors(self._bench.inputs) if mutated else {}, []
        for key, after in mutated.items():
            if after.shape == before[key].shape:
                names.append(name := changed_input(key))
                old, new = (comparable(each, self._bench.device) for each in (before[key], after))
                axes = tuple(f"axis {position}" for position in range(old.dim()))
                self.outputs[name] = OutputInfo(name, tuple(old.shape), short_name(old.dtype), axes, kind="input")
                self._tensors |= {(REFERENCE, name): old, (label, name): new}
        return names

    def _padding_notes(self, ignored: Outputs) -> list[str]:
        return [
            f"{int(mask.sum()):,} elements of {key} are padding, and count as equal." for key, mask in ignored.items()
        ]

    def _probe(self, name: str, label: str, tensors: Outputs) -> Probe | None:
        bench, title = self._bench, f"{label} in fp32"
        working = main_dtype(bench.inputs)
        if not (self._truth and working and working.itemsize == 2) or title in self._skipped or self._ignored:
            return None
        if not worth_probing(tensors, self._truth):
            return Probe(None)
        bench.monitor.note(f"Running {title}", side=title)  # if that kills the engine, only the probe is left out
        try:
            return probe(bench, name, tensors, self._truth)
        except Exception as error:
            if explain(error).fatal:
                raise
            return None
