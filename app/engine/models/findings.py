"""Gathers what the runs of two models have shown into one verdict, with its tables."""

import numpy as np
from msgspec.structs import replace

from kernelscope.engine.models import carried, sketches, summaries, thresholds
from kernelscope.engine.models.investigation import Investigation
from kernelscope.engine.models.local_runs import LocalRun
from kernelscope.engine.models.logits import compare_logits, token_ranges
from kernelscope.engine.models.screening import FrozenCall
from kernelscope.schema.arrays import Array
from kernelscope.schema.formatting import some
from kernelscope.schema.models import MEASURES, OPTIMIZER, Measure, ModelInfo, ModuleInfo, module_title


def conclude(known: Investigation) -> tuple[ModelInfo, FrozenCall]:
    """Also returns the call to show: the first wrong one, if there is one."""
    run = known.judge_modules()
    info = _tabulated(known, run, shown := run.first or run.sample or known.call(next(iter(known.reference.outputs))))
    if run.first:
        replacement = known.replacement(run)
        info = replace(info, verdict="fail", first=run.first.id, confirmed=bool(replacement and replacement.confirms))
        return replace(info, summary=summaries.of_wrong_module(info, replacement)), shown
    excess = known.excess(run)
    if carried.usual(excess) > thresholds.DOUBTFUL_CARRIED or max(excess) > thresholds.WRONG_CARRIED:
        step = next(step for step, each in enumerate(excess) if each > thresholds.DOUBTFUL_CARRIED)
        info = replace(info, verdict="fail" if carried.usual(excess) > thresholds.WRONG_CARRIED else "unsure")
        return replace(info, summary=summaries.of_carried_error(info, min(step, info.steps - 1), max(excess))), shown
    if doubted := next((each for each in info.modules if each.verdict == "unsure"), None):
        return replace(info, verdict="unsure", summary=summaries.of_doubt(info, doubted)), shown
    return replace(info, summary=summaries.of_pass(info)), shown


def _tabulated(known: Investigation, run: LocalRun, shown: FrozenCall) -> ModelInfo:
    reference, candidate, names = known.reference, known.candidate, known.names
    modules = _modules(known, run)
    rows, shape = {each.name: row for row, each in enumerate(modules)}, (len(modules), reference.steps)
    errors: dict[Measure, np.ndarray] = {name: np.full(shape, np.nan, np.float32) for name in MEASURES}
    wrong, occurrences = np.zeros(shape, bool), np.zeros(shape, np.int32)
    values = np.full((2, *shape), np.nan, np.float32)
    # A cell has the worst of its calls, and a wrong one is worse than any other.
    for id, (real, logic, is_wrong) in sorted(run.errors.items(), key=lambda each: (each[1][2], each[1][0])):
        cell = rows[id.module], id.step
        errors["local"][cell], errors["float64"][cell] = real, np.nan if logic is None else logic
        wrong[cell], occurrences[cell] = is_wrong, id.occurrence
    for id, error in sorted(carried.carried_errors(reference, candidate, names).items(), key=lambda each: each[1]):
        if id.module in rows:
            errors["carried"][rows[id.module], id.step] = error
    for id in (each for each in reference.outputs if each.module in rows and each.module != OPTIMIZER):
        for side, sketch in enumerate(
            (reference.outputs[id], candidate.outputs.get(id._replace(module=names[id.module])))
        ):
            values[side, rows[id.module], id.step] = np.nan if sketch is None else sketches.value_of(sketch)
    is_training = OPTIMIZER in reference.callers or reference.differentiates
    tokens = () if is_training else token_ranges(reference.logits)
    device = next((each.device for each in reference.model.parameters()), None)
    return ModelInfo(
        verdict="pass",
        summary="",
        modules=modules,
        unpaired=known.models.pairing.unpaired,
        step_name="optimizer step" if OPTIMIZER in reference.callers else "step",
        tokens=tokens if len(tokens) == reference.steps else (),
        errors={name: Array.of(each) for name, each in errors.items()},
        wrong=Array.of(wrong),
        occurrences=Array.of(occurrences),
        values=Array.of(values),
        series={
            name: (each, candidate.series[name]) for name, each in reference.series.items() if name in candidate.series
        },
        shown=shown.id,
        logits=compare_logits(reference.logits, candidate.logits, tokens, known.eps, device),
        warnings=tuple(_warnings(known, run)),
    )


def _modules(known: Investigation, run: LocalRun) -> tuple[ModuleInfo, ...]:
    found = []
    for name, result in run.results.items():
        pair, logs = known.models.pairing.pairs.get(name), (known.reference.optimizer, known.candidate.optimizer)
        kinds = (type(pair.reference), type(pair.candidate)) if pair else (logs[0].kind, logs[1].kind)
        summary = result.summary
        if pair and pair.other_weights and result.verdict == "fail":
            summary = f"Its {some(pair.other_weights)} is not the reference's. {summary}"
        if name in run.raised:
            summary = f"It raises on the reference's inputs ({run.raised[name]})."
        found.append(
            ModuleInfo(
                name,
                pair.counterpart if pair else name,
                (kinds[0].__name__, kinds[1].__name__),
                "unsure" if name in run.raised and result.verdict == "pass" else result.verdict,
                changed=not result.skips,
                logic=result.logic,
                kernels=tuple(result.kernels),
                first_wrong=result.first_wrong,
                summary=summary,
            )
        )
    return tuple(found)


def _warnings(known: Investigation, run: LocalRun) -> list[str]:
    reference, candidate, pairs = known.reference, known.candidate, known.models.pairing.pairs
    warnings = []
    for reason in dict.fromkeys(known.excluded.values()):
        names = [name for name, each in known.excluded.items() if each == reason]
        warnings.append(f"Judged only as part of the module round it, since {reason}: {some(names)}.")
    if shared := sorted(reference.kernels & candidate.kernels):
        warnings.append(f"The reference launches {some(shared)} too, so a fault there would be in both models.")
    if OPTIMIZER in reference.callers and OPTIMIZER not in run.results:
        warnings.append("The two optimizers keep their state differently, so their steps are not judged one by one.")
    if reference.side.state.trains and (
        fused := [module_title(name) for name, each in pairs.items() if each.has_lone_weights]
    ):
        warnings.append(f"Judged only before training, since its weights have another form: {some(fused)}.")
    if reference.steps != candidate.steps:
        warnings.append(f"The reference takes {reference.steps} steps, and the candidate {candidate.steps}.")
    if run.strays_from_own_run:
        warnings.append("The reference's run did not give the same twice, so the carried errors are partly its own.")
    return warnings
