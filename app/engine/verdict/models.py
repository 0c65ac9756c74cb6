"""Puts a whole model's verdict in the place of that of the one call which its run shows."""

from msgspec.structs import replace

from kernelscope.schema.models import ModelInfo
from kernelscope.schema.report import Judgement
from kernelscope.schema.rules import Choice

_OWN_RULE = "A rule or a tolerance applies only to the call that is shown. The model's verdict is by the default rule."


def of_model(model: ModelInfo, choice: Choice, judgement: Judgement) -> Judgement:
    own = judgement.warnings if model.first else ()
    warnings = (*([_OWN_RULE] if choice else []), *model.warnings, *own)
    return replace(judgement, verdict=model.verdict, summary=model.summary, warnings=warnings)
