"""Chooses the rule that applies to an output."""

from kernelscope.engine.run import Run
from kernelscope.engine.verdict import declared, noise_rule, third_party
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
    if not run.values(REFERENCE, output).is_floating_point():
        # One percent of a token id is another token. Only an atol that the user gave can loosen this.
        atol = choice.atol if isinstance(choice, Tolerance) else 0.0
        against = TRUTH if choice in (None, NOISE) and _equals_only_truth(run, candidate, output) else REFERENCE
        return [Criterion(against, Limit(atol), f"integers must {f'lie within {atol:g}' if atol else 'be equal'}")]
    if choice == PUBLISHED:
        if str(info.case.dtype) not in info.published:
            raise usage_error(f"{info.name} has no published rule.")
        return declared.criteria(run, info.published[str(info.case.dtype)], candidate, output)
    if rule := choice if isinstance(choice, Tolerance) else None if choice else info.rule:
        return declared.criteria(run, rule, candidate, output)
    if output in info.noise and run.values(candidate, output).is_floating_point():
        return [noise_rule.criterion(run, candidate, output), *noise_rule.logic_criteria(run, candidate, output)]
    return declared.criteria(run, ByDtype(), candidate, output)


def _equals_only_truth(run: Run, candidate: str, output: str) -> bool:
    """Says whether the reference's rounding has changed a choice, such as an argmax, that the candidate gets right."""
    if not (run.has(TRUTH, output) and run.metrics(output, candidate, REFERENCE).mismatched):
        return False
    return not run.metrics(output, candidate, TRUTH).mismatched
