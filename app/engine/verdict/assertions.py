"""What a judgement means for the assertion that the run was made from."""

from msgspec.structs import replace

from kernelscope.engine.verdict import summaries
from kernelscope.schema.assertions import Assertion
from kernelscope.schema.formatting import number
from kernelscope.schema.report import Judgement, RunInfo


def explained(run: RunInfo, assertion: Assertion, judgement: Judgement) -> Judgement:
    """Begins the summary with what the test's author needs to know."""
    judgement = replace(judgement, warnings=(*assertion.notes, *judgement.warnings))
    conclusion, summary, candidate = (
        run.conclusion(judgement),
        judgement.summary,
        run.implementations[judgement.candidate],
    )
    if conclusion == "logic":
        lead = judgement.worst_check()
        said = summaries.logic_sentence(run, candidate, lead) if lead else ""
        hidden = "In float64, " if lead and lead.actual and summary.startswith(said) else ""
        opening = "It passes, but hides wrong logic" if assertion.passed else "Wrong logic"
        summary = f"{opening}: the two still differ with no rounding. {hidden}{summary.removeprefix(said)}"
    elif assertion.passed:
        summary = f"It passes{', but Kernelscope does not' if judgement.verdict == 'fail' else ''}. {summary}"
    elif conclusion == "rounding":
        is_proven = candidate.logic and candidate.logic.state == "same"
        opening = "Only rounding" if is_proven else "Only rounding, as far as can be told without a float64 run"
        summary = f"{opening}: this tolerance is too tight{_would_do(assertion, ', and')}. {summary}"
    elif conclusion == "precision":
        summary += f"{_would_do(assertion, ' If that is intended,')}." if assertion.suggested else ""
    elif conclusion == "other":
        summary = f"The values meet its tolerance, so it failed for a dtype, a device, strides or a NaN. {summary}"
    elif conclusion == "unknown":
        judgement = replace(judgement, verdict="unsure")
        summary = f"Logic cannot be told from rounding here, since {run.no_truth or 'the check is unsure'}. {summary}"
    if assertion.accepts_zeros:
        summary = f"It would accept all zeros. {summary}"
    return replace(judgement, summary=summary)


def _would_do(assertion: Assertion, lead: str) -> str:
    if not (found := assertion.suggested):
        return ""
    text = f"{lead} atol={found.atol:g}, rtol={found.rtol:g} would do"
    if assertion.tolerance is None and assertion.relative_rms:
        text += f", or a relative RMS error of {number(2 * assertion.relative_rms, 2)}"
    return text
