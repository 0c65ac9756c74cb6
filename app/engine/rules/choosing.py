"""Which rule applies to an output."""

from kernelscope.engine.rules import declared, noise_rule, rivals
from kernelscope.engine.rules.criterion import Criterion
from kernelscope.engine.run import Run
from kernelscope.model.faults import refusal
from kernelscope.model.rules import NOISE, PUBLISHED, REFERENCE, ByDtype, Choice, Limit, Tolerance


def criteria(run: Run, choice: Choice, candidate: str, output: str) -> list[Criterion]:
    """It must meet them all."""
    info = run.info
    if info.output(output).kind == "input":
        return [Criterion(REFERENCE, Limit(), "must stay as it was")]
    if isinstance(choice, str) and choice not in (NOISE, PUBLISHED):
        return rivals.RIVALS[choice](run, candidate, output)
    if not run.tensors[REFERENCE, output].is_floating_point():
        # One percent of a token id is another token. Only an atol that the user gave can loosen this.
        atol = choice.atol if isinstance(choice, Tolerance) else 0.0
        return [Criterion(REFERENCE, Limit(atol), f"integers must {f'lie within {atol:g}' if atol else 'be equal'}")]
    if choice == PUBLISHED:
        if str(info.case.dtype) not in info.published:
            raise refusal(f"{info.name} has no published rule.")
        return declared.criteria(run, info.published[str(info.case.dtype)], candidate, output)
    if rule := choice if isinstance(choice, Tolerance) else None if choice else info.rule:
        return declared.criteria(run, rule, candidate, output)
    if output in info.noise and run.tensors[candidate, output].is_floating_point():
        return [noise_rule.criterion(run, candidate, output)]
    return declared.criteria(run, ByDtype(), candidate, output)
