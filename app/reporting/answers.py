"""Short answers to a reader's questions: whether the kernel is wrong, where, why, and at which line."""

import re
from typing import NamedTuple

from kernelscope.reporting import wording
from kernelscope.schema import formatting
from kernelscope.schema.findings import OTHER
from kernelscope.schema.report import Judgement, Report

# A summary's clause on its worst element, whose ratio is for the details.
_WORST = re.compile(r"; the worst (?:is .*?, at \S+× its limit|uses \S+ of (?:its limit|it))")
_BETWEEN_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z\d])")


class Answers(NamedTuple):
    sentence: str = ""
    where: str = ""
    why: str = ""
    line: str = ""


def answers(report: Report, judgement: Judgement) -> Answers:
    sentence = wording.quoted(_WORST.sub("", judgement.summary))
    if judgement.verdict != "fail":
        return Answers(sentence)
    if report.run.model and report.run.model.first:  # The module and the kind of fault are enough here.
        sentence = " ".join(_BETWEEN_SENTENCES.split(sentence)[:2])
    first, found = next(iter(report.findings(judgement)), None), report.localisation(judgement)
    suspect = next(iter(found.suspects), None)
    why = wording.finding_headline(first, judgement.summary).removeprefix("Cause: ") if first else ""
    # A line's reason says more than a guess from the values does.
    if suspect and not (first and first.confirmed):
        guess = f" Perhaps {first.cause}: {first.summary}" if first and first.cause != OTHER and not found.fix else ""
        why = suspect.reason + guess
    location = suspect.location if suspect else first.location if first else None
    line = f"{wording.line_name(location)}:  {location.code.strip()}".removesuffix(":  ") if location else ""
    return Answers(sentence, _where(report, judgement), wording.quoted(why), line)


def _where(report: Report, judgement: Judgement) -> str:
    check = judgement.worst_check()
    if not (check and check.failed and check.metrics.worst_index is not None):
        return ""
    worst = formatting.place(report.run.output(check.output), check.metrics.worst_index)
    if check.metrics.mismatched == 1:
        return worst
    region = next((each.where for each in report.findings(judgement) if each.output == check.output and each.where), "")
    return f"{check.output}, {region}. The worst is {worst}." if region else f"The worst is {worst}."
