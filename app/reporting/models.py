"""A whole model's result in words, the same in the window, the terminal and the page."""

from collections.abc import Iterator

import numpy as np

from kernelscope.schema.formatting import number, percent, some
from kernelscope.schema.models import ModelInfo, ModuleInfo
from kernelscope.schema.report import SEVERITY


def details(model: ModelInfo) -> Iterator[str]:
    yield from filter(None, (logits(model), *(series(model, name) for name in list(model.series)[:1])))
    if model.unpaired:
        yield f"With no counterpart, and so judged within the module round it: {some(list(model.unpaired))}."


def logits(model: ModelInfo) -> str:
    if (found := model.logits) is None:
        return ""
    text = f"Logits: mean KL {number(found.mean_kl, 2)}, top-1 agreement {percent(found.top1_agreement)}"
    if len(found.kl) < model.steps:
        text += f", over the first {len(found.kl)} of {model.steps} steps"
    if (first := found.first_difference) is None:
        return f"{text}."
    where = f"at {model.step_name} {first.step}" if first.position is None else f"token {first.position}"
    tie = "a near tie" if first.near_tie else "no near tie"
    return (
        f"{text}. The first prediction to differ is {where}: id {first.candidate} for {first.reference}. "
        f"That was {tie}, with {number(first.margin, 2)} between their logits in the reference."
    )


def series(model: ModelInfo, name: str) -> str:
    reference, candidate = model.series[name]
    last = min(len(reference), len(candidate))
    gap = float(np.abs(np.subtract(reference[:last], candidate[:last])).max())
    ends = f"{number(candidate[-1], 6)}, and the reference's at {number(reference[-1], 6)}"
    return f"The run's {name} ends at {ends}; they are at most {number(gap, 2)} apart."


def worth_listing(model: ModelInfo) -> list[ModuleInfo]:
    """Returns the modules that are wrong, and then the others that do not have the reference's code."""
    listed = (each for each in model.modules if each.changed or each.verdict != "pass")
    return sorted(listed, key=lambda each: -SEVERITY.index(each.verdict))


def about(module: ModuleInfo) -> str:
    theirs, own = module.classes
    text = theirs if theirs == own else f"{own} in place of {theirs}"
    text += f", which the candidate calls {module.counterpart}" if module.counterpart != module.name else ""
    text += f", launching {some(module.kernels)}" if module.kernels else ""
    return f"{text}. {module.summary or ('It is right.' if module.changed else 'It has the code of the reference.')}"
