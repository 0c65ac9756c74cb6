"""The sentences that state a model's verdict."""

from kernelscope.engine.models.investigation import Replacement
from kernelscope.schema.formatting import number, some
from kernelscope.schema.models import OPTIMIZER, ModelInfo, ModuleInfo, module_title


def of_wrong_module(info: ModelInfo, replacement: Replacement | None) -> str:
    assert info.first
    wrong = [each for each in info.modules if each.verdict == "fail"]
    first = next(each for each in wrong if each.name == info.first.module)
    who = (
        "The optimizer is wrong" if first.name == OPTIMIZER else f"The first wrong module is {module_title(first.name)}"
    )
    text = who + (f", at {info.when(info.first.step)}" if info.steps > 1 or info.tokens else "")
    if first.kernels:
        text += f"; it launches {some(first.kernels, 2)}"
    text += f". {first.summary}"
    if others := [module_title(each.name) for each in wrong if each is not first]:
        text += f" Wrong on their own too: {some(others, 2)}."
    if replacement is None:
        return text
    before, after = (number(each, 2) for each in replacement[:2])
    place = "in their places" if others else "in its place"
    measure = "the output's error" + (" in float64" if replacement.in_float64 else "")
    if replacement.confirms:
        return f"{text} Confirmed: with the reference's {place}, {measure} falls from {before} to {after}."
    return f"{text} With the reference's {place}, {measure} is {after}, against {before}."


def of_carried_error(info: ModelInfo, step: int, excess: float) -> str:
    since = f" from {info.when(step)} on" if info.steps > 1 else ""
    return (
        f"Each module is right on the reference's inputs, but{since} the output is up to {number(excess, 2)} times as "
        "far off as their rounding explains. Look at what happens between the calls: the run, an optimizer, a state, "
        "or a patch that is in force only during the run."
    )


def of_doubt(info: ModelInfo, module: ModuleInfo) -> str:
    when = f" at {info.when(module.first_wrong.step)}" if module.first_wrong and info.steps > 1 else ""
    return f"No module is wrong, but there is doubt about {module_title(module.name)}{when}. {module.summary}"


def of_pass(info: ModelInfo) -> str:
    changed, count = sum(each.changed for each in info.modules), len(info.modules)
    every = "The one module is" if count == 1 else f"All {count:,} modules are"
    steps = f", at each of {info.steps:,} {info.step_name}s" if info.steps > 1 else ""
    own = f"{changed:,} of them {'has' if changed == 1 else 'have'} code of {'its' if changed == 1 else 'their'} own"
    return f"{every} right on the reference's inputs{steps}" + (
        f"; {own}." if changed else ", and none has code of its own."
    )
