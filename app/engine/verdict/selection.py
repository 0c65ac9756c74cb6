"""Chooses the rule that applies to an output."""

from kernelscope.engine.run import Run
from kernelscope.engine.verdict import declared, inexact, noise_rule, third_party
from kernelscope.engine.verdict.criterion import Criterion
from kernelscope.schema.choices import for_output
from kernelscope.schema.errors import usage_error
from kernelscope.schema.rules import NOISE, PUBLISHED, REFERENCE, TRUTH, ByDtype, Choice, Limit, Tolerance


def criteria(run: Run, choice: Choice, candidate: str, output: str) -> list[Criterion]:
    """Returns the criteria for one output of a candidate, which must meet them all."""
    info, choice = run.info, for_output(choice, output)
    if info.output(output).kind == "input":
        return [Criterion(REFERENCE, Limit(), "must stay as it was")]
    if isinstance(choice, str) and choice not in (NOISE, PUBLISHED):
        return third_party.THIRD_PARTY_RULES[choice](run, candidate, output)
    if choice == PUBLISHED and str(info.case.dtype) not in info.published:
        raise usage_error(f"{info.name} has no published rule.")
    by_default = choice == NOISE or not (choice or info.rule)
    if by_default and (found := inexact.criteria(run, candidate, output)):
        return found
    if choice in (None, NOISE) and _is_discrete(run, candidate, output, by_default):
        equal = Criterion(_discrete_truth(run, candidate, output), Limit(), "must be equal, but for ties")
        return [equal, *noise_rule.logic_criteria(run, candidate, output)]
    if not run.values(REFERENCE, output).is_floating_point():
        # One percent of a token id is another token. Only an atol that the user gave can loosen this.
        atol = choice.atol if isinstance(choice, Tolerance) else 0.0
        return [Criterion(REFERENCE, Limit(atol), f"integers must {f'lie within {atol:g}' if atol else 'be equal'}")]
    if choice == PUBLISHED:
        return declared.criteria(run, info.published[str(info.case.dtype)], candidate, output)
    if rule := choice if isinstance(choice, Tolerance) else None if choice else info.rule:
        return declared.criteria(run, rule, candidate, output)
    if output in info.noise and run.values(candidate, output).is_floating_point():
        return [noise_rule.criterion(run, candidate, output), *noise_rule.logic_criteria(run, candidate, output)]
    return declared.criteria(run, ByDtype(), candidate, output)


def _is_discrete(run: Run, candidate: str, output: str, by_default: bool) -> bool:
    dtype = run.values(REFERENCE, output).dtype
    is_coded = by_default and output in run.info.noise and run.info.noise[output].discrete
    return not dtype.is_floating_point or (is_coded and run.values(candidate, output).dtype == dtype)


def _discrete_truth(run: Run, candidate: str, output: str) -> str:
    """The reference's own rounding may have turned a choice, so either it or the truth will do."""
    if (truth := run.info.truth_of(candidate, output)) != TRUTH:
        return truth
    if not (run.has(TRUTH, output) and run.metrics(output, candidate, REFERENCE).mismatched):
        return REFERENCE
    return REFERENCE if run.metrics(output, candidate, TRUTH).mismatched else TRUTH
