"""Chooses how a candidate's results are held to the truth: by distribution, through a low-bit format, or in float64."""

from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.distributions.judging import judge_distribution
from kernelscope.engine.distributions.sampling import seed_arguments
from kernelscope.engine.execution.candidate import Candidate
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.candidate_run import EARLIER_FAULT, Float64Result, examine, unknown
from kernelscope.engine.float64.candidate_truth import CandidateTruth
from kernelscope.engine.float64.truth import Truth
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.low_bits.splitting import split_error
from kernelscope.schema.findings import Finding
from kernelscope.schema.inexact import FORMATS
from kernelscope.schema.report import Logic
from kernelscope.schema.rules import in_float64, truth_for
from kernelscope.schema.saved import Role, TensorKey

# In float64 there are no guard bands to catch the first, and no fill to tell the second from a result.
_BAD_ACCESSES = ("out-of-bounds", "unwritten")
_RANDOM = (
    "The reference draws random numbers, and the candidate was held to those very draws. For it to be judged by "
    "distribution, the reference must draw anew in each call, or take an argument named seed."
)
_NEEDS_16_BITS = (
    "Some of its choices differ by more than the reference's own dtypes explain, though intermediate results in 16 "
    "bits would. If it has those, declare them with --precision."
)


class Examination:
    """Holds one candidate to the truth, and adds the findings and tensors that result to that candidate."""

    def __init__(self, harness: Harness, calls: Calls, name: str, candidate: Candidate, reference: Reference) -> None:
        self._harness, self._calls, self._name = harness, calls, name
        self._candidate, self._reference, self._label = candidate, reference, candidate.observed.name

    def run(self, truth: Truth | str, no_float64: str | None) -> None:
        """`no_float64` is a reason to leave the float64 run out, such as that it has already ended an engine."""
        candidate = self._candidate
        if isinstance(truth, str):
            self._observe(logic=Logic("unknown", truth))
            return
        self._keep("noise", self._label, truth.noise_in_dtypes_of(candidate.outputs, self._reference.outputs))
        is_faulty = any(each.cause in _BAD_ACCESSES for each in candidate.observed.violations) or not candidate.outputs
        if self._by_distribution(truth, is_faulty) or self._through_format(truth):
            return
        own = CandidateTruth(self._harness, truth, candidate.outputs, self._reference.outputs)
        if reason := EARLIER_FAULT if is_faulty else no_float64:
            result = unknown(reason)
        else:
            # Under a name of its own, so that if it ends the engine, only this run is left out.
            self._harness.monitor.note(f"Running {in_float64(self._label)}", implementation=in_float64(self._label))
            result = examine(self._harness, self._calls, self._name, candidate, self._reference, own)
        if result.logic.state == "unknown":
            own.allow_16_bits(is_right=False)
            if own.needs_16_bits:
                self._observe(unchecked=(*candidate.observed.unchecked, _NEEDS_16_BITS))
        self._add_choices(own)
        self._add_float64(result)

    def _by_distribution(self, truth: Truth, is_faulty: bool) -> bool:
        seen, observed = truth.first.seen, self._candidate.observed
        if not (seen.work.random or (seen.launched and seed_arguments(self._reference.call.inputs))):
            return False
        self._observe(is_random=True)
        try:
            outputs = self._candidate.outputs
            judged = judge_distribution(self._harness, self._calls, self._name, outputs, self._reference)
        except Exception as error:
            exceptions.raise_if_fatal(error)
            doubt = f"It could not be judged by distribution, since a later call raised {exceptions.in_brief(error)}."
            self._observe(warnings_if_failing=(*observed.warnings_if_failing, doubt))
            return False
        if judged is None:
            self._observe(warnings_if_failing=(*observed.warnings_if_failing, _RANDOM))
            return False
        # A generator that moves on from call to call is no race, and the tests have held it to its seed.
        findings = [each for each in observed.findings if each.cause != "race" or each.is_violation]
        findings += [judged.finding] if judged.finding and not is_faulty else []
        logic = Logic("unknown", "it draws random numbers of its own")
        self._observe(distribution=judged.distribution, findings=tuple(findings), logic=logic)
        self._keep("values", truth_for(self._label), judged.truth)
        return True

    def _through_format(self, truth: Truth) -> bool:
        if (name := self._harness.plan.case.precision or "") not in FORMATS:
            return False
        operands = self._harness.contract.weights | tensors_by_name(self._reference.call.inputs)
        self._harness.monitor.note(f"Finding how {self._label} quantises", timed=False)
        if (split := split_error(name, self._candidate.outputs, truth, operands)) is None:
            return False
        findings = (*self._candidate.observed.findings, *filter(None, [split.finding]))
        logic = Logic("unknown", "it quantises, and the reference does not")
        self._observe(quantisation=split.outputs, findings=findings, logic=logic)
        self._keep("values", truth_for(self._label), {key: split.truth[key] for key in split.noise if split.truth})
        self._keep("noise", self._label, split.noise)
        return True

    def _add_choices(self, own: CandidateTruth) -> None:
        counts = {name: count for name, each in own.resolved.ties.items() if (count := int(each.sum()))}
        self._observe(ties=counts)
        self._keep("values", truth_for(self._label), own.resolved.values)
        self._keep("ties", self._label, {name: own.resolved.ties[name] for name in counts})
        self._keep("noise", self._label, own.noise)

    def _add_float64(self, result: Float64Result) -> None:
        observed, title = self._candidate.observed, in_float64(self._label)
        findings = [
            Finding(
                "overflow" if each.overflows else "precision",
                each.summary,
                confirmed=True,
                output=each.output,
                location=each.location,
                source="float64",
            )
            for each in sorted(result.logic.losses, key=lambda each: each.location is None)[:1]
        ]
        if result.race and not observed.violations:
            findings.append(result.race)
        self._observe(logic=result.logic, findings=(*observed.findings, *findings))
        self._keep("values", title, result.values)
        self._keep("values", truth_for(title), result.truth)
        self._keep("noise", title, result.units)
        self._keep("noise", self._label, result.noise)

    def _observe(self, **fields: object) -> None:
        self._candidate.observed = replace(self._candidate.observed, **fields)

    def _keep(self, role: Role, implementation: str, tensors: Tensors) -> None:
        self._candidate.tensors |= {TensorKey(role, implementation, key): each for key, each in tensors.items()}
